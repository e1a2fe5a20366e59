"""Tables of text, separated by commas, semicolons, tabs or bars."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice, quoted, reason
from nystrom.data.formats.headers import SAMPLED_ROWS, find_header
from nystrom.data.formats.short_rows import accept_short_rows
from nystrom.data.formats.streams import BLOCK_BYTES
from nystrom.data.formats.surveys import without_survey_headers
from nystrom.data.tables.blocks import is_text_name
from nystrom.data.tables.cells import name_key
from nystrom.data.tables.table import Table

# In a tie the first wins: commas also turn up inside numbers and text.
_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t;,|])"?[\t;,]*(?=\n)', re.IGNORECASE)


class _Layout(NamedTuple):
    """What the top of a file shows. ``spaced`` is whether spaces stand between a separator and a quotation mark."""

    source: str
    separator: str
    names: list[str]
    first_row: int
    spaced: bool


def read_delimited(text: bytes, source: str, expected: Sequence[str]) -> Table:
    """Return a table of text from UTF-8. Rows are numbered as a spreadsheet would show them."""
    layout, body = _read_header(text, source, expected)
    return without_survey_headers(_read_rows(body, layout, layout.first_row)[0])


def read_delimited_parts(blocks: Iterator[bytes], source: str, expected: Sequence[str]) -> Iterator[Table]:
    """Yield the same table in parts, from blocks of whole lines."""
    parts = _read_parts(blocks, source, expected)
    first = without_survey_headers(next(parts))
    names, first_number = first.names, first.first_number
    yield first
    del first
    for part in parts:
        yield replace(part, names=names, first_number=first_number)


def _read_parts(blocks: Iterator[bytes], source: str, expected: Sequence[str]) -> Iterator[Table]:
    layout, body = _read_header(next(blocks), source, expected)
    separator, spaces = re.escape(layout.separator), " *" * layout.spaced
    cell = f'(?:{spaces}"(?:[^"]++|"")*+"|(?!{spaces}"))[^{separator}\\n]*+'
    # A quoted cell may hold line feeds, so a block can end within a row.
    whole_rows = re.compile(f"(?:{cell}(?:{separator}{cell})*+\\n)*+".encode())
    row = layout.first_row
    for block in blocks:
        if end := whole_rows.match(body).end() if b'"' in body else len(body):  # type: ignore[union-attr]
            table, row = _read_rows(body[:end], layout, row)
            yield table
        body = body[end:] + block
    yield _read_rows(body, layout, row)[0]


def _read_header(text: bytes, source: str, expected: Sequence[str]) -> tuple[_Layout, bytes]:
    """Return the layout, and the text below the header."""
    if stated := _SEPARATOR_LINE.match(text):
        text = text[stated.end() :]
    samples = {each: _sample(text, each) for each in (stated[1].decode() if stated else _SEPARATORS)}
    separator = max(samples, key=lambda each: _usual_width(samples[each][0])[1])
    rows, ends = samples[separator]
    if not stated and _is_column_of_texts(rows, expected):
        separator, (rows, ends) = _NO_SEPARATOR, _sample(text, _NO_SEPARATOR)
    if not rows:
        raise InputError(f"{source} has an endless first cell. Give a table with commas, semicolons or tabs.")
    width = _usual_width(rows)[0]
    # Cells beyond the usual width are a title's, or a fault that is reported below.
    header = find_header([row[:width] for row in rows], expected, source)
    names = rows[header]
    width = _usual_width(rows[header + 1 :])[0] if width > 1 else 1
    # A separator may trail the header alone, or the rows alone.
    if any(cell.strip() for row in rows[header:] for cell in row[min(width, len(names)) :]):
        width = len(names)
    spaced = f'{separator} "'.encode() in text[: ends[header]]
    return _Layout(source, separator, (names + [""] * width)[:width], header + 2, spaced), text[ends[header] :]


def _read_rows(body: bytes, layout: _Layout, first_row: int) -> tuple[Table, int]:
    """Return the rows as a table, and the number of the next one."""
    source, separator = layout.source, layout.separator
    if layout.spaced:
        body = re.sub(rf'("[^"]*")|(?<=[{separator}]) +(?=")'.encode(), rb"\1", body)
    columns, numbers, count = _parse(body, separator, len(layout.names), source, first_row)
    table = Table.of(source, layout.names, columns, numbers).without_empty_rows()
    table = replace(table, semicolons=separator == ";", first_number=layout.first_row)
    _refuse_second_header(table)
    if "," in table.decimals:
        commas = [name for name, each in zip(table.names, table.decimals, strict=True) if each == ","]
        where = "" if table.shared_decimal else f" in {listed(commas)}"
        notice(f"{source} is read with decimal commas{where}: 1,5 is one and a half.")
    return table, first_row + count


def _is_column_of_texts(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> bool:
    """Whether one name stands above prose, whose commas a spreadsheet may leave unquoted, and not above a table."""
    keys, below = set(map(name_key, expected)), [row for row in rows[1:] if row]
    if not below or len(rows[0]) != 1 or not (name_key(rows[0][0]) in keys or is_text_name(rows[0][0].strip())):
        return False
    has_header = any(len(row) > 1 and keys & set(map(name_key, row)) for row in below[:10])
    return not has_header and 0 < _usual_width(below)[1] < 0.8 * len(below)


def _refuse_second_header(table: Table) -> None:
    repeats = np.full(len(table), sum(map(bool, table.names)) > 1)
    for name, cells in zip(table.names, table.columns, strict=True):
        repeats &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
        if not repeats.any():
            return
    raise InputError(f"{table.where(int(repeats.argmax()))} repeats the header. Remove that row.")


def _sample(text: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the offset at which each ends."""
    stream = io.BytesIO(text)
    reader = csv.reader((line.decode() for line in stream), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    ends = []
    # The csv module refuses a very long cell, which is what a wide row is under the wrong separator.
    with suppress(csv.Error):
        for row in islice(reader, SAMPLED_ROWS):
            rows.append(row)
            ends.append(stream.tell())
    return rows, ends


def _usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return the width at which most cells are found, and the number of rows that have it (0 for one column)."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 1, 0
    width = max(widths, key=lambda width: width * widths[width])
    return width, widths[width]


def _parse(
    body: bytes, separator: str, width: int, source: str, first_row: int
) -> tuple[list[pa.ChunkedArray], np.ndarray, int]:
    """Return the columns of the rows below the header, the rows' numbers, and their count with the blank ones."""
    blank: list[int] = []
    short: list[pyarrow.csv.InvalidRow] = []
    long: list[pyarrow.csv.InvalidRow] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip(" \t\x1a\xa0"):
            blank.append(row.number - 1)
            return "skip"
        (short if row.actual_columns < width else long).append(row)
        return "error" if long else "skip"

    def ragged(row: pyarrow.csv.InvalidRow) -> InputError:
        return InputError(
            f"{source}, row {first_row + row.number - 1}, has {counted(row.actual_columns, 'cell')}, not {width}: "
            f"{quoted(row.text)}. Complete or remove it, and put quotes round cells that contain {separator!r}."
        )

    try:
        found = _read_cells(body, separator, width, on_odd_row)
    except pa.ArrowInvalid as error:
        if long:
            raise ragged(long[0]) from error
        raise InputError(f"Cannot read {source}: {reason(error)}. Check its quotation marks.") from error
    numbers = np.delete(np.arange(found.num_rows + len(short) + len(blank)), blank) + first_row
    if short:
        widths = {first_row + row.number - 1: row.actual_columns for row in short}
        is_short = np.isin(numbers, list(widths))
        if not (accepted := accept_short_rows(found, numbers[~is_short], widths, source)).all():
            raise ragged(short[accepted.argmin()])
        padded = "".join(f"{row.text}{separator * (width - row.actual_columns)}\n" for row in short)
        try:
            found = pa.concat_tables([found, _read_cells(padded.encode(), separator, width)])
        except pa.ArrowInvalid as error:
            # Only a quotation mark that is never closed can swallow the padding, and that ends the file.
            raise ragged(short[-1]) from error
        found = found.take(is_short.argsort(kind="stable").argsort())
    if found.num_rows and "\n" in found.columns[-1][-1].as_py() and not body.rstrip().endswith(b'"'):
        raise InputError(
            f"{source}, row {numbers[-1]}, opens a quotation mark that is never closed. Close or remove it."
        )
    if body.count(b"\n") > len(numbers) + len(blank):
        _refuse_stray_quotes(body, separator, source, first_row)
    return found.columns, numbers, len(numbers) + len(blank)


def _read_cells(
    body: bytes, separator: str, width: int, on_odd_row: Callable[[pyarrow.csv.InvalidRow], str] | None = None
) -> pa.Table:
    names = [str(index) for index in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        # Only a single thread knows the numbers of the rows.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_odd_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )


def _refuse_stray_quotes(body: bytes, separator: str, source: str, first_row: int) -> None:
    """A cell over several lines is valid if its closing quote ends it. Otherwise two stray quotes have paired up."""
    for cell in re.finditer(rf'(?<![^{separator}\n])"((?:[^"]++|"")*+)" *([^{separator}\r\n]?)'.encode(), body):
        if cell[2] and b"\n" in cell[1]:
            row = first_row + body.count(b"\n", 0, cell.start())
            raise InputError(f"{source}, line {row}, opens a quotation mark that swallows rows. Close or remove it.")
