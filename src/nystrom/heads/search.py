"""Choosing the bandwidth, and whether to normalise, on held-out rows."""

import math

import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.features import FeatureMap, Nystrom
from nystrom.features.whitened import WhitenedMap
from nystrom.kernels import ScaledKernel
from nystrom.kernels.base import SAMPLE_ROWS
from nystrom.ops.linalg import with_jitter
from nystrom.solvers.base import Solution
from nystrom.solvers.reweighted import as_least_squares
from nystrom.solvers.ridge import Ridge
from nystrom.solvers.search import line_search

PILOT_ROWS = 8192
PILOT_LANDMARKS = 1024
DOUBLINGS = 7


def search_kernels(features: FeatureMap, data: Examples) -> None:
    """Settle what the kernels leave open, by ridge fits to a sample. Bandwidths double or halve together."""
    scaled = [kernel for kernel in features.kernels() if isinstance(kernel, ScaledKernel) and kernel.searchable]
    undecided = [kernel for kernel in features.kernels() if kernel.normalize is None and kernel.normalizes]
    if data.backbone_trainable or not data.search_kernels or not (scaled or undecided):
        return
    pilot, sample = as_least_squares(data.at_most(PILOT_ROWS)), data.sample(SAMPLE_ROWS).flatten(1)

    def configure(step: int, normalize: bool, *, whiten: bool) -> None:
        for kernel in {*scaled, *undecided}:
            kernel.adapt(sample, guess=normalize and kernel in undecided)
        for kernel in scaled:
            kernel.log_gamma.add_(step * math.log(2))
        if whiten:
            features.whiten(data)
        data.world.broadcast_state(features)

    def attempt(step: int, normalize: bool = True) -> Solution:
        # A whitened map takes its penalty from the kernel itself, so its W can wait until the end.
        configure(step, normalize, whiten=not isinstance(features, WhitenedMap))
        if isinstance(features, Nystrom) and features.width > PILOT_LANDMARKS:
            return Ridge().solve(*_first_landmarks(features, pilot))
        return Ridge().solve(pilot.mapped(features.columns), features.penalty())

    reach = DOUBLINGS if scaled else 0
    step, best = line_search(attempt, -reach, reach)
    plain = bool(undecided) and best.errors is not None and attempt(step, False).beats(best)
    configure(step, not plain, whiten=True)


def _first_landmarks(features: Nystrom, data: Examples) -> tuple[Examples, Tensor | None]:
    """Return the columns and the penalty of a prefix of the landmarks, which is a stratified sample too."""
    kernel, dtype = features.kernel, features.points.dtype
    exact = features.transformed_landmarks(torch.float64)[:PILOT_LANDMARKS]
    points = features.transformed_landmarks(dtype)[:PILOT_LANDMARKS]
    penalty = with_jitter(kernel.evaluate(exact, exact), dtype) if kernel.positive_definite else None
    return data.mapped(lambda x: kernel.evaluate(kernel.transform(x.flatten(1)), points)), penalty
