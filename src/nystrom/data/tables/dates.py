"""Columns of dates, which become a count of days and the calendar's cycles."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.errors import InputError
from nystrom.core.inputs import Field
from nystrom.core.messages import quoted, warn
from nystrom.data.tables.cells import filled_sample, is_text, matches, starts_with_numbers
from nystrom.data.tables.columns import Column, Encoded, check_unread, nearly_all_fit, on_circle
from nystrom.data.tables.table import AmbiguousError, Table
from nystrom.data.tables.timestamps import COMPACT_DAY, DAY, HOUR, Timestamps, parse_timestamps, timestamps_of_numbers

#: A column holds dates if this fraction of its cells do. The rest may be words such as "unknown".
_LEAST_READABLE = 0.8
# Days of the month would pass 12, or be padded with zeros.
_VERSION = r"^(\d|1[0-2])\.(\d|[1-9]\d)\.\d\d?$"
#: Among more values than this, some version would have a part that no date has.
_MOST_VERSIONS = 12
_SEASON = re.compile(r"(\d{4})[-/](\d\d)")
_PLAIN_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([ T]\d\d:\d\d:\d\d)?")


@dataclass(frozen=True)
class DateColumn(Column):
    """Dates, as the days since ``origin`` and two numbers for each cycle, all in the training column's local time.

    Attributes:
        origin: In seconds since 1970.
        cycles: Of "year", "month", "week" and "day".
        order: Of day, month and year in cells such as 01/02/2024, if training showed it.
        zone: The name of the training column's time zone, or its seconds ahead of UTC, or None if it had none.
        has_gaps: Whether any training cell was empty.
    """

    kind = "date"

    origin: float
    cycles: list[str]
    order: str | None = None
    zone: str | float | None = None
    has_gaps: bool = True

    @classmethod
    def learn(cls, table: Table, index: int) -> DateColumn:
        stamps, order = _read(table, index)
        if not stamps.readable.any():
            row = int(stamps.filled.argmax())
            raise InputError(f"{table.describe(index, row)}, not a date. Write it as 2024-01-31.")
        zone = _zone(table.types[index], stamps.offsets)
        seconds = _local_time(stamps.seconds[order], stamps.offsets, zone)
        distinct = np.unique(seconds[~np.isnan(seconds)])
        origin = float(distinct[len(distinct) // 2])
        order_is_shown = order == "ymd" or not stamps.read_alike("dmy", "mdy")
        cycles, has_gaps = _useful_cycles(distinct), not stamps.readable.all()
        return cls(table.names[index], origin, cycles, order if order_is_shown else None, zone, has_gaps)

    def fields(self, index: int) -> list[Field]:
        return [Field(index, "time"), *[Field(index, "cycle")] * (2 * len(self.cycles))]

    def describe(self, value: float) -> str:
        return str(np.datetime64(round(self.origin + np.nan_to_num(value) * DAY), "s").astype("datetime64[D]"))

    def encode(self, table: Table, index: int) -> Encoded:
        stamps, order = _read(table, index, (table.readings or {}).get(table.names[index], self.order))
        if not stamps.read_alike("dmy", "mdy"):
            table.keep_reading(index, order, "Write the dates as 2024-01-31.")
        unread = check_unread(table, index, stamps.filled & ~stamps.readable, "a date. Write it as 2024-01-31")
        seconds = _local_time(stamps.seconds[order], stamps.offsets, self.zone)
        if self.zone is None and (np.abs(stamps.offsets) > 0).any():
            warn(f"{table.source}: the time zones in {quoted(self.name)} are ignored, since training had none.")
        distinct, rows = np.unique(seconds, return_inverse=True)
        return Encoded(
            self._features(distinct)[rows], imputed=0 if self.has_gaps else int((~stamps.filled).sum()), unread=unread
        )

    def encode_value(self, value: object) -> Sequence[float] | None:
        if not (isinstance(value, str | date) and _PLAIN_DATE.fullmatch(text := str(value))):
            return None
        try:
            seconds = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
        except ValueError:
            return None
        return self._features(np.array([seconds]))[0].tolist()

    def _features(self, seconds: np.ndarray) -> np.ndarray:
        phases = np.array([_phase(seconds, cycle) for cycle in self.cycles]).T
        circles = on_circle(phases.ravel()).reshape(len(seconds), -1)
        return np.column_stack([(seconds - self.origin) / DAY, circles])


def holds_dates(table: Table, index: int) -> bool:
    """Whether a column is stored as dates, or nearly all of a sample of its cells are written as dates."""
    cells = table.cells(index)
    if pa.types.is_timestamp(table.types[index]) or pa.types.is_date(table.types[index]):
        return len(filled_sample(cells)) > 0
    if starts_with_numbers(cells) and not matches(cells[:10].cast(pa.large_string()).drop_null(), COMPACT_DAY).any():
        return False
    sample = filled_sample(cells if is_text(cells) else cells.drop_null()[:100].cast(pa.large_string()))
    return bool(len(sample) and parse_timestamps(sample).readable.mean() >= _LEAST_READABLE)


def are_dates_throughout(table: Table, index: int) -> bool:
    """Whether a column that ``holds_dates`` has no other values that look alike, such as versions or seasons."""
    cells = table.cells(index)
    if not is_text(cells) or pa.types.is_temporal(table.types[index]):
        return True
    sample = filled_sample(cells)
    are_versions = matches(sample, _VERSION).all() and len(sample.unique()) <= _MOST_VERSIONS
    if are_versions or all(map(_is_season, sample.to_pylist())):
        return False
    stamps = parse_timestamps(cells)
    return nearly_all_fit(table, index, stamps.filled & ~stamps.readable)


def _is_season(text: str) -> bool:
    found = _SEASON.fullmatch(text)
    return bool(found and (int(found[1]) + 1) % 100 == int(found[2]))


def read_dates(table: Table, index: int) -> np.ndarray | None:
    """Return a column's seconds since 1970, in UTC where cells have zones, and NaN for no date; None if it has none."""
    if not holds_dates(table, index):
        return None
    stamps, order = _read(table, index)
    return stamps.seconds[order] - np.nan_to_num(stamps.offsets)


def _read(table: Table, index: int, training_order: str | None = None) -> tuple[Timestamps, str]:
    """Return a column's timestamps, and their order of day, month and year: as in training if that fits."""
    cells = table.cells(index)
    # Of digits alone, only fourteen are a day and a time.
    if is_text(cells) and not matches(filled_sample(cells), r"^-?(\d{1,13}|\d{15,})([.,]\d+)?$").all():
        stamps = parse_timestamps(cells)
    else:
        numbers = table.numbers(index, table.decimals[index] or ".")
        stamps = timestamps_of_numbers(numbers.values)
        stamps = replace(stamps, filled=stamps.filled | numbers.words)
    if order := stamps.order(training_order):
        return stamps, order
    row = int((stamps.readable & (stamps.seconds["dmy"] != stamps.seconds["mdy"])).argmax())
    raise AmbiguousError(
        f"{table.describe(index, row)}, and its other cells do not settle whether the day or the month comes first. "
        "Write the dates as 2024-01-31."
    )


def _zone(stored: pa.DataType, offsets: np.ndarray) -> str | float | None:
    if pa.types.is_timestamp(stored) and "/" in (stored.tz or ""):
        return stored.tz
    found, counts = np.unique(offsets[~np.isnan(offsets)], return_counts=True)
    if not len(found):
        return None
    # Of winter and summer time the later is taken, in which neither's midnight falls on the day before.
    return float(found[-1] if found[-1] - found[0] <= HOUR else found[counts.argmax()])


def _local_time(seconds: np.ndarray, offsets: np.ndarray, zone: str | float | None) -> np.ndarray:
    """Convert timestamps to the local time of a zone. One without an offset is taken to be in that zone."""
    if zone is None:
        return seconds
    utc = seconds - offsets
    if isinstance(zone, str):
        whole = np.floor(np.nan_to_num(utc)).astype(np.int64)
        zone = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone))).cast(pa.int64()).to_numpy() - whole
    return np.where(np.isnan(utc), seconds, utc + zone)


def _useful_cycles(distinct: np.ndarray) -> list[str]:
    """Return the cycles that sorted, distinct timestamps span, and within which they vary."""
    # The ends may be placeholders, such as 9999-12-31.
    trimmed = len(distinct) // 50
    span = (distinct[-1 - trimmed] - distinct[trimmed]) / DAY
    days = (distinct // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    # Monthly figures fall on the first or on the last days of a month, and their weekdays mean nothing.
    daily = len(np.unique(days - months)) > 4
    useful = {
        "year": span >= 330 and np.ptp(months.astype(np.int64) % 12) > 0,
        "month": span >= 90 and daily,
        "week": span >= 14 and daily and np.ptp(days.astype(np.int64) % 7) > 0,
        "day": span >= 1 and np.ptp(distinct % DAY) > HOUR,
    }
    return [cycle for cycle in useful if useful[cycle]]


def _phase(seconds: np.ndarray, cycle: str) -> np.ndarray:
    """Return how far each timestamp is through a cycle, from 0 to 1."""
    if cycle == "day":
        return seconds % DAY / DAY
    days = np.floor(seconds / DAY)
    if cycle == "week":
        return days % 7 / 7
    period = days.astype("datetime64[D]").astype({"year": "datetime64[Y]", "month": "datetime64[M]"}[cycle])
    start, end = np.array([period, period + 1], "datetime64[D]").astype(np.float64)
    return (days - start) / (end - start)
