"""A folded head as the flat, padded arrays that the fused predictor reads."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.features import FastNystrom, Nystrom
from nystrom.heads.folded import Logged, Readout, Routed
from nystrom.inference.folding import Folded
from nystrom.kernels import Gaussian, Polynomial
from nystrom.kernels.transforms import L2Normalize
from nystrom.ops.cpu.runtime import allocate
from nystrom.ops.cpu.simd import LANES
from nystrom.ops.cpu.transforms import NARROWEST, code_of
from nystrom.ops.distances import expansion_cancels

#: Landmarks are stored as (d, PANEL) blocks: one cache line for each column.
PANEL = 2 * LANES
GAUSSIAN = 0

# A transform costs about as much as this many dense landmarks.
_LEAST_STRUCTURED_ROWS = 16
# Finding the columns that a tile can skip pays from this many landmarks, and this share of zeros.
_LEAST_SPARSE_LANDMARKS, _LEAST_ZEROS = 64, 0.6
# From this many numbers in the landmarks, and this many rows, BLAS blocks the product at least as well.
_BLAS_NUMBERS, _BLAS_ROWS = 2**19, 256


class Tree(NamedTuple):
    """The input scaling, which is empty if there is none, and the splits of ``Routed``."""

    shift: np.ndarray
    scale: np.ndarray
    origin: np.ndarray
    normals: np.ndarray
    offsets: np.ndarray
    branches: np.ndarray


class Leaves(NamedTuple):
    """The experts. Each array has the leaf as its first index, and columns and landmarks are padded with zeros.

    A row ``x`` becomes ``y = x - normalize_origin`` at unit length (if ``normalized``), and then ``y - centre``. With
    ``p`` its product with a landmark, the kernel is ``2^(gain (p - base - ‖y‖²/2))``, or ``(gain p + base)^degree``.

    Attributes:
        landmarks: Panels or, for a fast transform, seeds of ``rows`` landmarks each.
        degree: Of the polynomial, or ``GAUSSIAN``.
        sparse: Whether to skip the columns in which a tile of rows equals the centre.
    """

    normalized: np.ndarray
    normalize_origins: np.ndarray
    centres: np.ndarray
    landmarks: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    rows: int
    degree: int
    sparse: bool


class FusedPlan(NamedTuple):
    tree: Tree
    leaves: Leaves
    #: The code of the fast transform; None for dense landmarks.
    transform: int | None
    #: For each leaf, whether ``p - base - ‖y‖²/2`` would cancel, and is summed from differences. None if for none.
    exact: np.ndarray | None
    width: int

    def beats_blas(self, rows: int) -> bool:
        """Return whether the fused pass is the faster way to score this many rows."""
        is_one_product = self.transform is None and not self.leaves.sparse and len(self.leaves.landmarks) == 1
        return not (is_one_product and self.leaves.landmarks.size >= _BLAS_NUMBERS and rows >= _BLAS_ROWS)

    def margin(self) -> "FusedPlan":
        """Return a plan for the second of two scores minus the first, which is all that a label needs."""
        weights, biases = np.diff(self.leaves.weights, axis=1), np.diff(self.leaves.biases, axis=1)
        return self._replace(leaves=self.leaves._replace(weights=weights, biases=biases))


class _Expert(NamedTuple):
    normalize_origin: Tensor
    centre: Tensor
    landmarks: Tensor
    gains: Tensor
    bases: Tensor
    weights: Tensor
    bias: Tensor
    exact: bool
    form: tuple[int | None, int, int]


def _describe(expert: Any) -> _Expert | None:
    features = expert.features if type(expert) is Readout else None
    if type(features) is not FastNystrom and (type(features) is not Nystrom or features.per_channel):
        return None
    kernel = features.kernel
    if type(kernel) is not Gaussian and type(kernel) is not Polynomial:
        return None
    # The fused pass applies the input transforms itself, so it must know every one of them.
    if any(type(step) is not L2Normalize for step in kernel.transforms):
        return None
    gammas, transform, rows = kernel.gamma.double().expand(features.width), None, 0
    if isinstance(features, Nystrom):
        points = features.transformed_landmarks(features.points.dtype)
        if features.own_bandwidths:
            gammas = gammas * features.log_bandwidths.exp()
        # The median is as good a centre as the mean, and leaves the zeros of sparse rows as they are.
        centre = points.median(0).values * (type(kernel) is Gaussian)
        squares = (points - centre).double().square().sum(1)
        exact = type(kernel) is Gaussian and expansion_cancels((squares * gammas).to(points), 1.0)
        # Differences need no centre, and subtracting one would round the rows.
        centre = centre * (not exact)
        landmarks = points - centre
    else:
        centre, squares, exact = features.origin, features.squares, features.needs_differences
        if features.vectors.shape[1] >= NARROWEST and features.rows > _LEAST_STRUCTURED_ROWS and not exact:
            landmarks, transform, rows = features.vectors, code_of(features.transform), features.rows
        else:
            landmarks = features.explicit_landmarks()
    if isinstance(kernel, Polynomial):
        gains, bases, degree = gammas, torch.full_like(gammas, kernel.offset), kernel.degree
    else:
        gains, bases, degree = 2 / math.log(2) * gammas, squares / 2 * (not exact), GAUSSIAN
    origin, form = kernel.sphere.origin.flatten(), (transform, rows, degree)
    return _Expert(origin, centre, landmarks, gains, bases, expert.weight.T, expert.bias, exact, form)


def _whole(size: int, unit: int) -> int:
    return size + -size % unit


def _stack(tensors: list[Tensor], shape: tuple[int, ...], like: Tensor) -> np.ndarray:
    """Return the tensors as one aligned array, each padded with zeros to ``shape``."""
    result = allocate((len(tensors), *shape), like.numpy().dtype)
    result.fill(0)
    for place, tensor in zip(result, tensors, strict=True):
        place[tuple(map(slice, tensor.shape))] = tensor.numpy()
    return result


def _leaves(experts: list[_Expert], d: int, like: Tensor) -> Leaves:
    origins, centres, landmarks, gains, bases, weights, biases, _, forms = map(list, zip(*experts, strict=True))
    (transform, rows, degree), m = forms[0], _whole(max(map(len, gains)), LANES)
    sparse = False
    if transform is None:
        zeros = np.mean([float((points == 0).float().mean()) for points in landmarks])
        sparse = bool(m >= _LEAST_SPARSE_LANDMARKS and zeros >= _LEAST_ZEROS)
        padded = _stack(landmarks, (_whole(m, PANEL), d), like)
        landmarks = list(torch.from_numpy(padded).unflatten(1, (-1, PANEL)).mT.flatten(2))
    return Leaves(
        np.array([len(origin) > 0 for origin in origins]),
        _stack(origins, (d,), like),
        _stack(centres, (d,), like),
        _stack(landmarks, landmarks[0].shape, like),
        _stack(gains, (m,), like),
        _stack(bases, (m,), like),
        _stack(weights, (len(biases[0]), m), like),
        _stack(biases, biases[0].shape, like),
        rows,
        degree,
        sparse,
    )


def _tree(folded: Folded, width: int, d: int) -> Tree:
    like, scorer = folded.like, _linear_part(folded)
    shift = scale = _stack([like.new_empty(0)], (0,), like)[0]
    if folded.shift is not None or folded.scale is not None:
        shift, scale = np.zeros(d, shift.dtype), np.ones(d, shift.dtype)
        shift[:width] = 0 if folded.shift is None else folded.shift.flatten().numpy()
        scale[:width] = 1 if folded.scale is None else folded.scale.flatten().numpy()
    if not isinstance(scorer, Routed):
        return Tree(shift, scale, shift[:0], _stack([], (d,), like), shift[:0], np.empty((0, 2), np.int64))
    origin, normals = _stack([scorer.origin], (d,), like)[0], _stack(list(scorer.normals), (d,), like)
    return Tree(shift, scale, origin, normals, scorer.offsets.numpy(), scorer.branches.numpy())


def _linear_part(folded: Folded) -> Any:
    """Return the scorer without any link, which the predictor applies afterwards."""
    return folded.scorer.inner if isinstance(folded.scorer, Logged) else folded.scorer


def plan(folded: Folded) -> FusedPlan | None:
    """Return the plan of a head on the CPU, or None unless its experts are all alike and can be fused."""
    scorer = _linear_part(folded)
    modules = list(scorer.experts) if isinstance(scorer, Routed) else [scorer]
    experts = [expert for expert in map(_describe, modules) if expert]
    if len(experts) < len(modules) or len({expert.form for expert in experts}) > 1:
        return None
    width = len(experts[0].centre)
    d = _whole(width, LANES)
    exact = np.array([expert.exact for expert in experts])
    tree, leaves = _tree(folded, width, d), _leaves(experts, d, folded.like)
    return FusedPlan(tree, leaves, experts[0].form[0], exact if exact.any() else None, width)
