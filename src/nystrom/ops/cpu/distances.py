"""Sums of a term over all pairs of rows, and their gradients: ``(b, n, d), (b, m, d) -> (b, n, m)``.

A vector holds eight rows of z, so a narrow d wastes no lanes, and each is used on four rows of x once it is loaded.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel
from nystrom.ops.cpu.simd import LANES, Pointer, Vector, absolute, at, lane, load, shuffle, sign, splat, store
from nystrom.ops.reference import Metric

SQUARED, MANHATTAN, CHI2, CHI2_PAIRED = range(4)
_CODES = {"squared": SQUARED, "manhattan": MANHATTAN, "chi2": CHI2}

_TILE = 4
_ROWS_PER_TASK = 64
_COLUMNS_PER_TASK = 8
# Paired fractions multiply three values, or two tiny ones. Within this range of maxima, float32 holds both.
_PAIRED_RANGE = 1e-6, 1e12
_PAIRED_TINY = 1e-18

_evens = shuffle(0, 2, 8, 10, 4, 6, 12, 14)
_odds = shuffle(1, 3, 9, 11, 5, 7, 13, 15)
_other_half = shuffle(4, 5, 6, 7, 0, 1, 2, 3)


@inlined
def _two_chi2_terms(x: Pointer, z0: Vector, z1: Vector) -> Vector:
    """Put two fractions over one denominator: division is the slow step, and this halves it."""
    a, b, s, t = x[0] - z0, x[1] - z1, x[0] + (z0 + _PAIRED_TINY), x[1] + (z1 + _PAIRED_TINY)
    return (a * a * t + b * b * s) / (s * t)


@inlined
def _chi2_term(x: float, z: Vector, tiny: float) -> Vector:
    """``tiny`` turns 0/0 into 0, and is lost in rounding elsewhere."""
    return (x - z) * ((x - z) / (x + (z + tiny)))


@inlined
def _tile(
    metric: int, x0: Pointer, x1: Pointer, x2: Pointer, x3: Pointer, panel: Pointer, d: int, tiny: float
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the distances from four rows to the eight that ``panel`` holds as (d, 8)."""
    s0 = s1 = s2 = s3 = splat(0, panel)
    if metric == SQUARED:
        for k in range(d):
            z = load(panel, k * LANES)
            a, b, c, e = x0[k] - z, x1[k] - z, x2[k] - z, x3[k] - z
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    elif metric == MANHATTAN:
        for k in range(d):
            z = load(panel, k * LANES)
            s0, s1 = s0 + absolute(x0[k] - z), s1 + absolute(x1[k] - z)
            s2, s3 = s2 + absolute(x2[k] - z), s3 + absolute(x3[k] - z)
    else:
        paired = d - d % 2 if metric == CHI2_PAIRED else 0
        for k in range(0, paired, 2):
            z, w = load(panel, k * LANES), load(panel, (k + 1) * LANES)
            s0, s1 = s0 + _two_chi2_terms(at(x0, k), z, w), s1 + _two_chi2_terms(at(x1, k), z, w)
            s2, s3 = s2 + _two_chi2_terms(at(x2, k), z, w), s3 + _two_chi2_terms(at(x3, k), z, w)
        for k in range(paired, d):
            z = load(panel, k * LANES)
            s0, s1 = s0 + _chi2_term(x0[k], z, tiny), s1 + _chi2_term(x1[k], z, tiny)
            s2, s3 = s2 + _chi2_term(x2[k], z, tiny), s3 + _chi2_term(x3[k], z, tiny)
    return s0, s1, s2, s3


@inlined
def _slopes(metric: int, upstream: Vector, x: Vector, z: Vector, tiny: float) -> tuple[Vector, Vector]:
    """Return ``upstream`` times the term's derivative in x, and times minus its derivative in z."""
    difference = x - z
    if metric == CHI2:
        ratio = difference / (x + (z + tiny))
        scaled = upstream * ratio
        return scaled * (2 - ratio), scaled * (2 + ratio)
    slope = upstream * (sign(difference) if metric == MANHATTAN else difference + difference)
    return slope, slope


@inlined
def _store_some(pointer: Pointer, offset: int, vector: Vector, count: int) -> None:
    if count >= LANES:
        store(pointer, offset, vector)
    else:
        for index in range(count):
            pointer[offset + index] = lane(vector, index)


@inlined
def _four_totals(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    """Return a vector whose first four lanes are the sums of the four."""
    ab, cd = _evens(a, b) + _odds(a, b), _evens(c, d) + _odds(c, d)
    halves = _evens(ab, cd) + _odds(ab, cd)
    return halves + _other_half(halves, halves)


@kernel
def _forward(
    metric: int, x: np.ndarray, panels: np.ndarray, out: np.ndarray, tiny: float, start: int, stop: int
) -> None:
    _, n, d = x.shape
    m = out.shape[2]
    blocks = (n + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    for task in range(start, stop):
        batch, first = task // blocks, task % blocks * _ROWS_PER_TASK
        rows, result = at(x, batch * n * d), at(out, batch * n * m)
        for j in range(0, m, LANES):
            panel = at(panels, (batch * panels.shape[1] * LANES + j) * d)
            for i0 in range(first, min(first + _ROWS_PER_TASK, n), _TILE):
                # A tile that overhangs computes the last row more than once.
                i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
                x0, x1, x2, x3 = at(rows, i0 * d), at(rows, i1 * d), at(rows, i2 * d), at(rows, i3 * d)
                s0, s1, s2, s3 = _tile(metric, x0, x1, x2, x3, panel, d, tiny)
                _store_some(result, i0 * m + j, s0, m - j)
                _store_some(result, i1 * m + j, s1, m - j)
                _store_some(result, i2 * m + j, s2, m - j)
                _store_some(result, i3 * m + j, s3, m - j)


@kernel
def _backward(
    metric: int,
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
        for i in range(batch * n, (batch + 1) * n, _TILE):
            above = at(upstream, i * m)
            for k in range(first, min(first + _COLUMNS_PER_TASK, d)):
                entry = at(x, i * d + k)
                x0, x1, x2, x3 = splat(entry[0], x), splat(entry[d], x), splat(entry[2 * d], x), splat(entry[3 * d], x)
                column, column_grad = at(z_columns, (batch * d + k) * m), at(z_columns_grad, (batch * d + k) * m)
                s0 = s1 = s2 = s3 = splat(0, x)
                for j in range(0, m, LANES):
                    z = load(column, j)
                    a0, b0 = _slopes(metric, load(above, j), x0, z, tiny)
                    a1, b1 = _slopes(metric, load(above, m + j), x1, z, tiny)
                    a2, b2 = _slopes(metric, load(above, 2 * m + j), x2, z, tiny)
                    a3, b3 = _slopes(metric, load(above, 3 * m + j), x3, z, tiny)
                    if wants_x:
                        s0, s1, s2, s3 = s0 + a0, s1 + a1, s2 + a2, s3 + a3
                    if wants_z:
                        store(column_grad, j, load(column_grad, j) - (b0 + b1 + b2 + b3))
                if wants_x:
                    totals, result = _four_totals(s0, s1, s2, s3), at(x_grad, i * d + k)
                    for row in range(_TILE):
                        result[row * d] = lane(totals, row)


def _padded(tensor: Tensor, rows: int, columns: int = 1) -> Tensor:
    """Return ``tensor`` with zeros that make its last two sizes multiples of ``rows`` and ``columns``."""
    padding = (0, -tensor.shape[-1] % columns, 0, -tensor.shape[-2] % rows)
    return pad(tensor, padding) if any(padding) else tensor


def forward(metric: Metric, x: Tensor, z: Tensor) -> Tensor:
    (batches, n, d), m = x.shape, z.shape[1]
    rows, panels = as_array(x), as_array(_padded(z, LANES).unflatten(1, (-1, LANES)).mT)
    out, tiny = allocate((batches, n, m), rows.dtype), torch.finfo(x.dtype).tiny
    code = _CODES[metric]
    if code == CHI2 and d > 1 and x.dtype == torch.float32:
        least, most = _PAIRED_RANGE
        code = CHI2_PAIRED if least < panels.max() < most and rows.max() < most else CHI2
    in_parallel(
        lambda start, stop: _forward(code, rows, panels, out, tiny, start, stop),
        tasks=batches * -(-n // _ROWS_PER_TASK),
        operations=2 * out.size * (d + 1),
    )
    return torch.from_numpy(out)


def backward(
    metric: Metric, upstream: Tensor, x: Tensor, z: Tensor, wants_x: bool, wants_z: bool
) -> tuple[Tensor | None, Tensor | None]:
    (batches, n, d), m = x.shape, z.shape[1]
    above = as_array(_padded(upstream, _TILE, LANES))
    rows, columns = as_array(_padded(x, _TILE)), as_array(_padded(z, LANES).mT)
    x_grad = allocate(rows.shape if wants_x else (0, 0, 0), rows.dtype)
    columns_grad = allocate(columns.shape if wants_z else (0, 0, 0), rows.dtype)
    columns_grad.fill(0)
    tiny = torch.finfo(x.dtype).tiny
    in_parallel(
        lambda start, stop: _backward(_CODES[metric], above, rows, columns, x_grad, columns_grad, tiny, start, stop),
        tasks=batches * -(-d // _COLUMNS_PER_TASK),
        operations=3 * above.size * (d + 1),
    )
    return (
        torch.from_numpy(x_grad)[:, :n] if wants_x else None,
        torch.from_numpy(columns_grad).mT[:, :m] if wants_z else None,
    )
