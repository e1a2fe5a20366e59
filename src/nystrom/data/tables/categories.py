"""Columns of categories, which match whatever their case and spacing."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nystrom.core.inputs import Field
from nystrom.core.messages import notice, quoted
from nystrom.data.tables.cells import MISSING, distinct_words
from nystrom.data.tables.columns import Column, Encoded
from nystrom.data.tables.table import Table

MAX_CATEGORIES = 4096
#: Among more categories than this, one that a single row has is not worth a feature.
MANY_CATEGORIES = 100

# "None", "?" and "-" may be answers in their own right, beside an empty cell.
_EMPTY = frozenset(MISSING) - {"none", "?", "-"}
_SPACE_OUTSIDE_DIGITS = re.compile(r"(?<!\d) | (?!\d)")


@dataclass(frozen=True)
class CategoryColumn(Column):
    """A category's code is its index in ``categories``, where ``""`` is the empty cell. Any other gives NaN."""

    kind = "category"

    categories: list[str]

    @classmethod
    def learn(cls, name: str, counts: Counter[str]) -> CategoryColumn:
        """Return the column that has the commonest of the categories that ``count_categories`` found."""
        common = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_CATEGORIES]
        if len(common) > MANY_CATEGORIES:
            common = [word for word in common if counts[word] > 1] or common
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
        words, rows = distinct_words(table.cells(index))
        known = {_key(word): code for code, word in enumerate(self.categories)}
        alike = Counter(map(_loose_key, known))
        loose = {_loose_key(key): code for key, code in known.items() if alike[_loose_key(key)] == 1}
        found = [known.get(key, loose.get(_loose_key(key), np.nan)) for key in map(_key, words)]
        codes = np.array(found, dtype=np.float64)[rows]
        return Encoded(codes, unseen=int(np.isnan(codes).sum()))


def count_categories(cells: pa.Array) -> Counter[str]:
    """Return how many rows have each category, under its commonest spelling."""
    words, rows = distinct_words(cells)
    spellings, counts = {"": ""}, Counter[str]()
    for count, word in sorted(zip((-np.bincount(rows)).tolist(), words, strict=True)):
        counts[spellings.setdefault(_key(word), word)] -= count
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
    return "" if key in MISSING else retyped(key)
