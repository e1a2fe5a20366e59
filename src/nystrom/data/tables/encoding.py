"""Encoding a table as numeric rows, by the columns learnt from the training table."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.data.messages import counted, listed, notice
from nystrom.data.tables.cells import distinct_words
from nystrom.data.tables.columns import Column, check_finite
from nystrom.data.tables.table import Table


def encode_columns(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """Return the table as unscaled float32 rows. Columns are found by name, and any others are ignored."""
    places = [table.find(column.name) for column in columns]
    if absent := [column.name for column, place in zip(columns, places, strict=True) if place is None]:
        raise InputError(
            f"{table.source} lacks {counted(len(absent), 'column')} of the training table: {listed(absent)}. "
            f"It has {listed(table.names)}. Add or rename columns to match."
        )
    width = sum(column.width for column in columns)
    check_memory(4 * len(table) * width, f"{table.source}, as {len(table):,} × {width:,} numbers,", "Use fewer rows.")
    rows = np.zeros((len(table), width), dtype=np.float32)
    empty, unseen, start = {}, {}, 0
    for column, place in zip(columns, places, strict=True):
        assert place is not None
        block = rows[:, start : start + column.width]
        if column.categories is None:
            empty[column.name] = _write_numbers(table, place, column, block)
        else:
            empty[column.name], unseen[column.name] = _write_categories(table, place, column, block)
        start += column.width
    _report_counts(table, empty, "empty cell", "imputed from the training rows")
    _report_counts(table, unseen, "cell", "read as none of the model's categories, being unseen or rare")
    return rows


def _write_numbers(table: Table, place: int, column: Column, block: np.ndarray) -> int:
    numbers = table.numbers(place)
    if numbers.words.any():
        raise InputError(f"{table.describe(place, int(numbers.words.argmax()))}, not a number. Correct or empty it.")
    check_finite(table, place, numbers)
    empty = np.isnan(numbers.values)
    block[:, 0] = np.where(empty, float(column.fill), numbers.values)
    return int(empty.sum())


def _write_categories(table: Table, place: int, column: Column, block: np.ndarray) -> tuple[int, int]:
    words, codes = distinct_words(table.cells(place))
    known = {word: slot for slot, word in enumerate(column.categories or ())}
    # pandas and spreadsheets turn a column that holds only 01 and 02, or only TRUE and FALSE, into plain values.
    retyped = Counter(map(_retyped, known))
    known = {_retyped(word): slot for word, slot in known.items() if retyped[_retyped(word)] == 1} | known
    wanted = [word or str(column.fill) for word in words]
    slots = np.array([known.get(word, known.get(_retyped(word), -1)) for word in wanted], dtype=np.int64)[codes]
    found = np.flatnonzero(slots >= 0)
    block[found, slots[found]] = 1
    return int((codes == words.index("")).sum()) if "" in words else 0, len(slots) - len(found)


def _retyped(word: str) -> str:
    if re.fullmatch(r"\d+(\.0*)?", word):
        return word.partition(".")[0].lstrip("0") or "0"
    return word.capitalize() if word.lower() in ("true", "false") else word


def _report_counts(table: Table, counts: dict[str, int], noun: str, outcome: str) -> None:
    if total := sum(counts.values()):
        names = listed(name for name, count in counts.items() if count)
        notice(f"{table.source}: {counted(total, noun)} in {names} {'is' if total == 1 else 'are'} {outcome}.")
