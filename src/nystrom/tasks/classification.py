"""One class a row."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.tasks.base import PerClass, Scores, Task
from nystrom.tasks.likelihoods import Likelihood, SoftmaxLikelihood

#: Added to every held-out error, so that a search for relative gains ends once the classes are as good as separated.
BRIER_FLOOR = 0.05
CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Classification(Task):
    """Outputs are logits. Targets are class indices (n,), or soft labels (n, c)."""

    classes: tuple[Any, ...]

    name = "classification"
    monitor = "brier"
    has_margins = True
    prefers_unit_length = True
    follows_trends = False
    log_outputs = True
    predictor_method = "labels"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def dense(self, targets: Tensor) -> Tensor:
        return one_hot(targets, self.n_outputs) if targets.ndim == 1 else targets

    def strata(self, targets: Tensor) -> Tensor:
        return targets if targets.ndim == 1 else targets.argmax(1)

    def are_labels(self, targets: Tensor) -> bool:
        return targets.ndim == 1

    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        return like.new_ones(self.n_outputs), like.new_zeros(self.n_outputs)

    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        # The scale is the inverse temperature, which belongs in the cross-entropy.
        return values

    def require_classes(self, what: str) -> None:
        pass

    def class_weights(self, class_weight: PerClass, targets: Tensor) -> list[float]:
        counts = torch.bincount(self.strata(targets), minlength=self.n_outputs)
        balanced = len(targets) / (counts.count_nonzero() * counts.clamp(min=1))
        return self._one_a_class("class_weight", class_weight, {"balanced": balanced.tolist()})

    def class_shares(self, class_prior: PerClass) -> Tensor:
        shares = self._one_a_class("class_prior", class_prior, {"uniform": [1.0] * self.n_outputs})
        return torch.tensor([share / max(shares) for share in shares], dtype=torch.float32).clamp(min=1e-9)

    def _one_a_class(self, name: str, given: PerClass, presets: dict[str, list[float]]) -> list[float]:
        if isinstance(given, str):
            check_choice(name, given, presets)
            return presets[given]
        values = list(given) if isinstance(given, Iterable) else []
        if len(values) != self.n_outputs or None in values:
            raise InputError(
                f"{name} is {given!r}. Give {next(iter(presets))!r}, or one number a class: {self.n_outputs}."
            )
        for value in values:
            check_positive(f"A value in {name}", value)
        return values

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
        share = torch.ones_like(expected) if weights is None else weights

        def total_loss(log_factor: float) -> float:
            factor = math.exp(log_factor)
            return float((((scores * factor).logsumexp(1) - factor * expected) * share).double().sum())

        best = minimize_scalar(total_loss, bounds=(-3, 5), method="bounded", options={"xatol": 5e-3})
        return math.exp(best.x) / spread

    def held_out_errors(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return super().held_out_errors(outputs, dense) + BRIER_FLOOR

    def uncertainties(self, outputs: Tensor) -> Tensor:
        # One less the margin between the two likeliest classes, but never zero: a sure head may be wrong.
        best = pad(self.link(outputs.float()), (0, 1)).topk(2).values
        return 1.05 - (best[:, 0] - best[:, 1])

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.argmax(1), self.link(outputs).amax(1)

    def values(self, targets: Tensor) -> list[Any]:
        return [self.classes[index] for index in self.strata(targets).tolist()]

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        from torchmetrics.functional import classification as standard

        logits, count = outputs.double(), self.n_outputs
        probabilities, predicted = self.link(logits), logits.argmax(1)
        confusion = standard.multiclass_confusion_matrix(predicted, targets, count)
        recalls = standard.multiclass_recall(predicted, targets, count, average="none")
        brier = super().held_out_errors(logits, self.dense(targets))
        metrics = {
            "accuracy": confusion.trace().double() / len(targets),
            "balanced_accuracy": recalls[confusion.sum(1) > 0].mean(),
            "macro_f1": standard.multiclass_f1_score(predicted, targets, count),
            "loss": self.losses(logits, targets).mean(),
            "brier": (brier * weights).sum() / weights.double().sum(),
            "calibration_error": standard.multiclass_calibration_error(probabilities, targets, count, CALIBRATION_BINS),
        }
        return Scores({**{name: float(value) for name, value in metrics.items()}, "samples": len(targets)}, confusion)

    def headline(self, *, balanced: bool = False) -> str:
        return "balanced_accuracy" if balanced else "accuracy"
