"""Columns of categories, which match whatever their case and spacing."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nystrom.core.inputs import Field
from nystrom.core.messages import notice, quoted
from nystrom.data.tables.cells import MISSING, distinct_cells, distinct_words, is_gap, normalize_text
from nystrom.data.tables.columns import Column, Encoded
from nystrom.data.tables.table import Table

MAX_CATEGORIES = 2**20

# "None", "?" and "-" may be answers in their own right, beside an empty cell.
_EMPTY = frozenset(MISSING) - {"none", "?", "-"}
_SPACE_OUTSIDE_DIGITS = re.compile(r"(?<!\d) | (?!\d)")
# Three zeros may be a thousand.
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]00?)?")
_FRACTION = re.compile(r"[+-]?\d*[.,](?!0*$)\d+(e[+-]?\d+)?|[+-]?\d(\.\d+)?e[+-]\d\d")


@dataclass(frozen=True)
class CategoryColumn(Column):
    """A category's code is its index in ``categories``, where ``""`` is the empty cell. Any other gives NaN."""

    kind = "category"

    categories: list[str]

    @classmethod
    def learn(cls, name: str, counts: Counter[str]) -> CategoryColumn:
        """Return the column that has the commonest of the categories that ``count_categories`` found."""
        common = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_CATEGORIES]
        if len(common) < len(counts):
            notice(
                f"Column {quoted(name)} has {len(counts):,} categories. Only the {len(common):,} commonest are used."
            )
        return cls(name, sorted(common, key=_key))

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "code", len(self.categories))]

    def describe(self, value: float) -> str:
        return "(other)" if np.isnan(value) else self.categories[int(value)] or "(empty)"

    def encode(self, table: Table, index: int) -> Encoded:
        words, rows = distinct_cells(table.cells(index))
        codes = np.array(list(map(self.code, words)), dtype=np.float32)[rows]
        return Encoded(codes, unseen=int(np.isnan(codes).sum()))

    def gaps(self, table: Table, index: int) -> np.ndarray:
        """Return which cells are empty. If training had none, their code is that of any unseen category."""
        words, rows = distinct_cells(table.cells(index))
        return np.array([not _key(normalize_text(word)) for word in words])[rows]

    def encode_value(self, value: object) -> Sequence[float] | None:
        if type(value) not in (str, int, bool) and not is_gap(value):
            return None
        code = self.code("" if is_gap(value) else str(value))
        return None if math.isnan(code) else (code,)

    def code(self, word: str) -> float:
        """Return the code of a cell in any spelling."""
        if (code := self._by_spelling.get(word)) is not None:
            return code
        key = _key(normalize_text(word))
        if key in self._by_key:
            return self._by_key[key]
        return self._by_whole.get(_without_zero_fraction(key), self._by_loose_key.get(_loose_key(key), math.nan))

    @cached_property
    def _by_whole(self) -> dict[str, int]:
        return {_without_zero_fraction(key): code for key, code in self._by_key.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.categories)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {_key(word): code for code, word in enumerate(self.categories)}

    @cached_property
    def _by_loose_key(self) -> dict[str, int]:
        loose = list(map(_loose_key, self._by_key))
        alike = Counter(loose)
        return {key: code for key, code in zip(loose, self._by_key.values(), strict=True) if alike[key] == 1}


def count_categories(cells: pa.Array, *, whole_numbers_match: bool = True) -> Counter[str]:
    """Return how many rows have each category, under its commonest spelling.

    1 and 1.0 are one category. 1.1 and 1.10 stay two, since they may be versions.
    """
    words, rows = distinct_words(cells)
    spellings, counts = {"": ""}, Counter[str]()
    for count, word in sorted(zip((-np.bincount(rows)).tolist(), words, strict=True)):
        key = _without_zero_fraction(_key(word)) if whole_numbers_match else _key(word)
        counts[spellings.setdefault(key, word)] -= count
    return counts


def retyped(word: str) -> str:
    """Return a word as pandas and spreadsheets give it back from a column of only 01 and 02, or TRUE and FALSE."""
    if re.fullmatch(r"\d+(\.0*)?", word):
        return word.partition(".")[0].lstrip("0") or "0"
    return word.capitalize() if word.lower() in ("true", "false") else word


def _key(word: str) -> str:
    key = _SPACE_OUTSIDE_DIGITS.sub("", word.casefold())
    return "" if key in _EMPTY else key


def _loose_key(key: str) -> str:
    """Return what is left of a key in a file that another program has read and saved."""
    if _FRACTION.fullmatch(key):
        # Seven digits are what a float32 keeps.
        key = np.format_float_positional(float(key.replace(",", ".")), 7, fractional=False, trim="-")
    return "" if key in MISSING else retyped(_without_zero_fraction(key))


def _without_zero_fraction(key: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key
