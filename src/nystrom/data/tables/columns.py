"""What is stored about an input column. It is plain data, so a checkpoint needs no pickle."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.inputs import Field
from nystrom.data.rows.arrays import FLOAT32_MAX
from nystrom.data.tables.cells import Numbers, distinct_cells, is_gap, matches
from nystrom.data.tables.table import Table

#: The share of a column's distinct values that may be mistyped.
MOST_SLIPS = 0.05
_REAL = (float, int, np.floating, np.integer)
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?|__index_level_\d+__)?")


class Encoded(NamedTuple):
    """A column's part of the input tensor, as (n,) or (n, width), and how many of its cells deserve a warning."""

    values: np.ndarray
    imputed: int = 0
    unseen: int = 0
    unread: int = 0


@dataclass(frozen=True)
class Column(ABC):
    """One input column, under the name that the training table gave it."""

    #: What a stored schema and the summary of a fit call this class.
    kind: ClassVar[str]

    name: str

    @property
    def width(self) -> int:
        return len(self.fields(0))

    def fields(self, index: int) -> list[Field]:
        """Return what the column puts in the input tensor, if it is the table's column number ``index``."""
        return [Field(index)]

    def describe(self, value: float) -> str | None:
        """Return what the first of its inputs stands for, unless that is the number itself."""
        return None

    @abstractmethod
    def encode(self, table: Table, index: int) -> Encoded:
        """Read the column at ``index`` of any table as the training column was read."""

    def encode_value(self, value: object) -> Sequence[float] | None:
        """Do the same for one Python value, if that is plain and deserves no warning."""
        return None


@dataclass(frozen=True)
class IgnoredColumn(Column):
    """Numbers that the model ignores. They keep their position, so that a table of numbers is its own input tensor."""

    kind = "ignored"

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "ignored")]

    def encode(self, table: Table, index: int) -> Encoded:
        values = table.numbers(index, table.decimals[index] or ".").values
        return Encoded(np.where(np.abs(values) <= FLOAT32_MAX, values, np.nan))

    def encode_value(self, value: object) -> Sequence[float] | None:
        return plain_number(value, gaps=True)


def plain_number(value: object, *, gaps: bool) -> Sequence[float] | None:
    """Return a value that is a finite float32 number or, where ``gaps`` are usual, None or NaN."""
    if isinstance(value, _REAL) and -FLOAT32_MAX <= value <= FLOAT32_MAX:
        return (float(value),)
    return (np.nan,) if gaps and is_gap(value) else None


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or one that pandas made up for an index."""
    return bool(_UNNAMED.fullmatch(name))


def finite_numbers(table: Table, index: int, numbers: Numbers) -> np.ndarray:
    """Return a column's values, having refused any word, and any number that is infinite in float32."""
    if numbers.words.any():
        raise InputError(f"{table.describe(index, int(numbers.words.argmax()))}, not a number. Correct or empty it.")
    if (huge := np.abs(numbers.values) > FLOAT32_MAX).any():
        raise InputError(
            f"{table.describe(index, int(huge.argmax()))}, not a finite float32 number. Correct or empty it."
        )
    return numbers.values


def check_unread(table: Table, index: int, unread: np.ndarray, wanted: str) -> int:
    """Return how many cells could not be read, having refused a column whose spelling is unknown altogether."""
    if not unread.any():
        return 0
    text = table.columns[index].cast("large_string").fill_null("")
    digits = matches(text, r"\d")
    if 2 * (unread & digits).sum() > digits.sum():
        raise InputError(f"{table.describe(index, int((unread & digits).argmax()))}, not {wanted}.")
    return int(unread.sum())


def nearly_all_fit(table: Table, index: int, unread: np.ndarray) -> bool:
    """Whether the cells that a reading leaves ``unread`` are a few slips, and no values of another kind."""
    words, rows = distinct_cells(table.cells(index))
    # A word such as "unknown" says that a value is missing, whatever the column holds.
    has_digits = np.array([any(map(str.isdigit, word)) for word in words])
    return bool(has_digits[np.unique(rows[unread])].sum() <= MOST_SLIPS * has_digits.sum())


def on_circle(phase: np.ndarray) -> np.ndarray:
    """Return (n, 2) points within [0, 1] for fractions of a cycle, so that its end meets its start."""
    return (1 + np.column_stack([np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)])) / 2
