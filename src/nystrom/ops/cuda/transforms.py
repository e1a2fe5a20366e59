"""Hadamard and Haar transforms in float32. A program holds one row through all stages, and writes it once."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

# A wider row would not fit in one program's registers.
WIDEST = 2**14


@triton.jit
def _sums_and_differences(row: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    even, odd = tl.split(tl.reshape(row, (row.shape[0] // 2, 2)))
    return even + odd, even - odd


@triton.jit
def _rows(
    x: tl.tensor,
    seeds: tl.tensor,
    out: tl.tensor,
    d: int,
    count: int,
    kept: int,
    HAAR: tl.constexpr,
    LEVELS: tl.constexpr,
) -> None:
    """Write the first ``kept`` entries of the transform of one row, times one of ``count`` seeds if there are any."""
    program = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, 1 << LEVELS)
    row = tl.load(x + program // count * d + index, index < d, 0.0)
    if seeds is not None:
        row *= tl.load(seeds + (program % count << LEVELS) + index)
    out += program * kept
    for level in tl.static_range(LEVELS - 1, -1, -1):
        sums, differences = _sums_and_differences(row)
        if HAAR:
            offset = tl.arange(1 << level, 2 << level)
            tl.store(out + offset, differences, offset < kept)
            row = sums
        else:
            # The same shuffle at every stage leaves the result in Sylvester's order.
            row = tl.reshape(tl.trans(tl.join(sums, differences)), (1 << LEVELS,))
    offset = tl.arange(0, row.shape[0])
    tl.store(out + offset, row, offset < kept)


@triton.jit
def _haar_transposed(x: tl.tensor, out: tl.tensor, LEVELS: tl.constexpr) -> None:
    """Each entry has one coefficient at each level, so it can be gathered without any exchange between threads."""
    start = tl.program_id(0).to(tl.int64) << LEVELS
    index = tl.arange(0, 1 << LEVELS)
    row = tl.load(x + start + 0 * index)
    for level in tl.static_range(LEVELS):
        detail = tl.load(x + start + (1 << level) + (index >> (LEVELS - level)))
        row += tl.where((index >> (LEVELS - level - 1)) & 1 == 0, detail, -detail)
    tl.store(out + start + index, row)


def _warps(width: int) -> int:
    """One warp needs no shared memory between stages, and holds up to 1,024 numbers with ease."""
    return max(1, width // 1024)


def _launch(name: str, x: Tensor, seeds: Tensor | None, rows: int) -> Tensor:
    n, d = x.shape
    count, width = (1, d) if seeds is None else seeds.shape
    out = x.new_empty(n, count * rows)
    with torch.cuda.device_of(x):
        _rows[(n * count,)](
            x.contiguous(), seeds, out, d, count, rows, name == "haar", width.bit_length() - 1, num_warps=_warps(width)
        )
    return out


def transform(name: str, x: Tensor, transposed: bool) -> Tensor:
    n, width = x.shape
    if name == "hadamard" or not transposed:
        return _launch(name, x, None, width)
    out = x.new_empty(n, width)
    with torch.cuda.device_of(x):
        _haar_transposed[(n,)](x.contiguous(), out, width.bit_length() - 1, num_warps=_warps(width))
    return out


def seeded_forward(name: str, x: Tensor, seeds: Tensor, rows: int) -> Tensor:
    return _launch(name, x, seeds.contiguous(), rows)


def seeded_backward(
    name: str, upstream: Tensor, x: Tensor, seeds: Tensor, wants_x: bool, wants_seeds: bool
) -> tuple[Tensor | None, Tensor | None]:
    (n, d), (count, width) = x.shape, seeds.shape
    above = upstream.reshape(n * count, -1)
    pulled = transform(name, pad(above, (0, width - above.shape[1])), transposed=True).view(n, count, width)[..., :d]
    return (
        (pulled * seeds[:, :d]).sum(1) if wants_x else None,
        pad((pulled * x.unsqueeze(1)).sum(0), (0, width - d)) if wants_seeds else None,
    )
