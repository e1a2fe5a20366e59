"""Columns of numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nystrom.data.tables.columns import Column, Encoded, finite_numbers
from nystrom.data.tables.table import Table


@dataclass(frozen=True)
class NumberColumn(Column):
    """A quantity. What the training cells were like settles whether a later 4.500 is above four thousand.

    Attributes:
        decimal: The training column's decimal mark. The other one marks thousands.
        smallest: With ``largest``, the range of the sizes of the training values other than zero.
        whole: Whether all training values were whole.
        has_gaps: Whether any training cell was empty.
    """

    kind = "number"

    decimal: str = "."
    smallest: float = 0.0
    largest: float = 0.0
    whole: bool = False
    has_gaps: bool = False

    @classmethod
    def learn(cls, table: Table, place: int, values: np.ndarray) -> NumberColumn:
        sizes = np.abs(values[np.abs(values) > 0])
        smallest, largest = (float(sizes.min()), float(sizes.max())) if len(sizes) else (0.0, 0.0)
        whole, has_gaps = bool((sizes == sizes.round()).all()), bool(np.isnan(values).any())
        return cls(table.names[place], table.decimals[place] or ".", smallest, largest, whole, has_gaps)

    def encode(self, table: Table, place: int) -> Encoded:
        values = finite_numbers(table, place, table.numbers(place))
        return Encoded(values, imputed=0 if self.has_gaps else int(np.isnan(values).sum()))
