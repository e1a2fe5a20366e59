"""Reading a column of dates, with or without times of day and zones, as seconds since 1970.

Days are rewritten to a few formats, which ``strptime`` reads strictly. The lenient parsers of pandas and dateutil swap
day and month from cell to cell, take "10-19" or "May" for a date, and know only English months.
"""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.data.tables.cells import is_missing

HOUR = 3600
DAY = 24 * HOUR
COMPACT_DAY = r"^((?:19|20)\d\d)(\d\d)(\d\d)$"

_CELL_REWRITES = (
    (r"\p{Zs}+", " "),
    (r"^(\d{8})t?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(.* )(\d\d?:\d\d.*) (\d{4})$", r"\1\3 \2"),
    (r" (\d\d?) ?([ap]m)$", r" \1:00\2"),
)
_CELL = (
    r"^(?P<day>.*?)"
    r"(?:(?:[ _,:]+|t)(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?(?P<suffix>.*))?$"
)
_SUFFIX = re.compile(
    r" ?(?:(?P<half>[ap])\.? ?m\.?|uhr|h)? ?(?P<name>[a-z]{1,4})? ?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)? ?(\[.*\]|\(.*\)|[a-z]{3,4})?"
)
_DAY_REWRITES = (
    (r"^((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?)\b|(?<=\d)(st|nd|rd|th|er)\b|\b(of|at|de|um)\b", ""),
    (r"^[ ,]+|[ ,]+$", ""),
    (r"^(\d+)([-/ ]) ?(\d+)\2 ?(\d+)\.?$", r"\1-\3-\4"),
    (r"^(\d+)\. ?(\d+)\. ?(\d+)\.?$", r"\1.\2.\3"),
    (COMPACT_DAY, r"\1-\2-\3"),
    (r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]$", r"\1-\2-\3"),
    (r"^([12]\d{3})[-/m](\d\d)$", r"\1-\2-1"),
    (r"^(\d+)[-/]([12]\d{3})$", r"\2-\1-1"),
    (r"^(q\d)[-/ ]?(\d{4})$", r"\2\1"),
    (r"^(\d{4})[- ]?q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2}-1"),
    # "Jan-24" is how spreadsheets show a month, while "Jan 24" lacks its year.
    (r"^([^\d .]+)-(\d\d)$", r"1 \1 \2"),
)
_ISO_WEEK = re.compile(r"\d{4}-?w\d\d(-?\d)?")
#: The formats that read alike in any order. A month's name is rewritten as "month=3", and put first.
_FORMATS = ("%Y-%m-%d", "%Y.%m.%d", "month=%m %d %Y", "month=%m %Y %d", "month=%m %d %y", "month=%m %Y")
#: The others, by the order of day, month and year. Nobody puts the month first between points.
_FORMATS_BY_ORDER = {
    "dmy": ("%d-%m-%Y", "%d.%m.%Y", "%d-%m-%y", "%d.%m.%y"),
    "mdy": ("%m-%d-%Y", "%m-%d-%y"),
    "ymd": ("%y-%m-%d", "%y.%m.%d"),
}
#: The last year that two digits stand for. ``strptime`` goes on to 2068, which misreads dates of birth.
_LAST_SHORT_YEAR = 2039
_SPREADSHEET_DAYS_TO_1970 = 25569

# English, German, French, Spanish, Italian, Dutch and Portuguese, without accents.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}
# The tz database cannot be searched by abbreviation, since several zones share one.
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}


@dataclass(frozen=True)
class Timestamps:
    """A column read as dates.

    Attributes:
        seconds: The local time as written, under "dmy", "mdy" and "ymd"; NaN where a cell is no date in that order.
        offsets: The seconds by which each cell's zone is ahead of UTC; NaN where it has none.
        filled: Which cells hold anything.
    """

    seconds: dict[str, np.ndarray]
    offsets: np.ndarray
    filled: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return np.logical_or.reduce([~np.isnan(seconds) for seconds in self.seconds.values()])

    def read_alike(self, order: str, other: str) -> bool:
        return np.array_equal(self.seconds[order], self.seconds[other], equal_nan=True)

    def order(self, preferred: str | None) -> str | None:
        """Return the ``preferred`` order if it fits every date, or else the one that the cells leave no doubt about."""
        readable = self.readable
        orders = [order for order, seconds in self.seconds.items() if not np.isnan(seconds[readable]).any()]
        if preferred in orders:
            return preferred
        if "ymd" in orders and len(orders) > 1 and readable.any():
            # 24-01-05 fits either way. Days that are taken for years scatter the dates over decades.
            *others, span = (np.ptp(self.seconds[order][readable]) for order in orders)
            orders = ["ymd"] if 2 * span < min(others) else orders[:-1]
        return orders[0] if orders and self.read_alike(orders[0], orders[-1]) else None


def parse_timestamps(cells: pa.Array) -> Timestamps:
    """Read a column of text. Each distinct day and suffix is parsed once."""
    coded = cells.dictionary_encode()
    rows = coded.indices.to_numpy()
    text = pc.utf8_lower(coded.dictionary)
    for pattern, replacement in _CELL_REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    day, hour, minute, second, suffix = (part.fill_null("") for part in pc.extract_regex(text, _CELL).flatten())

    suffixes = suffix.dictionary_encode()
    parsed = np.reshape([_parse_suffix(each) for each in suffixes.dictionary.to_pylist()], (-1, 3))
    period, afternoon, offsets = parsed[suffixes.indices.to_numpy()].T
    hours = _numbers(hour) % period + afternoon
    clock = HOUR * np.where(hours <= 24, hours, np.nan) + 60 * _numbers(minute) + _numbers(second)

    days = day.dictionary_encode()
    by_order = _parse_days(days.dictionary.to_pylist())
    seconds = {order: (DAY * found[days.indices.to_numpy()] + clock)[rows] for order, found in by_order.items()}
    return Timestamps(seconds, offsets[rows], ~is_missing(text)[rows])


def timestamps_of_numbers(values: np.ndarray) -> Timestamps:
    """Read years, a spreadsheet's day numbers, digits such as 20240105, or Unix times in any unit."""
    seconds = offsets = np.full(len(values), np.nan)
    size = np.nanmedian(np.abs(values)) if not np.isnan(values).all() else 0
    if 1000 <= size < 3000 or 1.9e7 <= size < 2.1e7:
        template = "{:.0f}-01" if size < 3000 else "{:.0f}"
        distinct, rows = np.unique(values, return_inverse=True)
        seconds = DAY * _parse_days([template.format(value) for value in distinct])["dmy"][rows]
    elif 1e4 <= size < 1e5:
        seconds = (DAY * (values - _SPREADSHEET_DAYS_TO_1970)).round(3)
    elif 1e8 <= size < 1e20:
        seconds = values / 1000 ** (int(math.log10(size) - 8) // 3)
        offsets = np.zeros(len(values))
    seconds = np.where(np.abs(seconds) < 1e12, seconds, np.nan)
    return Timestamps(dict.fromkeys(_FORMATS_BY_ORDER, seconds), offsets, ~np.isnan(values))


def _parse_days(texts: list[str]) -> dict[str, np.ndarray]:
    """Return the days since 1970 of lower-case texts under each order, and NaN where a text is no date."""
    texts = list(map(_normalize_day, texts))
    days = _fill_days(np.full(len(texts), np.nan), texts, _FORMATS)
    return {order: _fill_days(days.copy(), texts, formats) for order, formats in _FORMATS_BY_ORDER.items()}


def _fill_days(days: np.ndarray, texts: list[str], formats: tuple[str, ...]) -> np.ndarray:
    # The formats are the outer loop, because strptime keeps only a few of them compiled.
    for form in formats:
        for index in np.flatnonzero(np.isnan(days)):
            with suppress(ValueError):
                day = datetime.strptime(texts[index], form)
                if "%y" in form and day.year > _LAST_SHORT_YEAR:
                    day = day.replace(year=day.year - 100)
                days[index] = (day - datetime(1970, 1, 1)).days
    return days


def _normalize_day(text: str) -> str:
    for pattern, replacement in _DAY_REWRITES:
        text = re.sub(pattern, replacement, text)
    if _ISO_WEEK.fullmatch(text):
        with suppress(ValueError):
            return str(date.fromisoformat(text.replace("-", "").upper()))
    letters = (letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))
    text = "".join(str(unicodedata.digit(letter, letter)) for letter in letters)
    words = re.findall(r"[^\W\d]+", text)
    if len(words) == 1 and words[0] in _MONTHS:
        return " ".join([f"month={_MONTHS[words[0]]}", *re.findall(r"\d+", text)])
    return text


def _parse_suffix(text: str) -> tuple[float, float, float]:
    """Return after how many hours the clock starts again, the hours that "pm" adds, and the zone's offset."""
    found = _SUFFIX.fullmatch(text)
    if not found or (found["name"] and found["name"] not in _ZONE_HOURS):
        return math.nan, math.nan, math.nan
    offset = HOUR * _ZONE_HOURS.get(found["name"], math.nan)
    if found["sign"]:
        offset = int(f"{found['sign']}1") * (HOUR * int(found["hours"]) + 60 * int(found["minutes"] or 0))
    return 12 if found["half"] else math.inf, 12 * (found["half"] == "p"), offset


def _numbers(text: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(pc.replace_substring(text, ",", "."), 1, "0").cast(pa.float64()).to_numpy()
