"""Whether a column's points and commas mark decimals or thousands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nystrom.data.tables.cells import NUMBER_PATTERNS, is_missing, is_text, matches, normalize_numbers

SAMPLED_CELLS = 1000
OTHER_MARK = {".": ",", ",": "."}

_PLAIN_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?")
# A list of codes, such as 1,2, has no sign, no exponent, no point and no padding with zeros.
_NO_LIST = r"^[+-].*,|,.*[eE]|\..*,|,0|\..*\."


class Evidence(NamedTuple):
    """What one column's cells show.

    Attributes:
        decimal: The decimal mark, if they show it.
        doubtful: The mark that they have only as in 1,234 or 1.234, where it may mean either.
        may_be_lists: Whether each decimal comma could also part two codes.
    """

    decimal: str | None = None
    doubtful: str | None = None
    may_be_lists: bool = False


def evidence_of(cells: pa.Array) -> Evidence:
    if not is_text(cells):
        return Evidence()
    commas = cells.filter(pc.match_substring(cells, ","))[:SAMPLED_CELLS]
    if not len(commas) and any(map(_PLAIN_DECIMAL.fullmatch, cells[:10].to_pylist())):
        return Evidence(".")
    points = cells.filter(pc.match_substring(cells, "."))[:SAMPLED_CELLS]
    if not len(commas) and not len(points):
        return Evidence()
    sample = normalize_numbers(pa.concat_arrays([commas, points, cells[:SAMPLED_CELLS]]))
    point, comma = (matches(sample, NUMBER_PATTERNS[mark]) for mark in ".,")
    if 2 * (point | comma).sum() < (~is_missing(sample)).sum():
        return Evidence()
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_comma > only_point:
        return Evidence(",", may_be_lists=not matches(sample.filter(comma), _NO_LIST).any())
    if only_point:
        return Evidence(".")
    numbers = sample.filter(point)
    doubtful = next((mark for mark in ",." if matches(numbers, f"[{mark}]").any()), None)
    # No format writes both 718 and 4.500 unless the mark is for thousands.
    hundreds = numbers.filter(matches(numbers, r"^[+-]?[1-9]\d\d$")).unique()
    if doubtful and len(hundreds) > 1 and matches(numbers, r"[.,]\d\d0$").any():
        return Evidence(OTHER_MARK[doubtful])
    return Evidence(doubtful=doubtful)


def shared_mark(columns: Sequence[Evidence], *, semicolons: bool) -> str | None:
    """Return the decimal mark on which a table's columns agree. Between ``semicolons``, 1,2 is taken for a number."""
    shown = {column.decimal for column in columns if column.decimal and (semicolons or not column.may_be_lists)}
    return shown.pop() if len(shown) == 1 else None
