"""Large chi2 matrices in float32, with a quarter of the divisions.

``Σ (x - z)² / (x + z) = Σ (x + z) - 4 Σ 1 / (1/x + 1/z)``. The reciprocals are taken once, and four fractions share
one denominator. Where the subtraction cancels, as for near neighbours, the tile is computed again term by term.
"""

import numpy as np
import torch
from torch import Tensor

from nystrom.ops.cpu import tiles
from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel
from nystrom.ops.cpu.simd import LANES, Pointer, Vector, all_positive, at, at_least, lane, load, splat, store
from nystrom.ops.cpu.tiles import CHI2, ROWS_PER_TASK, TILE

_GROUP = 4
# Reciprocals are scaled to lie between this and its inverse, which keeps a product of four within float32.
_RANGE = 2.0**29
# A distance of at least this share of Σ (x + z) has lost at most five bits.
_TRUSTED_SHARE = 2.0**-5
_TINY = torch.finfo(torch.float32).tiny


@inlined
def _four_fractions(u: Pointer, k: int, v: tiles.Tile) -> Vector:
    a, b, c, d = u[k] + v[0], u[k + 1] + v[1], u[k + 2] + v[2], u[k + 3] + v[3]
    ab, cd = a * b, c * d
    return ((a + b) * cd + (c + d) * ab) / (ab * cd)


@inlined
def _harmonic_sums(inverse: Pointer, rows: tiles.Rows, panel: Pointer, d: int) -> tiles.Tile:
    u0, u1, u2, u3 = (
        at(inverse, rows[0] * d),
        at(inverse, rows[1] * d),
        at(inverse, rows[2] * d),
        at(inverse, rows[3] * d),
    )
    s0 = s1 = s2 = s3 = splat(0, panel)
    for k in range(0, d, _GROUP):
        column = at(panel, k * LANES)
        v = load(column, 0), load(column, LANES), load(column, 2 * LANES), load(column, 3 * LANES)
        s0, s1 = s0 + _four_fractions(u0, k, v), s1 + _four_fractions(u1, k, v)
        s2, s3 = s2 + _four_fractions(u2, k, v), s3 + _four_fractions(u3, k, v)
    return s0, s1, s2, s3


@inlined
def _invert(values: Pointer, inverse: Pointer, count: int, scale: float) -> Vector:
    """Write the scaled reciprocals of ``count`` numbers, and return their sum in each lane."""
    total = splat(0, values)
    for k in range(0, count, LANES):
        total += load(values, k)
        store(inverse, k, scale / at_least(load(values, k), scale / _RANGE))
    return total


@kernel
def _forward(x: np.ndarray, panels: np.ndarray, scale: float, out: np.ndarray, scratch: tuple[np.ndarray, ...]) -> None:
    (n, d), m = x.shape, out.shape[1]
    inverse, sums = at(scratch[0], 0), at(scratch[1], 0)
    inverse_panels, panel_sums = at(scratch[2], 0), at(scratch[3], 0)
    for j in range(0, m, LANES):
        store(panel_sums, j, _invert(at(panels, j * d), at(inverse_panels, j * d), LANES * d, scale))
    # Zeros were raised to scale / _RANGE, which must be negligible too.
    floor = d * scale
    for first in range(0, n, ROWS_PER_TASK):
        block, count = at(x, first * d), min(ROWS_PER_TASK, n - first)
        for i in range(count):
            total = _invert(at(block, i * d), at(inverse, i * d), d, scale)
            sums[i] = 0
            for index in range(LANES):
                sums[i] += lane(total, index)
        for j in range(0, m, LANES):
            for i in range(0, count, TILE):
                rows = tiles.four_rows(i, count)
                h, q = _harmonic_sums(inverse, rows, at(inverse_panels, j * d), d), load(panel_sums, j)
                t0, t1, t2, t3 = sums[rows[0]] + q, sums[rows[1]] + q, sums[rows[2]] + q, sums[rows[3]] + q
                tile = t0 - 4 * scale * h[0], t1 - 4 * scale * h[1], t2 - 4 * scale * h[2], t3 - 4 * scale * h[3]
                if not (
                    all_positive(tile[0] - _TRUSTED_SHARE * t0 - floor)
                    & all_positive(tile[1] - _TRUSTED_SHARE * t1 - floor)
                    & all_positive(tile[2] - _TRUSTED_SHARE * t2 - floor)
                    & all_positive(tile[3] - _TRUSTED_SHARE * t3 - floor)
                ):
                    tile = tiles.distances(CHI2, block, rows, at(panels, j * d), d, _TINY)
                tiles.store_tile(at(out, first * m), rows, m, j, tile)


def suits(x: Tensor, z: Tensor) -> bool:
    """Return whether this is the faster way, for (b, n, d) and (b, m, d)."""
    (batches, n, d), m = x.shape, z.shape[1]
    return x.dtype == torch.float32 and batches == 1 and d >= 32 and min(n, m) >= 16 and n * m * d >= 2**20


def chi2(x: Tensor, z: Tensor) -> Tensor | None:
    """Return the distances, or None if the values are too extreme to scale (or NaN)."""
    largest = float(torch.maximum(x.amax(), z.amax()))
    if not 1e-15 < largest < 1e30:
        return None
    rows, panels = as_array(tiles.padded(x[0], 1, LANES)), as_array(tiles.panels_of(tiles.padded(z, 1, LANES)))
    out = allocate((1, x.shape[1], z.shape[1]), np.float32)

    def work(start: int, stop: int) -> None:
        sizes = ROWS_PER_TASK * rows.shape[1], ROWS_PER_TASK, panels.size, panels.shape[1] * LANES
        scratch = tuple(allocate((size,), np.float32) for size in sizes)
        _forward(rows[start:stop], panels, largest / _RANGE, out[0, start:stop], scratch)

    in_parallel(work, len(rows), out.size * rows.shape[1])
    return torch.from_numpy(out)
