"""Excel workbooks.

openpyxl reads them, because it reports a cell such as #DIV/0!. pandas and calamine return it as an empty cell, which
would then be imputed.
"""

import datetime
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import NystromWarning, quoted, reason, warn
from nystrom.data.formats.headers import SAMPLED_ROWS, find_header
from nystrom.data.tables.table import Table

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read_workbook(path: Path, expected: Sequence[str]) -> Table:
    """Return the first visible sheet that has anything on it, as text. Formulas give their saved values."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_memory(4 * unpacked, f"Reading {path}", "Save it as CSV.")
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it cannot keep, which only matters for writing.
            warnings.filterwarnings("ignore", module="openpyxl")
            rows = _first_sheet(path)
    except (InputError, MemoryError, NystromWarning):
        raise
    except Exception as error:  # openpyxl has no error of its own, and passes on those of zip, zlib and XML.
        raise InputError(
            f"Cannot read {path} as a workbook: {reason(error)}. Save it again, as .xlsx or CSV."
        ) from error
    header = find_header(rows[:SAMPLED_ROWS], expected, str(path))
    check_memory(16 * len(rows) * max(map(len, rows)), f"Reading {path}", "Delete the cells outside the table.")
    columns = list(zip_longest(*rows[header:], fillvalue=""))
    cells = [pa.array(column[1:], pa.large_string()) for column in columns]
    numbers = np.arange(header + 1, len(rows)) + 1
    table = Table.of(str(path), [column[0] for column in columns], cells, numbers)
    return replace(table, first_number=header + 2).without_empty_rows()


def _first_sheet(path: Path) -> list[list[str]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            # Some programs store a wrong size, and openpyxl would stop at it.
            sheet.reset_dimensions()
            rows = [list(map(_text, row)) for row in sheet.iter_rows(values_only=True)]
            if any(map(any, rows)):
                if len(sheets) > 1:
                    warn(f"{path} has {len(sheets)} sheets. Only {quoted(sheet.title)} is read.")
                return rows
    return []


def _text(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A true number must not be taken for 1.234 in the German sense.
        return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
    return "" if value is None else str(value)
