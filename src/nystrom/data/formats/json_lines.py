"""JSON Lines: one object a row."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.data.tables.table import Table

SUFFIXES = (".jsonl", ".ndjson")
_NUMBERS = (int, float, type(None))


def read_json_lines(text: bytes, source: str) -> Table:
    """Return a column for each key. A list of plain values is joined by ``|``, as several labels are."""
    records = {}
    for number, line in enumerate(text.split(b"\n"), 1):
        if line.strip():
            try:
                records[number] = json.loads(line, parse_constant=lambda name: None if name == "NaN" else float(name))
            except (ValueError, RecursionError):
                records[number] = None
            if not isinstance(records[number], dict):
                raise InputError(f'{source}, line {number}, is no JSON object. Give one a line, as {{"text": "..."}}.')
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    columns = [_column([record.get(name) for record in records.values()]) for name in names]
    table = Table.of(source, names, columns, np.array(list(records)))
    return replace(table, first_number=1)


def _column(values: list[Any]) -> pa.Array:
    if any(isinstance(value, float) for value in values) and all(type(value) in _NUMBERS for value in values):
        return pa.array([None if value is None else float(str(value)) for value in values], pa.float64())
    # JSON can spell half a surrogate pair, which is no text.
    return pa.array([_text(value).encode(errors="replace").decode() for value in values], pa.large_string())


def _text(value: Any) -> str:
    if isinstance(value, list):
        # An empty cell would mean that the row is not labelled, where this means that it has no label.
        return "|".join(map(_text, value)) or "|"
    return "" if value is None else str(value)
