"""From a table's columns to numeric rows: what is learnt from the training table, and how it is applied."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.data.arrays import BLURRED, LARGEST, blurs
from nystrom.data.cells import MISSING, Numbers, distinct_words, matches
from nystrom.data.messages import counted, listed, notice, quoted
from nystrom.data.table import Table

MAX_CATEGORIES = 100
FEW = 20

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?|__index_level_\d+__)?")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|level_0)|.*[a-z](Id|ID)")
_AMOUNT = r"^[+-]?([$€£¥]\p{Zs}?[+-]?\d[\d.,]*|\d[\d.,\p{Zs}]*[%$€£¥])$"


@dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: As the training table had it.
        fill: What stands in for an empty cell.
        categories: The words that each get a 0/1 input, in order; None for a column of numbers.
    """

    name: str
    fill: float | str
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or one that pandas made up for an index."""
    return bool(_UNNAMED.fullmatch(name))


def learn_columns(table: Table, target: str | None) -> list[Column]:
    """Decide how each column but the target is encoded, and leave out those that cannot help."""
    columns = []
    for place, name in enumerate(table.names):
        if is_unnamed(name):
            if distinct_words(table.cells(place))[0] != [""]:
                notice(f"Column {place + 1} of {table.source} has no name, like a saved index, and is left out.")
        elif table.find(name) == place and name != target and (column := _learn_column(table, place)):
            columns.append(column)
    if not columns:
        raise InputError(f"{table.source} has no input columns to learn from. Add columns of numbers or categories.")
    return columns


def _learn_column(table: Table, place: int) -> Column | None:
    name, numbers = table.names[place], table.numbers(place)
    known = numbers.values[~np.isnan(numbers.values)]
    if numbers.words.any():
        _check_words(table, place, numbers, known)
        return _learn_categories(table, place)
    if not len(known):
        notice(f"Column {quoted(name)} is empty, and is left out.")
        return None
    _check_finite(table, place, numbers)
    if _ID_NAME.fullmatch(name) and (known % 1 == 0).all() and len(np.unique(known)) == len(table):
        notice(f"Column {quoted(name)} numbers the rows, and is left out. Rename it to use it as an input.")
        return None
    if blurs(known):
        notice(f"Column {quoted(name)} {BLURRED}")
    return Column(name, float(np.median(known)))


def _check_words(table: Table, place: int, numbers: Numbers, known: np.ndarray) -> None:
    """Refuse to take a column for text if it is meant to be numbers, and say so if it might be."""
    words = table.columns[place].filter(numbers.words)
    first = table.describe(place, int(numbers.words.argmax()))
    if matches(words, _AMOUNT).all():
        raise InputError(f"{first}. Save the column as plain numbers, without currency or percent signs.")
    many_numbers = len(np.unique(known)) > FEW
    if len(words) > len(known) and not many_numbers:
        return
    if matches(table.columns[place], "(?i)^(true|false)$").sum() == len(known):
        return
    rare = len(words) <= max(1, len(table) // 20)
    if rare or (many_numbers and len(words.unique()) <= FEW):
        others = f" (and {counted(len(words) - 1, 'more such cell')})" if len(words) > 1 else ""
        raise InputError(
            f"{first} among numbers{others}. Correct or empty it; "
            "if the column holds categories, put a letter before each number."
        )
    notice(f"{first} among numbers, and so many other words that the column is read as text.")


def _learn_categories(table: Table, place: int) -> Column | None:
    name = table.names[place]
    words, codes = distinct_words(table.columns[place])
    counts = {word: count for word, count in zip(words, np.bincount(codes).tolist(), strict=True) if word}
    filled = sum(counts.values())
    if not counts or len(counts) > max(FEW, filled // 2) or len(counts) == filled >= FEW // 2:
        notice(
            f"Column {quoted(name)} has {len(counts):,} different texts in {filled:,} rows, like ids, and is left out."
        )
        return None
    common = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_CATEGORIES]
    if len(counts) > MAX_CATEGORIES:
        notice(f"Column {quoted(name)} has {len(counts):,} categories. Only the {MAX_CATEGORIES} commonest are used.")
    # Where the column has its own word for "not known", pandas reads that word as an empty cell.
    fill = next((word for word in common if word.lower() in MISSING), common[0])
    return Column(name, fill, sorted(common))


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
    _count(table, empty, "empty cell", "imputed from the training rows")
    _count(table, unseen, "cell", "read as none of the model's categories, being unseen or rare")
    return rows


def _write_numbers(table: Table, place: int, column: Column, block: np.ndarray) -> int:
    numbers = table.numbers(place)
    if numbers.words.any():
        raise InputError(f"{table.describe(place, int(numbers.words.argmax()))}, not a number. Correct or empty it.")
    _check_finite(table, place, numbers)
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


def _check_finite(table: Table, place: int, numbers: Numbers) -> None:
    if (huge := np.abs(numbers.values) > LARGEST).any():
        raise InputError(
            f"{table.describe(place, int(huge.argmax()))}, not a finite float32 number. Correct or empty it."
        )


def _count(table: Table, counts: dict[str, int], noun: str, fate: str) -> None:
    if total := sum(counts.values()):
        names = listed(name for name, count in counts.items() if count)
        notice(f"{table.source}: {counted(total, noun)} in {names} {'is' if total == 1 else 'are'} {fate}.")
