"""Users' arrays, checked and cut into blocks."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from nystrom.core.errors import InputError

_BLOCK_NUMBERS = 2**22


def check_width(x: np.ndarray, width: int | None) -> None:
    if width is not None and (x.ndim < 2 or math.prod(x.shape[1:]) != width):
        raise InputError(f"The input has shape {x.shape}, but the model takes (n, {width}). Give such rows.")


def blocks_of(x: np.ndarray, rows: int, dtype: DTypeLike) -> Iterator[np.ndarray]:
    """Yield contiguous blocks of at most so many rows. No rows give one empty block, which shapes the result."""
    size = max(1, min(rows, _BLOCK_NUMBERS // max(math.prod(x.shape[1:]), 1)))
    for start in range(0, max(len(x), 1), size):
        yield np.require(x[start : start + size], dtype, ["C", "A", "W"])
