"""Hadamard and Haar transforms, a row at a time, so that every stage after the first finds the row in the cache."""

import math

import numpy as np
import torch
from torch import Tensor

from nystrom.ops.cpu.runtime import allocate, as_array, in_parallel, inlined, kernel, routine, zeros
from nystrom.ops.cpu.simd import LANES, Pointer, Vector, at, load, load_half_twice, shuffle, splat, store

#: The first pass of a Hadamard transform holds eight vectors.
NARROWEST = 8 * LANES
WIDEST = math.inf

HADAMARD, HAAR, HAAR_TRANSPOSED, FASTFOOD = range(4)

_swap_ones = shuffle(1, 0, 3, 2, 5, 4, 7, 6)
_swap_twos = shuffle(2, 3, 0, 1, 6, 7, 4, 5)
_alternate_ones = shuffle(0, 9, 2, 11, 4, 13, 6, 15)
_alternate_twos = shuffle(0, 1, 10, 11, 4, 5, 14, 15)
_alternate_fours = shuffle(0, 1, 2, 3, 12, 13, 14, 15)
_evens = shuffle(0, 2, 4, 6, 8, 10, 12, 14)
_odds = shuffle(1, 3, 5, 7, 9, 11, 13, 15)
_zip_low = shuffle(0, 8, 1, 9, 2, 10, 3, 11)
_zip_high = shuffle(4, 12, 5, 13, 6, 14, 7, 15)


@inlined
def _hadamard_of_eight(source: Pointer, offset: int) -> Vector:
    plus, minus = splat(1, source), splat(-1, source)
    v = load_half_twice(source, offset + 4) * _alternate_fours(plus, minus) + load_half_twice(source, offset)
    v = v * _alternate_twos(plus, minus) + _swap_twos(v, v)
    return v * _alternate_ones(plus, minus) + _swap_ones(v, v)


@inlined
def _hadamard_of_four(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    a, b, c, d = a + b, a - b, c + d, c - d
    return a + c, b + d, a - c, b - d


@inlined
def _hadamard_of_32(source: Pointer) -> tuple[Vector, Vector, Vector, Vector]:
    return _hadamard_of_four(
        _hadamard_of_eight(source, 0),
        _hadamard_of_eight(source, LANES),
        _hadamard_of_eight(source, 2 * LANES),
        _hadamard_of_eight(source, 3 * LANES),
    )


@inlined
def _store_four(target: Pointer, stride: int, vectors: tuple[Vector, Vector, Vector, Vector]) -> None:
    store(target, 0, vectors[0])
    store(target, stride, vectors[1])
    store(target, 2 * stride, vectors[2])
    store(target, 3 * stride, vectors[3])


@routine
def _hadamard(source: Pointer, target: Pointer, width: int) -> None:
    # Six stages fit in the registers. The rest go two to a pass.
    for i in range(0, width, NARROWEST):
        a, b, c, d = _hadamard_of_32(at(source, i))
        e, f, g, h = _hadamard_of_32(at(source, i + 4 * LANES))
        _store_four(at(target, i), LANES, (a + e, b + f, c + g, d + h))
        _store_four(at(target, i + 4 * LANES), LANES, (a - e, b - f, c - g, d - h))
    stride = NARROWEST
    while 4 * stride <= width:
        for block in range(0, width, 4 * stride):
            for i in range(block, block + stride, LANES):
                p = at(target, i)
                a, b, c, d = load(p, 0), load(p, stride), load(p, 2 * stride), load(p, 3 * stride)
                _store_four(p, stride, _hadamard_of_four(a, b, c, d))
        stride *= 4
    if stride < width:
        for i in range(0, stride, LANES):
            a, b = load(target, i), load(target, i + stride)
            store(target, i, a + b)
            store(target, i + stride, a - b)


@routine
def _haar(source: Pointer, target: Pointer, sums: Pointer, width: int) -> None:
    half = width // 2
    while half >= LANES:
        for i in range(0, half, LANES):
            a, b = load(source, 2 * i), load(source, 2 * i + LANES)
            even, odd = _evens(a, b), _odds(a, b)
            store(sums, i, even + odd)
            store(target, half + i, even - odd)
        source, half = sums, half // 2
    while half:
        for i in range(half):
            sums[i], target[half + i] = sums[2 * i] + sums[2 * i + 1], sums[2 * i] - sums[2 * i + 1]
        half //= 2
    target[0] = sums[0]


@routine
def _haar_transposed(source: Pointer, target: Pointer, width: int) -> None:
    # Each level doubles the result in place, so it runs from the end.
    target[0] = source[0]
    half = 1
    while half < LANES:
        for i in range(half - 1, -1, -1):
            target[2 * i], target[2 * i + 1] = target[i] + source[half + i], target[i] - source[half + i]
        half *= 2
    while half < width:
        for i in range(half - LANES, -1, -LANES):
            coarse, detail = load(target, i), load(source, half + i)
            even, odd = coarse + detail, coarse - detail
            store(target, 2 * i, _zip_low(even, odd))
            store(target, 2 * i + LANES, _zip_high(even, odd))
        half *= 2


@routine
def _transform_row(code: int, source: Pointer, target: Pointer, spare: Pointer, width: int) -> None:
    """Transform ``source`` into ``target``. The ``spare`` row is overwritten, and may be ``source`` itself."""
    if code == HADAMARD:
        _hadamard(source, target, width)
    elif code == HAAR:
        _haar(source, target, spare, width)
    else:
        _haar_transposed(source, target, width)


@routine
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]


@routine
def seeded_row(
    code: int, x: Pointer, d: int, seeds: Pointer, count: int, width: int, out: Pointer, rows: int, scratch: Pointer
) -> None:
    """Write one row's products with every seed's landmarks. ``scratch`` is three rows, which start as zeros."""
    padded, scaled, whole = scratch, at(scratch, width), at(scratch, 2 * width)
    _copy(x, padded, d)
    for g in range(count):
        seed, result = at(seeds, g * width), at(out, g * rows)
        for i in range(0, width, LANES):
            store(scaled, i, load(padded, i) * load(seed, i))
        _transform_row(code, scaled, result if rows == width else whole, scaled, width)
        if rows < width:
            _copy(whole, result, rows)


@routine
def fastfood_row(
    x: Pointer, d: int, vectors: Pointer, stacks: int, width: int, permutation: Pointer, out: Pointer, scratch: Pointer
) -> None:
    """Write ``H G Π H B x`` for each stack. ``vectors`` is every ``B`` and then every ``G``."""
    scaled, mixed = at(scratch, width), at(scratch, 2 * width)
    for g in range(0, stacks * width, width):
        seeded_row(HADAMARD, x, d, at(vectors, g), 1, width, mixed, width, scratch)
        for i in range(width):
            scaled[i] = mixed[permutation[g + i]] * vectors[stacks * width + g + i]
        _hadamard(scaled, at(out, g), width)


@kernel
def _transform(code: int, x: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    n, width = x.shape
    for i in range(n):
        _transform_row(code, at(x, i * width), at(out, i * width), at(scratch, 0), width)


@kernel
def _seeded(code: int, x: np.ndarray, seeds: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    (n, d), (count, width), columns = x.shape, seeds.shape, out.shape[1]
    for i in range(n):
        row, result = at(x, i * d), at(out, i * columns)
        seeded_row(code, row, d, at(seeds, 0), count, width, result, columns // count, at(scratch, 0))


@kernel
def _seeded_backward(
    code: int,
    upstream: np.ndarray,
    x: np.ndarray,
    seeds: np.ndarray,
    x_grad: np.ndarray,
    seeds_grad: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill ``x_grad`` and add to ``seeds_grad``, unless they are empty."""
    (n, d), (count, width) = x.shape, seeds.shape
    rows = upstream.shape[1] // count
    padded, above, pulled, total = at(scratch, 0), at(scratch, width), at(scratch, 2 * width), at(scratch, 3 * width)
    for i in range(n):
        _copy(at(x, i * d), padded, d)
        for g in range(count):
            _copy(at(upstream, (i * count + g) * rows), above, rows)
            _transform_row(code, above, pulled, pulled, width)
            seed, seed_grad = at(seeds, g * width), at(seeds_grad, g * width)
            if x_grad.size:
                for j in range(0, d, LANES):
                    store(total, j, (load(total, j) if g else splat(0, x)) + load(pulled, j) * load(seed, j))
            if seeds_grad.size:
                for j in range(0, d, LANES):
                    store(seed_grad, j, load(seed_grad, j) + load(pulled, j) * load(padded, j))
        if x_grad.size:
            _copy(total, at(x_grad, i * d), d)


def code_of(transform: str, transposed: bool = False) -> int:
    if transform == "hadamard":
        return HADAMARD
    return HAAR_TRANSPOSED if transposed else HAAR


def transform(name: str, x: Tensor, transposed: bool) -> Tensor:
    rows = as_array(x)
    out = allocate(rows.shape, rows.dtype)

    def work(start: int, stop: int) -> None:
        _transform(code_of(name, transposed), rows[start:stop], out[start:stop], np.empty_like(rows[0]))

    in_parallel(work, len(rows), 4 * out.size)
    return torch.from_numpy(out)


def seeded_forward(name: str, x: Tensor, seeds: Tensor, rows: int) -> Tensor:
    inputs, factors = as_array(x), as_array(seeds)
    out = allocate((len(inputs), len(factors) * rows), inputs.dtype)

    def work(start: int, stop: int) -> None:
        _seeded(code_of(name), inputs[start:stop], factors, out[start:stop], zeros((3, seeds.shape[1]), out.dtype))

    in_parallel(work, len(inputs), 4 * len(inputs) * factors.size)
    return torch.from_numpy(out)


def seeded_backward(
    name: str, upstream: Tensor, x: Tensor, seeds: Tensor, wants_x: bool, wants_seeds: bool
) -> tuple[Tensor | None, Tensor | None]:
    above, inputs, factors = as_array(upstream), as_array(x), as_array(seeds)
    x_grad = allocate(inputs.shape if wants_x else (0, 0), inputs.dtype)

    def work(start: int, stop: int) -> Tensor:
        scratch = zeros((4, seeds.shape[1]), inputs.dtype)
        seeds_grad = zeros(factors.shape if wants_seeds else (0, 0), inputs.dtype)
        code = code_of(name, transposed=True)
        _seeded_backward(code, above[start:stop], inputs[start:stop], factors, x_grad[start:stop], seeds_grad, scratch)
        return torch.from_numpy(seeds_grad)

    by_thread = in_parallel(work, len(inputs), 6 * len(inputs) * factors.size)
    return torch.from_numpy(x_grad) if wants_x else None, torch.stack(by_thread).sum(0) if wants_seeds else None
