"""The steps of the fused predictor. Each takes four rows at a time, whose sums are then reduced together.

``d`` and ``m`` are padded to whole vectors, and a group of rows to whole tiles.
"""

import math

from nystrom.inference.fused.elementary import cos_turns, exp2, power_exponential, tanh
from nystrom.inference.fused.experts import GATED, POLYNOMIAL, POWER, RELU, WAVES
from nystrom.inference.fused.plan import PANEL
from nystrom.ops.cpu.runtime import inlined, routine
from nystrom.ops.cpu.simd import (
    TILE,
    WIDE,
    Pointer,
    Tile,
    Vector,
    at,
    at_least,
    at_most,
    lane,
    load_wide,
    narrowed,
    prefetch,
    splat_wide,
    store,
    totals,
)

Pointers = tuple[Pointer, Pointer, Pointer, Pointer]


@inlined
def gather(x: Pointer, order: Pointer, first: int, stop: int, d: int) -> Pointers:
    """Return the rows at four positions of ``order``; those from ``stop`` on repeat the last row."""
    last = stop - 1
    return (
        at(x, order[first] * d),
        at(x, order[min(first + 1, last)] * d),
        at(x, order[min(first + 2, last)] * d),
        at(x, order[min(first + 3, last)] * d),
    )


@inlined
def consecutive(x: Pointer, stride: int) -> Pointers:
    return x, at(x, stride), at(x, 2 * stride), at(x, 3 * stride)


@inlined
def _load(rows: Pointers, k: int) -> Tile:
    return load_wide(rows[0], k), load_wide(rows[1], k), load_wide(rows[2], k), load_wide(rows[3], k)


@inlined
def _store(rows: Pointers, k: int, tile: Tile) -> None:
    store(rows[0], k, tile[0])
    store(rows[1], k, tile[1])
    store(rows[2], k, tile[2])
    store(rows[3], k, tile[3])


@inlined
def _totals(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    return totals(narrowed(a), narrowed(b), narrowed(c), narrowed(d))


@inlined
def split(x: Pointer, d: int, plane: tuple, source: Pointer, target: Pointer, start: int, stop: int) -> int:
    """Write a range of row numbers to ``target``, those below the plane first, and return where the others begin."""
    origin, normal, offset = plane
    low, high = start, stop - 1
    for i in range(start, stop, TILE):
        rows = gather(x, source, i, stop, d)
        s0 = s1 = s2 = s3 = splat_wide(0, x)
        for k in range(0, d, WIDE):
            (a, b, c, e), o, w = _load(rows, k), load_wide(origin, k), load_wide(normal, k)
            s0, s1, s2, s3 = s0 + (a - o) * w, s1 + (b - o) * w, s2 + (c - o) * w, s3 + (e - o) * w
        heights = _totals(s0, s1, s2, s3)
        for index in range(TILE):
            if i + index < stop:
                # A branch here would be mispredicted half of the time. Write to both ends, and keep one.
                above = lane(heights, index) > offset
                target[low] = target[high] = source[i + index]
                low, high = low + 1 - above, high - above
    return low


@inlined
def subtract(rows: Pointers, origin: Pointer, out: Pointers, squares: Pointer, d: int) -> None:
    """Write the rows minus ``origin``, and their squared lengths."""
    s0 = s1 = s2 = s3 = splat_wide(0, origin)
    for k in range(0, d, WIDE):
        (a, b, c, e), o = _load(rows, k), load_wide(origin, k)
        a, b, c, e = a - o, b - o, c - o, e - o
        _store(out, k, (a, b, c, e))
        s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    store(squares, 0, _totals(s0, s1, s2, s3))


@inlined
def normalize(rows: Pointer, squares: Pointer, d: int) -> None:
    for i in range(TILE):
        factor = 1 / math.sqrt(squares[i]) if squares[i] > 0 else 1.0
        for k in range(i * d, (i + 1) * d, WIDE):
            store(rows, k, load_wide(rows, k) * factor)


@inlined
def nonzero_columns(rows: Pointers, columns: Pointer, d: int) -> int:
    """List the columns in which any of the rows is not zero, and return their number."""
    count = 0
    for k in range(d):
        columns[count] = k
        count += (rows[0][k] != 0) | (rows[1][k] != 0) | (rows[2][k] != 0) | (rows[3][k] != 0)
    return count


@inlined
def products(
    rows: Pointers, columns: Pointer, count: int, panel: Pointer, out: Pointers, whole: bool, ahead: Pointer
) -> None:
    """Write the products with a panel's landmarks, or with only its first half, summed over the listed columns.

    Memory is idle meanwhile, so four later rows are fetched from ``ahead``.
    """
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = splat_wide(0, panel)
    if whole:
        for index in range(count):
            k = columns[index]
            prefetch(ahead, TILE * k)
            u, v = load_wide(panel, k * PANEL), load_wide(panel, k * PANEL + WIDE)
            a, b, c, e = rows[0][k], rows[1][k], rows[2][k], rows[3][k]
            s0, s1, s2, s3 = s0 + a * u, s1 + b * u, s2 + c * u, s3 + e * u
            t0, t1, t2, t3 = t0 + a * v, t1 + b * v, t2 + c * v, t3 + e * v
        _store(out, WIDE, (t0, t1, t2, t3))
    else:
        for index in range(count):
            k = columns[index]
            u = load_wide(panel, k * PANEL)
            s0, s1, s2, s3 = s0 + rows[0][k] * u, s1 + rows[1][k] * u, s2 + rows[2][k] * u, s3 + rows[3][k] * u
    _store(out, 0, (s0, s1, s2, s3))


@inlined
def exponents(rows: Pointers, d: int, half_panel: Pointer, out: Pointers) -> None:
    """Write ``-‖x - z‖² / 2`` for one vector of a panel's landmarks, summed from the differences."""
    s0 = s1 = s2 = s3 = splat_wide(0, half_panel)
    for k in range(d):
        z = load_wide(half_panel, k * PANEL)
        a, b, c, e = rows[0][k] - z, rows[1][k] - z, rows[2][k] - z, rows[3][k] - z
        s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    _store(out, 0, (s0 * -0.5, s1 * -0.5, s2 * -0.5, s3 * -0.5))


@inlined
def mix_phases(values: Pointer, phases: int, m: int) -> None:
    """Take the Hadamard transform across a row's ``phases`` equal parts, in place."""
    half = m // phases
    while half < m:
        for block in range(0, m, 2 * half):
            for j in range(block, block + half, WIDE):
                a, b = load_wide(values, j), load_wide(values, j + half)
                store(values, j, a + b)
                store(values, j + half, a - b)
        half *= 2


@inlined
def gaussian(values: Pointers, squares: Pointer, gains: Pointer, bases: Pointer, m: int) -> None:
    """Turn products into kernel values in place."""
    h0, h1 = splat_wide(squares[0], gains) * 0.5, splat_wide(squares[1], gains) * 0.5
    h2, h3 = splat_wide(squares[2], gains) * 0.5, splat_wide(squares[3], gains) * 0.5
    for j in range(0, m, WIDE):
        (a, b, c, e), gain, base = _load(values, j), load_wide(gains, j), load_wide(bases, j)
        p, q = exp2(gain * at_most(a - base - h0, 0)), exp2(gain * at_most(b - base - h1, 0))
        r, s = exp2(gain * at_most(c - base - h2, 0)), exp2(gain * at_most(e - base - h3, 0))
        _store(values, j, (p, q, r, s))


@routine
def apply_function(
    function: int, power: float, row: Pointer, square: float, gains: Pointer, bases: Pointer, m: int
) -> None:
    """Do the same for one row under any other of the experts' functions."""
    for j in range(0, m, WIDE):
        product, gain, base = load_wide(row, j), load_wide(gains, j), load_wide(bases, j)
        value = affine = gain * product + base
        if function == POWER:
            value = power_exponential(gain * at_most(product - base - square / 2, 0), power)
        elif function == POLYNOMIAL:
            for _ in range(int(power) - 1):
                value *= affine
        elif function == WAVES:
            value = cos_turns(affine)
            store(row, m + j, cos_turns(affine - 0.25))
        elif function == RELU:
            value = at_least(affine, 0)
        elif function == GATED and 2 * j >= m:
            store(row, j - m // 2, tanh(load_wide(row, j - m // 2)) * affine)
        store(row, j, value)


@inlined
def _paired(values: Pointers, pairs: Pointer, j: int, m: int, weight: Vector) -> Tile:
    """Return the factor on values ``j`` onwards: their weight, plus that of their products with earlier values."""
    a = b = c = e = weight
    for k in range(j + WIDE):
        w = load_wide(pairs, k * m + j)
        a, b, c, e = a + values[0][k] * w, b + values[1][k] * w, c + values[2][k] * w, e + values[3][k] * w
    return a, b, c, e


@inlined
def read_out(values: Pointers, m: int, weights: Pointer, pairs: Pointer, paired: bool, bias: float) -> Vector:
    """Return one output of the four rows, in the first lanes."""
    s0 = s1 = s2 = s3 = splat_wide(0, weights)
    for j in range(0, m, WIDE):
        (a, b, c, e), w = _load(values, j), load_wide(weights, j)
        w0, w1, w2, w3 = _paired(values, pairs, j, m, w) if paired else (w, w, w, w)
        s0, s1, s2, s3 = s0 + a * w0, s1 + b * w1, s2 + c * w2, s3 + e * w3
    return _totals(s0, s1, s2, s3) + bias


@inlined
def scatter(scores: Vector, out: Pointers, output: int) -> None:
    out[0][output], out[1][output] = lane(scores, 0), lane(scores, 1)
    out[2][output], out[3][output] = lane(scores, 2), lane(scores, 3)
