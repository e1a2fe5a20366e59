"""What the text in a cell means: a number in one of several spellings, a word, or nothing."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?", "-")

_SIGN_REWRITES = (
    (r"^[−–]", "-"),
    (r"^\(([\d.,\p{Zs}'’]+)\)$", r"-\1"),
    (r"^([\d.,\p{Zs}'’]+)-$", r"-\1"),
)
_PLAIN_NUMBER = re.compile(r"-?\d*[.,]?\d+([eE][+-]?\d+)?")
_SPACED = r"^[+-]?\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d*)?$"
NUMBER_PATTERNS = {
    separator: rf"^[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{separator}]\d*)?|[{separator}]\d+)([eE][+-]?\d+)?$"
    for separator, group in (".,", ",.")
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


def is_gap(value: object) -> bool:
    """Whether a Python value is None or NaN."""
    return value is None or (isinstance(value, float) and value != value)


def distinct_cells(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct cells of a column as text, and each row's index among them."""
    coded = cells.dictionary_encode(null_encoding="encode")
    return coded.dictionary.cast(pa.large_string()).fill_null("").to_pylist(), coded.indices.to_numpy()


def distinct_words(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct normalized texts of a column, and each row's index among them."""
    words, rows = distinct_cells(cells)
    indices: dict[str, int] = {}
    merged = [indices.setdefault(normalize_text(word), len(indices)) for word in words]
    return list(indices), np.array(merged, dtype=np.int64)[rows]


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers: ``values`` is NaN where a cell is missing, or is one of the ``words``."""

    values: np.ndarray
    words: np.ndarray


def parse_numbers(cells: pa.Array, decimal: str = ".") -> Numbers:
    """Read a column with the given decimal separator. True and false are 1 and 0."""
    try:
        if decimal == "." or not is_text(cells):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return Numbers(values, np.zeros(len(cells), dtype=bool))
    except pa.ArrowInvalid:
        pass
    coded = cells.dictionary_encode()
    text = normalize_numbers(coded.dictionary)
    lower = pc.utf8_lower(text)
    valid = matches(text, NUMBER_PATTERNS[decimal])
    plain = pc.replace_substring(text.filter(valid), "," if decimal == "." else ".", "")
    values = np.full(len(text), np.nan)
    values[valid] = pc.replace_substring(plain, decimal, ".").cast(pa.float64()).to_numpy()
    for pattern, value in (("^true$", 1), ("^false$", 0), (r"^[+-]?inf(inity)?$", np.inf)):
        values[matches(lower, pattern)] = value
    words = np.isnan(values) & ~is_missing(text)
    indices = coded.indices.to_numpy()
    return Numbers(values[indices], words[indices])


def is_missing(text: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING, text.type)).to_numpy(zero_copy_only=False)


def is_empty(cells: pa.Array) -> bool:
    return pc.max(pc.binary_length(cells)).as_py() == 0 if is_text(cells) else cells.null_count == len(cells)


def starts_with_numbers(cells: pa.Array) -> bool:
    """Whether a column holds plain numbers, going by a quick look at its first cells."""
    return not is_text(cells) or sum(bool(_PLAIN_NUMBER.fullmatch(cell)) for cell in cells[:10].to_pylist()) > 5


def filled_sample(text: pa.Array, count: int = 100) -> pa.Array:
    """Return cells that hold anything, from all over the column: a sorted one may start with all its odd cells."""
    spread = text[:: max(1, len(text) // (2 * count))]
    filled = spread.filter(~is_missing(spread))
    filled = filled if len(filled) >= count else text.filter(~is_missing(text))
    return filled[:: max(1, len(filled) // count)]


def normalize_numbers(text: pa.Array) -> pa.Array:
    """Return text with signs in front, plain digits, and no spaces between thousands."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _SIGN_REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    spaced = pc.match_substring_regex(text, _SPACED)
    if pc.any(spaced).as_py():
        text = pc.if_else(spaced, pc.replace_substring_regex(text, r"[\p{Zs}'’]", ""), text)
    return text
