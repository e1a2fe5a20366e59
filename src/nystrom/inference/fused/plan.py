"""A folded head as the flat, padded arrays that the fused predictor reads."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.heads import LocalDeepKernel
from nystrom.heads.folded import Routed
from nystrom.inference.fused.experts import LINEAR, WAVES, Expert, describe, path_expert
from nystrom.ops.cpu.runtime import zeros
from nystrom.ops.cpu.simd import WIDE

#: Landmarks are stored as (d, PANEL) blocks, two vectors for each column.
PANEL = 2 * WIDE

# Finding the columns that a tile can skip pays from this many landmarks, and this fraction of zeros.
_LEAST_SPARSE_LANDMARKS = 64
_LEAST_ZEROS = 0.6
# From this many numbers in the landmarks, and this many rows, BLAS blocks the product at least as well.
_BLAS_NUMBERS = 2**19
_BLAS_ROWS = 256
# Each leaf of LDKL has a copy of its path.
_MOST_DEPTH = 8


class Tree(NamedTuple):
    """The input scaling, which is empty if there is none, and the splits of ``Routed``."""

    shift: np.ndarray
    scale: np.ndarray
    origin: np.ndarray
    normals: np.ndarray
    offsets: np.ndarray
    branches: np.ndarray


class Leaves(NamedTuple):
    """The arrays of each ``Expert``, with the leaf as first index and padded with zeros; and their ``Form``.

    Attributes:
        landmarks: Panels, or the vectors of a fast transform.
        sparse: Whether to skip the columns in which a tile of rows equals the centre.
    """

    normalized: np.ndarray
    normalize_origins: np.ndarray
    centres: np.ndarray
    landmarks: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray
    biases: np.ndarray
    permutations: np.ndarray
    function: int
    power: float
    rows: int
    phases: int
    sparse: bool


class FusedPlan(NamedTuple):
    tree: Tree
    leaves: Leaves
    #: The code of the fast transform; None for dense landmarks.
    transform: int | None
    #: For each leaf, whether it is ``Expert.exact``. None if none is.
    exact: np.ndarray | None
    width: int

    def beats_blas(self, rows: int) -> bool:
        """Return whether the fused pass is the faster way to score this many rows."""
        if rows < _BLAS_ROWS or self.transform is not None or self.leaves.sparse or len(self.leaves.landmarks) > 1:
            return True
        return self.leaves.landmarks.size < _BLAS_NUMBERS

    def margin(self) -> "FusedPlan":
        """Return a plan for the second of two scores minus the first, which is all that a label needs."""
        changed = {name: np.diff(getattr(self.leaves, name), axis=1) for name in ("weights", "pairs", "biases")}
        return self._replace(leaves=self.leaves._replace(**changed))


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit


def stacked(tensors: list[Tensor], shape: tuple[int, ...], like: Tensor) -> np.ndarray:
    """Return the tensors as one aligned array, each padded with zeros to ``shape``."""
    result = zeros((len(tensors), *shape), like.numpy().dtype)
    for target, tensor in zip(result, tensors, strict=True):
        target[tuple(map(slice, tensor.shape))] = tensor.numpy()
    return result


def _leaves(experts: list[Expert], d: int) -> Leaves:
    first = experts[0]
    form, like = first.form, first.bias
    outputs = len(first.bias)
    m = _round_up(max(len(each.gains) for each in experts), WIDE)
    landmarks, sparse = [each.landmarks for each in experts], False
    if form.transform is None and m:
        empty = np.mean([float((points == 0).float().mean()) for points in landmarks])
        sparse = bool(m >= _LEAST_SPARSE_LANDMARKS and empty >= _LEAST_ZEROS and form.phases == 1)
        padded = stacked(landmarks, (_round_up(m // form.phases, PANEL), d), like)
        landmarks = list(torch.from_numpy(padded).unflatten(1, (-1, PANEL)).mT.flatten(2))

    def each(name: str, *shape: int, like: Tensor = like) -> np.ndarray:
        values = [getattr(expert, name) for expert in experts]
        return stacked([like.new_empty(shape) if value is None else value for value in values], shape, like)

    paired = 0 if first.pairs is None else m
    return Leaves(
        np.array([len(expert.normalize_origin) > 0 for expert in experts]),
        each("normalize_origin", d),
        each("centre", d),
        stacked(landmarks, landmarks[0].shape, like),
        each("gains", m),
        each("bases", m),
        each("weights", outputs, {LINEAR: d, WAVES: 2 * m}.get(form.function, m)),
        each("pairs", outputs, paired, paired),
        each("bias", outputs),
        each("permutation", 0 if first.permutation is None else m, like=like.int()),
        form.function,
        float(form.power),
        form.rows,
        form.phases,
        sparse,
    )


def _as_routed(head: LocalDeepKernel) -> tuple[list[Tensor], list[Expert | None]]:
    """Return the splits of LDKL as ``Routed`` has them, and an expert for each leaf. Its nodes are in heap order."""
    splits = 2**head.depth - 1
    children = torch.arange(1, 2 * splits + 1).view(-1, 2)
    branches = torch.where(children < splits, children, ~(children - splits))
    paths = [[(node + 1 >> up) - 1 for up in range(head.depth + 1)] for node in range(splits, 2 * splits + 1)]
    planes = [head.origin, head.splits[:-1].T / head.unit, -head.splits[-1], branches]
    return planes, [path_expert(head, path) for path in paths]


def plan(
    scorer: Any, shift: Tensor | None = None, scale: Tensor | None = None, *, after_metric: bool = False
) -> FusedPlan | None:
    """Return the plan for ``scorer((x - shift) * scale)`` on the CPU, unless its experts differ or cannot be fused."""
    if type(scorer) is LocalDeepKernel and scorer.depth <= _MOST_DEPTH:
        planes, described = _as_routed(scorer)
    elif isinstance(scorer, Routed):
        planes = [scorer.origin, scorer.normals, scorer.offsets, scorer.branches]
        described = [describe(expert) for expert in scorer.experts]
    else:
        planes, described = [], [describe(scorer, after_metric=after_metric)]
    experts = [expert for expert in described if expert]
    if len(experts) < len(described) or len({(each.form, each.pairs is None) for each in experts}) > 1:
        return None
    like, width = experts[0].bias, len(experts[0].centre)
    d = _round_up(width, WIDE)
    origin, normals, offsets, branches = planes or (like[:0], like[:0], like[:0], like.new_empty(0, 2).long())
    shifts, scales = zeros((2, 0), like.numpy().dtype)
    if shift is not None or scale is not None:
        shift = like.new_zeros(width) if shift is None else shift
        scale = like.new_ones(width) if scale is None else scale
        shifts, scales = stacked([shift.flatten(), scale.flatten()], (d,), like)
    tree = Tree(
        shifts,
        scales,
        stacked([origin], (d,), like)[0],
        stacked(list(normals), (d,), like),
        offsets.contiguous().numpy(),
        branches.contiguous().numpy(),
    )
    exact = np.array([expert.exact for expert in experts])
    return FusedPlan(tree, _leaves(experts, d), experts[0].form.transform, exact if exact.any() else None, width)
