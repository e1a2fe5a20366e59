"""Which day a text such as 2024-01-05, 5/1/24 or "Friday, 5th January 2024" names."""

import datetime
import math
import re
import unicodedata

#: The orders in which day, month and year may stand.
ORDERS = ("dmy", "mdy", "ymd")
#: A year of two digits below this lies in the 2000s.
CENTURY_PIVOT = 40

_EPOCH = datetime.date(1970, 1, 1).toordinal()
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
_FILLERS = re.compile(
    r"^((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?)\b|(?<=\d)(st|nd|rd|th|er)\b|\b(of|at|de|um)\b"
)
_THREE_NUMBERS = re.compile(r"(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})\.?")
COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_CHINESE = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")
_YEAR_MONTH = re.compile(r"(?P<year>[12]\d{3})[-/m](?P<month>\d\d)")
_MONTH_YEAR = re.compile(r"(?P<month>\d\d?)[-/](?P<year>[12]\d{3})")
_YEAR_QUARTER = re.compile(r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])")
_QUARTER_YEAR = re.compile(r"q(?P<quarter>[1-4])[-/ ]?(?P<year>\d{4})")
_WEEK = re.compile(r"(\d{4})-?w(\d\d)(?:-?([1-7]))?")


def days_by_order(text: str) -> tuple[float, float, float]:
    """Return the days since 1970 of a lower-case text under each of ``ORDERS``; NaN where it is no date."""
    text = _FILLERS.sub("", text).strip(" ,")
    if not (found := _THREE_NUMBERS.fullmatch(text)):
        return (_unambiguous_day(text),) * 3
    first, mark, second, third = found.groups()
    if len(first) == 4:
        return (_day(first, second, third),) * 3
    # Nobody puts the month first between points.
    month_first = math.nan if mark == "." else _day(third, first, second)
    return _day(third, second, first), month_first, _day(first, second, third) if len(third) == 2 else math.nan


def _unambiguous_day(text: str) -> float:
    if found := COMPACT.fullmatch(text) or _CHINESE.fullmatch(text):
        return _day(*found.groups())
    if found := _YEAR_MONTH.fullmatch(text) or _MONTH_YEAR.fullmatch(text):
        return _day(found["year"], found["month"], 1)
    if found := _YEAR_QUARTER.fullmatch(text) or _QUARTER_YEAR.fullmatch(text):
        return _day(found["year"], 3 * int(found["quarter"]) - 2, 1)
    if found := _WEEK.fullmatch(text):
        try:
            return datetime.date.fromisocalendar(*map(int, found.groups("1"))).toordinal() - _EPOCH
        except ValueError:
            return math.nan
    return _day_with_month_name(text)


def _day_with_month_name(text: str) -> float:
    plain = "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))
    words, numbers = re.findall(r"[^\W\d]+", plain), re.findall(r"\d+", plain)
    if len(words) != 1 or words[0] not in _MONTHS:
        return math.nan
    month = _MONTHS[words[0]]
    if len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        return _day(year, month, day)
    # "Jan-24" is how spreadsheets show a month, while "Jan 24" lacks its year.
    if len(numbers) == 1 and (len(numbers[0]) == 4 or plain == f"{words[0]}-{numbers[0]}"):
        return _day(numbers[0], month, 1)
    return math.nan


def _day(year: str, month: str | int, day: str | int) -> float:
    if len(year) not in (2, 4):
        return math.nan
    century = 0 if len(year) == 4 else 2000 if int(year) < CENTURY_PIVOT else 1900
    try:
        return datetime.date(century + int(year), int(month), int(day)).toordinal() - _EPOCH
    except (ValueError, OverflowError):
        return math.nan
