"""Reading a column of dates, with or without times of day and zones, as seconds since 1970."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.data.tables.cells import is_missing
from nystrom.data.tables.days import ORDERS, days_by_order

HOUR, DAY = 3600, 86400

_REWRITES = (
    (r"\p{Zs}+", " "),
    (r"^(\d{8})t?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(.* )(\d\d?:\d\d.*) (\d{4})$", r"\1\3 \2"),
    (r" (\d\d?) ?([ap]m)$", r" \1:00\2"),
)
_PARTS = (
    r"^(?P<day>.*?)"
    r"(?:(?:[ _,:]+|t)(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?(?P<suffix>.*))?$"
)
_SUFFIX = re.compile(
    r" ?(?:(?P<half>[ap])\.? ?m\.?|uhr|h)? ?(?P<name>[a-z]{1,4})? ?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)? ?(\[.*\]|\(.*\)|[a-z]{3,4})?"
)
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_SPREADSHEET_DAYS_TO_1970 = 25569


@dataclass(frozen=True)
class Moments:
    """A column's cells as moments.

    Attributes:
        readings: (n, 3) seconds on the clock as written, under each of ``ORDERS``; NaN where a cell is no date.
        offsets: The seconds by which each cell's clock is ahead of UTC; NaN where it does not say.
        filled: Which cells hold anything.
    """

    readings: np.ndarray
    offsets: np.ndarray
    filled: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return ~np.isnan(self.readings).all(1)

    def orders(self) -> list[str]:
        """Return the orders that fit every date."""
        readings = self.readings[self.readable]
        return [order for order, seconds in zip(ORDERS, readings.T, strict=True) if not np.isnan(seconds).any()]

    def settled_order(self) -> str | None:
        """Return an order that the cells leave no doubt about, or in which they read as in any other."""
        orders = self.orders()
        if "ymd" in orders and len(orders) > 1:
            # 24-01-05 fits either way. Days that are taken for years scatter the dates over decades.
            span, *others = (np.ptp(self.under(order)[self.readable]) for order in orders[::-1])
            orders = ["ymd"] if 2 * span < min(others) else orders[:-1]
        alike = all(np.array_equal(self.under(order), self.under(orders[0]), equal_nan=True) for order in orders)
        return orders[0] if orders and alike else None

    def under(self, order: str) -> np.ndarray:
        return self.readings[:, ORDERS.index(order)]


def parse_moments(cells: pa.Array) -> Moments:
    """Read a column of text."""
    coded = cells.dictionary_encode()
    text, rows = pc.utf8_lower(coded.dictionary), coded.indices.to_numpy()
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    day, hour, minute, second, suffix = (part.fill_null("") for part in pc.extract_regex(text, _PARTS).flatten())
    half, offsets = _each(suffix, _parse_suffix, 2).T
    hours = np.where(half == 0, _numbers(hour), _numbers(hour) % 12 + 12 * (half - 1))
    clock = HOUR * np.where(hours <= 24, hours, np.nan) + 60 * _numbers(minute) + _numbers(second)
    readings = DAY * _each(day, days_by_order, len(ORDERS)) + clock[:, None]
    return Moments(readings[rows], offsets[rows], ~is_missing(text)[rows])


def moments_of_numbers(values: np.ndarray) -> Moments:
    """Read years, a spreadsheet's day numbers, digits such as 20240105, or Unix times in any unit."""
    seconds, offsets = np.full(len(values), np.nan), np.full(len(values), np.nan)
    size = np.nanmedian(np.abs(values)) if not np.isnan(values).all() else 0
    if 1000 <= size < 3000 or 1.9e7 <= size < 2.1e7:
        template = "{:.0f}-01" if size < 3000 else "{:.0f}"
        seconds = DAY * _each(pa.array(values), lambda value: days_by_order(template.format(value))[:1], 1)[:, 0]
    elif 1e4 <= size < 1e5:
        seconds = (DAY * (values - _SPREADSHEET_DAYS_TO_1970)).round(3)
    elif 1e8 <= size < 1e20:
        seconds, offsets = values / 1000 ** (int(math.log10(size) - 8) // 3), np.zeros(len(values))
    seconds = np.where(np.abs(seconds) < 1e12, seconds, np.nan)
    return Moments(np.repeat(seconds[:, None], len(ORDERS), 1), offsets, ~np.isnan(values))


def _each(cells: pa.Array, function: Callable[[Any], tuple[float, ...]], width: int) -> np.ndarray:
    """Return a function of each cell, computed once for each distinct one."""
    coded = cells.dictionary_encode()
    results = np.array(list(map(function, coded.dictionary.to_pylist())), dtype=np.float64)
    return results.reshape(-1, width)[coded.indices.to_numpy()]


def _numbers(text: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(pc.replace_substring(text, ",", "."), 1, "0").cast(pa.float64()).to_numpy()


def _parse_suffix(text: str) -> tuple[float, float]:
    """Return 0 for a 24-hour clock, 1 for am, 2 for pm or NaN for anything else, and the offset from UTC."""
    found = _SUFFIX.fullmatch(text)
    if not found or (found["name"] and found["name"] not in _ZONE_HOURS):
        return math.nan, math.nan
    half = {None: 0, "a": 1, "p": 2}[found["half"]]
    if found["sign"]:
        return half, int(f"{found['sign']}1") * (HOUR * int(found["hours"]) + 60 * int(found["minutes"] or 0))
    return half, HOUR * _ZONE_HOURS.get(found["name"], math.nan)
