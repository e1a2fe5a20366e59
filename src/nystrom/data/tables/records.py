"""Encoding a few rows from their Python values. Building a table of them would take longer than predicting does."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nystrom.data.tables.columns import Column

#: From this many rows a table is the faster way.
FEW_ROWS = 16


def encode_records(inputs: Any, columns: Sequence[Column]) -> np.ndarray | None:
    """Return what ``encode_columns`` would for a dict, a few dicts or a short DataFrame.

    It is None for other inputs, and wherever a cell is not plain or deserves a warning. A table must then read them.
    """
    rows = []
    for record in records_of(inputs):
        row: list[float] = []
        for column in columns:
            values = column.encode_value(record[column.name]) if column.name in record else None
            if values is None:
                return None
            row += values
        rows.append(row)
    return np.array(rows, np.float32) if rows else None


def records_of(inputs: Any) -> Sequence[Mapping[Any, Any]]:
    """Return the rows of a dict, a few dicts or a short DataFrame; none for anything else."""
    if type(inputs) is dict:
        return [inputs]
    if type(inputs) is list:
        return inputs if len(inputs) < FEW_ROWS and all(type(row) is dict for row in inputs) else []
    # pandas is slow to import, and a DataFrame can exist only if it has been imported already.
    is_frame = "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame)
    if not (is_frame and len(inputs) < FEW_ROWS and inputs.columns.is_unique):
        return []
    names = inputs.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in inputs.to_numpy(object).tolist()]
