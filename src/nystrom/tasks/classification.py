"""One class a row."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from nystrom.tasks.base import Scores, Task, ranking_score, row_weights
from nystrom.tasks.likelihoods import Likelihood, SoftmaxLikelihood

#: Added to every held-out error, so that a search for relative gains ends once the classes are as good as separated.
BRIER_FLOOR = 0.05
CALIBRATION_BINS = 15
#: Of two classes, one with such a name is the positive one.
POSITIVE_NAMES = frozenset(("1", "1.0", "+1", "true", "t", "yes", "y", "positive", "pos"))


@dataclass(frozen=True)
class Classification(Task):
    """Outputs are logits. Targets are class indices (n,), or soft labels (n, c).

    Attributes:
        rarest: The index of the class that had the fewest training rows, if that is known.
    """

    classes: tuple[Any, ...]
    rarest: int | None = field(default=None, compare=False)

    name = "classification"
    directions: ClassVar[dict[str, int]] = {
        **dict.fromkeys(("accuracy", "balanced_accuracy", "macro_f1", "auc", "average_precision"), 1),
        **dict.fromkeys(("loss", "brier"), -1),
    }
    baseline_name = "the majority class"
    monitor = "brier"
    has_margins = True
    spreads_labels = True
    prefers_unit_length = True
    log_outputs = True
    predictor_method = "labels"

    @property
    def positive(self) -> int:
        """The class that a threshold and average precision are about: one named like "yes", or else the rarest."""
        names = [str(name).casefold() for name in self.classes]
        named = [index for index, name in enumerate(names) if name in POSITIVE_NAMES]
        # In 1 and 2, neither means yes.
        if len(named) == 1 and len(names) == 2 and not {"2", "2.0"} & set(names):
            return named[0]
        return len(names) - 1 if self.rarest is None else self.rarest

    def dense(self, targets: Tensor) -> Tensor:
        return one_hot(targets, self.n_outputs) if targets.ndim == 1 else targets

    def strata(self, targets: Tensor) -> Tensor:
        return targets if targets.ndim == 1 else targets.argmax(1)

    def are_labels(self, targets: Tensor) -> bool:
        return targets.ndim == 1

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(scores, targets, reduction="none")

    def margin_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        labels = self.strata(targets)[:, None]
        return (scores - scores.gather(1, labels) + 1).scatter(1, labels, 0.0).amax(1)

    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        return SoftmaxLikelihood(dense, weights)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def inverse_temperature(
        self, scores: Tensor, dense: Tensor, weights: Tensor | None = None, smoothing: float | None = None
    ) -> float:
        """Return the factor that minimises cross-entropy.

        As in Platt's method the targets are smoothed, by default by ``1 / (n + 2)``: a few rows that are all right
        do not prove certainty.
        """
        from scipy.optimize import minimize_scalar

        scores = scores - scores.mean(1, keepdim=True)
        spread = float(scores.double().square().mean().sqrt())
        if not spread > 0:
            return 1.0
        smoothing = 1 / (len(scores) + 2) if smoothing is None else smoothing
        scores = scores / spread
        expected = (scores * dense).sum(1) * (1 - smoothing)
        weights = torch.ones_like(expected) if weights is None else weights

        def total_loss(log_factor: float) -> float:
            factor = math.exp(log_factor)
            return float((((scores * factor).logsumexp(1) - factor * expected) * weights).double().sum())

        best = minimize_scalar(total_loss, bounds=(-3, 5), method="bounded", options={"xatol": 5e-3})
        return math.exp(best.x) / spread

    def held_out_errors(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return super().held_out_errors(outputs, dense) + BRIER_FLOOR

    def uncertainties(self, outputs: Tensor) -> Tensor:
        # One less the margin between the two likeliest classes, but never zero: a sure head may be wrong.
        best = pad(self.link(outputs.float()), (0, 1)).topk(2).values
        return 1.05 - (best[:, 0] - best[:, 1])

    def decode(self, outputs: Tensor, threshold: float | None = None) -> tuple[Tensor, Tensor]:
        probabilities = self.link(outputs)
        predicted = outputs.argmax(1)
        if threshold is not None and self.n_outputs == 2:
            predicted = torch.where(probabilities[:, self.positive] >= threshold, self.positive, 1 - self.positive)
        return predicted, probabilities.gather(1, predicted[:, None])[:, 0]

    def values(self, targets: Tensor) -> list[Any]:
        return [self.classes[index] for index in self.strata(targets).tolist()]

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._log_odds_against(outputs).gather(1, self.strata(targets)[:, None])

    def _log_odds_against(self, outputs: Tensor) -> Tensor:
        """Return each class's log odds against. They are in the order of ``1 - p``, which float32 rounds to 0 or 1."""
        logs = outputs.log_softmax(1)
        best = logs.topk(2).values
        others = (logs - best[:, 1:]).clamp(max=0).exp().sum(1, keepdim=True) - 1
        against = torch.where(logs > best[:, 1:], best[:, 1:] + others.log(), (1 - logs.exp()).log())
        return against - logs

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        return {"set": self._log_odds_against(outputs) <= radius}

    def measure(self, metric: str, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
        outputs = outputs.double()
        weights = row_weights(weights, outputs)
        match metric:
            case "accuracy":
                value = weights[outputs.argmax(1) == targets].sum() / weights.sum()
            case "balanced_accuracy":
                counts = confusion_matrix(outputs, targets, weights)
                value = (counts.diagonal() / counts.sum(1)).nanmean()
            case "macro_f1":
                counts = confusion_matrix(outputs, targets, weights)
                value = (2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))).nanmean()
            case "auc" | "average_precision":
                chosen = [self.positive] if self.n_outputs == 2 else slice(None)
                return ranking_score(metric, self.link(outputs)[:, chosen], self.dense(targets)[:, chosen] > 0, weights)
            case "loss":
                value = (self.losses(outputs, targets) * weights).mean()
            case "brier":
                value = ((self.link(outputs) - self.dense(targets)).square().sum(1) * weights).mean()
            case "calibration_error":
                predicted, confidences = self.decode(outputs)
                bins = (confidences.nan_to_num() * CALIBRATION_BINS).long()
                gaps = confidences - (predicted == targets).double()
                value = bins.bincount(gaps * weights).abs().sum() / len(targets)
        return float(value)

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor, loss_weights: Tensor | None = None) -> Scores:
        names = (*self.directions, "calibration_error")
        metrics = {name: self.measure(name, outputs, targets, weights) for name in names}
        if loss_weights is not None:
            metrics[self.monitor] = self.measure(self.monitor, outputs, targets, loss_weights)
        if math.isnan(metrics["auc"]):
            del metrics["auc"], metrics["average_precision"]
        return Scores(
            {**metrics, "samples": len(targets)},
            confusion_matrix(outputs, targets),
            weighted_confusion=confusion_matrix(outputs, targets, row_weights(weights, outputs)),
        )

    def shift_for(self, metric: str, outputs: Tensor, dense: Tensor) -> Tensor | None:
        """Equal priors are best for balanced accuracy. For macro F1 the way towards them is searched."""
        if metric not in ("balanced_accuracy", "macro_f1"):
            return None
        to_uniform = -(self.link(outputs).sum(0) + 1).log()
        steps = [1.0] if metric == "balanced_accuracy" else [0.0, 0.25, 0.5, 0.75, 1.0]
        best = max(steps, key=lambda step: self.measure(metric, outputs + step * to_uniform, self.strata(dense)))
        return best * (to_uniform - to_uniform.mean())

    def baseline(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        counts = self.strata(targets).bincount(row_weights(weights, targets), self.n_outputs).float() + 0.5
        return (counts / counts.sum()).log()


def confusion_matrix(outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the counts of rows, or the sums of their weights, by true and predicted class."""
    size = outputs.shape[1]
    return (targets * size + outputs.argmax(1)).bincount(weights, size * size).reshape(size, size)
