"""Writing a table in the format that its file's suffix names, safe to open in a spreadsheet."""

import csv
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.core.messages import counted, quoted, warn

#: An array of row numbers, or of floats, with NaN for an empty cell and perhaps several a row; or a list of cells.
Column = np.ndarray | Sequence[Any]
Columns = dict[str, Column]

MAX_SHEET_ROWS = 2**20 - 1
MAX_CELL_CHARACTERS = 2**15 - 1
MAX_SHEET_DECIMALS = 30
MAX_COLUMN_WIDTH = 60

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = r"[+-]?[.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?%?"
_PLAIN_NUMBER = re.compile(r"(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_NUMBERS = re.compile(f"{_NUMBER}( {_NUMBER})*")


@dataclass(frozen=True)
class Labels(Sequence[Any]):
    """A column of class names, kept as their indices."""

    names: Sequence[Any]
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row: Any) -> Any:
        return self.names[self.indices[row]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.names.__getitem__, self.indices.tolist())


def as_typed(cells: Sequence[str]) -> list[Any]:
    """Return users' own cells as numbers if each would read the same: not 007, 1.50 or one of over 15 digits."""
    if not any(cells) or not all(len(cell) <= 15 and _PLAIN_NUMBER.fullmatch(cell) for cell in cells if cell):
        return list(map(valid_text, cells))
    return [(float if "." in cell else int)(cell) if cell else None for cell in cells]


def valid_text(text: str) -> str:
    """Return a text as valid Unicode, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def as_texts(column: Column, name: str = "") -> list[str]:
    """Return a column's cells. A float is the shortest text without an exponent that gives it back."""

    def text(value: Any) -> str:
        if isinstance(value, np.ndarray):
            return " ".join(map(text, value))
        if value is None or value != value:
            return ""
        if not isinstance(value, float | np.floating):
            return str(value)
        return f"{value:.6f}" if name == "confidence" else np.format_float_positional(value, trim="0")

    return list(map(text, column))


def _stored_values(column: Column, name: str) -> Sequence[Any]:
    """Return a column for a format that has types. A float32 is stored as the decimal that a CSV file shows."""
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind != "f":
        return column.tolist()
    texts = as_texts(column, name)
    return texts if column.ndim > 1 else [float(text) if text else None for text in texts]


def check_format(path: str | os.PathLike[str]) -> None:
    """Refuse a suffix that names no format that can be written. A name without a suffix is a CSV file."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(
            f"--output is {path}, but {Path(path).suffix} files cannot be written. "
            "End the name with .csv, .tsv, .parquet or .xlsx."
        )


def write_table(path: str | os.PathLike[str], table: Columns | Iterator[Columns]) -> int:
    """Write all of a table, which may come in parts, or nothing. Return the number of its rows."""
    check_format(path)
    sizes = []

    def parts() -> Iterator[Columns]:
        for part in [table] if isinstance(table, dict) else table:
            sizes.append(len(next(iter(part.values()))))
            yield part

    _WRITERS[Path(path).suffix.lower()](Path(path), parts())
    return sum(sizes)


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ","
) -> None:
    """Write UTF-8, all of it or nothing. Text that a spreadsheet would run gets a leading apostrophe."""
    # A file name need not be valid Unicode, and should not cost the user all their predictions.
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        plain = csv.writer(file, delimiter=separator, lineterminator="\n")
        # Older Pythons leave a bare carriage return unquoted, and readers would start a row there.
        quoting = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        plain.writerow(map(_escape_formula, header))
        for row in rows:
            cells = list(map(_escape_formula, row))
            (quoting if any("\r" in cell for cell in cells) else plain).writerow(cells)


def _escape_formula(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBERS.fullmatch(text) else text


def unescape_formula(cell: str) -> str:
    """Return a cell as it was before it was written for a spreadsheet."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _write_delimited(path: Path, parts: Iterator[Columns], separator: str = ",") -> None:
    first = next(parts)
    cells = ([as_texts(column, name) for name, column in part.items()] for part in chain([first], parts))
    write_csv(path, list(first), (row for columns in cells for row in zip(*columns, strict=True)), separator)


def _write_parquet(path: Path, parts: Iterator[Columns]) -> None:
    """A column is of numbers only if it is in every part, so the parts wait on disk until the last has come."""
    import pyarrow as pa
    from pyarrow import parquet

    with replacing(path) as draft, draft.open("wb") as file, tempfile.TemporaryFile(dir=draft.parent) as waiting:
        kinds: dict[str, set[type]] = {}
        count = 0
        for part in parts:
            values = {name: _stored_values(column, name) for name, column in part.items()}
            for name, cells in values.items():
                kinds.setdefault(name, set()).update(map(type, cells))
            pickle.dump(values, waiting)
            count += 1
        types = {str: pa.string(), float: pa.float64(), int: pa.int64()}
        schema = pa.schema(
            {
                name: next((types[each] for each in types if each in found), pa.float64())
                for name, found in kinds.items()
            }
        )
        waiting.seek(0)
        with parquet.ParquetWriter(file, schema) as writer:
            for _ in range(count):
                columns = {name: _of_one_kind(cells, kinds[name]) for name, cells in pickle.load(waiting).items()}
                writer.write_table(pa.table(columns, schema))


def _of_one_kind(cells: Sequence[Any], kinds: set[type]) -> Sequence[Any]:
    """Return the cells as texts, if some part of their column has numbers and another has texts."""
    return as_texts(cells) if str in kinds and kinds & {int, float} else cells


def _write_workbook(path: Path, parts: Iterator[Columns]) -> None:
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    pieces: dict[str, list[Any]] = {}
    for part in parts:
        for name, column in part.items():
            pieces.setdefault(name, []).append(column)
        if sum(map(len, pieces[name])) > MAX_SHEET_ROWS:
            raise InputError(
                f"--output is {path}, but a sheet holds only {MAX_SHEET_ROWS:,} rows. Use .csv or .parquet."
            )
    table = {name: _joined(columns) for name, columns in pieces.items()}
    with replacing(path) as draft, draft.open("wb") as file:
        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        columns = []
        for number, (name, column) in enumerate(table.items(), 1):
            texts = [name, *as_texts(column, name)]
            if cut := sum(len(text) > MAX_CELL_CHARACTERS for text in texts):
                warn(
                    f"{path}: column {quoted(name)} has {counted(cut, 'cell')} cut at {MAX_CELL_CHARACTERS:,} "
                    "characters, the most that a sheet holds. Use .csv or .parquet to keep them whole."
                )
            # A number that is too wide for its column is shown as ####.
            sheet.column_dimensions[get_column_letter(number)].width = min(max(map(len, texts)) + 2, MAX_COLUMN_WIDTH)
            columns.append(map(partial(_sheet_cell, sheet), [name, *_stored_values(column, name)], texts))
        for row in zip(*columns, strict=True):
            sheet.append(row)
        book.save(file)


def _joined(columns: list[Any]) -> Column:
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    cells = list(chain.from_iterable(columns))
    return _of_one_kind(cells, set(map(type, cells)))


def _sheet_cell(sheet: Any, value: str | float | None, text: str) -> Any:
    """Return a cell that shows ``text``: never as a formula, an error value or a number with an exponent."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, str):
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda found: ascii(found[0])[1:-1], value))
        cell.data_type, cell.number_format = "s", "@"
        return cell
    if not value or 1e-4 <= abs(value) < 1e11:
        return value
    cell = WriteOnlyCell(sheet, value)
    decimals = min(len(text.partition(".")[2].rstrip("0")), MAX_SHEET_DECIMALS)
    cell.number_format = f"{0:.{decimals}f}"
    return cell


_WRITERS: dict[str, Callable[[Path, Iterator[Columns]], None]] = {
    "": _write_delimited,
    ".csv": _write_delimited,
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_workbook,
}
