"""Columns of durations and of times of day, which become seconds.

``pandas.Timedelta`` cannot read them: it takes "1,5 hours" for 15, PT1.5H for five hours and P1M for a minute.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pyarrow as pa

from nystrom.core.inputs import Field
from nystrom.core.messages import quoted, warn
from nystrom.data.tables.cells import MISSING, distinct_words, filled_sample, matches, starts_with_numbers
from nystrom.data.tables.columns import Column, Encoded, check_unread, nearly_all_fit, on_circle
from nystrom.data.tables.table import Table
from nystrom.data.tables.timestamps import DAY, HOUR

_YEAR = 365.25 * DAY
_UNIT_NAMES = {
    1e-9: "ns nanosecond",
    1e-6: "us µs microsecond",
    1e-3: "ms millisecond",
    1: "s sec second",
    60: "m min minute",
    HOUR: "h hr hour",
    DAY: "d day",
    7 * DAY: "w wk week",
    _YEAR / 12: "mo month",
    _YEAR: "y yr year",
}
_UNITS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_UNITS |= {f"{name}s": seconds for name, seconds in _UNITS.items() if len(name) > 1 and not name.endswith("s")}
_AMOUNT = re.compile(r"(\d+(?:\.\d+|,\d\d?(?!\d))?) ?([a-zµ]+)(?:,? and |,? )?")
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?(?P<first>\d+)(?::(?P<second>[0-5]\d))?(?::(?P<third>[0-5]\d))?"
    r"(?:[.,](?P<fraction>\d+))? ?(?:(?P<half>[ap])\.? ?m\.?)?"
)
_ISO = re.compile(r"p(?=.*\d)([\d.ymwd]*)(?:t([\d.hms]+))?")
# By themselves these may be metres, millions, decades, watts or flats.
_AMBIGUOUS = r"(?i)^[\d.,]+ ?[mswdy]$"
_SEAT = r"^\d+[A-Z]$"


@dataclass(frozen=True)
class DurationColumn(Column):
    """Seconds, and for times of day also their phase in the day's cycle.

    Attributes:
        of_day: Whether the training cells were times of day.
        minutes_first: Whether 12:30 is minutes and seconds, as among race times.
        has_gaps: Whether any training cell was empty.
    """

    kind = "duration"

    of_day: bool = False
    minutes_first: bool = False
    has_gaps: bool = True

    @classmethod
    def learn(cls, table: Table, index: int) -> DurationColumn:
        column = cls._of_spelling(table, index)
        return replace(column, has_gaps=bool(np.isnan(column.seconds(table, index)[0]).any()))

    @classmethod
    def _of_spelling(cls, table: Table, index: int) -> DurationColumn:
        name = table.names[index]
        if pa.types.is_duration(table.types[index]):
            return cls(name)
        cells = table.cells(index)
        past_24 = matches(cells, r"^(2[5-9]|[3-5]\d):\d\d$").any()
        if matches(cells, r"^\d+:\d\d[.,]\d").any() or (past_24 and matches(cells, r":\d\d:").any()):
            return cls(name, minutes_first=True)
        if past_24:
            warn(f"In {quoted(name)}, 45:10 is read as hours and minutes. For minutes and seconds, write 0:45:10.")
        if matches(cells, r"(?i)\d ?(d|h|mi|s)|^p").any():
            return cls(name)
        # Times of day lie within one day, and span at least half of it.
        seconds, _ = cls(name).seconds(table, index)
        return cls(name, of_day=bool(0 <= np.nanmin(seconds) <= np.nanmax(seconds) - DAY / 2 <= DAY / 2))

    def fields(self, index: int) -> list[Field]:
        return [Field(index), *[Field(index, "cycle")] * (2 * self.of_day)]

    def describe(self, value: float) -> str:
        return str(timedelta(seconds=round(np.nan_to_num(value))))

    def encode(self, table: Table, index: int) -> Encoded:
        seconds, filled = self.seconds(table, index)
        unread = check_unread(table, index, filled & np.isnan(seconds), "a time or a duration. Write it as 1:30:00")
        values = np.column_stack([seconds, on_circle(seconds / DAY)]) if self.of_day else seconds
        return Encoded(values, imputed=0 if self.has_gaps else int((~filled).sum()), unread=unread)

    def seconds(self, table: Table, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's seconds, and whether it holds anything."""
        if pa.types.is_duration(stored := table.types[index]):
            seconds = table.numbers(index).values * _UNITS[stored.unit]
            return seconds, ~np.isnan(seconds)
        words, rows = distinct_words(table.cells(index))
        seconds = np.array([parse_duration(word, minutes_first=self.minutes_first) for word in words])
        return seconds[rows], np.array([word.lower() not in (*MISSING, "nat") for word in words])[rows]


def holds_durations(table: Table, index: int) -> bool:
    """Whether a column is stored as durations, or nearly all of its first cells are written as durations or times."""
    cells = table.cells(index)
    if pa.types.is_duration(table.types[index]):
        return cells.null_count < len(cells)
    if starts_with_numbers(cells) or matches(sample := filled_sample(cells), _AMBIGUOUS).all():
        return False
    # Distinct texts count, so that brackets such as "2 years" and "10+ years" stay categories.
    return bool(np.isfinite([parse_duration(word) for word in sample.unique().to_pylist()]).mean() >= 0.9)


def are_durations_throughout(table: Table, index: int) -> bool:
    """Whether a column that ``holds_durations`` has no other values that look alike, such as seats."""
    if pa.types.is_duration(table.types[index]):
        return True
    if matches(filled_sample(table.cells(index)), _SEAT).all():
        return False
    seconds, filled = DurationColumn(table.names[index]).seconds(table, index)
    return nearly_all_fit(table, index, filled & np.isnan(seconds))


def parse_duration(text: str, *, minutes_first: bool = False) -> float:
    """Return the seconds in 1:30:00, 2:15 pm, "1 days 02:00:00", "1h 30m" or PT90M; NaN for any other text."""
    text = text.lower()
    if (found := _CLOCK.fullmatch(text)) and (found["second"] or found["half"]):
        return _clock_seconds(found, minutes_first=minutes_first)
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-")
    if found := _ISO.fullmatch(text):
        text = found[1].replace("m", "mo") + (found[2] or "")
    if not text or _AMOUNT.sub("", text):
        return math.nan
    amounts = _AMOUNT.findall(text)
    return sign * sum(float(amount.replace(",", ".")) * _UNITS.get(unit, math.nan) for amount, unit in amounts)


def _clock_seconds(found: re.Match[str], *, minutes_first: bool) -> float:
    first, second, third = (int(found[part] or 0) for part in ("first", "second", "third"))
    if found["half"]:
        first = first % 12 + 12 * (found["half"] == "p")
    seconds = HOUR * first + 60 * second + third
    if minutes_first and not (found["third"] or found["half"]):
        seconds = 60 * first + second
    exact = seconds + float(f"0.{found['fraction'] or 0}")
    return DAY * int(found["days"] or 0) + (-exact if found["minus"] else exact)
