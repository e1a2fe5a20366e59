"""The default for tables from its inputs to its outputs, without torch."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Self

import numpy as np
from torch import nn

from nystrom.core.inputs import INDEX_SCALE
from nystrom.heads.effects import RandomEffects
from nystrom.heads.folded import Extrapolated
from nystrom.heads.growing import GrowingHead
from nystrom.heads.trees import BoostedTreesHead
from nystrom.inference.folding import Folded
from nystrom.inference.fused.columns import FusedColumns
from nystrom.inference.fused.growing import FusedGrowing
from nystrom.inference.fused.trees import FusedTrees
from nystrom.ops.cpu.runtime import as_array, in_parallel, kernel

#: The features of this many rows stay in the second-level cache.
_BLOCK_ROWS = 2048
#: A basis is a square of its width, so a wider one stays in torch.
_MOST_WIDTH = 4096


@kernel
def _clamp(x: np.ndarray, bounds: np.ndarray, slopes: np.ndarray, trend: np.ndarray) -> None:
    """Standardise rows in place and cut them to their range. Add to ``trend`` what the slopes give beyond it."""
    shift, scale, low, high, reach = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4]
    for i in range(len(x)):
        row, outside = x[i], False
        for k in range(len(row)):
            row[k] = (row[k] - shift[k]) * scale[k]
            outside |= (row[k] < low[k]) | (row[k] > high[k])
        for k in range(len(row) * outside):
            inside = min(max(row[k], low[k]), high[k])
            beyond = min(max(row[k] - inside, -reach[k]), reach[k])
            for output in range(trend.shape[1] * (len(slopes) > 0)):
                trend[i, output] += beyond * slopes[k + len(row) * (row[k] > inside), output]
            row[k] = inside


@kernel
def _look_up(
    x: np.ndarray, terms: np.ndarray, keys: np.ndarray, table: np.ndarray, singles: int, out: np.ndarray
) -> None:
    """Add up the effects as ``RandomEffects`` orders them.

    Args:
        terms: For each, its two features, its stride, its first key, and where its stored keys start and end.
    """
    size = table.shape[1]
    for term in range(len(terms)):
        first, second, stride, start = terms[term, 0], terms[term, 1], terms[term, 2], terms[term, 3]
        for i in range(len(x)):
            index = np.int64(x[i, second] / INDEX_SCALE + 0.5)
            key = start + np.int64(x[i, first] / INDEX_SCALE + 0.5) * stride + index
            place, span = terms[term, 4], terms[term, 5] - terms[term, 4]
            if not stride:
                place += min(max(index, 0), span - 1)
            while stride and span > 1:
                place, span = place + span // 2 * (keys[place + span // 2] <= key), span - span // 2
            for k in range(size * (keys[place] == key)):
                out[i, min(term, singles) * size + k] += table[place, k]
                if singles > 1 and k < size - 1:
                    out[i, out.shape[1] - size + 1 + k] += table[place, k]


class _FusedEffects:
    def __init__(self, effects: RandomEffects) -> None:
        self.plain, self.keys, self.table = map(as_array, (effects.plain, effects.keys, effects.table))
        self.shift, self.scale, self.singles = as_array(effects.shift), as_array(effects.scale), len(effects.indexed)
        starts = as_array(effects.starts)
        spans = np.searchsorted(self.keys, starts), np.append(np.searchsorted(self.keys, starts[1:]), len(self.keys))
        self.terms = np.column_stack([as_array(effects.indexed[effects.columns]), effects.strides, starts, *spans])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        found = np.zeros((len(x), len(self.shift)), x.dtype)
        _look_up(x, self.terms, self.keys, self.table, self.singles, found)
        return np.concatenate([x.take(self.plain, 1), (found - self.shift) * self.scale], 1)


class FusedTable:
    """A folded ``RobustHead`` of a ``TableHead``, for contiguous rows of its own dtype."""

    def __init__(self, module: Folded) -> None:
        box: Any = module.scorer
        effects, blend = box.inner
        self.columns = None if module.columns is None else FusedColumns(module.columns)
        low = as_array(box.low)
        shift = np.zeros_like(low) if module.shift is None else as_array(module.shift)
        scale = np.ones_like(low) if module.scale is None else as_array(module.scale)
        reach = as_array(box.reach) if len(box.reach) else np.full_like(low, np.finfo(low.dtype).max)
        self.bounds = np.stack([shift.ravel(), scale.ravel(), low, as_array(box.high), reach])
        self.shares, self.factor, self.offset = map(as_array, (blend.shares, blend.factor, blend.offset))
        self.slopes = as_array(box.slopes).reshape(-1, len(self.factor))
        self.log_outputs = bool(blend.log_outputs)
        self.effects = _FusedEffects(effects) if len(effects.indexed) else None
        self.members = [FusedGrowing(each) if type(each) is GrowingHead else FusedTrees(each) for each in blend.members]
        self.operations = 8 * (len(low) + sum(member.operations for member in self.members))

    @classmethod
    def of(cls, module: Folded) -> Self | None:
        """Return the fused form of a module, if it is such a head with members of our own."""
        inner = module.scorer.inner if isinstance(module.scorer, Extrapolated) else None
        if not (isinstance(inner, nn.Sequential) and isinstance(inner[0], RandomEffects)):
            return None
        members: Any = inner[1].members
        known = (
            type(each) is BoostedTreesHead or (type(each) is GrowingHead and each.kernel.basis.width <= _MOST_WIDTH)
            for each in members
        )
        return cls(module) if all(known) else None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), -1)
        if len(x) <= _BLOCK_ROWS or not any(map(_has_leaves, self.members)):
            return self._in_blocks(self._score, x)
        # A leaf's landmarks are read once for all its rows, so the rows are scored in the order of the first leaves.
        routed = next(filter(_has_leaves, self.members))
        order = self._in_blocks(lambda rows: routed.route(self._features(rows)[0]), x).argsort()  # type: ignore[union-attr]
        scores = np.empty((len(x), len(self.factor)), x.dtype)
        scores[order] = self._in_blocks(self._score, x[order])
        return scores

    def _in_blocks(self, function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        if len(x) == 1:
            return function(x)

        def work(start: int, stop: int) -> list[np.ndarray]:
            return [function(x[first : min(first + _BLOCK_ROWS, stop)]) for first in range(start, stop, _BLOCK_ROWS)]

        return np.concatenate([*chain(*in_parallel(work, len(x), len(x) * self.operations))])

    def _features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what the members see, and the trend beyond the training range."""
        features = self.columns(x) if self.columns else x.copy()
        trend = np.zeros((len(x), len(self.factor)), x.dtype)
        _clamp(features, self.bounds, self.slopes, trend)
        return self.effects(features) if self.effects else features, trend

    def _score(self, x: np.ndarray) -> np.ndarray:
        features, trend = self._features(x)
        mixed = 0
        for share, member in zip(self.shares, self.members, strict=True):
            outputs = _by_leaf(member, features) if _has_leaves(member) else member(features)
            if self.log_outputs:
                # NumPy reduces a short last axis slowly. In float64 no probability rounds to zero.
                logits = outputs.T.astype(np.float64, order="C")
                odds = np.exp(logits - logits.max(0))
                outputs = (odds / odds.sum(0)).T
            mixed = mixed + share * outputs
        mixed = np.log(np.maximum(mixed, 1e-300)).astype(x.dtype) if self.log_outputs else mixed
        return trend + (mixed * self.factor + self.offset)


def _has_leaves(member: Any) -> bool:
    return isinstance(member, FusedGrowing) and member.routes is not None


def _by_leaf(member: Any, x: np.ndarray) -> np.ndarray:
    leaves = member.route(x)
    if len(x) == 1:
        return member(x, int(leaves[0]))
    outputs = np.empty((len(x), member.outputs), x.dtype)
    for leaf in np.unique(leaves).tolist():
        outputs[leaves == leaf] = member(x[leaves == leaf], leaf)
    return outputs
