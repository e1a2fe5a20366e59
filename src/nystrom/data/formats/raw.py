"""What a reader gives: one split's inputs and labels, before anything is encoded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nystrom.data.rows.arrays import Array, check_numbers
from nystrom.data.rows.images import ImageSource, array_format
from nystrom.data.tables.table import Table
from nystrom.data.targets.labels import Labels

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

SPLITS = ("train", "val", "test", "unlabeled")
_ALIASES = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "t10k": "test",
    "unlabelled": "unlabeled",
}


def split_named(word: str) -> str | None:
    """Return the split that a word stands for, if any."""
    word = word.strip().lower()
    return word if word in SPLITS else _ALIASES.get(word)


@dataclass(frozen=True, eq=False)
class RawArray:
    """A dense array. Its labels are read only when asked for, since prediction must not depend on them."""

    source: str
    array: Array
    read_labels: Callable[[], Labels] | None = None

    def __len__(self) -> int:
        return len(self.array) if self.array.shape else 0

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value. All but rows of finite numbers are refused."""
        return check_numbers(self.array, self.source)

    @property
    def holds_images(self) -> bool:
        low, high = self.extremes
        return bool(array_format(self.array.shape)) and (self.array.dtype == np.uint8 or (low >= 0 and high <= 1))


@dataclass(frozen=True, eq=False)
class RawSparse:
    """A LIBSVM file, with each value in the column that the file names, whatever its index base.

    Attributes:
        places: Each row's zero-based index among the lines that are no comments.
    """

    source: str
    matrix: csr_matrix
    labels: Labels
    places: np.ndarray

    def __len__(self) -> int:
        return self.matrix.shape[0]


@dataclass(frozen=True, eq=False)
class RawImages:
    """Images, each named by a key of ``in_memory`` or by its file under ``root``."""

    source: str
    root: Path
    names: Sequence[str]
    labels: Labels | None
    in_memory: Mapping[str, ImageSource] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)


RawSplit = Table | RawArray | RawSparse | RawImages
# Splits are read on demand, because prediction needs only one.
SplitReaders = dict[str, Callable[[], RawSplit]]
