"""Labels as they were typed, before they are read as classes or as quantities."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.data.arrays import check_numbers
from nystrom.data.messages import quoted
from nystrom.data.tables.cells import MISSING, distinct_words, is_text, name_key, parse_numbers
from nystrom.data.tables.table import Table


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one file or folder.

    Attributes:
        distinct: The different labels as typed, with ``""`` for none.
        codes: Each row's place in ``distinct``.
        numbers: What each of ``distinct`` is as a number, or NaN; (k, c) if a row has several targets.
        where: Names a row for a message.
        hint: What the source says of them: that they are "classes", that they may be class "indices", or nothing.
    """

    distinct: Sequence[Any]
    codes: np.ndarray
    numbers: np.ndarray
    where: Callable[[int], str]
    hint: str = ""

    @classmethod
    def of_text(cls, texts: Sequence[str], where: Callable[[int], str], hint: str = "") -> Labels:
        distinct, codes = distinct_words(pa.array(texts, pa.large_string()))
        return cls(distinct, codes, parse_numbers(pa.array(distinct, pa.large_string())).values, where, hint)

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
            raise InputError(f"{name} has shape {array.shape}. Give one label a row, or (rows, targets) numbers.")
        check_numbers(array if array.ndim == 2 else array[:, None], name)
        if array.ndim == 2:
            return cls([], np.arange(len(array)), array.astype(np.float64), where)
        return cls._of_numbers(array, where, "indices" if array.dtype.kind in "iu" else "")

    @classmethod
    def of_column(cls, table: Table, place: int) -> Labels:
        cells = table.cells(place)
        hint = "indices" if name_key(table.names[place]) in ("label", "class") else ""
        if table.is_declared_category(place):
            hint = "classes"
        if not is_text(cells):
            return cls._of_numbers(cells.to_numpy(zero_copy_only=False), table.where, hint)
        distinct, codes = distinct_words(cells)
        numbers = np.empty(len(distinct))
        numbers[codes] = table.numbers(place).values
        return cls(distinct, codes, numbers, table.where, hint)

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
        """The places in ``distinct`` of labels that are neither numbers nor a way to write "not known"."""
        places = np.flatnonzero(np.isnan(self.numbers)).tolist()
        return np.array([place for place in places if self.distinct[place].lower() not in MISSING], dtype=np.int64)

    @property
    def is_empty(self) -> bool:
        return self.width == 1 and all(label == "" for label in self.distinct)

    @property
    def is_one_hot(self) -> bool:
        return self.width > 1 and bool(np.isin(self.numbers, (0, 1)).all() and (self.numbers.sum(1) == 1).all())

    def single(self) -> Labels:
        """Return one label a row, which for one-hot rows is the place of the 1."""
        if self.width == 1:
            return self
        if not self.is_one_hot:
            raise InputError(
                f"{self.where(0)} has {self.width} targets. Give one class a row, or use --data.task regression."
            )
        return self._of_numbers(self.numbers.argmax(1), self.where, "classes")

    def describe_first(self, places: Iterable[int]) -> str:
        """Return the start of a message about the first row that has one of the labels at ``places``."""
        row = int(np.isin(self.codes, list(places)).argmax())
        return f"{self.where(row)} has the label {quoted(self.distinct[self.codes[row]])}"
