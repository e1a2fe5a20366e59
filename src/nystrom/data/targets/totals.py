"""Pointing out a closing row of totals, which would otherwise be one more example."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.messages import quoted, warn
from nystrom.data.tables.cells import is_text
from nystrom.data.tables.table import StoredColumns, Table

#: Fewer numbers than this add up to the next one by chance.
LEAST_ADDENDS = 8
#: A total is often rounded, or summed before its addends were.
TOLERANCE = 1e-3

_TOTAL = re.compile(
    r"(?i)((grand|overall|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|合计|合計)( ?\(.*\))? ?[:.]?"
)


def warn_of_total_row(table: Table, targets: Sequence[int]) -> None:
    """Warn if the last row alone is called a total, or if one of its ``targets`` is the sum of those above."""
    if len(table) < 3:
        return
    # A table on disk would have to be read again for this.
    searched = targets if isinstance(table.columns, StoredColumns) else range(len(table.names))
    named = [index for index in searched if _ends_with_total(table.columns[index])]
    if found := named or [index for index in targets if _ends_with_sum(table, index)]:
        last = len(table) - 1
        cell = table.columns[found[0]][last].as_py()
        warn(
            f"{table.where(last)} looks like a row of totals, with {quoted(cell)} in {quoted(table.names[found[0]])}, "
            "but is read like any other. If it is one, remove it."
        )


def _ends_with_total(cells: pa.Array) -> bool:
    if not is_text(cells) or not _TOTAL.fullmatch(cells[-1].as_py()):
        return False
    return not pc.any(pc.equal(cells[:-1], cells[-1])).as_py()


def _ends_with_sum(table: Table, index: int) -> bool:
    if pa.types.is_nested(table.types[index]):
        return False
    values = table.numbers(index).values
    above = values[:-1][np.isfinite(values[:-1])]
    # Centred numbers add up to zero, which is no total.
    if np.count_nonzero(above) < LEAST_ADDENDS or values[-1] == 0:
        return False
    return math.isclose(values[-1], above.sum(), rel_tol=TOLERANCE)
