"""What is stored about an input column. It is plain data, so a checkpoint needs no pickle."""

import re
from dataclasses import dataclass

import numpy as np

from nystrom.core.errors import InputError
from nystrom.data.arrays import FLOAT32_MAX
from nystrom.data.tables.cells import Numbers
from nystrom.data.tables.table import Table

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?|__index_level_\d+__)?")


@dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: As the training table had it.
        fill: What stands in for an empty cell.
        categories: The words that each get a 0/1 input, in order; None for a column of numbers.
    """

    name: str
    fill: float | str
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or one that pandas made up for an index."""
    return bool(_UNNAMED.fullmatch(name))


def check_finite(table: Table, place: int, numbers: Numbers) -> None:
    """Refuse a column with a number that is infinite in float32."""
    if (huge := np.abs(numbers.values) > FLOAT32_MAX).any():
        raise InputError(
            f"{table.describe(place, int(huge.argmax()))}, not a finite float32 number. Correct or empty it."
        )
