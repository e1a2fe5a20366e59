"""Prediction in one pass: a block of rows is scaled, sorted into leaves and scored while it is in the cache.

Row numbers move by comparisons alone, so no value in the input, NaN included, can lead outside an array.
"""

import threading
from typing import NamedTuple

import numba
import numpy as np

from nystrom.inference.fused import stages
from nystrom.inference.fused.experts import GAUSSIAN, LINEAR
from nystrom.inference.fused.plan import PANEL, FusedPlan, Leaves, Tree
from nystrom.inference.fused.stages import consecutive, gather
from nystrom.ops.cpu.runtime import in_parallel, inlined, kernel, zeros
from nystrom.ops.cpu.simd import TILE, WIDE, Pointer, at, load_wide, splat_wide, store
from nystrom.ops.cpu.transforms import FASTFOOD, fastfood_row, seeded_row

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
            for k in range(0, d, WIDE):
                shift, scale = load_wide(at(tree.shift, 0), k), load_wide(at(tree.scale, 0), k)
                store(block, i + k, (load_wide(x, i + k) - shift) * scale)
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
    d, panels, stride = leaves.centres.shape[1], leaves.landmarks.shape[1], scratch.values.shape[1]
    phases, m = leaves.phases, leaves.gains.shape[1]
    # An integer division is slow beside the products of a small head.
    seeds, summed = (m, d) if phases == 1 else (m // phases, d // phases)
    for phase in range(phases):
        for j in range(0, seeds, PANEL):
            panel = at(leaves.landmarks, (leaf * panels * PANEL + j) * d)
            for i in range(0, count, TILE):
                rows = consecutive(at(scratch.rows, i * d), d)
                values = consecutive(at(scratch.values, i * stride + phase * seeds + j), stride)
                columns = at(scratch.columns, i // TILE * (d + 1) + phase * summed)
                listed = columns[d] if leaves.sparse else summed
                stages.products(rows, columns, listed, panel, values, j + WIDE < seeds, at(ahead, i * d))
    if phases > 1:
        for i in range(count + -count % TILE):
            stages.mix_phases(at(scratch.values, i * stride), phases, m)


@inlined
def _exact_exponents(count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    """Write whole exponents where the products would go, and so leave no squared lengths to subtract."""
    d, m, panels = leaves.centres.shape[1], leaves.gains.shape[1], leaves.landmarks.shape[1]
    for j in range(0, m, WIDE):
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
        row, values = at(scratch.rows, i * d), at(scratch.values, i * scratch.values.shape[1])
        # The padding must not keep an earlier row's NaN.
        store(values, m - WIDE, splat_wide(0, values))
        if code == FASTFOOD:
            fastfood_row(row, d, vectors, seeds // 2, width, at(leaves.permutations, leaf * m), values, spare)
        else:
            seeded_row(code, row, d, vectors, seeds, width, values, leaves.rows, spare)


@inlined
def _apply_function(count: int, leaves: Leaves, leaf: int, scratch: Scratch) -> None:
    m, stride = leaves.gains.shape[1], scratch.values.shape[1]
    gains, bases = at(leaves.gains, leaf * m), at(leaves.bases, leaf * m)
    if leaves.function == GAUSSIAN:
        for i in range(0, count, TILE):
            stages.gaussian(consecutive(at(scratch.values, i * m), m), at(scratch.squares, i), gains, bases, m)
    else:
        for i in range(count + -count % TILE):
            row = at(scratch.values, i * stride)
            stages.apply_function(leaves.function, leaves.power, row, scratch.squares[i], gains, bases, m)


@inlined
def _read_out(group: Pointer, out: Pointer, order: Pointer, count: int, leaves: Leaves, leaf: int) -> None:
    """Write a group's scores to the rows' own positions."""
    _, outputs, m = leaves.weights.shape
    for i in range(0, count, TILE):
        values = consecutive(at(group, i * m), m)
        targets = gather(out, order, i, count, outputs)
        for output in range(outputs):
            own = leaf * outputs + output
            weights, pairs, bias = at(leaves.weights, own * m), at(leaves.pairs, own * m * m), at(leaves.biases, own)
            stages.scatter(stages.read_out(values, m, weights, pairs, leaves.pairs.size > 0, bias[0]), targets, output)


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
                _apply_function(count, leaves, leaf, scratch)
                group = at(scratch.rows, 0) if leaves.function == LINEAR else at(scratch.values, 0)
                _read_out(group, at(out, first * out.shape[1]), order, count, leaves, leaf)


def _scratch(plan: FusedPlan) -> Scratch:
    leaves = plan.leaves
    (parts, d), dtype = leaves.centres.shape, leaves.gains.dtype
    # Tiles are seldom full unless a block brings each leaf several.
    size = max(_BLOCK_NUMBERS // d // _GROUP, parts) * _GROUP
    columns = np.zeros((_GROUP // TILE, d + 1), np.int32)
    columns[:, :d] = np.arange(d).reshape(-1, leaves.phases).T.flatten()
    return Scratch(
        zeros((size, d), dtype),
        np.empty((2, size), np.int32),
        np.empty((2 * parts - 1, 3), np.int64),
        zeros((_GROUP, d), dtype),
        zeros((_GROUP + WIDE,), dtype),
        zeros((_GROUP, leaves.weights.shape[2]), dtype),
        columns,
        zeros((0 if plan.transform is None else 3 * leaves.landmarks.shape[2],), dtype),
    )


class FusedScorer:
    """A plan with its machine code. Each thread keeps its own working memory."""

    def __init__(self, plan: FusedPlan) -> None:
        self.plan = plan
        self.dtype = plan.leaves.gains.dtype
        self._threads = threading.local()
        self._outputs = plan.leaves.biases.shape[1]
        self._arguments = plan.tree, plan.leaves, plan.transform, plan.exact
        self.operations = (plan.leaves.gains.shape[1] + self._outputs) * (plan.width + 32) // 4
        rows = np.empty((0, 0), self.dtype)
        # Numba would work out the arguments' types at every call, which takes longer than scoring a row.
        self._run = _predict.compile(tuple(map(numba.typeof, (rows, *self._arguments, rows, _scratch(plan)))))  # type: ignore[attr-defined]

    def in_this_thread(self, x: np.ndarray) -> np.ndarray:
        """Return the scores of contiguous, aligned (n, width) rows of the plan's dtype. Nothing checks that."""
        if not hasattr(self._threads, "scratch"):
            self._threads.scratch = _scratch(self.plan)
        out = np.empty((len(x), self._outputs), self.dtype)
        self._run(x, *self._arguments, out, self._threads.scratch)
        return out

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Do the same on all threads."""
        if len(x) <= _GROUP:
            return self.in_this_thread(x)
        parts = in_parallel(lambda start, stop: self.in_this_thread(x[start:stop]), len(x), len(x) * self.operations)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
