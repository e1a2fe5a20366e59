"""Sums of a term over all pairs of rows, and their gradients: ``(b, n, d), (b, m, d) -> (b, n, m)``."""

import numpy as np
import torch
from torch import Tensor

from nystrom.ops.cpu import harmonic, tiles
from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel
from nystrom.ops.cpu.simd import LANES, Vector, at, lane, load, sign, splat, store
from nystrom.ops.cpu.tiles import CHI2, CODES, MANHATTAN, ROWS_PER_TASK, TILE, padded

_COLUMNS_PER_TASK = 8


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
    blocks = (n + ROWS_PER_TASK - 1) // ROWS_PER_TASK
    for task in range(start, stop):
        batch, first = task // blocks, task % blocks * ROWS_PER_TASK
        for j in range(0, m, LANES):
            panel = at(panels, (batch * panels.shape[1] * LANES + j) * d)
            for i in range(first, min(first + ROWS_PER_TASK, n), TILE):
                rows = tiles.four_rows(i, n)
                tile = tiles.distances(distance, at(x, batch * n * d), rows, panel, d, tiny)
                tiles.store_tile(at(out, batch * n * m), rows, m, j, tile)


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
                    totals, result = tiles.totals(s0, s1, s2, s3), at(x_grad, i * d + k)
                    for row in range(TILE):
                        result[row * d] = lane(totals, row)


def forward(distance: str, x: Tensor, z: Tensor) -> Tensor:
    if distance == "chi2" and harmonic.suits(x, z) and (result := harmonic.chi2(x, z)) is not None:
        return result
    (batches, n, d), m = x.shape, z.shape[1]
    rows, panels = as_array(x), as_array(tiles.panels_of(z))
    out, tiny = allocate((batches, n, m), rows.dtype), torch.finfo(x.dtype).tiny
    in_parallel(
        lambda start, stop: _forward(CODES[distance], rows, panels, out, tiny, start, stop),
        tasks=batches * -(-n // ROWS_PER_TASK),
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
    columns_grad = allocate(columns.shape if wants_z else (0, 0, 0), rows.dtype)
    columns_grad.fill(0)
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
