"""Parquet tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.data.messages import reason
from nystrom.data.tables.cells import name_key
from nystrom.data.tables.table import Table


def read_parquet(path: Path, expected: Sequence[str]) -> Table:
    """Return the table, with rows numbered from 0. An index stored by pandas loses its name, unless it is expected."""
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as stream, ParquetFile(stream) as file:
            cells = file.metadata.num_rows * file.metadata.num_columns
            check_memory(16 * cells, f"Reading {path}", "Use fewer rows, or save them as an .npz.")
            found = file.read()
        found.validate(full=True)
        index = (found.schema.pandas_metadata or {}).get("index_columns", ())
        keys = set(map(name_key, expected))
        names = ["" if name in index and name_key(name) not in keys else name for name in found.column_names]
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {reason(error)}. Save it again.") from error
    return Table.of(str(path), names, found.columns, np.arange(found.num_rows))
