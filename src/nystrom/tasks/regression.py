"""One or more real-valued targets a row."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from nystrom.tasks.base import Scores, Task, column_means, row_weights, weighted_mean
from nystrom.tasks.likelihoods import GaussianLikelihood, Likelihood

#: A target is an outlier at this many times the distance from the median within which all but this share of rows lie.
OUTLIER_FACTOR, OUTLIER_SHARE = 5, 0.005


@dataclass(frozen=True)
class Regression(Task):
    """Outputs and targets are (n, c) numbers in the user's units. Heads are fitted to them standardised.

    Another distribution is a subclass with its own ``losses``, ``link``, ``units`` and ``baseline``, and for the
    Gaussian process its ``likelihood``. Predictions, intervals and metrics are all taken after the link.

    Attributes:
        names: What several targets are called in their own metrics.
        nonnegative: For each target, whether it was never below zero in training. Its answers then are not either.
    """

    n_targets: int
    names: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    nonnegative: tuple[bool, ...] = field(default=(), kw_only=True, compare=False)

    name = "regression"
    directions: ClassVar[dict[str, int]] = {"r2": 1, "rmse": -1, "mae": -1, "loss": -1}
    baseline_name = "the mean"
    has_spread = True
    monitor = "loss"
    follows_trends = True

    @property
    def n_outputs(self) -> int:
        return self.n_targets

    def outlier_mask(self, targets: Tensor) -> Tensor:
        deviations = (targets - targets.median(0).values).abs()
        ordinary = deviations.kthvalue(max(1, len(targets) - 1 - int(OUTLIER_SHARE * len(targets))), 0).values
        return ((deviations > OUTLIER_FACTOR * ordinary) & (ordinary > 0)).any(1)

    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        values = targets.to(like)
        spread = values.std(0, correction=0)
        return torch.where(spread > 0, spread, 1.0), values.mean(0)

    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return ((values.to(scale) - shift) / scale).to(values.device)

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square().mean(1)

    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        return GaussianLikelihood(dense, weights, square_root)

    def floored(self, values: Tensor) -> Tensor:
        """Return (..., c) values with zero in place of those that a ``nonnegative`` target cannot have."""
        if not any(self.nonnegative):
            return values
        return values.maximum(values.new_tensor([0.0 if floor else -torch.inf for floor in self.nonnegative]))

    def predictive_mean(self, outputs: Tensor) -> Tensor:
        return self.floored(self.link(outputs))

    def decode(self, outputs: Tensor, threshold: float | None = None) -> tuple[Tensor, Tensor]:
        return self.predictive_mean(outputs), outputs.new_full((len(outputs),), torch.nan)

    def values(self, targets: Tensor) -> list[Any]:
        return targets.squeeze(1).tolist()

    def describe(self, targets: Tensor) -> list[str]:
        return [" ".join(map(str, row)) for row in targets.numpy()]

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (self.predictive_mean(outputs) - targets).abs()

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        means = self.predictive_mean(outputs)
        return {"lower": self.floored(means - radius), "upper": means + radius}

    def measure(self, metric: str, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
        return self.score(outputs, targets, row_weights(weights, outputs)).metrics[metric]

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor, loss_weights: Tensor | None = None) -> Scores:
        outputs, targets = outputs.double(), targets.double()
        residuals = self.predictive_mean(outputs) - targets
        errors = column_means(residuals.square(), weights)
        absolute_errors = column_means(residuals.abs(), weights)
        # Measured from one of them, equal targets have a variance of exactly zero under any weights.
        shifted = targets - targets[:1]
        variation = column_means((shifted - column_means(shifted, weights)).square(), weights)
        explained = torch.where(variation > 0, 1 - errors / variation, (errors == 0).double())
        metrics = {
            "rmse": float(errors.mean().sqrt()),
            "mae": float(absolute_errors.mean()),
            "r2": float(explained.mean()),
            "loss": weighted_mean(self.losses(outputs, targets), weights),
        }
        # Targets in different units have no error in common.
        for metric, values in (("rmse", errors.sqrt()), ("mae", absolute_errors), ("r2", explained)):
            metrics |= {f"{metric}/{name}": value for name, value in zip(self.names, values.tolist(), strict=False)}
        return Scores({**metrics, "samples": len(targets)})

    def baseline(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        ordinary = ~self.outlier_mask(targets)
        return column_means(targets[ordinary], row_weights(weights, targets)[ordinary]).float()
