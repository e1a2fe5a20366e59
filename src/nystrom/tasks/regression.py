"""One or more quantities a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.exhibits import Exhibit
from nystrom.core.output_table import OutputTable, decimals
from nystrom.tasks import quantity_diagnostics
from nystrom.tasks.base import Scorer, Scores, Task
from nystrom.tasks.likelihoods import GaussianLikelihood, Likelihood

#: A target is an outlier at this many times the distance from the median within which all but this share of rows lie.
OUTLIER_FACTOR, OUTLIER_SHARE = 5, 0.005


@dataclass(frozen=True)
class Regression(Task):
    """Outputs and targets are (n, c) numbers in the user's units. Heads are fitted to them standardised."""

    n_targets: int

    name = "regression"
    directions: ClassVar[dict[str, int]] = {"r2": 1, "rmse": -1, "mae": -1, "loss": -1}
    baseline_name = "the mean"
    has_spread = True
    monitor = "loss"
    has_margins = False
    prefers_unit_length = False
    follows_trends = True
    log_outputs = False
    predictor_method = "scores"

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

    def require_classes(self, what: str) -> NoReturn:
        raise InputError(f"{what} needs classes, but the task is regression. Leave it out.")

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
        return list(map(" ".join, zip(*map(decimals, targets.T), strict=True)))

    def check_request(self, *, probabilities: bool, threshold: float | None) -> None:
        if probabilities or threshold is not None:
            raise InputError(
                f"{'probabilities' if probabilities else 'threshold'} needs classes, but the task is regression. "
                "For a range around each prediction, ask for coverage 0.9."
            )

    def answer(self, outputs: Tensor, threshold: float | None = None) -> OutputTable:
        return self._columns({"prediction": outputs}) | OutputTable({"confidence": [""] * len(outputs)}, ["confidence"])

    def _columns(self, values: Mapping[str, Tensor]) -> OutputTable:
        columns = {name: self.describe(each) for name, each in values.items()}
        return OutputTable(columns, list(columns) if self.n_targets == 1 else ())

    def parse(self, predictions: Sequence[str]) -> list[Any]:
        return [float(text) if self.n_targets == 1 else list(map(float, text.split())) for text in predictions]

    def strength(self, outputs: Tensor, predicted: Tensor) -> Tensor:
        return outputs

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).abs()

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        return {"lower": outputs - radius, "upper": outputs + radius}

    def describe_region(self, region: Mapping[str, Tensor]) -> OutputTable:
        return self._columns({name: region[name] for name in ("lower", "upper")})

    def measure(self, metric: str, outputs: Tensor, targets: Tensor) -> float:
        return self.score(outputs, targets, torch.ones(len(targets))).metrics[metric]

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        from torchmetrics.functional import mean_absolute_error, mean_squared_error

        outputs, targets = outputs.double(), targets.double()
        errors = mean_squared_error(outputs, targets, num_outputs=self.n_targets)
        # torchmetrics' own R² refuses a single row, and takes any variation under 1e-4 for none.
        variation = targets.var(0, correction=0)
        metrics = {
            "rmse": errors.mean().sqrt(),
            "mae": mean_absolute_error(outputs.contiguous(), targets.contiguous()),
            "r2": torch.where(variation > 0, 1 - errors / variation, (errors == 0).double()).mean(),
            "loss": (self.losses(outputs, targets) * weights).sum() / weights.double().sum(),
        }
        return Scores({**{name: float(value) for name, value in metrics.items()}, "samples": len(targets)})

    def baseline(self, targets: Tensor) -> Tensor:
        return targets[~self.outlier_mask(targets)].double().mean(0).float()

    def headline(self, *, balanced: bool = False) -> str:
        return "r2"

    def boosted_trees(self, x: Tensor, targets: Tensor, weights: Tensor | None, **options: Any) -> Scorer:
        from sklearn.ensemble import HistGradientBoostingRegressor

        each = [HistGradientBoostingRegressor(**options).fit(x, column, sample_weight=weights) for column in targets.T]
        return lambda rows: torch.stack([torch.from_numpy(trees.predict(rows)) for trees in each], 1).float()

    def diagnose(self, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
        suffixes = [f", target {number + 1}" * (self.n_targets > 1) for number in range(self.n_targets)]
        columns = zip(outputs.double().T.numpy(), targets.double().T.numpy(), suffixes, strict=True)
        return [exhibit for column in columns for exhibit in quantity_diagnostics.diagnose(*column)]
