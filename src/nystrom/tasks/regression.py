"""One or more quantities a row."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.tasks.base import PerClass, Scores, Task
from nystrom.tasks.likelihoods import GaussianLikelihood, Likelihood

#: A target is wild at this many times the distance from the median within which all but this share of rows lie.
WILD_FACTOR, WILD_SHARE = 5, 0.005


@dataclass(frozen=True)
class Regression(Task):
    """Outputs and targets are (n, c) numbers in the user's units. Heads are fitted to them standardised."""

    n_targets: int

    name = "regression"
    monitor = "loss"
    has_margins = False
    prefers_unit_length = False
    follows_trends = True
    log_outputs = False
    predictor_method = "scores"

    @property
    def n_outputs(self) -> int:
        return self.n_targets

    def dense(self, targets: Tensor) -> Tensor:
        return targets

    def strata(self, targets: Tensor) -> Tensor:
        return torch.zeros(len(targets), dtype=torch.long)

    def wild_rows(self, targets: Tensor) -> Tensor:
        deviations = (targets - targets.median(0).values).abs()
        ordinary = deviations.kthvalue(max(1, len(targets) - 1 - int(WILD_SHARE * len(targets))), 0).values
        return ((deviations > WILD_FACTOR * ordinary) & (ordinary > 0)).any(1)

    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        values = targets.to(like)
        spread = values.std(0, correction=0)
        return torch.where(spread > 0, spread, 1.0), values.mean(0)

    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return ((values.to(scale) - shift) / scale).to(values.device)

    def require_classes(self, what: str) -> NoReturn:
        raise InputError(f"{what} needs classes, but the task is regression. Leave it out.")

    def class_weights(self, class_weight: PerClass, targets: Tensor) -> NoReturn:
        self.require_classes("class_weight")

    def class_shares(self, class_prior: PerClass) -> NoReturn:
        self.require_classes("class_prior")

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square().mean(1)

    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        return GaussianLikelihood(dense, weights, square_root)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs

    def inverse_temperature(
        self, scores: Tensor, dense: Tensor, weights: Tensor | None = None, smoothing: float | None = None
    ) -> float:
        return 1.0

    def uncertainties(self, outputs: Tensor) -> Tensor:
        return outputs.new_ones(len(outputs))

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, outputs.new_full((len(outputs),), torch.nan)

    def values(self, targets: Tensor) -> list[Any]:
        return targets.squeeze(1).tolist()

    def describe(self, targets: Tensor) -> list[str]:
        # NumPy prints the shortest text that gives the same float32, here without an exponent.
        return [" ".join(np.format_float_positional(value, trim="0") for value in row) for row in targets.numpy()]

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        from torchmetrics.functional import mean_squared_error

        targets = targets.double()
        errors = mean_squared_error(outputs.double(), targets, num_outputs=self.n_targets)
        # torchmetrics' own R² refuses a single row, and takes any variation under 1e-4 for none.
        variation = targets.var(0, correction=0)
        explained = torch.where(variation > 0, 1 - errors / variation, (errors == 0).double())
        loss = float((self.losses(outputs.double(), targets) * weights).sum() / weights.double().sum())
        rmse = float(errors.mean()) ** 0.5
        return Scores({"rmse": rmse, "r2": float(explained.mean()), "loss": loss, "samples": len(targets)})

    def headline(self, *, balanced: bool = False) -> str:
        return "r2"
