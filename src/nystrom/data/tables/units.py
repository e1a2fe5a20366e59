"""Numbers that carry a unit, a currency or a percent sign."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from nystrom.data.tables.cells import distinct_cells, filled_sample, is_text

_SIGNS = "$¢£¥฿\u20a0-\u20c0"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|BRL|MXN|SEK|NOK|DKK|PLN|ZAR"
_CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|{_CODES}|(?:Rs|kr|Fr)\.?|R(?=\s)"
_LETTER = rf"[^\W\d_]|[{_SIGNS}°]"
# Only a currency may stand in front, since Q1 and A12 are codes.
_AMOUNT = re.compile(
    rf"(?P<open>\(?[+\-−–]?)\s?(?P<before>(?:{_CURRENCY})?)\s*"
    r"(?P<number>[(+\-−–]?[.,]?\d(?:[\d.,'’\s]*\d)?(?:[eE][+-]?\d+)?\)?)\s*"
    rf"(?P<after>(?:[%％‰℃℉′″\"']|(?:{_LETTER})(?:{_LETTER}|/\d*|[·.]){{0,14}}(?: [^\W\d_]{{1,8}}\.?)?[23]?)?)"
    r"(?P<close>[)-]?)"
)
_ACCOUNTING_ZERO = re.compile(rf"^({_CURRENCY})\s*-$")
_NUMBER = re.compile(r"[(+\-−–]?[\d.,'’\s]*[1-9][\d.,'’\s]*\)?")
#: Beside 25k, a plain 850 is in another unit.
_MULTIPLIER = re.compile(rf"(?i)(?:{_CURRENCY})?(?:k|m|mn|mio|b|bn)")
#: In these, the case tells milli from mega, or bits from bytes.
_CASED = re.compile(r"[mM][A-Z]\w*|[kKMGT][bB](?:ps|/s)?")
#: Amounts with more different endings than this are codes, such as the seats 12A to 12F.
_MOST_UNITS = 4
#: The share of the amounts that must agree on a unit. The others are then slips, which get an error.
LEAST_SHARE = 0.95
_FIRST_CELLS = 16


@lru_cache(2**12)
def split_amount(cell: str) -> tuple[str, str]:
    """Return a cell's unit, and the cell without it. The unit is empty unless the cell is a number with one."""
    found = _AMOUNT.fullmatch(_ACCOUNTING_ZERO.sub(r"\g<1>0", cell))
    if not (found and (found["before"] or found["after"])):
        return "", cell
    return _unit_key(found["before"] + found["after"]), found["open"] + found["number"] + found["close"]


def _unit_key(unit: str) -> str:
    """Return what is left of a unit without its case, spaces and plural."""
    unit = unit.replace(" ", "").replace("％", "%").replace("º", "°").rstrip(".")
    if _CASED.fullmatch(unit) and unit.lower() not in ("ml", "mg", "mm", "mph", "mi", "min"):
        return unit
    return re.sub(r"(?<=ch)es$|(?<=\w\w)s$", "", unit.lower())


def _count_units(cells: Sequence[str]) -> Counter[str]:
    """Count the cells of each unit, with words under the empty one. Zero is often written without its unit."""
    return Counter(split_amount(cell)[0] for cell in cells if cell.strip("0.,"))


def _sample(cells: pa.Array) -> list[str]:
    """Return filled cells from all over, and the first few: even steps could miss a unit that takes turns."""
    return filled_sample(cells).to_pylist() + filled_sample(cells[:_FIRST_CELLS]).to_pylist()


def find_unit(cells: pa.Array) -> str:
    """Return the unit that most of a column's cells have, if hardly any has another. Else it is empty."""
    if not is_text(cells) or not any(split_amount(cell)[0] for cell in filled_sample(cells, 8).to_pylist()):
        return ""
    counts = _count_units(_sample(cells))
    without = counts.pop("", 0)
    if counts.total() <= without:
        return ""
    [(unit, count)] = counts.most_common(1)
    if count < LEAST_SHARE * counts.total():
        return ""
    return "" if _lacks_multiplier(unit, cells.unique().to_pylist()) else unit


def _lacks_multiplier(unit: str, words: Sequence[str]) -> bool:
    return bool(_MULTIPLIER.fullmatch(unit)) and any(map(_NUMBER.fullmatch, words))


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Return the cells with that unit taken off. Any other stays, and so is no number."""
    words, rows = distinct_cells(cells)
    if _lacks_multiplier(unit, words):
        return cells
    amounts = zip(words, map(split_amount, words), strict=True)
    return pa.array([bare if own == unit else word for word, (own, bare) in amounts], cells.type).take(rows)


def mixed_units(cells: pa.Array) -> list[str]:
    """Return the few different units of a column that is nearly all amounts; none for any other."""
    words = _sample(cells.unique())
    counts = _count_units(words)
    plain = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    others = counts.pop("", 0) - plain
    units = sorted(counts) + ["(none)"] * bool(plain)
    return units if 1 < len(units) <= _MOST_UNITS and others <= 0.1 * len(words) else []
