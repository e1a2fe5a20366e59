"""Fused stand-ins for the heavy parts of heads with a learned metric. The rest of such a head stays in torch."""

import copy
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nystrom.heads.compact import Student
from nystrom.heads.expansion import Expansion
from nystrom.heads.folded import Readout
from nystrom.inference.folding import Folded
from nystrom.inference.fused.codes import Coder, expand, multiply, panels_of
from nystrom.inference.fused.loop import FusedScorer
from nystrom.inference.fused.plan import plan
from nystrom.kernels import ColumnMetric, Kernel, Linear, PowerExponential
from nystrom.ops.cpu.runtime import as_array, in_parallel

#: The codes and products of this many rows stay in the second-level cache.
_BLOCK_ROWS = 1024
#: A basis is a square of the metric's width, and each leaf's panels are as wide. Wider metrics stay in torch.
_MOST_WIDTH = 4096
#: The most numbers of leaves' panels that are kept between calls.
_KEPT_NUMBERS = 2**25


def _in_blocks(score: Callable[[np.ndarray], np.ndarray], x: Tensor, operations: int) -> Tensor:
    """Return ``score`` of every row, given what a row costs."""
    rows = as_array(x.flatten(1))

    def work(start: int, stop: int) -> list[np.ndarray]:
        firsts = range(start, max(stop, 1), _BLOCK_ROWS)
        return [score(rows[first : min(first + _BLOCK_ROWS, stop)]) for first in firsts]

    return torch.from_numpy(np.concatenate([*chain(*in_parallel(work, len(rows), len(rows) * operations))]))


def _can_code(kernel: Kernel) -> bool:
    metric = kernel.metric
    return type(metric) is ColumnMetric and metric.width <= _MOST_WIDTH and not kernel.normalizes


class _Term(NamedTuple):
    """One kernel of a sum in one leaf, as the arguments of ``expand``, and the panels of the row's own position."""

    positions: np.ndarray
    panels: np.ndarray
    power: float
    duals: np.ndarray


class _FusedExpansion(nn.Module):
    def __init__(self, expansion: Expansion) -> None:
        super().__init__()
        self.expansion, self.coders = expansion, [Coder([each.metric]) for each in expansion.kernel.kernels]  # type: ignore[list-item]
        numbers = expansion.members.shape[1] * sum(len(coder.basis) for coder in self.coders)
        self._terms = lru_cache(max(1, _KEPT_NUMBERS // numbers))(self._terms_of)
        self._operations = expansion.members.shape[1] * sum(coder.most_entries + 32 for coder in self.coders)

    def _terms_of(self, leaf: int) -> list[_Term | np.ndarray]:
        """Return each kernel's ``_Term``, or for a linear one the panels of its weights."""
        expansion, terms = self.expansion, list[_Term | np.ndarray]()
        duals, parts = expansion.duals[leaf], expansion.kernel.terms(expansion.landmarks(leaf))
        for coder, (kernel, amplitude, landmarks) in zip(self.coders, parts, strict=True):
            if not isinstance(kernel, PowerExponential):
                weights = amplitude * coder.basis.double() @ (landmarks.T.double() @ duals.double())
                terms.append(panels_of(weights.to(duals)))
                continue
            # Around the landmarks' mean, the expanded square cancels least.
            centre, root = landmarks.mean(0), kernel.gamma.sqrt()
            basis, landmarks = coder.basis * root, (landmarks - centre) * root
            basis[0] -= centre * root
            partial = -2 * basis @ landmarks.T
            partial[0] += landmarks.square().sum(1)
            power = float(kernel.exponent) / 2
            terms.append(_Term(panels_of(basis), panels_of(partial), power, panels_of(amplitude * duals.T)))
        return terms

    def _expand(self, x: Tensor, leaf: int) -> Tensor:
        terms, outputs = self._terms(leaf), self.expansion.duals.shape[2]

        def term_scores(coder: Coder, term: _Term | np.ndarray, rows: np.ndarray) -> np.ndarray:
            codes = coder(rows)
            if not isinstance(term, _Term):
                return multiply(codes, term)[:, :outputs]
            positions = multiply(codes, term.positions)
            return expand(codes, np.einsum("ij,ij->i", positions, positions), *term[1:])

        def score(rows: np.ndarray) -> np.ndarray:
            return np.sum([term_scores(coder, term, rows) for coder, term in zip(self.coders, terms, strict=True)], 0)

        return _in_blocks(score, x, self._operations)

    def forward(self, x: Tensor) -> Tensor:
        expansion = self.expansion
        if len(expansion.members) == 1:
            return self._expand(x, 0)
        leaves, scores = map(torch.cat, zip(*map(expansion.leaves_and_trend, x.split(_BLOCK_ROWS)), strict=True))
        for leaf, members in enumerate(leaves.argsort().split(leaves.bincount().tolist())):
            if len(members):
                scores[members] += self._expand(x[members], leaf)
        return scores


class _FusedStudent(nn.Module):
    def __init__(self, student: Any, scorer: FusedScorer) -> None:
        super().__init__()
        self.coder, self.scorer = Coder([each.metric for each in student.kernel.kernels]), scorer
        projection, embedded = student.features.kernel.metric, self.coder.basis * student.unit
        projected = embedded @ projection.matrix
        projected[0] -= projection.origin @ projection.matrix
        self.panels = panels_of(torch.cat([projected, embedded @ student.linear * student.output_scale], 1))

    def _score(self, rows: np.ndarray) -> np.ndarray:
        products, width = multiply(self.coder(rows), self.panels), self.scorer.plan.width
        scores = self.scorer.in_this_thread(np.ascontiguousarray(products[:, :width]))
        return scores + products[:, width : width + scores.shape[1]]

    def forward(self, x: Tensor) -> Tensor:
        return _in_blocks(self._score, x, self.scorer.operations)


class _AfterMetric(nn.Module):
    def __init__(self, metric: nn.Module, scorer: FusedScorer) -> None:
        super().__init__()
        self.metric, self.scorer = metric, scorer

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.scorer(as_array(self.metric(x.flatten(1)))))


def _stand_in(part: Any) -> nn.Module | None:
    if type(part) is Expansion and all(map(_can_code, part.kernel.kernels)):
        known = all(type(each) in (PowerExponential, Linear) for each in part.kernel.kernels)
        return _FusedExpansion(part) if known else None
    if type(part) is Student and all(map(_can_code, part.kernel.kernels)):
        scale, shift = part.output_scale, part.output_shift
        found = plan(Readout(part.features, part.weight * scale, part.level * scale + shift), after_metric=True)
        return found and _FusedStudent(part, FusedScorer(found))
    if type(part) is Readout and (metric := getattr(getattr(part.features, "kernel", None), "metric", None)):
        found = plan(part, after_metric=True)
        return found and _AfterMetric(metric, FusedScorer(found))
    return None


def with_fused_parts(module: Folded) -> Folded | None:
    """Return a copy of a folded module that shares its tensors and has every stand-in; None if there is none."""
    stand_ins = {id(part): stand_in for part in module.modules() if (stand_in := _stand_in(part))}
    shared = {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}
    return copy.deepcopy(module, shared | stand_ins) if stand_ins else None
