"""A table as it was found: named columns of numbers or text, and where each row came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quoted, warn
from nystrom.data.tables.cells import Numbers, is_text, matches, name_key, normalize_text, parse_numbers
from nystrom.data.tables.separators import DecimalHint, decimal_hint, shared_decimal
from nystrom.data.tables.units import find_unit, without_unit

TARGET_NAMES = ("label", "target", "class", "y")
#: What a folder of text files calls their column.
TEXT_COLUMN = "text"


class StoredColumns(Sequence[pa.Array]):
    """The columns of a table that would crowd memory. Each is read when it is asked for, and only the last is kept."""

    def __init__(self, count: int, read: Callable[[int], pa.Array]) -> None:
        self.indices, self.read = range(count), lru_cache(1)(read)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.indices[index])


class AmbiguousError(InputError):
    """A column's cells do not show what their commas mean, or whether the day or the month comes first."""


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of numbers, or of trimmed text in which an empty cell is ``""``.

    Attributes:
        source: What messages call the table.
        names: The header; ``""`` for a column without a name.
        columns: The cells.
        row_numbers: The number by which the user finds each row.
        types: The types that the columns were stored as.
        semicolons: Whether semicolons parted the cells, as is usual with decimal commas.
        first_number: The number of the row below the header, even if that row is empty.
        row_names: The rows' ids, where they are files.
        images: For each column of images in memory, the image that each of its cells stands for.
        input_names: The names that were made up for inputs that came without any.
        target_names: The columns that the source marks as its targets.
        untrimmed: The columns in which some cell has outer spaces, as they were typed.
        readings: How each ambiguous column has been read so far. The parts of one file share this.
        reads_units: Whether numbers with one unit throughout are numbers. Earlier encodings took them for words.
    """

    source: str
    names: list[str]
    columns: Sequence[pa.Array]
    row_numbers: np.ndarray
    types: list[pa.DataType]
    semicolons: bool = False
    first_number: int = 0
    row_names: list[str] | None = None
    images: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    input_names: Sequence[str] = ()
    target_names: Sequence[str] = ()
    untrimmed: Mapping[int, pa.Array] = field(default_factory=dict)
    readings: dict[str, str] | None = None
    reads_units: bool = True

    def __post_init__(self) -> None:
        assert len(self.names) == len(self.columns) == len(self.types)

    @classmethod
    def of(
        cls, source: str, names: Iterable[str], columns: Iterable[pa.Array | pa.ChunkedArray], row_numbers: np.ndarray
    ) -> Table:
        """Make a table from Arrow columns of any type."""
        given = list(columns)
        names = [normalize_text(name) for name in names]
        trimmed = list(map(numbers_or_text, given))
        untrimmed = {
            index: cells.cast(pa.large_string()).fill_null("")
            for index, cells in enumerate(given)
            if cells.type in (pa.string(), pa.large_string()) and pc.any(pc.not_equal(cells, trimmed[index])).as_py()
        }
        return cls(source, names, trimmed, row_numbers, [cells.type for cells in given], untrimmed=untrimmed)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def places(self) -> np.ndarray:
        """Each row's zero-based index below the header. Rows that were left out keep theirs."""
        return self.row_numbers - self.first_number

    @property
    def folder(self) -> Path:
        """Where paths in its cells start from: the file's own folder, or for a frame the current one."""
        return Path(self.source).parent.absolute()

    def without_empty_rows(self) -> Table:
        """Return a table of text without the rows that are empty throughout."""
        filled = np.zeros(len(self), dtype=bool)
        for cells in self.columns:
            filled |= pc.binary_length(cells).to_numpy() > 0
            if filled.all():
                return self
        return self.filter(filled)

    def filter(self, kept: np.ndarray) -> Table:
        columns = StoredColumns(len(self.names), lambda index: self.columns[index].filter(kept))
        on_disk = isinstance(self.columns, StoredColumns)
        untrimmed = {index: cells.filter(kept) for index, cells in self.untrimmed.items()}
        filtered = columns if on_disk else list(columns)
        return replace(self, columns=filtered, row_numbers=self.row_numbers[kept], untrimmed=untrimmed)

    def find(self, name: str) -> int | None:
        """Return the index of the column with this very name, or else with it in another case or spacing."""
        alike = self._indices.get(name_key(name), [])
        found = [index for index in alike if self.names[index] == name] or alike
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns called {quoted(name)}. Rename all but one.")
        return found[0] if found else None

    def cells(self, index: int) -> pa.Array:
        cells = self.columns[index]
        if not is_text(cells) and not _is_numeric(cells.type):
            raise InputError(
                f"{self.source}: column {quoted(self.names[index])} holds {cells.type}. "
                "Give one number or word a cell, or remove the column."
            )
        return cells

    def texts(self, index: int) -> list[str]:
        """Return a column as it was typed, with numbers in full."""
        cells = self.cells(index)
        if pa.types.is_floating(cells.type):
            values = cells.to_numpy(zero_copy_only=False)
            return ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in values]
        return cells.cast(pa.large_string()).fill_null("").to_pylist()

    def is_declared_category(self, index: int) -> bool:
        return pa.types.is_dictionary(self.types[index])

    def unit(self, index: int) -> str:
        """Return the unit, currency or percent sign that a column's numbers have throughout, if any."""
        if index not in self._units:
            self._units[index] = find_unit(self.columns[index]) if self.reads_units else ""
        return self._units[index]

    def bare_cells(self, index: int) -> pa.Array:
        """Return a column without its ``unit``."""
        cells = self.cells(index)
        return without_unit(cells, unit) if is_text(cells) and (unit := self.unit(index)) else cells

    def expect_units(self, units: Mapping[int, str]) -> None:
        """Read some columns in the units that training gave them, whatever these few rows suggest."""
        if any(self._units.get(index, unit) != unit for index, unit in units.items()):
            for name in ("decimal_hints", "shared_decimal", "decimals"):
                vars(self).pop(name, None)
        self._units.update(units)

    def numbers(self, index: int, decimal: str | None = None) -> Numbers:
        """Read a column with the given decimal separator, or else with the one that the table shows."""
        cells = self.bare_cells(index)
        separator = (decimal or self.decimals[index]) if is_text(cells) else "."
        if separator is None:
            row = int(matches(cells, r"\d,\d{3}").argmax())
            raise AmbiguousError(
                f"{self.describe(index, row)}, where the comma may mark decimals or thousands. "
                "Save the numbers with a decimal point and no thousands separator."
            )
        return parse_numbers(cells, separator)

    def keep_reading(self, index: int, reading: str, fix: str) -> None:
        """Refuse to read a column's separators or dates in another way than an earlier part of the file did."""
        name = self.names[index]
        if self.readings is not None and self.readings.setdefault(name, reading) != reading:
            raise InputError(f"{self.where(0)}: column {quoted(name)} reads differently from here on than above. {fix}")

    def where(self, row: int) -> str:
        return self.row_names[row] if self.row_names else f"{self.source}, row {self.row_numbers[row]}"

    def describe(self, index: int, row: int) -> str:
        """Return the start of a message about one cell."""
        return f"{self.where(row)}: column {quoted(self.names[index])} has {quoted(self.columns[index][row].as_py())}"

    @cached_property
    def decimal_hints(self) -> Sequence[DecimalHint]:
        return [self._decimal_hint(index) for index in range(len(self.types))]

    def _decimal_hint(self, index: int) -> DecimalHint:
        # A stored decimal's text always has a point, whatever the number looks like.
        if pa.types.is_decimal(self.types[index]):
            return DecimalHint(".")
        if _is_numeric(self.types[index]) or not is_text(self.columns[index]):
            return DecimalHint()
        hint = decimal_hint(self.bare_cells(index))
        # Those who write $1,234 mean a thousand and more.
        return DecimalHint(".") if hint.ambiguous == "," and self.unit(index) in ("$", "us$", "£", "¥") else hint

    @cached_property
    def _units(self) -> dict[int, str]:
        return {}

    @cached_property
    def shared_decimal(self) -> str | None:
        return shared_decimal(self.decimal_hints, semicolons=self.semicolons)

    @cached_property
    def decimals(self) -> Sequence[str | None]:
        """Each column's decimal separator: by its own cells, else by the others'. None if a comma is ambiguous."""
        return [
            own.decimal or self.shared_decimal or (None if own.ambiguous == "," else ".") for own in self.decimal_hints
        ]

    def warn_of_ambiguous_points(self, indices: Iterable[int]) -> None:
        """Say which of some columns are read with decimal points that might mark thousands."""
        indices = [index for index in indices if self.decimal_hints[index].ambiguous == "."]
        # A price seldom has three decimals, whatever the other columns have.
        names = [self.names[index] for index in indices if self.shared_decimal is None or "€" in self.unit(index)]
        if names:
            warn(
                f"{self.source} is read with decimal points in {listed(names)}. "
                "If 1.234 means a thousand and more, save it as 1234."
            )

    @cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[name_key(name)].append(index)
        return indices


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def numbers_or_text(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return numbers as they are, and the rest as the text that a CSV file would have, if there is any."""
    if pa.types.is_dictionary(cells.type):
        # polars stores its categories as string views, which Arrow cannot take by index.
        values = pa.large_string() if pa.types.is_string_view(cells.type.value_type) else cells.type.value_type
        cells = cells.cast(pa.dictionary(cells.type.index_type, values)).cast(values)
    if pa.types.is_duration(cells.type):
        cells = cells.cast(pa.int64())
    if pa.types.is_boolean(cells.type):
        cells = pc.if_else(cells, "True", "False")
    if not _is_numeric(cells.type):
        try:
            text = cells.cast(pa.large_string()).fill_null("")
        except pa.ArrowException:
            pass  # Such as lists. That is an error only if the column is used.
        else:
            if pa.types.is_timestamp(cells.type):
                text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
            cells = pc.utf8_trim_whitespace(text)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
