"""Arrays in memory or on disk, which are only ever looked at a chunk at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.sources import CHUNK_NUMBERS
from nystrom.data.rows.base import Rows, digest, positions
from nystrom.data.rows.images import convert_pixels

PRECISION_ADVICE = (
    "varies too little for its size to survive in float32. Subtract a constant from it, such as its first value."
)
FLOAT32_MAX = float(np.finfo(np.float32).max)
WINDOW_BYTES = 2**26


@dataclass(frozen=True)
class DiskArray:
    """An array inside a file. Each read maps it anew, so resident memory stays flat and a pickle holds no data."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    order: Literal["C", "F"]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        if isinstance(index, slice):
            return np.array(self._map()[index])
        # The system maps nearby pages with each row, so scattered rows are read one window at a time.
        window = index * (math.prod(self.shape[1:]) * self.dtype.itemsize) // WINDOW_BYTES
        rows = np.empty((len(index), *self.shape[1:]), self.dtype)
        for number in np.unique(window):
            inside = window == number
            rows[inside] = self._map()[index[inside]]
        return rows

    def _map(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)


Array = np.ndarray | DiskArray


@dataclass(frozen=True, eq=False)
class ArrayRows(Rows):
    """The ``chosen`` rows of an array, which are images if they have a format.

    Attributes:
        row_ids: The id of each row of the array: an array of row numbers in a file, or a list of names.
        ignored: The columns that the model ignores, such as running numbers.
    """

    array: Array
    chosen: np.ndarray
    image: ImageFormat | None = None
    row_ids: np.ndarray | Sequence[str] | None = None
    ignored: Sequence[int] = ()
    dtype: torch.dtype = torch.float32

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: Tensor) -> Tensor:
        values = self._read(self.chosen[positions(index)])
        if self.image:
            return convert_pixels(values, self.image)
        # torch takes neither extended precision nor the other byte order.
        native = np.float64 if values.dtype.itemsize > 8 else values.dtype.newbyteorder("=")
        return torch.from_numpy(np.ascontiguousarray(values, native)).to(self.dtype)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        # On narrow rows ``take`` is several times as fast as indexing.
        in_order = isinstance(self.array, np.ndarray) and self.array.flags.c_contiguous
        return np.take(self.array, rows, 0) if in_order else self.array[rows]  # type: ignore[arg-type]

    @cached_property
    def ids(self) -> Sequence[str]:
        row_ids = range(len(self.array)) if self.row_ids is None else self.row_ids
        return [str(row_ids[row]) for row in self.chosen.tolist()]

    @property
    def row_numbers(self) -> np.ndarray | None:
        if isinstance(self.row_ids, Sequence):
            return None
        return self.chosen if self.row_ids is None else self.row_ids[self.chosen]

    @property
    def numbered(self) -> bool:
        return not isinstance(self.row_ids, Sequence)

    @property
    def lazy(self) -> bool:
        return False

    def subset(self, index: Tensor) -> Rows:
        return replace(self, chosen=self.chosen[positions(index)])

    def named(self, names: Sequence[str]) -> Rows:
        return replace(self, row_ids=names)

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, image=image)

    def comparable(self) -> Rows:
        if not self.ignored:
            return self
        array = np.array(self.array)
        array[:, list(self.ignored)] = 0
        return replace(self, array=array)

    def row_keys(self) -> list[bytes]:
        # The stored values serve, since resizing an image costs far more than hashing it.
        form = repr((self.array.dtype.str, self.array.shape[1:], self.image)).encode()
        return [digest(form, row.tobytes()) for chunk in self._chunks() for row in chunk]

    def hashes(self) -> np.ndarray:
        return np.concatenate([_hash_rows(chunk) for chunk in self._chunks()])

    def _contents(self) -> Iterator[bytes]:
        yield repr((self.array.dtype.str, len(self), self.array.shape[1:], self.image)).encode()
        yield from (chunk.tobytes() for chunk in self._chunks())

    def _chunks(self) -> Iterator[np.ndarray]:
        return (self.array[self.chosen[span]] for span in chunk_slices(len(self), self.array.shape[1:]))


def _hash_rows(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        # Zero and NaN each have several bit patterns.
        values = np.where(np.isnan(values), np.nan, values + 0)
    flat = np.ascontiguousarray(values).reshape(len(values), -1)
    return np.fromiter(map(hash, flat.view(f"V{flat[0].nbytes}")[:, 0].tolist()), np.int64, len(flat))


def chunk_slices(count: int, shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut ``count`` rows of the given shape into slices that are small in memory."""
    size = max(1, CHUNK_NUMBERS // 4 // max(1, math.prod(shape)))
    return (slice(start, start + size) for start in range(0, count, size))


def check_numbers(array: Array, name: str, *, gaps: bool = False) -> tuple[float, float]:
    """Refuse all but rows of finite float32 numbers, or NaN with ``gaps``, and return the lowest and highest."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {array.dtype}. Give real numbers.")
    if len(array.shape) < 2 or 0 in array.shape[1:]:
        raise InputError(f"{name} has shape {array.shape}. Give one row a sample, as (rows, features).")
    low, high = math.inf, -math.inf
    for span in chunk_slices(len(array), array.shape[1:]):
        with np.errstate(over="ignore"):
            chunk = array[span].astype(np.float32, copy=False)
        if gaps:
            chunk = np.where(np.isnan(chunk), 0, chunk)
        least, most = float(chunk.min()), float(chunk.max())
        if not math.isfinite(least + most):
            index = tuple(np.argwhere(~np.isfinite(chunk))[0])
            value = array[span][index]
            raise InputError(
                f"{name} has {'NaN' if np.isnan(value) else value} in row {span.start + index[0]} (counting from 0). "
                "Replace it with a finite float32 number, or remove the row."
            )
        low, high = min(low, least), max(high, most)
    return low, high


def loses_precision(values: np.ndarray) -> bool:
    """Whether rounding to float32 moves the values by more than a twentieth of their spread, as with timestamps."""
    return len(values) > 1 and bool((values - values.astype(np.float32)).std() > 0.05 * values.std() > 0)
