"""Boosted trees on many rows at once. ``BoostedTreesHead.scores`` is their reference.

Each feature becomes a byte: how many of its thresholds it exceeds. A split then picks, for a whole block of rows and
without a branch, between the leaves that its two children have picked.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nystrom.heads.trees import MOST_LEAVES, BoostedTreesHead
from nystrom.ops.cpu.runtime import as_array, kernel
from nystrom.ops.cpu.simd import at, repeat

_BLOCK_ROWS = 256
#: Fewer rows than this walk down each tree, one at a time.
_FEW_ROWS = 16


class _Forest(NamedTuple):
    """The head's nodes, with each tree's splits before its leaves.

    Attributes:
        ends: Where each tree's nodes end.
        outputs: The sum that each tree adds to.
        used: The features that have splits, whose sorted thresholds are ``edges[firsts[k] : firsts[k + 1]]``.
        ranks: For each split, the place of its feature in ``used`` and that of its threshold among the feature's.
    """

    roots: np.ndarray
    ends: np.ndarray
    outputs: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    branches: np.ndarray
    values: np.ndarray
    used: np.ndarray
    firsts: np.ndarray
    edges: np.ndarray
    ranks: np.ndarray


@intrinsic
def _pick(_: Any, out: Any, cells: Any, rank: Any, left: Any, right: Any) -> Any:
    """``out = where(cells > rank, right, left)`` on bytes. Numba would not vectorise it, lest they overlap."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), _BLOCK_ROWS)
        target, *sources = (builder.bitcast(values[index], block.as_pointer()) for index in (0, 1, 3, 4))
        found, below, above = (builder.load(source, align=1, typ=block) for source in sources)
        exceeds = builder.icmp_unsigned(">", found, repeat(builder, values[2], _BLOCK_ROWS))
        builder.store(builder.select(exceeds, above, below), target, align=1)

    return types.void(out, cells, rank, left, right), emit


@kernel
def _walk(x: np.ndarray, forest: _Forest, sums: np.ndarray) -> None:
    for i in range(len(x)):
        for tree in range(len(forest.roots)):
            node = forest.roots[tree]
            while forest.branches[node, 0] != node:
                node = forest.branches[node, np.intp(x[i, forest.features[node]] > forest.thresholds[node])]
            sums[forest.outputs[tree], i] += forest.values[node]


@kernel
def _select(x: np.ndarray, forest: _Forest, bins: np.ndarray, picks: np.ndarray, sums: np.ndarray) -> None:
    """Add to (outputs, n) ``sums``. The last rows of ``picks`` hold their own number, and stand for the leaves."""
    for start in range(0, len(x), _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, len(x) - start)
        for k in range(len(forest.used)):
            edges, size = at(forest.edges, forest.firsts[k]), forest.firsts[k + 1] - forest.firsts[k]
            column, found = at(x, start * x.shape[1] + forest.used[k]), at(bins, k * _BLOCK_ROWS)
            # All rows take each step of the binary search together, so that none waits for its own last step.
            for i in range(count):
                found[i] = 0
            while size:
                half = (size + 1) // 2
                for i in range(count):
                    found[i] += half * (column[i * x.shape[1]] > edges[found[i] + half - 1])
                size -= half
        for tree in range(len(forest.roots)):
            root = forest.roots[tree]
            splits = (forest.ends[tree] - root) // 2
            for node in range(root + splits - 1, root - 1, -1):
                first, second = forest.branches[node, 0] - root, forest.branches[node, 1] - root
                left = at(picks, (first + (first >= splits) * (MOST_LEAVES - splits)) * _BLOCK_ROWS)
                right = at(picks, (second + (second >= splits) * (MOST_LEAVES - splits)) * _BLOCK_ROWS)
                own, cells = at(picks, (node - root) * _BLOCK_ROWS), at(bins, forest.ranks[node, 0] * _BLOCK_ROWS)
                _pick(own, cells, np.uint8(forest.ranks[node, 1]), left, right)
            leaves, values = at(picks, (splits == 0) * MOST_LEAVES * _BLOCK_ROWS), at(forest.values, root + splits)
            total = at(sums, forest.outputs[tree] * len(x) + start)
            for i in range(count):
                total[i] += values[leaves[i]]


class FusedTrees:
    """A folded head, for contiguous rows of its own dtype."""

    def __init__(self, head: BoostedTreesHead) -> None:
        roots, features, thresholds, branches = map(
            as_array, (head.roots, head.features, head.thresholds, head.branches)
        )
        readouts, outputs = np.unique(as_array(head.readout), axis=0, return_inverse=True)
        self.readout, self.shift = readouts * as_array(head.output_scale), as_array(head.output_shift)
        splits = np.flatnonzero(branches[:, 0] != np.arange(len(branches)))
        used, owners = np.unique(features[splits], return_inverse=True)
        distinct, places = np.unique(np.column_stack([owners, thresholds[splits]]), axis=0, return_inverse=True)
        firsts = np.searchsorted(distinct[:, 0], np.arange(len(used) + 1))
        ranks = np.zeros_like(branches)
        ranks[splits] = np.column_stack([owners, places.ravel() - firsts[owners]])
        nodes = roots, np.append(roots[1:], len(branches)), outputs.ravel(), features, thresholds, branches
        edges = distinct[:, 1].astype(thresholds.dtype)
        self.forest = _Forest(*nodes, as_array(head.values), used, firsts, edges, ranks)
        self.operations = 8 * len(roots)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.readout), len(x)), x.dtype)
        if len(x) < _FEW_ROWS:
            _walk(x, self.forest, sums)
        else:
            picks = np.tile(np.arange(MOST_LEAVES, dtype=np.uint8), 2).repeat(_BLOCK_ROWS)
            _select(x, self.forest, np.zeros((len(self.forest.used), _BLOCK_ROWS), np.uint8), picks, sums)
        return np.einsum("ki,kc->ic", sums, self.readout) + self.shift
