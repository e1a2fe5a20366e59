"""Encoding a table as numeric rows, by the columns learned from the training table."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import counted, listed, warn
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.cells import is_empty
from nystrom.data.tables.columns import Column, IgnoredColumn
from nystrom.data.tables.dates import DateColumn
from nystrom.data.tables.durations import DurationColumn
from nystrom.data.tables.format1 import ImputedColumn
from nystrom.data.tables.numbers import NumberColumn
from nystrom.data.tables.table import Table

#: In fewer rows than this, a column may well be empty by chance.
_ENOUGH_ROWS = 20
_CLASSES: dict[str, type[Column]] = {
    each.kind: each for each in (NumberColumn, CategoryColumn, DateColumn, DurationColumn, IgnoredColumn)
}


def column_to_dict(column: Column) -> dict[str, Any]:
    return asdict(column) if isinstance(column, ImputedColumn) else {"kind": column.kind, **asdict(column)}


def column_from_dict(stored: Mapping[str, Any]) -> Column:
    values = dict(stored)
    return (_CLASSES[values.pop("kind")] if "kind" in values else ImputedColumn)(**values)


def encode_columns(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """Return the table as unscaled float32 rows. Columns are found by name, and any others are ignored."""
    indices = {column.name: table.find(column.name) for column in columns}
    used = {column.name: indices[column.name] for column in columns if not isinstance(column, IgnoredColumn)}
    if absent := [name for name, index in used.items() if index is None]:
        raise InputError(
            f"{table.source} lacks {counted(len(absent), 'column')} of the training table: {listed(absent)}. "
            f"It has {listed(table.names)}. Add or rename columns to match."
        )
    width = sum(column.width for column in columns)
    check_memory(4 * len(table) * width, f"{table.source}, as {len(table):,} × {width:,} numbers,", "Use fewer rows.")
    rows = np.full((len(table), width), np.nan, dtype=np.float32)
    imputed, unseen, unread = {}, {}, {}
    empty, unsettled = [], []
    start = 0
    for column in columns:
        if len(table) and (index := indices[column.name]) is not None:
            values, imputed[column.name], unseen[column.name], unread[column.name] = column.encode(table, index)
            rows[:, start : start + column.width] = values.reshape(len(table), -1)
            if column.name in used and is_empty(table.columns[index]):
                empty.append(table.names[index])
            # Columns of format 1 remember nothing that could settle the separators.
            if isinstance(column, ImputedColumn):
                unsettled.append(index)
        start += column.width
    if empty and len(table) >= _ENOUGH_ROWS:
        warn(f"{table.source} has nothing in {listed(empty)}, which the model reads.")
    _warn_of_cells(table, imputed, "empty cell", "imputed from the training rows")
    _warn_of_cells(table, unseen, "cell", "read as none of the model's categories, being unseen or rare")
    _warn_of_cells(table, unread, "cell", "no date or duration, and read as empty")
    table.warn_of_ambiguous_points(unsettled)
    return rows


def _warn_of_cells(table: Table, counts: dict[str, int], noun: str, outcome: str) -> None:
    if total := sum(counts.values()):
        names = listed(name for name, count in counts.items() if count)
        warn(f"{table.source}: {counted(total, noun)} in {names} {'is' if total == 1 else 'are'} {outcome}.")
