"""Telling rows whose empty last cells were dropped from rows that have lost a cell."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.messages import counted, warn
from nystrom.core.tallies import tally

#: Excel writes this many rows at a time, and gives them only as many cells as the longest of them needs.
EXCEL_BLOCK_ROWS = 16


def accept_short_rows(full: pa.Table, full_numbers: np.ndarray, widths: Mapping[int, int], source: str) -> np.ndarray:
    """Return for each short row whether it may be padded with empty cells.

    A cell may be missing from its middle, which would shift the others. So the cells that it lacks must be mostly empty
    in the ``full`` rows, or it must lie in one of Excel's blocks of equally short rows. It is warned of unless both
    hold.

    Args:
        widths: The number of cells in each short row, by the row's number.
    """
    filled = [pc.sum(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py() or 0 for cells in full.columns]
    usual_width = max((index + 1 for index, count in enumerate(filled) if 2 * count >= len(full)), default=0)
    lacks_little = np.array(list(widths.values())) >= usual_width

    blocks = [(number - 1) // EXCEL_BLOCK_ROWS for number in widths]
    shapes = list(zip(blocks, widths.values(), strict=True))
    rows_in_block = Counter([*blocks, *((full_numbers - 1) // EXCEL_BLOCK_ROWS).tolist()])
    rows_of_shape = Counter(shapes)
    in_block = np.array([1 < rows_of_shape[shape] == rows_in_block[shape[0]] for shape in shapes])

    # A program that drops empty cells does so in more than one row.
    accepted = (lacks_little & (len(widths) > 1)) | in_block
    if accepted.all():
        tally("short rows", {"padded": int((~(lacks_little & in_block)).sum())}, partial(_warn_of_padding, source))
    return accepted


def _warn_of_padding(source: str, counts: Mapping[str, int]) -> None:
    if counts["padded"]:
        warn(
            f"{source} has {counted(counts['padded'], 'row')} with fewer cells than its header, whose last columns "
            "are read as empty. If they lack another column, complete them."
        )
