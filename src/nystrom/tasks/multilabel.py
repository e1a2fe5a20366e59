"""Any number of labels a row."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nystrom.tasks.base import Scores, Task, column_means, ranking_score, row_weights
from nystrom.tasks.classification import Classification
from nystrom.tasks.likelihoods import Likelihood, SigmoidLikelihood

#: Beyond this no logit says anything in float32.
LARGEST_LOGIT = 30.0
#: F1 is best at half its own value, so a label that cannot be learned would be given to nearly every row.
LEAST_THRESHOLD = 0.05

_ONE_LABEL = Classification((False, True))


@dataclass(frozen=True)
class MultiLabel(Task):
    """Outputs are one logit a label. Targets are (n, c) of 1 and -1, so that least squares is centred like a logit.

    Attributes:
        thresholds: The probability from which each label is predicted. Left out, a half.
    """

    classes: tuple[Any, ...]
    thresholds: tuple[float, ...] = field(default=(), compare=False)

    name = "multilabel"
    directions: ClassVar[dict[str, int]] = {
        **dict.fromkeys(("macro_f1", "micro_f1", "accuracy", "auc", "average_precision"), 1),
        **dict.fromkeys(("loss", "brier"), -1),
    }
    baseline_name = "the labels' frequency"
    monitor = "brier"
    prefers_unit_length = True

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(scores, (targets.to(scores) + 1) / 2, reduction="none").mean(1)

    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        return SigmoidLikelihood(dense, weights)

    def link(self, outputs: Tensor) -> Tensor:
        return (outputs / 2).tanh()

    def predictive_mean(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def inverse_temperature(
        self, scores: Tensor, dense: Tensor, weights: Tensor | None = None, smoothing: float | None = None
    ) -> float:
        each = None if weights is None else weights.repeat_interleave(self.n_outputs)
        present = (dense.flatten() + 1) / 2
        return _ONE_LABEL.inverse_temperature(_paired(scores), torch.stack([1 - present, present], 1), each, smoothing)

    def uncertainties(self, outputs: Tensor) -> Tensor:
        return 1.05 - self.link(outputs.float()).abs().amin(1)

    def _present(self, outputs: Tensor, threshold: float | None = None) -> Tensor:
        limits = (self.thresholds or 0.5) if threshold is None else threshold
        return outputs.sigmoid() >= outputs.new_tensor(limits)

    def decode(self, outputs: Tensor, threshold: float | None = None) -> tuple[Tensor, Tensor]:
        """The confidence is that of the least certain label."""
        signs = self._present(outputs, threshold).to(outputs) * 2 - 1
        return signs, (outputs * signs).sigmoid().amin(1)

    def values(self, targets: Tensor) -> list[Any]:
        return ["|".join(compress(map(str, self.classes), row)) for row in (targets > 0).tolist()]

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A set holds the truth if it has every true label."""
        return torch.where(targets > 0, -outputs, -LARGEST_LOGIT).amax(1, keepdim=True)

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        return {"set": -outputs <= radius}

    def measure(self, metric: str, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
        weights = row_weights(weights, outputs)
        truth, found = targets > 0, self._present(outputs)
        twice_right = 2 * column_means(truth & found, weights)
        sizes = column_means(truth, weights) + column_means(found, weights)
        match metric:
            case "macro_f1":
                value = (twice_right / sizes).nanmean()
            case "micro_f1":
                value = twice_right.sum() / sizes.sum()
            case "accuracy":
                value = weights[(truth == found).all(1)].sum() / weights.sum()
            case "auc" | "average_precision":
                return ranking_score(metric, outputs.double(), truth, weights)
            case "loss":
                value = (self.losses(outputs.double(), targets) * weights).mean()
            case "brier":
                value = (_brier_scores(outputs, targets) * weights).mean()
        return float(value)

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor, loss_weights: Tensor | None = None) -> Scores:
        metrics = {name: self.measure(name, outputs, targets, weights) for name in self.directions}
        metrics["samples"] = len(targets)
        return Scores({name: value for name, value in metrics.items() if not math.isnan(value)})

    def tune_thresholds(self, metric: str | None, outputs: Tensor, dense: Tensor) -> list[float]:
        """Maximise each label's F1, or that of all together. A half is best for getting whole rows right."""
        if metric == "accuracy":
            return []
        probabilities = outputs.double().sigmoid()
        # Half of each row's truth is its own probability, which steadies the choice for a rare label.
        truth = (probabilities + (dense + 1) / 2) / 2
        if metric == "micro_f1":
            probabilities, truth = probabilities.reshape(-1, 1), truth.reshape(-1, 1)
        ordered, order = probabilities.sort(0, descending=True)
        f1 = truth.gather(0, order).cumsum(0) / (truth.sum(0) + torch.arange(1, len(truth) + 1)[:, None])
        best, lower = f1.argmax(0, keepdim=True), torch.cat([ordered[1:], ordered[-1:] * 0])
        return ((ordered + lower) / 2).gather(0, best)[0].clamp(min=LEAST_THRESHOLD).expand(self.n_outputs).tolist()

    def baseline(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        counts = (column_means(targets > 0, weights) * len(targets)).float()
        return ((counts + 0.5) / (len(targets) + 1)).logit()


def _paired(scores: Tensor) -> Tensor:
    """Return every logit as the two of a binary choice."""
    return torch.stack([-scores.flatten(), scores.flatten()], 1) / 2


def _brier_scores(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.double().sigmoid() - (targets > 0).double()).square().mean(1)
