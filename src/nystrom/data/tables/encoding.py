"""Encoding a table as numeric rows, by the columns learned from the training table."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.files import cache_folder
from nystrom.core.memory import is_large
from nystrom.core.messages import counted, listed, warn
from nystrom.core.tallies import tally
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.cells import is_empty
from nystrom.data.tables.columns import Column, IgnoredColumn
from nystrom.data.tables.dates import DateColumn
from nystrom.data.tables.durations import DurationColumn
from nystrom.data.tables.format1 import ImputedColumn
from nystrom.data.tables.numbers import ExposureColumn, NumberColumn, TimeColumn
from nystrom.data.tables.table import Table

#: In fewer rows than this, a column may well be empty by chance.
_ENOUGH_ROWS = 20
_CLASSES: dict[str, type[Column]] = {
    each.kind: each
    for each in (NumberColumn, TimeColumn, ExposureColumn, CategoryColumn, DateColumn, DurationColumn, IgnoredColumn)
}


def column_to_dict(column: Column) -> dict[str, Any]:
    stored = asdict(column)
    # Studies and exported files hold columns too, so one without a unit keeps its earlier form.
    if stored.get("unit") == "":
        del stored["unit"]
    return stored if isinstance(column, ImputedColumn) else {"kind": column.kind, **stored}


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
    units = {column.name: getattr(column, "unit", "") for column in columns}
    table.expect_units({index: units[name] for name, index in indices.items() if index is not None})
    width = sum(column.width for column in columns)
    rows = _blank_rows(len(table), width)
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
        else:
            rows[:, start : start + column.width] = np.nan
        start += column.width
    tally("empty columns", dict.fromkeys([None, *empty], len(table)), partial(_warn_of_columns, table.source))
    for counts, noun, outcome in (
        (imputed, "empty cell", "imputed from the training rows"),
        (unseen, "cell", "read as none of the model's categories, being unseen or rare"),
        (unread, "cell", "no date or duration, and read as empty"),
    ):
        tally(outcome, counts, partial(_warn_of_cells, table.source, noun, outcome))
    table.warn_of_ambiguous_points(unsettled)
    return rows


def _blank_rows(count: int, width: int) -> np.ndarray:
    """Return an array in memory or, if it would crowd that, in a file that is deleted with it."""
    if not is_large(4 * count * width):
        return np.empty((count, width), np.float32)
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if 4 * count * width > shutil.disk_usage(folder).free:
        raise InputError(f"{count:,} × {width:,} numbers fit neither in memory nor in {folder}. Set NYSTROM_CACHE.")
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.float32, "w+", shape=(count, width))


def _warn_of_columns(source: str, rows: Mapping[str | None, int]) -> None:
    """``rows`` has the rows in which each column is empty, and under None all the rows."""
    empty = [name for name, count in rows.items() if name is not None and count == rows[None]]
    if empty and rows[None] >= _ENOUGH_ROWS:
        warn(f"{source} has nothing in {listed(empty)}, which the model reads.")


def _warn_of_cells(source: str, noun: str, outcome: str, counts: Mapping[str, int]) -> None:
    if total := sum(counts.values()):
        names = listed(name for name, count in counts.items() if count)
        warn(f"{source}: {counted(total, noun)} in {names} {'is' if total == 1 else 'are'} {outcome}.")
