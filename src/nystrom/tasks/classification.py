"""One class a row."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.core.exhibits import Exhibit
from nystrom.core.output_table import OutputTable, are_plain_numbers
from nystrom.tasks import class_diagnostics, class_metrics
from nystrom.tasks.base import PerClass, Scorer, Scores, Task
from nystrom.tasks.likelihoods import Likelihood, SoftmaxLikelihood

#: Added to every held-out error, so that a search for relative gains ends once the classes are as good as separated.
BRIER_FLOOR = 0.05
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
    has_spread = False
    monitor = "brier"
    has_margins = True
    spreads_labels = True
    prefers_unit_length = True
    follows_trends = False
    log_outputs = True
    predictor_method = "labels"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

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

    def named_outputs(self) -> dict[int, str]:
        return {
            each: str(self.classes[each])
            for each in ([self.positive] if self.n_outputs == 2 else range(self.n_outputs))
        }

    def check_request(self, *, probabilities: bool, threshold: float | None) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"threshold is {threshold}. Give a probability from 0 to 1, such as 0.3.")

    def answer(self, outputs: Tensor, threshold: float | None = None) -> OutputTable:
        """Of two classes the positive one is chosen from ``threshold`` up. Of more, none is chosen below it."""
        predicted, confidences = self.decode(outputs)
        if threshold is not None and self.n_outputs == 2:
            shares = self.link(outputs)
            predicted = torch.where(shares[:, self.positive] >= threshold, self.positive, 1 - self.positive)
            confidences, threshold = shares.gather(1, predicted[:, None])[:, 0], None
        pairs = zip(self.describe(predicted), confidences.tolist(), strict=True)
        columns = {
            "prediction": [name if confidence >= (threshold or 0) else "" for name, confidence in pairs],
            "confidence": [f"{confidence:.6f}" for confidence in confidences.tolist()],
        }
        return OutputTable(columns, list(columns) if are_plain_numbers(map(str, self.classes)) else ["confidence"])

    def describe_threshold(self, threshold: float) -> str:
        if self.n_outputs == 2:
            return f"{self.classes[self.positive]!r} is predicted where its probability is {threshold} or more."
        return f"The prediction is left empty where its confidence is below {threshold}."

    def parse(self, predictions: Sequence[str]) -> list[Any]:
        return list(map({str(name): name for name in self.classes}.get, predictions))

    def strength(self, outputs: Tensor, predicted: Tensor) -> Tensor:
        # Log odds, because a probability near 1 hardly moves.
        chosen = predicted[:, None]
        return outputs.gather(1, chosen) - outputs.scatter(1, chosen, -math.inf).logsumexp(1, keepdim=True)

    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._surprise(outputs).gather(1, self.strata(targets)[:, None])

    def _surprise(self, outputs: Tensor) -> Tensor:
        """Return each class's log odds against. They are in the order of ``1 - p``, which float32 rounds to 0 or 1."""
        logs = outputs.log_softmax(1)
        best = logs.topk(2).values
        others = (logs - best[:, 1:]).clamp(max=0).exp().sum(1, keepdim=True) - 1
        against = torch.where(logs > best[:, 1:], best[:, 1:] + others.log(), (1 - logs.exp()).log())
        return against - logs

    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        return {"set": self._surprise(outputs) <= radius}

    def describe_region(self, region: Mapping[str, Tensor]) -> OutputTable:
        names = list(map(str, self.classes))
        return OutputTable({"set": ["|".join(compress(names, row)) for row in region["set"].tolist()]})

    def measure(self, metric: str, outputs: Tensor, targets: Tensor) -> float:
        return float(class_metrics.METRICS[metric](outputs.double(), targets, self.positive))

    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        metrics = {name: self.measure(name, outputs, targets) for name in class_metrics.METRICS}
        brier = class_metrics.brier_scores(outputs.double(), targets)
        metrics |= {"brier": float((brier * weights).sum() / weights.double().sum()), "samples": len(targets)}
        undefined = ("auc", "average_precision") if math.isnan(metrics["auc"]) else ()
        defined = {name: value for name, value in metrics.items() if name not in undefined}
        return Scores(defined, class_metrics.confusion(outputs, targets))

    def shift_for(self, metric: str, outputs: Tensor, dense: Tensor) -> Tensor | None:
        """Equal priors are best for balanced accuracy. For macro F1 the way towards them is searched."""
        if metric not in ("balanced_accuracy", "macro_f1"):
            return None
        levelling = -(self.link(outputs).sum(0) + 1).log()
        shares = [1.0] if metric == "balanced_accuracy" else [0.0, 0.25, 0.5, 0.75, 1.0]
        best = max(shares, key=lambda share: self.measure(metric, outputs + share * levelling, self.strata(dense)))
        return best * (levelling - levelling.mean())

    def baseline(self, targets: Tensor) -> Tensor:
        counts = self.strata(targets).bincount(minlength=self.n_outputs) + 0.5
        return (counts / counts.sum()).log()

    def headline(self, *, balanced: bool = False) -> str:
        return "balanced_accuracy" if balanced else "accuracy"

    def boosted_trees(self, x: Tensor, targets: Tensor, weights: Tensor | None, **options: Any) -> Scorer:
        from sklearn.ensemble import HistGradientBoostingClassifier

        # Its early stopping holds rows out of every class, and refuses a class of one row.
        options["early_stopping"] = False if 1 in targets.bincount() else "auto"
        trees = HistGradientBoostingClassifier(**options).fit(x, targets, sample_weight=weights)

        def outputs(rows: Tensor) -> Tensor:
            shares = torch.zeros(len(rows), self.n_outputs)
            shares[:, trees.classes_] = torch.from_numpy(trees.predict_proba(rows)).float()
            return shares.clamp(min=1e-9).log()

        return outputs

    def diagnose(self, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
        names = list(map(str, self.classes))
        return class_diagnostics.diagnose(self.link(outputs.double()).numpy(), targets.numpy(), names, self.positive)
