"""The distances from four rows of x to a panel: eight rows of z, stored as (d, 8).

A vector holds one column of the panel, so a narrow d wastes no lanes, and each load serves four rows.
"""

from torch import Tensor
from torch.nn.functional import pad

from nystrom.ops.cpu.runtime import inlined
from nystrom.ops.cpu.simd import LANES, Pointer, Vector, absolute, at, lane, load, shuffle, splat, store

SQUARED, MANHATTAN, CHI2 = range(3)
CODES = {"squared": SQUARED, "manhattan": MANHATTAN, "chi2": CHI2}

TILE = 4
ROWS_PER_TASK = 64

Tile = tuple[Vector, Vector, Vector, Vector]
Rows = tuple[int, int, int, int]

_evens = shuffle(0, 2, 8, 10, 4, 6, 12, 14)
_odds = shuffle(1, 3, 9, 11, 5, 7, 13, 15)
_upper_half = shuffle(4, 5, 6, 7, 4, 5, 6, 7)


def padded(tensor: Tensor, rows: int, columns: int = 1) -> Tensor:
    """Return ``tensor`` with zeros that make its last two sizes multiples of ``rows`` and ``columns``."""
    padding = (0, -tensor.shape[-1] % columns, 0, -tensor.shape[-2] % rows)
    return pad(tensor, padding) if any(padding) else tensor


def panels_of(z: Tensor) -> Tensor:
    """``(b, m, d) -> (b, m / 8, d, 8)``."""
    return padded(z, LANES).unflatten(1, (-1, LANES)).mT.contiguous()


@inlined
def four_rows(first: int, stop: int) -> Rows:
    """A tile that overhangs computes the last row more than once."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@inlined
def totals(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    """Return a vector whose first four lanes are the sums of the four."""
    ab, cd = _evens(a, b) + _odds(a, b), _evens(c, d) + _odds(c, d)
    halves = _evens(ab, cd) + _odds(ab, cd)
    return halves + _upper_half(halves, halves)


@inlined
def _chi2_term(x: float, z: Vector, tiny: float) -> Vector:
    """``tiny`` turns 0/0 into 0, and is lost in rounding elsewhere."""
    return (x - z) * ((x - z) / (x + (z + tiny)))


@inlined
def distances(distance: int, x: Pointer, rows: Rows, panel: Pointer, d: int, tiny: float) -> Tile:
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
def store_tile(out: Pointer, rows: Rows, m: int, first: int, tile: Tile) -> None:
    """Write a tile to the (n, m) matrix ``out``, from column ``first`` and without passing its edge."""
    for index in range(TILE):
        if first + LANES <= m:
            store(out, rows[index] * m + first, tile[index])
        else:
            for j in range(first, m):
                out[rows[index] * m + j] = lane(tile[index], j - first)
