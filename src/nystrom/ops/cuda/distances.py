"""Sums of a term over all pairs of rows, and their gradients, in float32: ``(b, n, d), (b, m, d) -> (b, n, m)``.

A program keeps one tile of the result in registers and adds one outer "product" to it at each step. Operands are laid
out so that every load is contiguous. There are no atomics, so results are deterministic.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

# A tile of 64 spills registers where the sizes are not multiples of 16.
_TILE = 32
_TINY = tl.constexpr(torch.finfo(torch.float32).tiny)


@triton.jit
def _tile(rows: int, columns: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return this program's batch, rows and columns. The grid is flat, as only its first axis may be long."""
    program = tl.program_id(0).to(tl.int64)
    down, across = tl.cdiv(rows, ROWS), tl.cdiv(columns, COLUMNS)
    i = program // across % down * ROWS + tl.arange(0, ROWS)
    j = program % across * COLUMNS + tl.arange(0, COLUMNS)
    return program // across // down, i[:, None], j[None, :]


@triton.jit
def _forward(
    x_columns: tl.tensor,
    z_columns: tl.tensor,
    out: tl.tensor,
    n: int,
    m: int,
    d: int,
    DISTANCE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    batch, i, j = _tile(n, m, TILE, TILE)
    x_at, z_at = x_columns + batch * d * n + i, z_columns + batch * d * m + j
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in tl.range(d, loop_unroll_factor=4):
        x, z = tl.load(x_at, i < n, 0.0), tl.load(z_at, j < m, 0.0)
        difference = x - z
        if DISTANCE == "chi2":
            total += difference * (difference / (x + (z + _TINY)))
        elif DISTANCE == "manhattan":
            total += tl.abs(difference)
        else:
            total += difference * difference
        x_at, z_at = x_at + n, z_at + m
    tl.store(out + (batch * n + i) * m + j, total, (i < n) & (j < m))


@triton.jit
def _gradient(
    upstream_columns: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    out: tl.tensor,
    n: int,
    m: int,
    d: int,
    DISTANCE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    batch, i, k = _tile(n, d, ROWS, COLUMNS)
    offset, inside = (batch * n + i) * d + k, (i < n) & (k < d)
    x = tl.load(own + offset, inside, 0.0)
    upstream_at, z_at = upstream_columns + batch * m * n + i, other + batch * m * d + k
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in tl.range(m, loop_unroll_factor=4):
        upstream, z = tl.load(upstream_at, i < n, 0.0), tl.load(z_at, k < d, 0.0)
        difference = x - z
        if DISTANCE == "chi2":
            ratio = difference / (x + (z + _TINY))
            total += upstream * ratio * (2 - ratio)
        elif DISTANCE == "manhattan":
            total += tl.where(difference > 0, upstream, tl.where(difference < 0, -upstream, 0.0))
        else:
            total += 2 * upstream * difference
        upstream_at, z_at = upstream_at + n, z_at + d
    tl.store(out + offset, total, inside)


def forward(distance: str, x: Tensor, z: Tensor) -> Tensor:
    (batches, n, d), m = x.shape, z.shape[1]
    out = x.new_empty(batches, n, m)
    programs = batches * triton.cdiv(n, _TILE) * triton.cdiv(m, _TILE)
    with torch.cuda.device_of(x):
        _forward[(programs,)](x.mT.contiguous(), z.mT.contiguous(), out, n, m, d, distance, _TILE)
    return out


def _own_gradient(distance: str, upstream: Tensor, own: Tensor, other: Tensor) -> Tensor:
    (batches, n, d), m = own.shape, other.shape[1]
    out = own.new_empty(batches, n, d)
    columns = min(_TILE, triton.next_power_of_2(d))
    rows = _TILE * min(4, _TILE // columns)
    programs = batches * triton.cdiv(n, rows) * triton.cdiv(d, columns)
    operands = upstream.mT.contiguous(), own.contiguous(), other.contiguous()
    with torch.cuda.device_of(own):
        _gradient[(programs,)](*operands, out, n, m, d, distance, rows, columns)
    return out


def backward(
    distance: str, upstream: Tensor, x: Tensor, z: Tensor, wants_x: bool, wants_z: bool
) -> tuple[Tensor | None, Tensor | None]:
    # Each distance is symmetric, so one kernel serves both arguments.
    return (
        _own_gradient(distance, upstream, x, z) if wants_x else None,
        _own_gradient(distance, upstream.mT, z, x) if wants_z else None,
    )
