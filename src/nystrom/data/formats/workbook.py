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
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import NystromWarning, quoted, reason, warn
from nystrom.data.formats.headers import SAMPLED_ROWS, find_header
from nystrom.data.tables.table import Table

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
#: How Excel writes a tab or a line break. Other codes stay, since openpyxl cannot tell them from text like a_x1024_b.
_ESCAPED_SPACE = re.compile(r"_x000[9A-Da-d]_")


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
            rows, valueless = _read_sheet(sheet)
            if valueless:
                _refuse_formulas(path, sheet.title, valueless)
            if any(map(any, rows)):
                if len(sheets) > 1:
                    warn(f"{path} has {len(sheets)} sheets. Only {quoted(sheet.title)} is read.")
                return rows
    return []


def _read_sheet(sheet: Any) -> tuple[list[list[str]], set[tuple[int, int]]]:
    """Return a sheet's texts, and the row and column of each cell that is stored without a value."""
    from openpyxl.cell.read_only import EMPTY_CELL

    rows = []
    valueless = set()
    # Some programs store a wrong size, and openpyxl would stop at it.
    sheet.reset_dimensions()
    for cells in sheet.iter_rows():
        rows.append([_text(cell.value) for cell in cells])
        for cell in cells:
            # A formula whose saved value is "" has the type "str", and is a true gap.
            if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n":
                valueless.add((cell.row, cell.column))
    return rows, valueless


def _refuse_formulas(path: Path, title: str, valueless: set[tuple[int, int]]) -> None:
    """Raise if one of these cells has a formula. openpyxl reads either values or formulas, so this is a second pass."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        sheet = load_workbook(file, read_only=True, keep_links=False)[title]
        sheet.reset_dimensions()
        for cell in chain.from_iterable(sheet.iter_rows()):
            if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                raise InputError(
                    f"Cell {cell.coordinate} of {path} has a formula but no saved value, as when a script writes it. "
                    "Open the workbook in a spreadsheet program and save it, or write values in place of formulas."
                )


def _text(value: object) -> str:
    if isinstance(value, str):
        return _ESCAPED_SPACE.sub(lambda match: chr(int(match[0][2:6], 16)), value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A true number must not be taken for 1.234 in the German sense.
        return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
    return "" if value is None else str(value)
