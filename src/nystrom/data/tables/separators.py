"""Whether a column's points and commas mark decimals or thousands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nystrom.data.tables.cells import NUMBER_PATTERNS, is_missing, is_text, matches, normalize_numbers

SAMPLED_CELLS = 1000
OTHER_SEPARATOR = {".": ",", ",": "."}

_PLAIN_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?")
# A list of codes, such as 1,2, has no sign, no exponent, no point and no padding with zeros.
_NO_LIST = r"^[+-].*,|,.*[eE]|\..*,|,0|\..*\."


class DecimalHint(NamedTuple):
    """What one column's cells show.

    Attributes:
        decimal: The decimal separator, if they show it.
        ambiguous: The separator that they have only as in 1,234 or 1.234, where it may mean either.
        may_be_lists: Whether each decimal comma could also part two codes.
    """

    decimal: str | None = None
    ambiguous: str | None = None
    may_be_lists: bool = False


def decimal_hint(cells: pa.Array) -> DecimalHint:
    if not is_text(cells):
        return DecimalHint()
    commas = cells.filter(pc.match_substring(cells, ","))[:SAMPLED_CELLS]
    if not len(commas) and any(map(_PLAIN_DECIMAL.fullmatch, cells[:10].to_pylist())):
        return DecimalHint(".")
    points = cells.filter(pc.match_substring(cells, "."))[:SAMPLED_CELLS]
    if not len(commas) and not len(points):
        return DecimalHint()
    sample = normalize_numbers(pa.concat_arrays([commas, points, cells[:SAMPLED_CELLS]]))
    point, comma = (matches(sample, NUMBER_PATTERNS[separator]) for separator in ".,")
    if 2 * (point | comma).sum() < (~is_missing(sample)).sum():
        return DecimalHint()
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_comma > only_point:
        return DecimalHint(",", may_be_lists=not matches(sample.filter(comma), _NO_LIST).any())
    if only_point:
        return DecimalHint(".")
    numbers = sample.filter(point)
    ambiguous = next((separator for separator in ",." if matches(numbers, f"[{separator}]").any()), None)
    # No format writes both 718 and 4.500 unless the separator is for thousands.
    hundreds = numbers.filter(matches(numbers, r"^[+-]?[1-9]\d\d$")).unique()
    if ambiguous and len(hundreds) > 1 and matches(numbers, r"[.,]\d\d0$").any():
        return DecimalHint(OTHER_SEPARATOR[ambiguous])
    return DecimalHint(ambiguous=ambiguous)


def shared_decimal(columns: Sequence[DecimalHint], *, semicolons: bool) -> str | None:
    """Return the decimal separator that a table's columns agree on. Between ``semicolons``, 1,2 is a number."""
    shown = {column.decimal for column in columns if column.decimal and (semicolons or not column.may_be_lists)}
    return shown.pop() if len(shown) == 1 else None
