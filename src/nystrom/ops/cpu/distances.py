"""Sums of a term over all pairs of rows, and their gradients: ``(b, n, d), (b, m, d) -> (b, n, m)``.

A tile is the distances from four rows of x to a panel: eight rows of z, stored as (d, 8). A vector holds one column
of the panel, so a narrow d wastes no lanes.
"""

import numpy as np
import torch
from torch import Tensor

from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel, padded, zeros
from nystrom.ops.cpu.simd import (
    LANES,
    TILE,
    Pointer,
    Tile,
    Vector,
    absolute,
    all_positive,
    at,
    at_least,
    lane,
    load,
    sign,
    splat,
    store,
    totals,
)

SQUARED, MANHATTAN, CHI2 = range(3)
CODES = {"squared": SQUARED, "manhattan": MANHATTAN, "chi2": CHI2}

# A task's rows stay in the cache while every panel passes them. The backward pass is divided by columns.
_ROWS_PER_TASK = 64
_COLUMNS_PER_TASK = 8
# Reciprocals are scaled to lie between this and its inverse, which keeps a product of four within float32.
_RANGE = 2.0**29
# A chi2 distance of at least this fraction of Σ (x + z) has lost at most five bits.
_TRUSTED_FRACTION = 2.0**-5
_TINY = torch.finfo(torch.float32).tiny

Rows = tuple[int, int, int, int]


def _panels_of(z: Tensor) -> Tensor:
    """``(b, m, d) -> (b, m / 8, d, 8)``."""
    return padded(z, LANES).unflatten(1, (-1, LANES)).mT.contiguous()


@inlined
def _four_rows(first: int, stop: int) -> Rows:
    """A tile that overhangs computes the last row more than once."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@inlined
def _chi2_term(x: float, z: Vector, tiny: float) -> Vector:
    """``tiny`` turns 0/0 into 0, and is lost in rounding elsewhere."""
    return (x - z) * ((x - z) / (x + (z + tiny)))


@inlined
def _tile(distance: int, x: Pointer, rows: Rows, panel: Pointer, d: int, tiny: float) -> Tile:
    x0, x1, x2, x3 = at(x, rows[0] * d), at(x, rows[1] * d), at(x, rows[2] * d), at(x, rows[3] * d)
    s0 = s1 = s2 = s3 = splat(0, panel)
    if distance == SQUARED:
        for k in range(d):
            z = load(panel, k * LANES)
            a, b, c, e = x0[k] - z, x1[k] - z, x2[k] - z, x3[k] - z
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    elif distance == MANHATTAN:
        for k in range(d):
            z = load(panel, k * LANES)
            s0, s1 = s0 + absolute(x0[k] - z), s1 + absolute(x1[k] - z)
            s2, s3 = s2 + absolute(x2[k] - z), s3 + absolute(x3[k] - z)
    else:
        for k in range(d):
            z = load(panel, k * LANES)
            s0, s1 = s0 + _chi2_term(x0[k], z, tiny), s1 + _chi2_term(x1[k], z, tiny)
            s2, s3 = s2 + _chi2_term(x2[k], z, tiny), s3 + _chi2_term(x3[k], z, tiny)
    return s0, s1, s2, s3


@inlined
def _store_tile(out: Pointer, rows: Rows, m: int, first: int, tile: Tile) -> None:
    """Write a tile to the (n, m) matrix ``out``, from column ``first`` and without passing its edge."""
    for index in range(TILE):
        if first + LANES <= m:
            store(out, rows[index] * m + first, tile[index])
        else:
            for j in range(first, m):
                out[rows[index] * m + j] = lane(tile[index], j - first)


@inlined
def _slopes(distance: int, upstream: Vector, x: Vector, z: Vector, tiny: float) -> tuple[Vector, Vector]:
    """Return ``upstream`` times the term's derivative in x, and times minus its derivative in z."""
    difference = x - z
    if distance == CHI2:
        ratio = difference / (x + (z + tiny))
        scaled = upstream * ratio
        return scaled * (2 - ratio), scaled * (2 + ratio)
    slope = upstream * (sign(difference) if distance == MANHATTAN else difference + difference)
    return slope, slope


@kernel
def _forward(
    distance: int, x: np.ndarray, panels: np.ndarray, out: np.ndarray, tiny: float, start: int, stop: int
) -> None:
    _, n, d = x.shape
    m = out.shape[2]
    blocks = (n + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    for task in range(start, stop):
        batch, first = task // blocks, task % blocks * _ROWS_PER_TASK
        for j in range(0, m, LANES):
            panel = at(panels, (batch * panels.shape[1] * LANES + j) * d)
            for i in range(first, min(first + _ROWS_PER_TASK, n), TILE):
                rows = _four_rows(i, n)
                tile = _tile(distance, at(x, batch * n * d), rows, panel, d, tiny)
                _store_tile(at(out, batch * n * m), rows, m, j, tile)


@kernel
def _backward(
    distance: int,
    upstream: np.ndarray,
    x: np.ndarray,
    z_columns: np.ndarray,
    x_grad: np.ndarray,
    z_columns_grad: np.ndarray,
    tiny: float,
    start: int,
    stop: int,
) -> None:
    """Fill the gradients that are not empty. Threads divide the columns, so no two add to the same number."""
    _, n, d = x.shape
    m = z_columns.shape[2]
    blocks = (d + _COLUMNS_PER_TASK - 1) // _COLUMNS_PER_TASK
    wants_x, wants_z = x_grad.size > 0, z_columns_grad.size > 0
    for task in range(start, stop):
        batch, first = task // blocks, task % blocks * _COLUMNS_PER_TASK
        for i in range(batch * n, (batch + 1) * n, TILE):
            above = at(upstream, i * m)
            for k in range(first, min(first + _COLUMNS_PER_TASK, d)):
                entry = at(x, i * d + k)
                x0, x1, x2, x3 = splat(entry[0], x), splat(entry[d], x), splat(entry[2 * d], x), splat(entry[3 * d], x)
                column, column_grad = at(z_columns, (batch * d + k) * m), at(z_columns_grad, (batch * d + k) * m)
                s0 = s1 = s2 = s3 = splat(0, x)
                for j in range(0, m, LANES):
                    z = load(column, j)
                    a0, b0 = _slopes(distance, load(above, j), x0, z, tiny)
                    a1, b1 = _slopes(distance, load(above, m + j), x1, z, tiny)
                    a2, b2 = _slopes(distance, load(above, 2 * m + j), x2, z, tiny)
                    a3, b3 = _slopes(distance, load(above, 3 * m + j), x3, z, tiny)
                    if wants_x:
                        s0, s1, s2, s3 = s0 + a0, s1 + a1, s2 + a2, s3 + a3
                    if wants_z:
                        store(column_grad, j, load(column_grad, j) - (b0 + b1 + b2 + b3))
                if wants_x:
                    sums, result = totals(s0, s1, s2, s3), at(x_grad, i * d + k)
                    for row in range(TILE):
                        result[row * d] = lane(sums, row)


@inlined
def _four_fractions(u: Pointer, k: int, v: Tile) -> Vector:
    a, b, c, d = u[k] + v[0], u[k + 1] + v[1], u[k + 2] + v[2], u[k + 3] + v[3]
    ab, cd = a * b, c * d
    return ((a + b) * cd + (c + d) * ab) / (ab * cd)


@inlined
def _harmonic_sums(u: Pointer, rows: Rows, panel: Pointer, d: int) -> Tile:
    u0, u1, u2, u3 = at(u, rows[0] * d), at(u, rows[1] * d), at(u, rows[2] * d), at(u, rows[3] * d)
    s0 = s1 = s2 = s3 = splat(0, panel)
    for k in range(0, d, 4):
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
def _harmonic_forward(
    x: np.ndarray, panels: np.ndarray, scale: float, out: np.ndarray, scratch: tuple[np.ndarray, ...]
) -> None:
    (n, d), m = x.shape, out.shape[1]
    inverse, sums = at(scratch[0], 0), at(scratch[1], 0)
    inverse_panels, panel_sums = at(scratch[2], 0), at(scratch[3], 0)
    for j in range(0, m, LANES):
        store(panel_sums, j, _invert(at(panels, j * d), at(inverse_panels, j * d), LANES * d, scale))
    # Zeros were raised to scale / _RANGE, which must be negligible too.
    floor = d * scale
    for first in range(0, n, _ROWS_PER_TASK):
        block, count = at(x, first * d), min(_ROWS_PER_TASK, n - first)
        for i in range(count):
            total = _invert(at(block, i * d), at(inverse, i * d), d, scale)
            sums[i] = 0
            for index in range(LANES):
                sums[i] += lane(total, index)
        for j in range(0, m, LANES):
            for i in range(0, count, TILE):
                rows = _four_rows(i, count)
                h, q = _harmonic_sums(inverse, rows, at(inverse_panels, j * d), d), load(panel_sums, j)
                t0, t1, t2, t3 = sums[rows[0]] + q, sums[rows[1]] + q, sums[rows[2]] + q, sums[rows[3]] + q
                tile = t0 - 4 * scale * h[0], t1 - 4 * scale * h[1], t2 - 4 * scale * h[2], t3 - 4 * scale * h[3]
                if not (
                    all_positive(tile[0] - _TRUSTED_FRACTION * t0 - floor)
                    & all_positive(tile[1] - _TRUSTED_FRACTION * t1 - floor)
                    & all_positive(tile[2] - _TRUSTED_FRACTION * t2 - floor)
                    & all_positive(tile[3] - _TRUSTED_FRACTION * t3 - floor)
                ):
                    tile = _tile(CHI2, block, rows, at(panels, j * d), d, _TINY)
                _store_tile(at(out, first * m), rows, m, j, tile)


def suits_harmonic(x: Tensor, z: Tensor) -> bool:
    """Return whether ``_harmonic_chi2`` is the faster way, for (b, n, d) and (b, m, d)."""
    (batches, n, d), m = x.shape, z.shape[1]
    return x.dtype == torch.float32 and batches == 1 and d >= 32 and min(n, m) >= 16 and n * m * d >= 2**20


def _harmonic_chi2(x: Tensor, z: Tensor) -> Tensor | None:
    """Return chi2 with a quarter of the divisions, or None if the values are too extreme to scale (or NaN).

    ``Σ (x - z)² / (x + z) = Σ (x + z) - 4 Σ 1 / (1/x + 1/z)``. The reciprocals are taken once, and four fractions share
    one denominator. Where the subtraction cancels, as for near neighbours, the tile is computed again term by term.
    """
    largest = float(torch.maximum(x.amax(), z.amax()))
    if not 1e-15 < largest < 1e30:
        return None
    rows, panels = as_array(padded(x[0], 1, LANES)), as_array(_panels_of(padded(z, 1, LANES)))
    out = allocate((1, x.shape[1], z.shape[1]), np.float32)

    def work(start: int, stop: int) -> None:
        sizes = _ROWS_PER_TASK * rows.shape[1], _ROWS_PER_TASK, panels.size, panels.shape[1] * LANES
        scratch = tuple(allocate((size,), np.float32) for size in sizes)
        _harmonic_forward(rows[start:stop], panels, largest / _RANGE, out[0, start:stop], scratch)

    in_parallel(work, len(rows), out.size * rows.shape[1])
    return torch.from_numpy(out)


def forward(distance: str, x: Tensor, z: Tensor) -> Tensor:
    if distance == "chi2" and suits_harmonic(x, z) and (result := _harmonic_chi2(x, z)) is not None:
        return result
    (batches, n, d), m = x.shape, z.shape[1]
    rows, panels = as_array(x), as_array(_panels_of(z))
    out, tiny = allocate((batches, n, m), rows.dtype), torch.finfo(x.dtype).tiny
    in_parallel(
        lambda start, stop: _forward(CODES[distance], rows, panels, out, tiny, start, stop),
        tasks=batches * -(-n // _ROWS_PER_TASK),
        operations=2 * out.size * (d + 1),
    )
    return torch.from_numpy(out)


def backward(
    distance: str, upstream: Tensor, x: Tensor, z: Tensor, wants_x: bool, wants_z: bool
) -> tuple[Tensor | None, Tensor | None]:
    (batches, n, d), m = x.shape, z.shape[1]
    above = as_array(padded(upstream, TILE, LANES))
    rows, columns = as_array(padded(x, TILE)), as_array(padded(z, LANES).mT)
    x_grad = allocate(rows.shape if wants_x else (0, 0, 0), rows.dtype)
    columns_grad = zeros(columns.shape if wants_z else (0, 0, 0), rows.dtype)
    tiny = torch.finfo(x.dtype).tiny
    in_parallel(
        lambda start, stop: _backward(CODES[distance], above, rows, columns, x_grad, columns_grad, tiny, start, stop),
        tasks=batches * -(-d // _COLUMNS_PER_TASK),
        operations=3 * above.size * (d + 1),
    )
    return (
        torch.from_numpy(x_grad)[:, :n] if wants_x else None,
        torch.from_numpy(columns_grad).mT[:, :m] if wants_z else None,
    )
