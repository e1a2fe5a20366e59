"""Turning scores into probabilities, and judging held-out scores."""

import math

import torch
from torch import Tensor

from nystrom.core.examples import Examples

#: Added to every Brier score, so that a search for relative gains ends once the classes are as good as separated.
BRIER_FLOOR = 0.05
#: The smoothing where no row can be held out, and the temperature is a guess from the training rows themselves.
SEEN_SMOOTHING = 0.01


def sharpness(scores: Tensor, targets: Tensor, weights: Tensor | None = None, smoothing: float | None = None) -> float:
    """Return the inverse temperature that minimises cross-entropy against (n, c) one-hot or soft ``targets``.

    As in Platt's method the targets are smoothed, by default by ``1 / (n + 2)``: a few rows that are all right
    do not prove certainty.
    """
    from scipy.optimize import minimize_scalar

    scores = scores - scores.mean(1, keepdim=True)
    spread = float(scores.square().mean().sqrt())
    if not spread > 0:
        return 1.0
    smoothing = 1 / (len(scores) + 2) if smoothing is None else smoothing
    scores = scores / spread
    expected = (scores * targets).sum(1) * (1 - smoothing)
    share = torch.ones_like(expected) if weights is None else weights

    def cross_entropy(log_factor: float) -> float:
        factor = math.exp(log_factor)
        return float((((scores * factor).logsumexp(1) - factor * expected) * share).double().sum())

    best = minimize_scalar(cross_entropy, bounds=(-3, 5), method="bounded", options={"xatol": 5e-3})
    return math.exp(best.x) / spread


def judge(scores: Tensor, held_out: Examples) -> tuple[Tensor, float]:
    """Return each held-out row's squared error, and the inverse temperature that it was taken at.

    For classes this is the Brier score after calibration, which follows accuracy but moves smoothly.
    """
    targets, weights = held_out.dense_targets().to(scores), held_out.dense_weights().to(scores)
    factor = 1.0
    if held_out.n_classes is not None:
        factor = sharpness(scores, targets, weights)
        scores = (scores * factor).softmax(1)
    errors = ((scores - targets).square().sum(1) + BRIER_FLOOR * (held_out.n_classes is not None)) * weights
    # Ranks that disagreed by a rounding error would take different turns in a search, and then hang.
    return held_out.world.agree((errors.cpu(), factor))
