"""Any number of labels a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nystrom.core.errors import InputError
from nystrom.core.exhibits import Exhibit, Sheet
from nystrom.core.output_table import OutputTable
from nystrom.tasks.base import Scorer, Scores, Task
from nystrom.tasks.class_diagnostics import reliability, share
from nystrom.tasks.classification import Classification
from nystrom.tasks.likelihoods import Likelihood, SigmoidLikelihood

#: Beyond this no logit says anything in float32.
LARGEST_LOGIT = 30.0
#: F1 is best at half its own value, so a label that cannot be learnt would be given to nearly every row.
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
    has_spread = has_margins = follows_trends = log_outputs = False
    predictor_method = "scores"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def require_classes(self, what: str) -> NoReturn:
        raise InputError(f"{what} needs one class a row, but the task is multilabel. Leave it out.")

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

    def named_outputs(self) -> dict[int, str]:
        return dict(enumerate(map(str, self.classes)))

    def check_request(self, *, probabilities: bool, threshold: float | None) -> None:
        _ONE_LABEL.check_request(probabilities=probabilities, threshold=threshold)

    def answer(self, outputs: Tensor, threshold: float | None = None) -> OutputTable:
        predicted, confidences = self.decode(outputs, threshold)
        columns = {"prediction": self.values(predicted), "confidence": [f"{each:.6f}" for each in confidences.tolist()]}
        return OutputTable(columns, ["confidence"])

    def describe_threshold(self, threshold: float) -> str:
        return f"Each label is predicted where its probability is {threshold} or more."

    def parse(self, predictions: Sequence[str]) -> list[Any]:
        return list(predictions)

    def strength(self, outputs: Tensor, predicted: Tensor) -> Tensor:
        return outputs.sigmoid()

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A set holds the truth if it has every true label."""
        return torch.where(targets > 0, -outputs, -LARGEST_LOGIT).amax(1, keepdim=True)

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        return {"set": -outputs <= radius}

    def describe_region(self, region: Mapping[str, Tensor]) -> OutputTable:
        return OutputTable({"set": self.values(region["set"])})

    def measure(self, metric: str, outputs: Tensor, targets: Tensor) -> float:
        from sklearn.metrics import average_precision_score, roc_auc_score

        truth, found, outputs = targets > 0, self._present(outputs), outputs.double()
        if metric in ("auc", "average_precision"):
            varied, ranking = (
                truth.any(0) & ~truth.all(0),
                roc_auc_score if metric == "auc" else average_precision_score,
            )
            return (
                float(ranking(truth[:, varied].squeeze(1), outputs[:, varied].squeeze(1))) if varied.any() else math.nan
            )
        twice_right, sizes = 2 * (truth & found).sum(0), truth.sum(0) + found.sum(0)
        values = {
            "macro_f1": (twice_right / sizes).nanmean(),
            "micro_f1": twice_right.sum() / sizes.sum(),
            "accuracy": (truth == found).all(1).double().mean(),
            "loss": self.losses(outputs, targets).mean(),
            "brier": (outputs.sigmoid() - truth.double()).square().mean(),
        }
        return float(values[metric])

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        metrics = {name: self.measure(name, outputs, targets) for name in self.directions}
        briers = (outputs.double().sigmoid() - (targets > 0).double()).square().mean(1)
        metrics |= {"brier": float((briers * weights).sum() / weights.double().sum()), "samples": len(targets)}
        return Scores({name: value for name, value in metrics.items() if not math.isnan(value)})

    def headline(self, *, balanced: bool = False) -> str:
        return "macro_f1"

    def tune_thresholds(self, metric: str | None, outputs: Tensor, dense: Tensor) -> list[float]:
        """Maximise each label's F1, or that of all together. A half is best for getting whole rows right."""
        if metric == "accuracy":
            return []
        chances = outputs.double().sigmoid()
        # Half of each row's truth is its own probability, which steadies the choice for a rare label.
        truth = (chances + (dense + 1) / 2) / 2
        if metric == "micro_f1":
            chances, truth = chances.reshape(-1, 1), truth.reshape(-1, 1)
        ordered, order = chances.sort(0, descending=True)
        f1 = truth.gather(0, order).cumsum(0) / (truth.sum(0) + torch.arange(1, len(truth) + 1)[:, None])
        best, lower = f1.argmax(0, keepdim=True), torch.cat([ordered[1:], ordered[-1:] * 0])
        return ((ordered + lower) / 2).gather(0, best)[0].clamp(min=LEAST_THRESHOLD).expand(self.n_outputs).tolist()

    def baseline(self, targets: Tensor) -> Tensor:
        return (((targets > 0).sum(0) + 0.5) / (len(targets) + 1)).logit()

    def boosted_trees(self, x: Tensor, targets: Tensor, weights: Tensor | None, **options: Any) -> Scorer:
        each = [_ONE_LABEL.boosted_trees(x, (column > 0).long(), weights, **options) for column in targets.T]
        return lambda rows: torch.cat([trees(rows).diff(dim=1) for trees in each], 1)

    def diagnose(self, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
        truth, found = targets > 0, self._present(outputs)
        counts = zip(*(mask.sum(0).tolist() for mask in (truth & found, truth, found)), strict=True)
        rows = [
            [
                str(name),
                f"{true:,}",
                f"{limit:.2f}",
                share(right, guessed),
                share(right, true),
                share(2 * right, true + guessed),
            ]
            for name, limit, (right, true, guessed) in zip(
                self.classes, self.thresholds or [0.5] * self.n_outputs, counts, strict=True
            )
        ]
        by_label = Sheet("Labels", ["Label", "Rows", "Threshold", "Precision", "Recall", "F1"], rows)
        return [by_label, reliability(outputs.sigmoid().flatten().numpy(), truth.flatten().numpy(), "Probability")]


def _paired(scores: Tensor) -> Tensor:
    """Return every logit as the two of a binary choice."""
    return torch.stack([-scores.flatten(), scores.flatten()], 1) / 2
