"""Answers as a table of text, from which every output format and Python's DataFrame are made."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

_PLAIN_NUMBER = re.compile(r"(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


@dataclass(frozen=True)
class OutputTable:
    """Columns of text, as a CSV file has them. Formats that have types store the ``numeric`` ones as numbers."""

    columns: Mapping[str, Sequence[str]]
    numeric: Collection[str] = ()

    @classmethod
    def as_typed(cls, columns: Mapping[str, Sequence[str]]) -> Self:
        """Return a table of users' own cells, in which a column is numeric only if that changes none of them."""
        filled = {name: list(filter(None, cells)) for name, cells in columns.items()}
        return cls(columns, [name for name, cells in filled.items() if cells and are_plain_numbers(cells)])

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __or__(self, other: "OutputTable") -> "OutputTable":
        return OutputTable({**self.columns, **other.columns}, [*self.numeric, *other.numeric])

    def values(self, name: str) -> Sequence[str | float | None]:
        """Return a column as numbers with None for an empty cell, or as text that is valid Unicode."""
        cells = self.columns[name]
        if name not in self.numeric:
            return [cell.encode(errors="backslashreplace").decode() for cell in cells]
        number = int if all(cell.removeprefix("-").isdigit() for cell in cells if cell) else float
        return [number(cell) if cell else None for cell in cells]


def are_plain_numbers(texts: Iterable[str]) -> bool:
    """Whether each text would read the same if stored as a number: not 007, 1.50 or one of over 15 digits."""
    return all(len(text) <= 15 and _PLAIN_NUMBER.fullmatch(text) for text in texts)


def decimals(values: Tensor) -> list[str]:
    """Return the shortest text without an exponent that gives each value back."""
    return [np.format_float_positional(value, trim="0") for value in values.numpy()]
