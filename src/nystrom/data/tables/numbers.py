"""Columns of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from nystrom.core.errors import InputError
from nystrom.core.inputs import Field
from nystrom.core.messages import quoted, warn
from nystrom.data.tables.cells import is_text, matches
from nystrom.data.tables.columns import Column, Encoded, finite_numbers, plain_number
from nystrom.data.tables.separators import OTHER_SEPARATOR
from nystrom.data.tables.table import Table
from nystrom.data.tables.units import split_amount

#: A size is likely within the first factor of the training column's range, and possible within the second.
_LIKELY, _POSSIBLE = 3, 30
#: A smaller exposure would round to zero among the features.
_LEAST_EXPOSURE = 1e-24


@dataclass(frozen=True)
class NumberColumn(Column):
    """Numbers. What the training cells were like settles whether a later 4.500 is above four thousand.

    Attributes:
        decimal: The training column's decimal separator.
        thousands: Whether it used the other separator for thousands.
        smallest: With ``largest``, the range of the sizes of the training values other than zero.
        whole: Whether all training values were whole.
        has_gaps: Whether any training cell was empty.
        unit: The unit, currency or percent sign of the training cells. Later ones have the same, or none.
    """

    kind = "number"

    decimal: str = "."
    thousands: bool = False
    smallest: float = 0.0
    largest: float = 0.0
    whole: bool = False
    has_gaps: bool = False
    unit: str = ""

    @classmethod
    def learn(cls, table: Table, index: int, values: np.ndarray) -> NumberColumn:
        sizes = np.abs(values[np.abs(values) > 0])
        smallest, largest = (float(sizes.min()), float(sizes.max())) if len(sizes) else (0.0, 0.0)
        whole, has_gaps = bool((sizes == sizes.round()).all()), bool(np.isnan(values).any())
        cells, decimal = table.bare_cells(index), table.decimals[index] or "."
        thousands = is_text(cells) and bool(pc.any(pc.match_substring(cells, OTHER_SEPARATOR[decimal])).as_py())
        return cls(table.names[index], decimal, thousands, smallest, largest, whole, has_gaps, table.unit(index))

    def encode(self, table: Table, index: int) -> Encoded:
        if self.unit:
            self._check_unit(table, index)
        separator = self._decimal_separator(table, index) or table.decimals[index]
        separator = separator or (table.readings or {}).get(table.names[index])
        values = finite_numbers(table, index, table.numbers(index, separator))
        if any(table.decimal_hints[index]):
            fix = "Save the numbers with a decimal point and no thousands separator."
            table.keep_reading(index, separator or ".", fix)
        return Encoded(values, imputed=0 if self.has_gaps else int(np.isnan(values).sum()))

    def encode_value(self, value: object) -> Sequence[float] | None:
        return None if self.unit == "%" else plain_number(value, gaps=self.has_gaps)

    def _check_unit(self, table: Table, index: int) -> None:
        cells, numbers = table.columns[index], table.numbers(index, ".")
        if numbers.words.any():
            row = int(numbers.words.argmax())
            unit, _ = split_amount(cells[row].as_py())
            if unit not in ("", self.unit):
                raise InputError(
                    f"{table.describe(index, row)}, but the training values were in {quoted(self.unit)}. Convert it."
                )
        # A spreadsheet stores 12% as 0.12.
        sizes = np.abs(numbers.values)
        looks_like_shares = (sizes > 0).any() and not (sizes > 1).any()
        if self.unit == "%" and looks_like_shares and not (is_text(cells) and matches(cells, "[%％]").any()):
            warn(
                f"{table.source}: {quoted(self.name)} had percent signs in training, so its plain numbers are read as "
                "percent. If they are fractions, multiply them by 100."
            )

    def _decimal_separator(self, table: Table, index: int) -> str | None:
        """Return the decimal separator for cells such as 4.500, or None to leave it to the table."""
        ambiguous = table.decimal_hints[index].ambiguous if is_text(table.columns[index]) else None
        if ambiguous is None:
            return None
        remembers = ambiguous == self.decimal or self.decimal == "," or self.thousands or self.whole
        expected = table.shared_decimal or (self.decimal if remembers else None)
        marked = matches(table.bare_cells(index), "[.,]")
        readings = {separator: table.numbers(index, separator).values[marked] for separator in OTHER_SEPARATOR}
        likely = [separator for separator, values in readings.items() if self._resembles(values, _LIKELY)]
        if len(likely) != 1 or (expected and self._resembles(readings[expected], _POSSIBLE)):
            return expected
        meaning = "decimals" if likely[0] == ambiguous else "thousands"
        warn(f"{table.source}: {ambiguous!r} marks {meaning} in {quoted(self.name)}, to judge by the training values.")
        return likely[0]

    def _resembles(self, values: np.ndarray, slack: float) -> bool:
        """Whether most of the values could have stood in the training column."""
        sizes = np.abs(values)
        alike = (sizes >= self.smallest / slack) & (sizes <= self.largest * slack)
        return bool((alike & (sizes == sizes.round()) if self.whole else alike).mean() > 0.5)


@dataclass(frozen=True)
class TimeColumn(NumberColumn):
    """The numbers that ``--data.time`` names, such as years."""

    kind = "time"

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "time")]


@dataclass(frozen=True)
class ExposureColumn(NumberColumn):
    """The numbers that ``--data.exposure`` names. Every row needs one above zero."""

    kind = "exposure"

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "exposure")]

    def encode(self, table: Table, index: int) -> Encoded:
        encoded = super().encode(table, index)
        if (wrong := ~(encoded.values >= _LEAST_EXPOSURE)).any():
            raise InputError(
                f"{table.describe(index, int(wrong.argmax()))}, but an exposure is a number above 0. "
                "Correct it, or remove the row."
            )
        return encoded

    def encode_value(self, value: object) -> Sequence[float] | None:
        found = plain_number(value, gaps=False)
        return found if found and found[0] >= _LEAST_EXPOSURE else None
