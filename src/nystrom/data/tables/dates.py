"""Columns of dates, which become a count of days and the calendar's cycles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.errors import InputError
from nystrom.core.inputs import Field
from nystrom.core.messages import quoted, warn
from nystrom.data.tables.cells import filled_sample, is_text, matches, starts_with_numbers
from nystrom.data.tables.columns import Column, Encoded, check_unread, on_circle
from nystrom.data.tables.days import COMPACT
from nystrom.data.tables.moments import DAY, HOUR, Moments, moments_of_numbers, parse_moments
from nystrom.data.tables.table import Table

#: A column holds dates if this share of its cells do. The rest may be words such as "unknown".
READABLE_SHARE = 0.8
#: The days that the training dates must span for a cycle to tell more than the count of days does.
_LEAST_SPANS = {"year": 330, "month": 90, "week": 14, "day": 1}


class UnclearOrderError(InputError):
    """A column's dates do not show whether the day or the month comes first."""


@dataclass(frozen=True)
class DateColumn(Column):
    """Dates, as the days since ``origin`` and two numbers for each cycle. All are read on the training column's clock.

    Attributes:
        origin: In seconds since 1970.
        cycles: Of "year", "month", "week" and "day".
        order: Of day, month and year in cells such as 01/02/2024, if training showed it.
        zone: The name of the training column's time zone, or its seconds ahead of UTC, or None if it had none.
    """

    kind = "date"

    origin: float
    cycles: list[str]
    order: str | None = None
    zone: str | float | None = None

    @classmethod
    def learn(cls, table: Table, place: int) -> DateColumn:
        moments = _read(table, place)
        if not moments.readable.any():
            raise InputError(
                f"{table.describe(place, int(moments.filled.argmax()))}, not a date. Write it as 2024-01-31."
            )
        order = _order(table, place, moments, None)
        shown = not np.array_equal(moments.under("dmy"), moments.under("mdy"), equal_nan=True) or order == "ymd"
        column = cls(table.names[place], 0.0, [], order if shown else None, _zone(table.types[place], moments.offsets))
        seconds = column._on_own_clock(moments.under(order), moments.offsets)
        distinct = np.unique(seconds[~np.isnan(seconds)])
        return replace(column, origin=float(distinct[len(distinct) // 2]), cycles=_useful_cycles(distinct))

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "time"), *[Field(index, "cycle")] * (2 * len(self.cycles))]

    def describe(self, value: float) -> str:
        return str(np.datetime64(round(self.origin + np.nan_to_num(value) * DAY), "s").astype("datetime64[D]"))

    def encode(self, table: Table, place: int) -> Encoded:
        moments = _read(table, place)
        unread = check_unread(table, place, moments.filled & ~moments.readable, "a date. Write it as 2024-01-31")
        seconds = self._on_own_clock(moments.under(_order(table, place, moments, self.order)), moments.offsets)
        if self.zone is None and (np.abs(moments.offsets) > 0).any():
            warn(f"{table.source}: the time zones in {quoted(self.name)} are ignored, since training had none.")
        circles = [on_circle(_phase(seconds, cycle)) for cycle in self.cycles]
        return Encoded(np.column_stack([(seconds - self.origin) / DAY, *circles]), unread=unread)

    def _on_own_clock(self, seconds: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return moments as the training column's clock shows them. One without a zone is taken to be on it."""
        zoned = ~np.isnan(seconds + offsets)
        if self.zone is None or not zoned.any():
            return seconds
        universal, local = (seconds - offsets)[zoned], seconds.copy()
        if isinstance(self.zone, str):
            whole = np.floor(universal).astype(np.int64)
            ahead = (
                pc.local_timestamp(pa.array(whole, pa.timestamp("s", self.zone))).cast(pa.int64()).to_numpy() - whole
            )
            local[zoned] = universal + ahead
        else:
            local[zoned] = universal + self.zone
        return local


def holds_dates(table: Table, place: int) -> bool:
    """Whether a column is stored as dates, or nearly all of a sample of its cells are written as dates."""
    cells, stored = table.cells(place), table.types[place]
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return len(filled_sample(cells)) > 0
    if starts_with_numbers(cells) and not any(map(COMPACT.match, map(str, cells[:10].to_pylist()))):
        return False
    sample = filled_sample(cells if is_text(cells) else cells.drop_null()[:100].cast(pa.large_string()))
    return bool(len(sample) and parse_moments(sample).readable.mean() >= READABLE_SHARE)


def read_dates(table: Table, place: int) -> np.ndarray | None:
    """Return a column's seconds since 1970, in UTC where cells have zones, and NaN for no date; None if it has none."""
    if not holds_dates(table, place):
        return None
    moments = _read(table, place)
    return moments.under(_order(table, place, moments, None)) - np.nan_to_num(moments.offsets)


def _read(table: Table, place: int) -> Moments:
    cells = table.cells(place)
    if is_text(cells) and not matches(filled_sample(cells), r"^-?(\d{1,13}|\d{15,})([.,]\d+)?$").all():
        return parse_moments(cells)
    numbers = table.numbers(place, "," if table.decimals[place] == "," else ".")
    moments = moments_of_numbers(numbers.values)
    return replace(moments, filled=moments.filled | numbers.words)


def _order(table: Table, place: int, moments: Moments, remembered: str | None) -> str:
    """Return the order of day, month and year: as in training if that fits, or else as the cells show."""
    if not moments.readable.any():
        return "dmy"
    if order := remembered if remembered in moments.orders() else moments.settled_order():
        return order
    day_first, month_first = moments.under("dmy"), moments.under("mdy")
    row = int((moments.readable & (day_first != month_first)).argmax())
    raise UnclearOrderError(
        f"{table.describe(place, row)}, and its other cells do not settle whether the day or the month comes first. "
        "Write the dates as 2024-01-31."
    )


def _zone(stored: pa.DataType, offsets: np.ndarray) -> str | float | None:
    if pa.types.is_timestamp(stored) and "/" in (stored.tz or ""):
        return stored.tz
    found, counts = np.unique(offsets[~np.isnan(offsets)], return_counts=True)
    if not len(found):
        return None
    # Of winter and summer time the later clock is taken, on which neither's midnight falls on the day before.
    return float(found[-1] if found[-1] - found[0] <= HOUR else found[counts.argmax()])


def _useful_cycles(distinct: np.ndarray) -> list[str]:
    """Return the cycles that sorted, distinct moments cover, and within which they vary."""
    # The ends may be placeholders, such as 9999-12-31.
    trimmed = distinct[len(distinct) // 50 :][: len(distinct) - 2 * (len(distinct) // 50)]
    span, days = (trimmed[-1] - trimmed[0]) / DAY, (distinct // DAY).astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    # Monthly figures fall on the first or on the last days of a month, and their weekdays mean nothing.
    daily = len(np.unique(days - months)) > 4
    varies = {
        "year": np.ptp(months.astype(np.int64) % 12) > 0,
        "month": daily,
        "week": daily and np.ptp(days.astype(np.int64) % 7) > 0,
        "day": np.ptp(distinct % DAY) > HOUR,
    }
    return [cycle for cycle, least in _LEAST_SPANS.items() if span >= least and varies[cycle]]


def _phase(seconds: np.ndarray, cycle: str) -> np.ndarray:
    """Return how far each moment is through a cycle, from 0 to 1."""
    if cycle == "day":
        return seconds % DAY / DAY
    days = np.floor(seconds / DAY)
    if cycle == "week":
        return days % 7 / 7
    period = (
        np.nan_to_num(days)
        .astype(np.int64)
        .astype("datetime64[D]")
        .astype("datetime64[Y]" if cycle == "year" else "datetime64[M]")
    )
    start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (period, period + 1))
    return (days - start) / (end - start)
