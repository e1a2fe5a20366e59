"""The contract of a task: the statistics of one kind of target. How answers are shown is no part of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.tasks.likelihoods import Likelihood

#: A word such as "balanced", one number for each class in sorted order, or numbers by class, where 1 is usual.
PerClass = str | Sequence[float] | Mapping[Any, float]
#: Gives the outputs for rows.
Scorer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Scores:
    """A model's metrics on some rows, by name, and its confusion matrix where there are classes."""

    metrics: dict[str, float]
    confusion: Tensor | None = None
    #: Where they are kept, the positions of the rows in their split, in order, and their outputs.
    positions: Tensor | None = None
    outputs: Tensor | None = None
    #: The confusion matrix with each row counted by its weight.
    weighted_confusion: Tensor | None = None

    def named(self, split: str) -> dict[str, float]:
        """Return the metrics under the names that they are logged by, such as "val/accuracy"."""
        return {f"{split}/{name}": value for name, value in self.metrics.items()}

    def recalls(self, classes: Sequence[Any]) -> dict[Any, float]:
        """Return the share of each class's weight that was found, for the classes that have rows."""
        counts = [] if self.weighted_confusion is None else self.weighted_confusion.tolist()
        return {classes[index]: row[index] / sum(row) for index, row in enumerate(counts) if sum(row)}


class Task(ABC):
    """What a model's (n, c) outputs mean: their loss, link, held-out error, decoding and metrics.

    Targets come in the task's own form, such as class indices, unless an argument is called ``dense``.
    """

    name: ClassVar[Literal["classification", "regression", "multilabel"]]
    #: The metrics that can be optimised: 1 where higher is better, and -1 where lower is. The first is the headline.
    directions: ClassVar[dict[str, int]]
    #: The metric by which an epoch is chosen, unless the user names one.
    monitor: ClassVar[str]
    #: What the model that ignores its inputs answers.
    baseline_name: ClassVar[str]
    #: Whether a loss such as the hinge can separate the targets by a margin.
    has_margins: ClassVar[bool] = False
    #: Whether a wide row's direction tells more about its target than its length does.
    prefers_unit_length: ClassVar[bool] = False
    #: Whether outputs should go on along their trend for inputs beyond the training range.
    follows_trends: ClassVar[bool] = False
    #: Whether a row's own target reaches its leave-one-out prediction, so that other rows must score a fit.
    flatters_leave_one_out: ClassVar[bool] = False
    #: Whether outputs are the logarithms of what the link gives, up to a constant.
    log_outputs: ClassVar[bool] = False
    #: Whether errors have a size, which intervals then follow from row to row.
    has_spread: ClassVar[bool] = False
    #: Whether labels can be spread over unlabelled rows.
    spreads_labels: ClassVar[bool] = False
    #: The method of a ``Predictor`` that gives a user's answer at the least cost.
    predictor_method: ClassVar[Literal["labels", "scores"]] = "scores"
    #: The class names in the order of the outputs; empty for regression.
    classes: tuple[Any, ...] = ()

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    # Targets

    def dense(self, targets: Tensor) -> Tensor:
        """Return the targets as (n, c) numbers that least squares can fit."""
        return targets

    def strata(self, targets: Tensor) -> Tensor:
        """Return each row's group, which samples and splits represent evenly: its class, or 0 for all."""
        return torch.zeros(len(targets), dtype=torch.long)

    def are_labels(self, targets: Tensor) -> bool:
        """Return whether each target is one class, and so can be counted."""
        return False

    def outlier_mask(self, targets: Tensor) -> Tensor:
        """Return a mask of the rows whose target is so far from all others that it must be a mistake."""
        return targets.new_zeros(len(targets)).bool()

    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (c,) scale and shift from a head's scores to outputs, with the dtype and device of ``like``."""
        return like.new_ones(self.n_outputs), like.new_zeros(self.n_outputs)

    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """Return targets in the units in which the loss is taken."""
        return values

    def standardize_outputs(self, outputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """Do the same for outputs. A temperature belongs in the loss, and so stays."""
        return self.standardize(outputs, scale, shift)

    def require_classes(self, what: str) -> None:
        """Refuse ``what``, a setting that counts or weighs classes, unless each row has one."""
        if self.name != "classification":
            raise InputError(f"{what} needs classes, one a row, but the task is {self.name}. Leave it out.")

    def class_weights(self, class_weight: PerClass, targets: Tensor) -> list[float]:
        """Return a weight for each class; "balanced" gives every class the same total among ``targets``."""
        self.require_classes("class_weight")
        counts = torch.bincount(self.strata(targets), minlength=self.n_outputs)
        balanced = len(targets) / (counts.count_nonzero() * counts.clamp(min=1))
        return _per_class("class_weight", class_weight, self.classes, "balanced", balanced.tolist())

    def class_shares(self, class_prior: PerClass) -> Tensor:
        """Return each class's relative frequency; "uniform" makes them equal."""
        self.require_classes("class_prior")
        priors = _per_class("class_prior", class_prior, self.classes, "uniform", [1.0] * self.n_outputs)
        return torch.tensor([prior / max(priors) for prior in priors], dtype=torch.float32).clamp(min=1e-9)

    # The loss and its link

    @abstractmethod
    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's training loss."""

    def margin_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's hinge loss or, without margins, its usual loss."""
        return self.losses(scores, targets)

    @abstractmethod
    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        """Return the targets as a Gaussian process observes them; skewed ones by their ``square_root``."""

    def link(self, outputs: Tensor) -> Tensor:
        """Return the dense targets that the outputs expect."""
        return outputs

    def predictive_mean(self, outputs: Tensor) -> Tensor:
        """Return the probabilities of the classes, or the expected regression targets."""
        return self.link(outputs)

    @abstractmethod
    def baseline(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the (c,) outputs of the best model that ignores its inputs."""

    # Held-out rows

    def inverse_temperature(
        self, scores: Tensor, dense: Tensor, weights: Tensor | None = None, smoothing: float | None = None
    ) -> float:
        """Return the factor that turns scores into calibrated outputs."""
        return 1.0

    def residuals(self, outputs: Tensor, dense: Tensor) -> Tensor:
        """Return (n, c) signed errors after the link, whose squares models are chosen and blended by."""
        return self.link(outputs) - dense

    def held_out_errors(self, outputs: Tensor, dense: Tensor) -> Tensor:
        """Return each row's squared error. For classes it follows accuracy, but moves smoothly."""
        return self.residuals(outputs, dense).square().sum(1)

    def shift_for(self, metric: str, outputs: Tensor, dense: Tensor) -> Tensor | None:
        """Return the (c,) shift of calibrated held-out outputs under which ``decode`` suits a metric, if any."""
        return None

    def tune_thresholds(self, metric: str | None, outputs: Tensor, dense: Tensor) -> list[float]:
        """Return the thresholds of a task that has any, from calibrated held-out outputs."""
        return []

    @abstractmethod
    def nonconformity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return (n, k) distances from the outputs to the truth, where k is 1 or the number of targets."""

    @abstractmethod
    def region(self, outputs: Tensor, radius: Tensor) -> dict[str, Tensor]:
        """Return all targets whose ``nonconformity`` is within ``radius``: a ``set``, or ``lower`` and ``upper``."""

    # Decoding

    @abstractmethod
    def decode(self, outputs: Tensor, threshold: float | None = None) -> tuple[Tensor, Tensor]:
        """Return the predicted targets, and each row's confidence, which is NaN where the task has none.

        Args:
            threshold: The probability from which a yes-or-no choice is a yes.
        """

    @abstractmethod
    def values(self, targets: Tensor) -> list[Any]:
        """Return each row's target as the user would write it in Python."""

    def describe(self, targets: Tensor) -> list[str]:
        """Return each row's target as text."""
        return list(map(str, self.values(targets)))

    def uncertainties(self, outputs: Tensor) -> Tensor:
        """Return how much each row's label is worth having, above zero."""
        return outputs.new_ones(len(outputs))

    # Metrics

    @abstractmethod
    def measure(self, metric: str, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
        """Return one of the metrics in ``directions``; NaN if these rows leave it undefined."""

    @abstractmethod
    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor, loss_weights: Tensor | None = None) -> Scores:
        """Return every metric, in which a row of weight 2 counts as two rows.

        Args:
            loss_weights: The weights times those of the classes. Only the ``monitor`` follows them, so that the other
                metrics mean what they say.
        """

    def headline(self, *, balanced: bool = False) -> str:
        """Return the metric that estimates, tuning and comparing go by, unless the user names one."""
        if balanced and "balanced_accuracy" in self.directions:
            return "balanced_accuracy"
        return next(iter(self.directions))

    def choose_metric(self, given: str | None, *, balanced: bool = False) -> str:
        """Return the user's metric, if the task has it, or else the headline."""
        if given is not None:
            check_choice(f"model.metric for {self.name}", given, self.directions)
        return given or self.headline(balanced=balanced)


def weighted_mean(values: Tensor, weights: Tensor) -> float:
    return float((values * weights).sum() / weights.double().sum())


def row_weights(weights: Tensor | None, like: Tensor) -> Tensor:
    """Return float64 weights of mean 1 for the rows of ``like``, on its device. None gives equal ones."""
    if weights is None:
        return like.new_ones(len(like), dtype=torch.float64)
    weights = weights.to(like.device, torch.float64)
    return weights / weights.mean()


def column_means(values: Tensor, weights: Tensor | None) -> Tensor:
    """Return the (c,) weighted means of (n, c) values, in float64."""
    return (values * row_weights(weights, values)[:, None]).mean(0)


def ranking_score(metric: str, outputs: Tensor, truth: Tensor, weights: Tensor) -> float:
    """Return the mean "auc" or "average_precision" of the columns of ``truth`` that some rows have and some lack."""
    # scikit-learn is slow to import, and prediction needs none of it.
    from sklearn.metrics import average_precision_score, roc_auc_score

    varied = truth.any(0) & ~truth.all(0)
    if not varied.any() or outputs.isnan().any():
        return math.nan
    function = roc_auc_score if metric == "auc" else average_precision_score
    truth = truth[:, varied].squeeze(1).cpu()
    outputs = outputs[:, varied].squeeze(1).cpu()
    return float(function(truth, outputs, sample_weight=weights.cpu().numpy()))


def _per_class(
    name: str, given: PerClass, classes: Sequence[Any], preset: str, preset_values: list[float]
) -> list[float]:
    """Return the user's number for each class, or those of the ``preset`` if that is what was given."""
    if isinstance(given, str):
        check_choice(name, given, [preset])
        return preset_values
    if isinstance(given, Mapping):
        by_name = {str(label): value for label, value in given.items()}
        for label in by_name:
            check_choice(f"A class in {name}", label, list(map(str, classes)))
        given = [by_name.get(str(label), 1.0) for label in classes]
    values = list(given) if isinstance(given, Iterable) else []
    if len(values) != len(preset_values) or None in values:
        raise InputError(f"{name} is {given!r}. Give {preset!r}, or one number a class: {len(preset_values)}.")
    for value in values:
        check_positive(f"A value in {name}", value)
    return values
