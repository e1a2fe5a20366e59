"""Arrays in memory or on disk, which are only ever looked at a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.sources import CHUNK_NUMBERS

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
            place = tuple(np.argwhere(~np.isfinite(chunk))[0])
            value = array[span][place]
            raise InputError(
                f"{name} has {'NaN' if np.isnan(value) else value} in row {span.start + place[0]} (counting from 0). "
                "Replace it with a finite float32 number, or remove the row."
            )
        low, high = min(low, least), max(high, most)
    return low, high


def loses_precision(values: np.ndarray) -> bool:
    """Whether rounding to float32 moves the values by more than a twentieth of their spread, as with timestamps."""
    return len(values) > 1 and bool((values - values.astype(np.float32)).std() > 0.05 * values.std() > 0)
