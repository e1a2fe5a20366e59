"""Deciding from the training table whether each column is numbers, categories or left out."""

import re

import numpy as np

from nystrom.core.errors import InputError
from nystrom.data.arrays import PRECISION_ADVICE, loses_precision
from nystrom.data.messages import counted, notice, quoted
from nystrom.data.tables.cells import MISSING, Numbers, distinct_words, matches
from nystrom.data.tables.columns import Column, check_finite, is_unnamed
from nystrom.data.tables.table import Table

MAX_CATEGORIES = 100
FEW_DISTINCT = 20


_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|level_0)|.*[a-z](Id|ID)")
_AMOUNT = r"^[+-]?([$€£¥]\p{Zs}?[+-]?\d[\d.,]*|\d[\d.,\p{Zs}]*[%$€£¥])$"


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
    check_finite(table, place, numbers)
    if _ID_NAME.fullmatch(name) and (known % 1 == 0).all() and len(np.unique(known)) == len(table):
        notice(f"Column {quoted(name)} numbers the rows, and is left out. Rename it to use it as an input.")
        return None
    if loses_precision(known):
        notice(f"Column {quoted(name)} {PRECISION_ADVICE}")
    return Column(name, float(np.median(known)))


def _check_words(table: Table, place: int, numbers: Numbers, known: np.ndarray) -> None:
    """Refuse to take a column for text if it is meant to be numbers, and say so if it might be."""
    words = table.columns[place].filter(numbers.words)
    first = table.describe(place, int(numbers.words.argmax()))
    if matches(words, _AMOUNT).all():
        raise InputError(f"{first}. Save the column as plain numbers, without currency or percent signs.")
    many_numbers = len(np.unique(known)) > FEW_DISTINCT
    if len(words) > len(known) and not many_numbers:
        return
    if matches(table.columns[place], "(?i)^(true|false)$").sum() == len(known):
        return
    rare = len(words) <= max(1, len(table) // 20)
    if rare or (many_numbers and len(words.unique()) <= FEW_DISTINCT):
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
    if not counts or len(counts) > max(FEW_DISTINCT, filled // 2) or len(counts) == filled >= FEW_DISTINCT // 2:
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
