"""The steps of the fused predictor. Each takes four rows at a time, whose sums are then reduced together.

``d`` and ``m`` are padded to whole vectors, and a group of rows to whole tiles.
"""

import math

from nystrom.inference.fused.plan import GAUSSIAN, PANEL
from nystrom.ops.cpu.runtime import inlined
from nystrom.ops.cpu.simd import LANES, Pointer, at, at_most, exp2, lane, load, prefetch, splat, store
from nystrom.ops.cpu.tiles import TILE, Tile, totals

Pointers = tuple[Pointer, Pointer, Pointer, Pointer]


@inlined
def gather(x: Pointer, order: Pointer, first: int, stop: int, d: int) -> Pointers:
    """Return the rows at four places of ``order``; places from ``stop`` on repeat the last row."""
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
    return load(rows[0], k), load(rows[1], k), load(rows[2], k), load(rows[3], k)


@inlined
def _store(rows: Pointers, k: int, tile: Tile) -> None:
    store(rows[0], k, tile[0])
    store(rows[1], k, tile[1])
    store(rows[2], k, tile[2])
    store(rows[3], k, tile[3])


@inlined
def split(x: Pointer, d: int, plane: tuple, source: Pointer, target: Pointer, start: int, stop: int) -> int:
    """Write a range of row numbers to ``target``, those below the plane first, and return where the others begin."""
    origin, normal, offset = plane
    low, high = start, stop - 1
    for i in range(start, stop, TILE):
        rows = gather(x, source, i, stop, d)
        s0 = s1 = s2 = s3 = splat(0, x)
        for k in range(0, d, LANES):
            (a, b, c, e), o, w = _load(rows, k), load(origin, k), load(normal, k)
            s0, s1, s2, s3 = s0 + (a - o) * w, s1 + (b - o) * w, s2 + (c - o) * w, s3 + (e - o) * w
        heights = totals(s0, s1, s2, s3)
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
    s0 = s1 = s2 = s3 = splat(0, origin)
    for k in range(0, d, LANES):
        (a, b, c, e), o = _load(rows, k), load(origin, k)
        a, b, c, e = a - o, b - o, c - o, e - o
        _store(out, k, (a, b, c, e))
        s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    store(squares, 0, totals(s0, s1, s2, s3))


@inlined
def normalize(rows: Pointer, squares: Pointer, d: int) -> None:
    for i in range(TILE):
        factor = 1 / math.sqrt(squares[i]) if squares[i] > 0 else 1.0
        for k in range(i * d, (i + 1) * d, LANES):
            store(rows, k, load(rows, k) * factor)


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
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = splat(0, panel)
    if whole:
        for index in range(count):
            k = columns[index]
            prefetch(ahead, TILE * k)
            u, v = load(panel, k * PANEL), load(panel, k * PANEL + LANES)
            a, b, c, e = rows[0][k], rows[1][k], rows[2][k], rows[3][k]
            s0, s1, s2, s3 = s0 + a * u, s1 + b * u, s2 + c * u, s3 + e * u
            t0, t1, t2, t3 = t0 + a * v, t1 + b * v, t2 + c * v, t3 + e * v
        _store(out, LANES, (t0, t1, t2, t3))
    else:
        for index in range(count):
            k = columns[index]
            u = load(panel, k * PANEL)
            s0, s1, s2, s3 = s0 + rows[0][k] * u, s1 + rows[1][k] * u, s2 + rows[2][k] * u, s3 + rows[3][k] * u
    _store(out, 0, (s0, s1, s2, s3))


@inlined
def exponents(rows: Pointers, d: int, half_panel: Pointer, out: Pointers) -> None:
    """Write ``-‖x - z‖² / 2`` for one vector of a panel's landmarks, summed from the differences."""
    s0 = s1 = s2 = s3 = splat(0, half_panel)
    for k in range(d):
        z = load(half_panel, k * PANEL)
        a, b, c, e = rows[0][k] - z, rows[1][k] - z, rows[2][k] - z, rows[3][k] - z
        s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + e * e
    _store(out, 0, (s0 * -0.5, s1 * -0.5, s2 * -0.5, s3 * -0.5))


@inlined
def apply_kernel(values: Pointers, squares: Pointer, gains: Pointer, bases: Pointer, degree: int, m: int) -> None:
    """Turn products into kernel values in place."""
    h0, h1 = splat(squares[0], gains) * 0.5, splat(squares[1], gains) * 0.5
    h2, h3 = splat(squares[2], gains) * 0.5, splat(squares[3], gains) * 0.5
    for j in range(0, m, LANES):
        (a, b, c, e), gain, base = _load(values, j), load(gains, j), load(bases, j)
        if degree == GAUSSIAN:
            p, q = exp2(gain * at_most(a - base - h0, 0)), exp2(gain * at_most(b - base - h1, 0))
            r, s = exp2(gain * at_most(c - base - h2, 0)), exp2(gain * at_most(e - base - h3, 0))
        else:
            p, q, r, s = a, b, c, e = gain * a + base, gain * b + base, gain * c + base, gain * e + base
            for _ in range(degree - 1):
                p, q, r, s = p * a, q * b, r * c, s * e
        _store(values, j, (p, q, r, s))


@inlined
def read_out(values: Pointers, weights: Pointer, biases: Pointer, out: Pointers, outputs: int, m: int) -> None:
    for output in range(outputs):
        s0 = s1 = s2 = s3 = splat(0, weights)
        for j in range(0, m, LANES):
            (a, b, c, e), w = _load(values, j), load(weights, output * m + j)
            s0, s1, s2, s3 = s0 + a * w, s1 + b * w, s2 + c * w, s3 + e * w
        scores = totals(s0, s1, s2, s3) + biases[output]
        out[0][output], out[1][output] = lane(scores, 0), lane(scores, 1)
        out[2][output], out[3][output] = lane(scores, 2), lane(scores, 3)
