"""Parquet tables: one file, or a folder of parts."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory, is_large
from nystrom.core.messages import counted, listed, notice, reason
from nystrom.data.formats.folders import entries
from nystrom.data.formats.raw import split_named
from nystrom.data.tables.cells import name_key
from nystrom.data.tables.table import StoredColumns, Table, numbers_or_text

PARQUET_SUFFIXES = (".parquet", ".pq")
#: What a table in memory takes, and what a fit keeps for each row of one on disk.
BYTES_A_CELL, BYTES_A_ROW = 16, 200

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_parts(folder: Path) -> list[Path]:
    """Return the Parquet files in a folder and in its ``name=value`` subfolders, with part-2 before part-10.

    Files such as sales_train and sales_test are no parts of one table, so with them there are none.
    """
    parts = list(_walk_partitions(folder))
    splits = {split_named(word) for part in parts for word in re.split(r"[\W_\d]", part.stem)} - {None}
    return [] if len(splits) > 1 else parts


def read_parquet(path: Path, expected: Sequence[str]) -> Table:
    """Return the table, with rows numbered from 0. One that would crowd memory is read a column at a time."""
    files = _Files(path)
    if not is_large(BYTES_A_CELL * files.count * len(files.schema)):
        return _as_table(files.read(), files, expected, 0)
    check_memory(BYTES_A_ROW * files.count, f"Reading {path}", "Use fewer rows.")
    names = files.schema.names
    columns = StoredColumns(len(names), lambda index: numbers_or_text(files.read(names[index]).column(0)))
    header = _as_table(files.schema.empty_table(), files, expected, 0)
    return replace(header, columns=columns, row_numbers=np.arange(files.count))


def read_parquet_parts(path: Path, expected: Sequence[str], cells: int) -> Iterator[Table]:
    """Yield the same table in parts of about so many cells."""
    files, start = _Files(path), 0
    size, waiting = max(1, cells // max(1, len(files.schema))), []
    for batch in files.batches(size):
        waiting.append(batch)
        if (count := sum(map(len, waiting))) >= size:
            yield _as_table(files.joined(waiting), files, expected, start)
            start, waiting = start + count, []
    yield _as_table(files.joined(waiting or [files.schema.empty_table()]), files, expected, start)


def _as_table(found: pa.Table, files: "_Files", expected: Sequence[str], start: int) -> Table:
    """An index stored by pandas loses its name, unless it is expected."""
    # The rows carry a second copy of this description, which has not been checked for damage.
    stored = files.schema.pandas_metadata or {}
    keys = set(map(name_key, expected))
    saved_index = [
        name for name in stored.get("index_columns", ()) if isinstance(name, str) and name_key(name) not in keys
    ]
    # Parquet keeps categories of text as such, but those of numbers only in pandas' description.
    declared = [
        column.get("field_name") for column in stored.get("columns", ()) if column.get("pandas_type") == "categorical"
    ]
    columns = [
        cells.dictionary_encode() if name in declared and pa.types.is_primitive(cells.type) else cells
        for name, cells in zip(found.column_names, found.columns, strict=True)
    ]
    names = ["" if name in saved_index else name for name in found.column_names]
    return Table.of(str(files.path), names, columns, start + np.arange(found.num_rows))


def _walk_partitions(folder: Path) -> Iterator[Path]:
    # Spark and Dask begin the names of their own records with an underscore.
    for entry in sorted(entries(folder), key=_natural_order):
        if entry.is_dir() and "=" in entry.name:
            yield from _walk_partitions(entry)
        elif entry.is_file() and entry.suffix.lower() in PARQUET_SUFFIXES and not entry.name.startswith("_"):
            yield entry


def _natural_order(path: Path) -> list[str | int]:
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", path.name))]


class _Files:
    """A file, or a folder's parts with their partitions as columns. Making it reads only their footers."""

    def __init__(self, path: Path) -> None:
        if (path / "_delta_log").exists():
            raise InputError(f"{path} is a Delta table, whose parts may hold deleted rows. Export it as plain Parquet.")
        self.path, self.paths = path, find_parts(path) if path.is_dir() else [path]
        self.count, headers = 0, []
        for part in self.paths:
            with _opened(part) as file:
                self.count += file.metadata.num_rows
                headers.append(self._with_partitions(file.schema_arrow.empty_table(), part))
                _ = headers[-1].schema.pandas_metadata  # Parsed here, so that damage to it is reported like any other.
            unshared = set(headers[0].column_names) ^ set(headers[-1].column_names)
            if odd := sorted(name for name in unshared if not name.startswith("__index_level_")):
                raise InputError(
                    f"{path} holds several data files, and only one of {self.paths[0].relative_to(path)} and "
                    f"{part.relative_to(path)} has {listed(odd)}. "
                    "Give --data.path one file, or parts with equal columns."
                )
        self.schema = self.joined(headers).schema
        if path.is_dir():
            notice(f"{path} is read as one table of {counted(len(self.paths), 'part')}.")

    def read(self, column: str | None = None) -> pa.Table:
        """Return all the rows, of one column or of all."""
        parts = []
        for part in self.paths:
            with _opened(part) as file:
                found = file.read(None if column is None else [column])
                found.validate(full=True)
            parts.append(self._with_partitions(found, part))
        return self.joined(parts) if column is None else self.joined(parts).select([column])

    def batches(self, size: int) -> Iterator[pa.Table]:
        for part in self.paths:
            with _opened(part) as file:
                for batch in file.iter_batches(size, use_threads=False):
                    batch.validate(full=True)
                    yield self._with_partitions(pa.Table.from_batches([batch]), part)

    def joined(self, parts: list[pa.Table]) -> pa.Table:
        try:
            return parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The parts of {self.path} differ in type: {reason(error)}. Save them alike.") from error

    def _with_partitions(self, rows: pa.Table, part: Path) -> pa.Table:
        """Add a column for each ``name=value`` folder. It is text, as in a CSV file, so that 007 stays 007."""
        for folder in part.relative_to(self.path).parts[:-1]:
            name, value = map(unquote, folder.split("=", 1))
            if name not in rows.column_names:
                rows = rows.append_column(name, pa.repeat("" if value == _NULL_PARTITION else value, rows.num_rows))
        return rows


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        # With a buffer, a batch needs only its own pages, and not its whole row group.
        with path.open("rb") as stream, ParquetFile(stream, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {reason(error)}. Save it again.") from error
