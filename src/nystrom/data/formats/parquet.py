"""Parquet tables."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.data.messages import reason
from nystrom.data.table import Table


def read_parquet(path: Path) -> Table:
    """Return the table, with rows numbered from 0."""
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as stream, ParquetFile(stream) as file:
            cells = file.metadata.num_rows * file.metadata.num_columns
            check_memory(16 * cells, f"Reading {path}", "Use fewer rows, or save them as an .npz.")
            found = file.read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {reason(error)}. Save it again.") from error
    return Table.of(str(path), found.column_names, found.columns, np.arange(found.num_rows))
