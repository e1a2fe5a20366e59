"""Counts and amounts, whose variance grows with their mean: the Poisson, gamma and Tweedie objectives."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from nystrom.tasks.base import Scores, column_means, weighted_mean
from nystrom.tasks.likelihoods import Likelihood, OutputMap, Solve
from nystrom.tasks.regression import Regression

Objective = Literal["squared_error", "poisson", "gamma", "tweedie"]
#: The variance is the mean to this power.
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
#: An output is cut to this size, so that its mean stays finite and above zero in float32.
MOST_LOG = 80.0


@dataclass(frozen=True)
class Tweedie(Regression):
    """Outputs are the logarithms of the means, and the loss is the deviance. Heads are fitted to targets of mean 1."""

    power: float = 1.5

    directions: ClassVar[dict[str, int]] = {"deviance": -1, **Regression.directions}
    # On the log scale a straight line beyond the data would grow exponentially.
    follows_trends = False
    # Each round of reweighting passes a row's target on to its neighbours' working targets, and so back to itself.
    flatters_leave_one_out = True

    def outlier_mask(self, targets: Tensor) -> Tensor:
        # A rare large amount is what such a model is for.
        return targets.new_zeros(len(targets)).bool()

    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        shift = self.baseline(targets).to(like)
        return torch.ones_like(shift), shift

    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return (values.to(shift) / shift.exp()).to(values.device)

    def standardize_outputs(self, outputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return outputs - shift

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(-MOST_LOG, MOST_LOG).exp()

    def baseline(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        # A fold or a leaf may hold only zeros.
        return column_means(targets, weights).clamp(min=1e-12).log().float()

    def deviances(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each target's unit deviance, which is 0 where the mean equals it."""
        means, power = self.link(outputs), self.power
        if power == 1:
            return 2 * (torch.xlogy(targets, targets) - targets * means.log() - targets + means)
        if power == 2:
            return 2 * (means.log() - targets.log() + targets / means - 1)
        saturated = targets ** (2 - power) / ((1 - power) * (2 - power))
        return 2 * (saturated - targets * means ** (1 - power) / (1 - power) + means ** (2 - power) / (2 - power))

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.deviances(scores, targets).mean(1)

    def residuals(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return (self.link(outputs) - dense).sign() * self.deviances(outputs, dense).relu().sqrt()

    def rates(self, targets: Tensor, exposures: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, 1) targets for one unit of exposure, and the (n,) weights that keep their deviance."""
        return targets / exposures, exposures[:, 0] ** (2 - self.power)

    def working_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, 1) targets and (n,) weights whose least squares is a step of Fisher scoring."""
        means = self.link(outputs)
        return outputs + targets / means - 1, means[:, 0] ** (2 - self.power)

    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        return TweedieLikelihood(dense, weights, self)

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor, loss_weights: Tensor | None = None) -> Scores:
        metrics = super().score(outputs, targets, weights).metrics
        return Scores({"deviance": metrics["loss"], **metrics})


class TweedieLikelihood(Likelihood):
    """First least squares on a Box-Cox transform that evens out the variance, then rounds of Fisher scoring."""

    reweights = True
    ROUNDS, CALIBRATION_STEPS = 2, 25

    def __init__(self, dense: Tensor, weights: Tensor, task: Tweedie) -> None:
        super().__init__(dense, weights)
        self.task, exponent = task, 1 - task.power / 2
        values = dense**exponent if exponent else dense.log()
        centred = values - self._mean(values)
        self.observed = centred / self._mean(centred.square()).sqrt().clamp(min=1e-12)

    def fit(self, solve: Solve, noise: Tensor, rounds: int) -> tuple[Tensor, OutputMap]:
        means, _ = solve(self.observed, noise / self.weights)
        outputs = self._calibrated(means)
        for _ in range(self.ROUNDS):
            logs = outputs(means)
            targets, precisions = self.task.working_targets(logs, self.dense)
            # A step up would pass the target's own logarithm. It ends there, with a weight that keeps its gradient.
            steps = targets - logs
            factors = torch.where(steps > 1e-3, steps / steps.log1p(), 1.0)
            targets, precisions = logs + steps / factors, precisions * factors[:, 0] * self.weights
            # The kernel was learned for a ratio of signal to noise, which the mean precision keeps.
            level = precisions @ targets / precisions.sum()
            means, _ = solve(targets - level, noise * precisions.mean() / precisions.clamp(min=1e-6))
            outputs = self._calibrated(means)
        return means, outputs

    def _calibrated(self, means: Tensor) -> OutputMap:
        """Fit a gain and a level to leave-one-out means. The gain is not negative: that would only mirror noise."""
        x, dense, weights = torch.cat([means, torch.ones_like(means)], 1).double(), self.dense.double(), self.weights
        flat = torch.cat([x.new_zeros(1), self._mean(self.dense).double().clamp(min=1e-12).log()])[:, None]

        def loss(point: Tensor) -> float:
            return weighted_mean(self.task.losses(x @ point, dense), weights)

        point, share = flat, 1.0
        for _ in range(self.CALIBRATION_STEPS):
            targets, precisions = self.task.working_targets(x @ point, dense)
            weighted = x.T * (precisions * weights)
            system = weighted @ x + 1e-9 * torch.eye(2).to(x)
            trial = point.lerp(torch.linalg.solve(system, weighted @ targets), share)
            point, share = (trial, 1.0) if loss(trial) <= loss(point) else (point, share / 4)
        gain, level = (point if point[0] > 0 else flat).to(means)
        return OutputMap(gain, level, torch.zeros_like(level).bool(), torch.zeros_like(level))
