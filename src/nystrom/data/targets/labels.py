"""Labels as they were typed, before they are read as classes or as regression targets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.messages import quoted
from nystrom.data.rows.arrays import check_numbers
from nystrom.data.tables.cells import MISSING, distinct_words, is_text, name_key, parse_numbers
from nystrom.data.tables.table import Table
from nystrom.data.targets.list_cells import are_intervals, as_vectors, cell_texts, read_lists
from nystrom.data.targets.totals import warn_of_total_row

_ANSWERS = {"yes": 1.0, "y": 1.0, "x": 1.0, "no": 0.0, "n": 0.0}


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one file or folder.

    Attributes:
        distinct: The different labels as typed, with ``""`` for none.
        codes: Each row's index in ``distinct``.
        numbers: What each of ``distinct`` is as a number, or NaN; (k, c) if a row has several targets.
        where: Names a row for a message.
        hint: What the source says of them: that they are "classes", that they may be class "indices", that they
            came as "lists", or nothing.
        names: The names of the columns, if there are several.
        packed: Where cells held lists, the labels that are those cells' own texts. An older model has them as classes.
    """

    distinct: Sequence[Any]
    codes: np.ndarray
    numbers: np.ndarray
    where: Callable[[int], str]
    hint: str = ""
    names: Sequence[str] = ()
    packed: Labels | None = None

    @classmethod
    def of_text(
        cls,
        texts: Sequence[str],
        where: Callable[[int], str],
        hint: str = "",
        numbers: Mapping[str, float] | None = None,
    ) -> Labels:
        """Return typed labels. ``numbers`` are what some of them were under their own table's decimal separator."""
        distinct, codes = distinct_words(pa.array(texts, pa.large_string()))
        parsed = parse_numbers(pa.array(distinct, pa.large_string())).values
        if numbers:
            parsed = np.array([numbers.get(*pair) for pair in zip(distinct, parsed, strict=True)])
        return cls(distinct, codes, parsed, where, hint)

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels | None:
        """Return the labels of several splits as one, under the first's hint; None if no row has any."""
        rows = [(part, row) for part in parts for row in range(len(part))]
        texts = [text for part in parts for text in part.texts()]
        numbers = {text: number for part in parts for text, number in part.as_numbers.items()}
        labels = cls.of_text(texts, lambda row: rows[row][0].where(rows[row][1]), parts[0].hint, numbers)
        return None if labels.is_empty else labels

    @classmethod
    def of_array(cls, array: np.ndarray, name: str) -> Labels:
        def where(row: int) -> str:
            return f"{name}, row {row}"

        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.dtype.kind in "SU" and array.ndim == 1:
            texts = [text.decode(errors="replace") if isinstance(text, bytes) else text for text in array.tolist()]
            return cls.of_text(texts, where, "classes")
        if array.ndim not in (1, 2):
            raise InputError(f"{name} has shape {array.shape}. Give one label per row, or (rows, targets) numbers.")
        check_numbers(array if array.ndim == 2 else array[:, None], name)
        if array.ndim == 2:
            return cls([], np.arange(len(array)), array.astype(np.float64), where)
        return cls._of_numbers(array, where, "indices" if array.dtype.kind in "iu" else "")

    @classmethod
    def of_column(cls, table: Table, index: int) -> Labels:
        """Return a column's labels: numbers, words, or the lists and vectors that its cells hold or spell."""
        cells = cell_texts(table, index)
        hint = "indices" if name_key(table.names[index]) in ("label", "class") else ""
        if table.is_declared_category(index):
            hint = "classes"
        if not is_text(cells):
            return cls._of_numbers(cells.to_numpy(zero_copy_only=False), table.where, hint)
        distinct, codes = distinct_words(cells)
        numbers = np.full(len(distinct), np.nan)
        if is_text(table.columns[index]):
            numbers[codes] = table.numbers(index).values
        labels = cls(distinct, codes, numbers, table.where, hint)
        if hint == "classes":
            return labels
        return labels._unpacked(stored=pa.types.is_nested(table.types[index]))

    def _unpacked(self, *, stored: bool) -> Labels:
        """Return vectors as several numbers a row, and other lists as their labels joined by ``|``."""
        words = {index: self.distinct[index] for index in self.words.tolist()}
        lists = read_lists(words, stored=stored)
        if not stored and are_intervals(list(lists.values())):
            return replace(self, hint="classes")
        if (vectors := as_vectors(words, lists, self.numbers)) is not None:
            return Labels([], np.arange(len(self)), vectors[self.codes], self.where, "lists", packed=self)
        if not lists:
            return self
        several = any(len(items) != 1 for items in lists.values())
        if several and (barred := [index for index, items in lists.items() if any("|" in item for item in items)]):
            raise InputError(f"{self.describe_first(barred)}, but | is what joins several labels. Rename that label.")
        texts = list(self.distinct)
        for index, items in lists.items():
            texts[index] = "|".join(items) or "|"
        labels = self.of_text(texts, self.where, "lists" if several else self.hint)
        return replace(labels, codes=labels.codes[self.codes], packed=self)

    @classmethod
    def of_columns(cls, table: Table, indices: Sequence[int]) -> Labels:
        """Return one column's labels, or the numbers of several, among which yes and no are 1 and 0."""
        warn_of_total_row(table, indices)
        if len(indices) == 1:
            return cls.of_column(table, indices[0])
        columns = []
        for index in indices:
            numbers, (words, codes) = table.numbers(index), distinct_words(table.cells(index))
            answers = np.array([_ANSWERS.get(word.lower(), np.nan) for word in words])[codes]
            columns.append(np.where(numbers.words, answers, numbers.values))
            if (wrong := numbers.words & np.isnan(answers)).any():
                raise InputError(
                    f"{table.describe(index, int(wrong.argmax()))}, but several targets must be numbers, or 0 and 1. "
                    "Correct it, or fit one target at a time."
                )
        names = [table.names[index] for index in indices]
        return cls([], np.arange(len(table)), np.column_stack(columns), table.where, names=names)

    @classmethod
    def _of_numbers(cls, array: np.ndarray, where: Callable[[int], str], hint: str) -> Labels:
        values, codes = np.unique(array, return_inverse=True)
        # The shortest text of a float32 is what was typed: 0.1, where widening gives 0.10000000149.
        typed = values.astype(str).astype(np.float64) if values.dtype in (np.float16, np.float32) else values
        distinct = [
            "" if value != value else int(value) if value % 1 == 0 else short
            for value, short in zip(values.tolist(), typed.tolist(), strict=True)
        ]
        return cls(distinct, codes, values.astype(np.float64), where, hint)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def width(self) -> int:
        return self.numbers.shape[1] if self.numbers.ndim == 2 else 1

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.numbers))

    @property
    def words(self) -> np.ndarray:
        """The indices in ``distinct`` of labels that are neither numbers nor a way to write "not known"."""
        indices = np.flatnonzero(np.isnan(self.numbers)).tolist() if self.width == 1 else []
        return np.array([index for index in indices if self.distinct[index].lower() not in MISSING], dtype=np.int64)

    @property
    def as_numbers(self) -> dict[str, float]:
        """What each label of one column is as a number, or NaN."""
        return dict(zip(map(str, self.distinct), self.numbers.tolist(), strict=True)) if self.width == 1 else {}

    @property
    def is_empty(self) -> bool:
        return all(label == "" for label in self.distinct) if self.width == 1 else bool(np.isnan(self.numbers).all())

    @property
    def is_one_hot(self) -> bool:
        """Whether each row has one 1 among zeros. A row that is empty throughout is unlabelled."""
        if self.width == 1:
            return False
        filled = self.numbers[~np.isnan(self.numbers).all(1)]
        return bool(np.isin(filled, (0, 1)).all() and (filled.sum(1) == 1).all())

    def single(self) -> Labels:
        """Return one label per row, which for one-hot rows is the index of the 1."""
        if self.width == 1:
            return self
        if not self.is_one_hot:
            raise InputError(
                f"{self.where(0)} has {self.width} targets. Give one class per row, or use --data.task regression."
            )
        indices = np.where(np.isnan(self.numbers[:, 0]), np.nan, self.numbers.argmax(1))
        if not self.names:
            return self._of_numbers(indices, self.where, "classes")
        texts = ["" if np.isnan(index) else self.names[int(index)] for index in indices]
        return self.of_text(texts, self.where, "classes")

    def texts(self) -> list[str]:
        """Return each row's one label as text."""
        single = self.single()
        return [str(single.distinct[code]) for code in single.codes.tolist()]

    def describe_first(self, indices: Iterable[int]) -> str:
        """Return the start of a message about the first row that has one of the labels at ``indices``."""
        row = int(np.isin(self.codes, list(indices)).argmax())
        return f"{self.where(row)} has the label {quoted(self.distinct[self.codes[row]])}"
