"""Cells that hold several labels or numbers: stored lists, their spellings in text, and Label Studio's results."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.data.tables.cells import is_gap
from nystrom.data.tables.table import Table

#: The keys under which Label Studio's controls give their answers, and the keys that lead to those.
_ANSWER_KEYS = ("choices", "taxonomy", "rating", "number", "value", "result")
_FEW_CLASSES = 20
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"{_QUOTED}|[^\s,'\"\[\]]+"
#: NumPy prints an array without commas, and Python would read ['a' 'b'] as the one text 'ab'.
_PRINTED_ARRAY = re.compile(rf"\[ ?(?:{_ITEM})(?: (?:{_ITEM}))+ ?\]")
#: NumPy 2 prints a scalar in a list with its type, as in [np.int64(1)].
_TYPED_SCALAR = re.compile(rf"\bnp\.\w+\(({_QUOTED}|[^()]*)\)")
#: Round brackets need a comma that marks no thousands, since (1,234) is a negative amount.
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\((.*(, |,['\"]).*|.*,)?\)|set\(\)")
_BARE = re.compile(r"[\[{]([^\[\]{}:'\"]+)[\]}]")
_BITS = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0, "False": 0.0, "True": 1.0}


def cell_texts(table: Table, index: int) -> pa.Array:
    """Return a column's cells, with stored lists and dicts spelt as Python does."""
    cells = table.columns[index]
    if not pa.types.is_nested(cells.type):
        return table.cells(index)
    values = cells.to_pylist()
    if not all(value is None or _items(value) is not None for value in values):
        return table.cells(index)
    return pa.array(["" if value is None else repr(value) for value in values], pa.large_string())


def read_lists(words: Mapping[int, str], *, stored: bool) -> dict[int, list[str]]:
    """Return the items of those ``words`` that spell a list, under the same keys.

    Args:
        stored: The source had real lists, which its reader may have joined by ``|``.
    """
    lists = {}
    for index, word in words.items():
        items = _items(_parse(word)) if _BRACKETED.fullmatch(word) else None
        if items is None and stored:
            items = [item for item in word.split("|") if item]
        if items is not None:
            lists[index] = items
    # PostgreSQL, Spark and people leave the quotes out. Without a comma in any of them, [deleted] is a plain label.
    bare = {index: found[1] for index, word in words.items() if index not in lists and (found := _BARE.fullmatch(word))}
    if any("," in items for items in bare.values()):
        lists |= {index: [item.strip() for item in items.split(",")] for index, items in bare.items()}
        lists |= {index: [] for index, word in words.items() if word == "{}"}
    return lists


def as_vectors(words: Mapping[int, str], lists: Mapping[int, list[str]], numbers: np.ndarray) -> np.ndarray | None:
    """Return (k, c) numbers if each label that is not empty is a vector of one length, and no set of class indices.

    Args:
        words: The labels that are no numbers, by their index in ``numbers``.
        lists: The items of those that spell a list. Zeros and ones need no brackets.
    """
    if not words or not np.isnan(numbers).all():
        return None
    rows = [lists[index] if index in lists else re.split(r" ?[|;, ] ?", word) for index, word in words.items()]
    width = len(rows[0])
    if width < 2 or any(len(row) != width for row in rows) or (values := _as_numbers(rows)) is None:
        return None
    are_bits = all(item in _BITS for row in rows for item in row)
    # A set of class indices has only whole numbers, and none of them twice.
    are_sets = all(item.isdecimal() for row in rows for item in row) and all(len(set(row)) == width for row in rows)
    # Classes recur, and measurements seldom do.
    are_sets = are_sets and len({item for row in rows for item in row}) <= max(_FEW_CLASSES, len(rows))
    if not are_bits and (are_sets or len(lists) < len(words)):
        return None
    vectors = np.full((len(numbers), width), np.nan)
    vectors[list(words)] = values
    return vectors


def _as_numbers(rows: list[list[str]]) -> np.ndarray | None:
    try:
        return np.array([[_BITS[item] if item in _BITS else float(item) for item in row] for row in rows])
    except ValueError:
        return None


def are_intervals(lists: list[list[str]]) -> bool:
    """Whether all are pairs of rising numbers that do not overlap, as the names of bins such as [10, 20] are."""
    if not lists or any(len(items) != 2 for items in lists) or (pairs := _as_numbers(lists)) is None:
        return False
    pairs = pairs[pairs[:, 0].argsort()]
    return bool((np.diff(pairs.ravel()) >= 0).all() and (pairs[:, 0] < pairs[:, 1]).all())


def _parse(text: str) -> Any:
    """Return what a text spells in JSON, Python or NumPy, or None. Only literals are read, so no code runs."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        text = _TYPED_SCALAR.sub(r"\1", text)
    if _PRINTED_ARRAY.fullmatch(text):
        text = f"[{', '.join(re.findall(_ITEM, text))}]"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _items(value: Any) -> list[str] | None:
    """Return the labels in a list or in an annotation, or None for anything else."""
    if isinstance(value, Mapping):
        return _answers(value)
    if not isinstance(value, list | tuple | set):
        return None
    items: list[str] = []
    for item in sorted(value, key=str) if isinstance(value, set) else value:
        if is_gap(item) or item == "":
            continue
        found = [str(item)] if isinstance(item, str | int | float) else _items(item)
        if found is None:
            return None
        items += found
    return items


def _answers(annotation: Mapping[Any, Any]) -> list[str] | None:
    """Return the answers in one of Label Studio's results, or the names that a dict marks as true."""
    for key, answer in annotation.items():
        if answer is None:
            continue
        if key == "taxonomy" and isinstance(answer, list):
            return [" / ".join(map(str, path)) if isinstance(path, list) else str(path) for path in answer]
        # Regions have "labels", "rectanglelabels", "polygonlabels" and so on.
        if key in _ANSWER_KEYS or str(key).endswith("labels"):
            return _items([answer])
    # A region has the text that it covers too, but only a TextArea's is a list.
    if isinstance(annotation.get("text"), list):
        return _items(annotation["text"])
    if annotation and all(mark is None or str(mark) in _BITS for mark in annotation.values()):
        return [str(name) for name, mark in annotation.items() if mark]
    return None
