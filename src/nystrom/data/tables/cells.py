"""What the text in a cell means: a number in one of several spellings, a word, or nothing."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?", "-")
SAMPLED_CELLS = 1000

_SIGN_REWRITES = (
    (r"^[−–]", "-"),
    (r"^\(([\d.,\p{Zs}'’]+)\)$", r"-\1"),
    (r"^([\d.,\p{Zs}'’]+)-$", r"-\1"),
)
_SPACED = r"^[+-]?\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d*)?$"
_NUMBER_PATTERNS = {
    mark: rf"^[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, group in (".,", ",.")
}


def normalize_text(text: str) -> str:
    """Return text without the differences that nobody can see: the form of accents, and odd or outer spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def name_key(name: str) -> str:
    """Return what is left of a column's name when case and spacing do not count."""
    return normalize_text(name).casefold()


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_large_string(cells.type)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def distinct_words(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct normalized texts of a column, and each row's place among them."""
    coded = cells.cast(pa.large_string()).fill_null("").dictionary_encode()
    places: dict[str, int] = {}
    merged = [places.setdefault(normalize_text(word), len(places)) for word in coded.dictionary.to_pylist()]
    return list(places), np.array(merged, dtype=np.int64)[coded.indices.to_numpy()]


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers: ``values`` is NaN where a cell is missing, or is one of the ``words``."""

    values: np.ndarray
    words: np.ndarray


def parse_numbers(cells: pa.Array, decimal: str = ".") -> Numbers:
    """Read a column with the given decimal mark. True and false are 1 and 0."""
    try:
        if decimal == "." or not is_text(cells):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return Numbers(values, np.zeros(len(cells), dtype=bool))
    except pa.ArrowInvalid:
        pass
    coded = cells.dictionary_encode()
    text = _normalize_numbers(coded.dictionary)
    lower = pc.utf8_lower(text)
    valid = matches(text, _NUMBER_PATTERNS[decimal])
    plain = pc.replace_substring(text.filter(valid), "," if decimal == "." else ".", "")
    values = np.full(len(text), np.nan)
    values[valid] = pc.replace_substring(plain, decimal, ".").cast(pa.float64()).to_numpy()
    for pattern, value in (("^true$", 1), ("^false$", 0), (r"^[+-]?inf(inity)?$", np.inf)):
        values[matches(lower, pattern)] = value
    words = np.isnan(values) & ~_is_missing(text)
    places = coded.indices.to_numpy()
    return Numbers(values[places], words[places])


def decimal_marks(columns: Sequence[pa.Array]) -> list[str | None]:
    """Return each column's decimal mark: by its own cells, else by the other columns'. None if it is ambiguous."""
    commas = [cells.filter(pc.match_substring(cells, ",")) if is_text(cells) else cells[:0] for cells in columns]
    if not any(map(len, commas)):
        return ["."] * len(columns)
    evidence = [_decimal_evidence(cells, with_comma) for cells, with_comma in zip(columns, commas, strict=True)]
    shown = {mark for mark in evidence if mark in _NUMBER_PATTERNS}
    common = shown.pop() if len(shown) == 1 else None
    return [mark if mark in _NUMBER_PATTERNS else common or (None if mark == "either" else ".") for mark in evidence]


def has_only_ambiguous_points(columns: Sequence[pa.Array]) -> bool:
    """Whether the first rows have numbers with a point, and each is like 1.234, where it might mark thousands."""
    sample = pa.concat_arrays([cells[:SAMPLED_CELLS] for cells in columns])
    pointed = sample.filter(matches(sample, r"^[+-]?\d*\.\d+$"))
    return bool(len(pointed) and matches(pointed, _NUMBER_PATTERNS[","]).all())


def _is_missing(text: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING, text.type)).to_numpy(zero_copy_only=False)


def _decimal_evidence(cells: pa.Array, with_comma: pa.Array) -> str | None:
    """Return the mark that a column's numbers show, "either" if all its commas are like 1,234, or None."""
    if not is_text(cells):
        return None
    sample = _normalize_numbers(pa.concat_arrays([with_comma[:SAMPLED_CELLS], cells[:SAMPLED_CELLS]]))
    point, comma = (matches(sample, _NUMBER_PATTERNS[mark]) for mark in ".,")
    if 2 * (point | comma).sum() < (~_is_missing(sample)).sum():
        return None
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_point or only_comma:
        return "," if only_comma > only_point else "."
    return "either" if (point & matches(sample, ",")).any() else None


def _normalize_numbers(text: pa.Array) -> pa.Array:
    """Return text with signs in front, plain digits, and no spaces between thousands."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _SIGN_REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    spaced = pc.match_substring_regex(text, _SPACED)
    if pc.any(spaced).as_py():
        text = pc.if_else(spaced, pc.replace_substring_regex(text, r"[\p{Zs}'’]", ""), text)
    return text
