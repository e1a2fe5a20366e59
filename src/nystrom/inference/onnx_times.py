"""Reading dates, times and durations in an ONNX graph, as their columns' ``encode`` does for their ISO spellings."""

import math

import numpy as np

from nystrom.data.tables.cells import MISSING
from nystrom.data.tables.dates import DateColumn
from nystrom.data.tables.durations import DurationColumn
from nystrom.data.tables.timestamps import DAY, HOUR
from nystrom.inference.onnx_nodes import Value

_GAP = "(?i)" + "|".join(word.replace("?", r"\?") for word in (*MISSING, "nat"))
_SECONDS = r"(:[0-5]\d(\.\d+)?)?"
_DATE = r"[1-9]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_CLOCK = rf"([01]?\d|2[0-3]):[0-5]\d{_SECONDS}"
_ZONE = r"(Z|[+-][01]\d:[0-5]\d)"
_DURATION = r"(-?\d+ days?,? \+?|-)?\d+:[0-5]\d(:[0-5]\d)?(\.\d+)?"
#: The days from 1 March of the year 0 to 1970, and the months from January to that March.
_DAYS_TO_1970, _MONTHS_TO_MARCH = 719_468, 2


def date_fields(text: Value, column: DateColumn) -> list[Value]:
    """Return the fields of strings such as 2024-01-31 or 2024-01-31T08:30:00+01:00."""
    # ONNX has no rules for summer time, so a column in a named zone takes local times alone.
    zone = "" if isinstance(column.zone, str) else f"{_ZONE}?"
    valid = text.matches(f"{_DATE}([T ]{_CLOCK}{zone})?")
    day_text, after_t = valid.then("Where", text, "1970-01-01").split("T", 2)
    day_text, after_space = day_text.split(" ", 2)
    clock, ahead = after_t.then("StringConcat", after_space).split("Z", 1)[0].split("+", 2)
    clock, behind = clock.split("-", 2)
    year, month, day = (piece.number() for piece in day_text.split("-", 3))
    months = year * 12 + month - 1
    days = _first_day(months) + day - 1
    valid = valid.then("And", days.then("Less", _first_day(months + 1)))
    seconds = days * DAY + _clock_seconds(clock)
    if isinstance(column.zone, int | float):
        shift = _clock_seconds(behind) - _clock_seconds(ahead) + column.zone
        seconds = seconds + shift * text.matches(f".*:\\d\\d(\\.\\d+)?{_ZONE}").cast(np.float64)
    days = seconds // DAY
    # Another zone may be in the month before, or in the next.
    months = months + 1 - days.below(_first_day(months + 1)) - days.below(_first_day(months))
    fields = [(seconds - column.origin) / DAY]
    for cycle in column.cycles:
        if cycle in ("day", "week"):
            phase = seconds % DAY / DAY if cycle == "day" else days % 7 / 7
        else:
            length = 12 if cycle == "year" else 1
            start, end = (_first_day((months // length + step) * length) for step in (0, 1))
            phase = (days - start) / (end - start)
        fields += _on_circle(phase)
    spelling = "as 2024-01-31 or 2024-01-31T08:30:00" + ("" if zone else f", in the local time of {column.zone}")
    return _checked(fields, text, valid, f"Write the dates in {column.name!r} {spelling}")


def duration_fields(text: Value, column: DurationColumn) -> list[Value]:
    """Return the fields of strings such as 8:30, 1:30:00.5 or "2 days 01:00:00"."""
    valid = text.matches(_DURATION)
    first, _, third = valid.then("Where", text, "0:00").split(" ", 3)
    has_days = text.matches(".* .*").then("And", valid)
    sign = first.matches("-.*").cast(np.float64) * -2 + 1
    first = text.nodes.add("StringConcat", *first.split("-", 2))
    clock = has_days.then("Where", text.nodes.add("StringConcat", *third.split("+", 2)), first)
    seconds = _clock_seconds(clock)
    if column.minutes_first:
        head, tail = clock.split(":", 2)
        seconds = clock.matches(".*:.*:.*").then("Where", seconds, head.number() * 60 + tail.number())
    else:
        # A fraction after one colon would be of a minute here, and is of a second in Python.
        valid = valid.then("And", clock.matches(r"\d+:\d\d\..*").then("Not"))
    days = has_days.then("Where", first, "0").number()
    seconds = has_days.then("Where", sign * days * DAY + seconds, sign * seconds)
    fields = [seconds, *(_on_circle(seconds / DAY) if column.of_day else ())]
    return _checked(fields, text, valid, f"Write the times in {column.name!r} as 8:30:00 or 2 days 01:00:00")


def _clock_seconds(clock: Value) -> Value:
    hours, minutes, seconds = (piece.number() for piece in clock.split(":", 3))
    return hours * HOUR + minutes * 60 + seconds


def _first_day(months: Value) -> Value:
    """Return the days since 1970 on which a month begins. A year that starts in March ends with its leap day."""
    years, within = (months - _MONTHS_TO_MARCH) // 12, (months - _MONTHS_TO_MARCH) % 12
    return years * 365 + years // 4 - years // 100 + years // 400 + (within * 153 + 2) // 5 - _DAYS_TO_1970


def _on_circle(phase: Value) -> list[Value]:
    return [((phase * (2 * math.pi) + turn).then("Sin") + 1) / 2 for turn in (0, math.pi / 2)]


def _checked(fields: list[Value], text: Value, valid: Value, advice: str) -> list[Value]:
    """Return NaN for a gap, and fail on any other string. ONNX cannot raise, but names the node of a bad index."""
    unread = valid.then("Or", text.matches(_GAP)).then("Not").cast(np.int64)
    zeros = text.nodes.add("Gather", np.zeros(1), unread, name=advice)
    return [valid.then("Where", each + zeros, math.nan).cast(np.float32) for each in fields]
