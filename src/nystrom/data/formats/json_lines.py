"""JSON Lines and JSON arrays: one object a row."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.data.formats.label_studio import flatten_tasks
from nystrom.data.tables.table import Table

SUFFIXES = (".jsonl", ".ndjson")
_NUMBERS = (int, float, type(None))


def read_json_lines(text: bytes, source: str) -> Table:
    """Return a column for each key. A list of plain values is joined by ``|``, as several labels are."""
    records = {}
    for number, line in enumerate(text.split(b"\n"), 1):
        if line.strip():
            records[number] = _parse(line)
            if not isinstance(records[number], dict):
                raise InputError(f'{source}, line {number}, is no JSON object. Give one a line, as {{"text": "..."}}.')
    return _as_table(records, source)


def read_json(text: bytes, source: str) -> Table:
    """Return the same table from an array of objects, such as an export of Label Studio, or else from JSON Lines."""
    if not text.lstrip().startswith(b"["):
        return read_json_lines(text, source)
    records = _parse(text)
    if records is None or not all(isinstance(record, dict) for record in records):
        raise InputError(f'{source} is no JSON array of objects. Give one object a row, as [{{"text": "..."}}].')
    return _as_table(dict(enumerate(flatten_tasks(records), 1)), source)


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text, parse_constant=lambda name: None if name == "NaN" else float(name))
    except (ValueError, RecursionError):
        return None


def _as_table(records: Mapping[int, Mapping[str, Any]], source: str) -> Table:
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    columns = [[record.get(name) for record in records.values()] for name in names]
    table = Table.of(source, names, map(_column, columns), np.array(list(records)))
    # Joined lists are text to an input column, but as labels they must be known for lists.
    types = [
        pa.list_(kind) if any(isinstance(value, list) for value in values) else kind
        for kind, values in zip(table.types, columns, strict=True)
    ]
    return replace(table, types=types, first_number=1)


def _column(values: list[Any]) -> pa.Array:
    if any(isinstance(value, float) for value in values) and all(type(value) in _NUMBERS for value in values):
        return pa.array([None if value is None else float(str(value)) for value in values], pa.float64())
    # JSON can spell half a surrogate pair, which is no text.
    return pa.array([_text(value).encode(errors="replace").decode() for value in values], pa.large_string())


def _text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        # An empty cell would mean that the row is not labelled, where this means that it has no label.
        return "|".join(map(_text, value)) or "|"
    return "" if value is None else str(value)
