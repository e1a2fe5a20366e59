"""How a Gaussian process observes each task's targets, and how its mean becomes outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from nystrom.core.threads import one_blas_thread

#: Fits (n, c) targets that have (n,) noise variances, and returns each row's leave-one-out mean and variance.
#: Unless the likelihood ``reweights`` or is asked for rounds, it may return those of the first rows alone.
Solve = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class OutputMap(NamedTuple):
    """``u = f · gain + level``, and then ``max(u, 0)² + offset`` for the outputs that are ``squared``. All are (c,)."""

    gain: Tensor
    level: Tensor
    squared: Tensor
    offset: Tensor

    def __call__(self, means: Tensor) -> Tensor:
        values = means * self.gain + self.level
        return torch.where(self.squared, values.relu().square() + self.offset, values)


class Likelihood(ABC):
    """Some rows' targets and weights.

    Attributes:
        observed: The targets as the process first sees them: centred, and of unit variance.
    """

    observed: Tensor
    #: Whether ``fit`` always solves again, with noises that follow from the last means.
    reweights = False

    def __init__(self, dense: Tensor, weights: Tensor) -> None:
        self.dense, self.weights = dense, weights

    def _mean(self, values: Tensor) -> Tensor:
        weights = self.weights[: len(values)]
        return weights @ values / weights.sum()

    def left_out_loss(self, means: Tensor, rows: Tensor, calibration: Tensor) -> Tensor:
        """Return the loss of the leave-one-out ``means`` of ``rows``. ``calibration`` is c + 1 numbers to train."""
        weights = self.weights[rows] / self.weights[rows].sum()
        return 0.5 * (weights @ (means - self.observed[rows]).square().mean(1) + 1e-8).log()

    @abstractmethod
    def fit(self, solve: Solve, noise: Tensor, rounds: int) -> tuple[Tensor, OutputMap]:
        """Call ``solve`` once, and up to ``rounds`` times more. Return the last leave-one-out means, and their map."""


class GaussianLikelihood(Likelihood):
    """Additive noise. With ``square_root``, targets with a long upper tail are fitted by their roots."""

    def __init__(self, dense: Tensor, weights: Tensor, square_root: bool) -> None:
        super().__init__(dense, weights)
        centred = dense - self._mean(dense)
        spread = self._mean(centred.square()).sqrt()
        self.squared = (self._mean(centred**3) > spread**3) & square_root
        self.origin = dense.amin(0) - 0.1 * spread
        values = torch.where(self.squared, (dense - self.origin).sqrt(), dense)
        self.level = self._mean(values)
        self.gain = self._mean((values - self.level).square()).sqrt().clamp(min=1e-12)
        self.observed = (values - self.level) / self.gain

    def fit(self, solve: Solve, noise: Tensor, rounds: int) -> tuple[Tensor, OutputMap]:
        means, _ = solve(self.observed, noise / self.weights)
        # The square of a mean root falls short of the mean by the root's variance.
        variance = self._mean(((means - self.observed[: len(means)]) * self.gain).square())
        return means, OutputMap(self.gain, self.level, self.squared, self.origin + variance)


class SoftmaxLikelihood(Likelihood):
    """Classes: first least squares on the labels, then rounds of expectation propagation on the logits."""

    #: The logits' factor at which metric learning starts, and their variance before the first round.
    FIRST_GAIN, FIRST_VARIANCE = 1.5, 0.3
    #: A gain and a few levels need no more rows than this.
    CALIBRATED_ROWS = 50_000

    def __init__(self, dense: Tensor, weights: Tensor) -> None:
        super().__init__(dense, weights)
        centred = dense - self._mean(dense)
        self.observed = centred / self._mean(centred.square()).mean().sqrt().clamp(min=1e-12)

    def left_out_loss(self, means: Tensor, rows: Tensor, calibration: Tensor) -> Tensor:
        logits = means * (self.FIRST_GAIN * calibration[0].exp()) + calibration[1:]
        weights = self.weights[rows] / self.weights[rows].sum()
        return weights @ cross_entropy(logits, self.dense[rows], reduction="none")

    def fit(self, solve: Solve, noise: Tensor, rounds: int) -> tuple[Tensor, OutputMap]:
        means, _ = solve(self.observed, noise / self.weights)
        outputs = self._calibrated(means)
        if not rounds:
            return means, outputs
        # The prior on the logits is the kernel times the square of the gain.
        prior = outputs.gain[0] ** 2
        means = outputs(means)
        variances = torch.full_like(self.weights, self.FIRST_VARIANCE)
        for _ in range(rounds):
            targets, site_noise = self._sites(means, variances)
            means, variances = solve(targets, site_noise / self.weights / prior)
            variances = variances * prior
        return means, self._calibrated(means)

    def _sites(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Gaussian observation and noise that stand in for each label, given its left-out logits.

        A row has one noise for all classes, so that one solve serves them all.
        """
        shrinkage = (1 + math.pi / 4 * variances[:, None]).rsqrt()
        expected = (means * shrinkage).softmax(1)
        curvature = (2 * (expected * (1 - expected)).amax(1, keepdim=True)).clamp(min=2e-3) * shrinkage**2
        return means + (self.dense - expected) * shrinkage / curvature, 1 / curvature[:, 0] - variances

    def _calibrated(self, means: Tensor) -> OutputMap:
        """Fit one gain and a level for each class to leave-one-out means, under a standard normal prior."""
        # Importing torch's own L-BFGS takes longer than a small fit does.
        from scipy.optimize import minimize

        rows = slice(0, len(means), math.ceil(len(means) / self.CALIBRATED_ROWS))
        means, dense, weights = means[rows], self.dense[rows], self.weights[rows]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = means.new_tensor(values)
            scaled = means * point[0].exp()
            logs = (scaled + point[1:]).log_softmax(1)
            slopes = logs.exp() - dense
            gradient = torch.cat([(weights @ (slopes * scaled).sum(1))[None], weights @ slopes]) + point
            loss = 0.5 * point.square().sum() - weights @ (logs * dense).sum(1)
            return float(loss / weights.sum()), (gradient / weights.sum()).cpu().double().numpy()

        start = np.zeros(1 + means.shape[1])
        with one_blas_thread():
            point = means.new_tensor(minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 30}).x)
        level = point[1:]
        return OutputMap(
            point[0].exp().expand_as(level), level, torch.zeros_like(level).bool(), torch.zeros_like(level)
        )


class SigmoidLikelihood(Likelihood):
    """Labels of 1 and -1: least squares on each, standardised, and then a logistic fit to its leave-one-out means."""

    #: The most Newton steps, and the precision of the priors that keep a rare label's gain and level near their start.
    STEPS, PRIOR = 12, 1.0

    def __init__(self, dense: Tensor, weights: Tensor) -> None:
        super().__init__(dense, weights)
        self.present, total = (dense + 1) / 2, weights.sum()
        rates = (self._mean(self.present) * total + 0.5) / (total + 1)
        self.observed, self.prior_logits = (self.present - rates) / (rates * (1 - rates)).sqrt(), rates.logit()

    def left_out_loss(self, means: Tensor, rows: Tensor, calibration: Tensor) -> Tensor:
        logits = means * (2 * calibration[0].exp()) + self.prior_logits + calibration[1:]
        losses = binary_cross_entropy_with_logits(logits, self.present[rows], reduction="none").sum(1)
        return self.weights[rows] @ losses / self.weights[rows].sum()

    def fit(self, solve: Solve, noise: Tensor, rounds: int) -> tuple[Tensor, OutputMap]:
        means, _ = solve(self.observed, noise / self.weights)
        x = torch.stack([means.T, torch.ones_like(means.T)], 2)
        start = torch.stack([torch.full_like(self.prior_logits, 2.0), self.prior_logits], 1)[:, :, None]
        point = start * start.new_tensor([[0.0], [1.0]])
        present, weights = self.present[: len(means)].T[:, :, None], self.weights[: len(means), None]
        prior = self.PRIOR * torch.eye(2).to(x)
        for _ in range(self.STEPS):
            probabilities = (x @ point).sigmoid()
            gradient = x.mT @ ((probabilities - present) * weights)
            hessian = x.mT @ (x * probabilities * (1 - probabilities) * weights) + prior
            point = point - torch.linalg.solve(hessian, gradient + self.PRIOR * (point - start)).clamp(-1, 1)
        gain, level = point[:, :, 0].T
        return means, OutputMap(gain, level, torch.zeros_like(level).bool(), torch.zeros_like(level))
