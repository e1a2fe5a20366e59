"""Squared distances from rows that are mostly zero, such as digits and one-hot columns, summed over the rest alone."""

import numpy as np
import torch
from torch import Tensor

from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel, padded
from nystrom.ops.cpu.simd import WIDE, Pointer, at, at_least, load_wide, splat_wide, store

#: Landmarks whose sums stay in registers together.
_PANEL = 8 * WIDE
#: Rows that share one trip of a panel into the cache.
_BLOCK = 128


@inlined
def _compress(row: Pointer, d: int, offsets: Pointer, values: Pointer) -> int:
    """List where a row is not zero, as offsets into a panel, and what it holds there. Return how often."""
    count = 0
    for k in range(d):
        offsets[count], values[count] = k * _PANEL, row[k]
        count += row[k] != 0
    return count


@inlined
def _products(offsets: Pointer, values: Pointer, count: int, panel: Pointer, out: Pointer) -> None:
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat_wide(0, panel)
    for index in range(count):
        z, x = at(panel, offsets[index]), splat_wide(values[index], panel)
        s0, s1 = s0 + x * load_wide(z, 0), s1 + x * load_wide(z, WIDE)
        s2, s3 = s2 + x * load_wide(z, 2 * WIDE), s3 + x * load_wide(z, 3 * WIDE)
        s4, s5 = s4 + x * load_wide(z, 4 * WIDE), s5 + x * load_wide(z, 5 * WIDE)
        s6, s7 = s6 + x * load_wide(z, 6 * WIDE), s7 + x * load_wide(z, 7 * WIDE)
    for index, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(out, index * WIDE, total)


@kernel
def _forward(
    x: np.ndarray,
    x_squares: np.ndarray,
    panels: np.ndarray,
    z_squares: np.ndarray,
    out: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    (n, d), m = x.shape, out.shape[1]
    offsets, values, starts = scratch
    for first in range(0, n, _BLOCK):
        count, starts[0] = min(_BLOCK, n - first), 0
        for i in range(count):
            start = starts[i]
            starts[i + 1] = start + _compress(at(x, (first + i) * d), d, at(offsets, start), at(values, start))
        for j in range(0, m, _PANEL):
            for i in range(count):
                start, sums = starts[i], at(out, (first + i) * m + j)
                _products(at(offsets, start), at(values, start), starts[i + 1] - start, at(panels, j * d), sums)
                for k in range(0, _PANEL, WIDE):
                    both = load_wide(at(z_squares, j), k) + x_squares[first + i]
                    store(sums, k, at_least(both - 2 * load_wide(sums, k), 0))


def squared(x: Tensor, z: Tensor) -> Tensor:
    """Return ``‖x - z‖²`` for (n, d) and (m, d), without a gradient."""
    (n, d), m = x.shape, len(z)
    z = padded(z[None], _PANEL)[0]
    rows, x_squares, z_squares = as_array(x), as_array(x.norm(dim=1).square()), as_array(z.square().sum(1))
    panels, out = allocate((len(z) // _PANEL, d, _PANEL), rows.dtype), allocate((n, len(z)), rows.dtype)
    torch.from_numpy(panels).copy_(z.detach().unflatten(0, (-1, _PANEL)).mT)

    def work(start: int, stop: int) -> None:
        room = (_BLOCK * d,)
        scratch = allocate(room, np.int32), allocate(room, rows.dtype), allocate((_BLOCK + 1,), np.int64)
        _forward(rows[start:stop], x_squares[start:stop], panels, z_squares, out[start:stop], scratch)

    in_parallel(work, n, out.size * d // 8)
    return torch.from_numpy(out)[:, :m]
