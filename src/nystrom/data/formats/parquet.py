"""Parquet tables: one file, or a folder of parts."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import counted, listed, notice, reason
from nystrom.data.formats.folders import entries
from nystrom.data.formats.raw import split_named
from nystrom.data.tables.cells import name_key
from nystrom.data.tables.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_parts(folder: Path) -> list[Path]:
    """Return the Parquet files in a folder and in its ``name=value`` subfolders, with part-2 before part-10.

    Files such as sales_train and sales_test are no parts of one table, so with them there are none.
    """
    parts = list(_walk_partitions(folder))
    splits = {split_named(word) for part in parts for word in re.split(r"[\W_\d]", part.stem)} - {None}
    return [] if len(splits) > 1 else parts


def read_parquet(path: Path, expected: Sequence[str]) -> Table:
    """Return the table, with rows numbered from 0. An index stored by pandas loses its name, unless it is expected."""
    found = _read_folder(path) if path.is_dir() else _read_file(path, path)
    stored = found.schema.pandas_metadata or {}
    keys = set(map(name_key, expected))
    saved_index = [
        name for name in stored.get("index_columns", ()) if isinstance(name, str) and name_key(name) not in keys
    ]
    # Parquet keeps categories of text as such, but those of numbers only in pandas' description.
    declared = [column["field_name"] for column in stored.get("columns", ()) if column["pandas_type"] == "categorical"]
    columns = [
        cells.dictionary_encode() if name in declared and pa.types.is_primitive(cells.type) else cells
        for name, cells in zip(found.column_names, found.columns, strict=True)
    ]
    names = ["" if name in saved_index else name for name in found.column_names]
    return Table.of(str(path), names, columns, np.arange(found.num_rows))


def _walk_partitions(folder: Path) -> Iterator[Path]:
    # Spark and Dask begin the names of their own records with an underscore.
    for entry in sorted(entries(folder), key=_natural_order):
        if entry.is_dir() and "=" in entry.name:
            yield from _walk_partitions(entry)
        elif entry.is_file() and entry.suffix.lower() in PARQUET_SUFFIXES and not entry.name.startswith("_"):
            yield entry


def _natural_order(path: Path) -> list[str | int]:
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", path.name))]


def _read_file(path: Path, whole: Path, cells_before: int = 0) -> pa.Table:
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as stream, ParquetFile(stream) as file:
            cells = cells_before + file.metadata.num_rows * file.metadata.num_columns
            check_memory(16 * cells, f"Reading {whole}", "Use fewer rows, or save them as an .npz.")
            found = file.read()
        found.validate(full=True)
        _ = found.schema.pandas_metadata  # Parsed here, so that damage to it is reported like any other.
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {reason(error)}. Save it again.") from error
    return found


def _read_folder(folder: Path) -> pa.Table:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose parts may hold deleted rows. Export it as plain Parquet.")
    paths, parts, cells = find_parts(folder), [], 0
    for path in paths:
        parts.append(_with_partitions(_read_file(path, folder, cells), path.relative_to(folder)))
        cells += parts[-1].num_rows * parts[-1].num_columns
        unshared = set(parts[0].column_names) ^ set(parts[-1].column_names)
        if odd := sorted(name for name in unshared if not name.startswith("__index_level_")):
            raise InputError(
                f"{folder} holds several data files, and only one of {paths[0].relative_to(folder)} and "
                f"{path.relative_to(folder)} has {listed(odd)}. Give --data.path one file, or parts with equal columns."
            )
    try:
        table = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The parts of {folder} differ in type: {reason(error)}. Save them alike.") from error
    notice(f"{folder} is read as one table of {counted(len(parts), 'part')}.")
    return table


def _with_partitions(part: pa.Table, relative: Path) -> pa.Table:
    """Add a column for each ``name=value`` folder. It is text, as in a CSV file, so that 007 stays 007."""
    for folder in relative.parts[:-1]:
        name, value = map(unquote, folder.split("=", 1))
        if name not in part.column_names:
            part = part.append_column(name, pa.repeat("" if value == _NULL_PARTITION else value, part.num_rows))
    return part
