"""Prediction in one pass: a block of rows is scaled, sorted into leaves and scored while it is in the cache.

Row numbers move by comparisons alone, so no value in the input, NaN included, can lead outside an array.
"""

from typing import NamedTuple

import numpy as np

from nystrom.inference.fused import stages
from nystrom.inference.fused.plan import PANEL, FusedPlan, Leaves, Tree
from nystrom.inference.fused.stages import consecutive, gather
from nystrom.ops.cpu.runtime import allocate, in_parallel, inlined, kernel
from nystrom.ops.cpu.simd import LANES, Pointer, at, load, store
from nystrom.ops.cpu.tiles import TILE
from nystrom.ops.cpu.transforms import seeded_row

# A block is read once for each level of the tree, so it should fit in the second-level cache.
_BLOCK_NUMBERS = 2**15
# A group of rows shares each pass over the landmarks.
_GROUP = 32


class Scratch(NamedTuple):
    """One thread's working memory.

    Attributes:
        block: The scaled and padded rows.
        orders: Two lists of row numbers, which the levels of the tree read and write in turn.
        ranges: For each split, and from the end for each leaf: the list that holds its rows, their start and stop.
        rows: A group of centred rows, which have ``squares`` as squared lengths and ``values`` as kernel values.
        columns: For each tile of the group, the columns to sum over and then their number.
    """

    block: np.ndarray
    orders: np.ndarray
    ranges: np.ndarray
    rows: np.ndarray
    squares: np.ndarray
    values: np.ndarray
    columns: np.ndarray
    transform: np.ndarray


@inlined
def _scaled(x: Pointer, count: int, width: int, tree: Tree, block: Pointer, d: int) -> Pointer:
    """Return the rows as the tree wants them, which may be as they are."""
    if width < d:
        for i in range(count):
            for k in range(width):
                block[i * d + k] = x[i * width + k]
        x = block
    if tree.shift.size:
        for i in range(0, count * d, d):
            for k in range(0, d, LANES):
                store(block, i + k, (load(x, i + k) - load(at(tree.shift, 0), k)) * load(at(tree.scale, 0), k))
        x = block
    return x


@inlined
def _route(x: Pointer, count: int, tree: Tree, orders: np.ndarray, ranges: np.ndarray) -> None:
    """Fill ``ranges``. A split comes after its parent, and the rows of a lone leaf are those of the root."""
    size, d = orders.shape[1], tree.normals.shape[1]
    for i in range(count):
        orders[0, i] = i
    ranges[0, 0], ranges[0, 1], ranges[0, 2] = 0, 0, count
    for node in range(len(tree.offsets)):
        side, start, stop = ranges[node, 0], ranges[node, 1], ranges[node, 2]
        plane = at(tree.origin, 0), at(tree.normals, node * d), tree.offsets[node]
        middle = stages.split(x, d, plane, at(orders, side * size), at(orders, (1 - side) * size), start, stop)
        low, high = tree.branches[node, 0], tree.branches[node, 1]
        ranges[low, 0], ranges[low, 1], ranges[low, 2] = 1 - side, start, middle
        ranges[high, 0], ranges[high, 1], ranges[high, 2] = 1 - side, middle, stop


@inlined
def _centre(x: Pointer, order: Pointer, count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    """Copy a group of one leaf's rows to ``scratch.rows``, as that leaf's landmarks see them."""
    d = leaves.centres.shape[1]
    for i in range(0, count, TILE):
        given = gather(x, order, i, count, d)
        centred, squares = consecutive(at(scratch.rows, i * d), d), at(scratch.squares, i)
        if leaves.normalized[leaf]:
            stages.subtract(given, at(leaves.normalize_origins, leaf * d), centred, squares, d)
            stages.normalize(centred[0], squares, d)
            given = centred
        stages.subtract(given, at(leaves.centres, leaf * d), centred, squares, d)
        if leaves.sparse:
            columns = at(scratch.columns, i // TILE * (d + 1))
            columns[d] = stages.nonzero_columns(centred, columns, d)


@inlined
def _dense_products(count: int, leaves: Leaves, leaf: int, ahead: Pointer, scratch: Scratch) -> None:
    d, m, panels = leaves.centres.shape[1], leaves.gains.shape[1], leaves.landmarks.shape[1]
    for j in range(0, m, PANEL):
        panel = at(leaves.landmarks, (leaf * panels * PANEL + j) * d)
        for i in range(0, count, TILE):
            rows, values = consecutive(at(scratch.rows, i * d), d), consecutive(at(scratch.values, i * m + j), m)
            columns = at(scratch.columns, i // TILE * (d + 1))
            stages.products(rows, columns, columns[d], panel, values, j + LANES < m, at(ahead, i * d))


@inlined
def _exact_exponents(count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    """Write whole exponents where the products would go, and so leave no squared lengths to subtract."""
    d, m, panels = leaves.centres.shape[1], leaves.gains.shape[1], leaves.landmarks.shape[1]
    for j in range(0, m, LANES):
        half_panel = at(leaves.landmarks, (leaf * panels + j // PANEL) * PANEL * d + j % PANEL)
        for i in range(0, count, TILE):
            rows, values = consecutive(at(scratch.rows, i * d), d), consecutive(at(scratch.values, i * m + j), m)
            stages.exponents(rows, d, half_panel, values)
    for i in range(len(scratch.squares)):
        scratch.squares[i] = 0


@inlined
def _structured_products(code: int, count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    d, m, (_, seeds, width) = leaves.centres.shape[1], leaves.gains.shape[1], leaves.landmarks.shape
    vectors, spare = at(leaves.landmarks, leaf * seeds * width), at(scratch.transform, 0)
    for i in range(count + -count % TILE):
        row, values = at(scratch.rows, i * d), at(scratch.values, i * m)
        seeded_row(code, row, d, vectors, seeds, width, values, leaves.rows, spare)


@inlined
def _finish(out: Pointer, order: Pointer, count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    """Turn a group's products into scores, and write those to the rows' own places."""
    _, outputs, m = leaves.weights.shape
    gains, bases = at(leaves.gains, leaf * m), at(leaves.bases, leaf * m)
    for i in range(0, count, TILE):
        values = consecutive(at(scratch.values, i * m), m)
        stages.apply_kernel(values, at(scratch.squares, i), gains, bases, leaves.degree, m)
    weights, biases = at(leaves.weights, leaf * outputs * m), at(leaves.biases, leaf * outputs)
    for i in range(0, count, TILE):
        values = consecutive(at(scratch.values, i * m), m)
        stages.read_out(values, weights, biases, gather(out, order, i, count, outputs), outputs, m)


@kernel
def _predict(
    x: np.ndarray,
    tree: Tree,
    leaves: Leaves,
    transform: int | None,
    exact: np.ndarray | None,
    out: np.ndarray,
    scratch: Scratch,
) -> None:
    (n, width), (size, d), ranges = x.shape, scratch.block.shape, scratch.ranges
    for first in range(0, n, size):
        block = _scaled(at(x, first * width), min(size, n - first), width, tree, at(scratch.block, 0), d)
        _route(block, min(size, n - first), tree, scratch.orders, ranges)
        for leaf in range(len(leaves.centres)):
            side, start, stop = ranges[~leaf, 0], ranges[~leaf, 1], ranges[~leaf, 2]
            for i in range(start, stop, _GROUP):
                order, count = at(scratch.orders, side * size + i), min(_GROUP, stop - i)
                _centre(block, order, count, leaves, leaf, scratch)
                # Numba settles a test for None when it compiles, so a head gets only the code that it needs.
                if transform is not None:
                    _structured_products(transform, count, leaves, leaf, scratch)
                elif exact is not None and exact[leaf]:
                    _exact_exponents(count, leaves, leaf, scratch)
                else:
                    _dense_products(count, leaves, leaf, at(x, (first + size + i) * width), scratch)
                _finish(at(out, first * out.shape[1]), order, count, leaves, leaf, scratch)


def _scratch(plan: FusedPlan, n: int) -> Scratch:
    (parts, d), m, dtype = plan.leaves.centres.shape, plan.leaves.gains.shape[1], plan.leaves.gains.dtype
    # Tiles are seldom full unless a block brings each leaf several.
    size = min(n, max(_BLOCK_NUMBERS // d // _GROUP, parts) * _GROUP)
    group = min(_GROUP, n + -n % TILE)
    columns = np.empty((group // TILE, d + 1), np.int32)
    columns[:] = np.arange(d + 1)
    return Scratch(
        np.zeros((size, d), dtype),
        np.empty((2, size), np.int32),
        np.empty((2 * parts - 1, 3), np.int64),
        allocate((group, d), dtype),
        np.empty(group + LANES, dtype),
        np.zeros((group, m), dtype),
        columns,
        np.zeros(0 if plan.transform is None else 3 * plan.leaves.landmarks.shape[2], dtype),
    )


def scores(plan: FusedPlan, x: np.ndarray) -> np.ndarray:
    """Return the scores of contiguous (n, width) rows of the plan's dtype."""
    out = np.empty((len(x), plan.leaves.biases.shape[1]), x.dtype)
    # Numba compiles afresh for read-only arrays, such as memory maps, unless all look alike.
    x = x.view()
    x.flags.writeable = False

    def work(start: int, stop: int) -> None:
        scratch = _scratch(plan, stop - start)
        _predict(x[start:stop], plan.tree, plan.leaves, plan.transform, plan.exact, out[start:stop], scratch)

    if len(x):
        in_parallel(work, len(x), len(x) * plan.leaves.gains.shape[1] * (plan.width + 32) // 2)
    return out
