"""Numbers that carry a unit, a currency or a percent sign."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.data.tables.cells import filled_sample, is_text, matches

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|BRL|MXN|SEK|NOK|DKK|PLN|ZAR|Rs\.?|kr\.?|Fr\.?"
# Only a currency may stand in front, since Q1 and A12 are codes.
_AMOUNT = (
    rf"^(?P<open>\(?)(?P<sign>[+\-−–]?)\p{{Zs}}?(?P<before>(?:{_CURRENCY})?)\p{{Zs}}*"
    r"(?P<number>[(+\-−–]?[.,]?\d(?:[\d.,'’\p{Zs}]*\d)?(?:[eE][+-]?\d+)?\)?)(?P<space>\p{Zs}*)"
    r"(?P<after>(?:[\pL\p{Sc}%％‰°º℃℉′″\"'][\pL\p{Sc}°º/·²³.]{0,14}(?: \pL{1,8}\.?)?[23]?)?)(?P<close>[)-]?)$"
)
#: Amounts with more different endings than this are codes, such as the seats 12A to 12F.
_MOST_UNITS = 4
_FIRST_CELLS = 16


class _Amounts(NamedTuple):
    """Each cell's unit, which is empty unless the cell is a number with one, and the cell without it."""

    units: np.ndarray
    bare: pa.Array


def _amounts(cells: pa.Array) -> _Amounts:
    found = pc.extract_regex(cells, _AMOUNT)
    parts = {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}
    nothing = pa.scalar("", cells.type)
    signs = pc.binary_join_element_wise(parts["before"], parts["after"], nothing).dictionary_encode()
    units = np.array([_unit_key(each) for each in signs.dictionary.to_pylist()], object)[signs.indices.to_numpy()]
    bare = pc.binary_join_element_wise(*(parts[name] for name in ("open", "sign", "number", "close")), nothing)
    return _Amounts(units, bare)


def _unit_key(unit: str) -> str:
    """Return what is left of a unit without its case, spaces and plural. But mW and MW are two."""
    unit = unit.replace(" ", "").replace("％", "%").replace("º", "°").rstrip(".")
    unit = unit[:1] + unit[1:].lower() if unit.startswith("M") else unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit


def find_unit(cells: pa.Array) -> str:
    """Return the unit that most of a column's cells have, if no cell of a sample has another. Else it is empty."""
    if not is_text(cells) or not matches(sample := filled_sample(cells), r"\d[^\d.,]|[^\d.,+-]\d").any():
        return ""
    # Evenly spaced cells could all miss a unit that takes turns with another.
    sample = pa.concat_arrays([sample, filled_sample(cells[:_FIRST_CELLS])])
    # Zero is often written without its unit.
    sample = sample.filter(~matches(sample, r"^0([.,]0+)?$"))
    counts = Counter(_amounts(sample).units.tolist())
    without = counts.pop("", 0)
    return next(iter(counts)) if len(counts) == 1 and counts.total() > without else ""


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Return the cells with that unit taken off. Any other stays, and so is no number."""
    amounts = _amounts(cells)
    return pc.if_else(amounts.units == unit, amounts.bare, cells)


def mixed_units(cells: pa.Array) -> list[str]:
    """Return the few different units of a column that is nearly all amounts; none for any other."""
    sample = filled_sample(cells.unique()[: 10 * _FIRST_CELLS])
    units = _amounts(sample).units
    found = sorted(set(units.tolist()) - {""})
    are_codes = matches(sample, r"^\d+[A-Z]$").all()
    return found if 1 < len(found) <= _MOST_UNITS and (units != "").mean() >= 0.9 and not are_codes else []
