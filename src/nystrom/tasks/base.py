"""The contract of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from nystrom.tasks.likelihoods import Likelihood

#: A word such as "balanced", or one number for each class in sorted order.
PerClass = str | Sequence[float]


@dataclass(frozen=True)
class Scores:
    """A model's metrics on some rows, by name, and its confusion matrix where there are classes."""

    metrics: dict[str, float]
    confusion: Tensor | None = None

    def named(self, split: str) -> dict[str, float]:
        """Return the metrics under the names that they are logged by, such as "val/accuracy"."""
        return {f"{split}/{name}": value for name, value in self.metrics.items()}


class Task(ABC):
    """What a model's (n, c) outputs mean: their loss, link, held-out error, decoding and metrics.

    Targets come in the task's own form, such as class indices, unless an argument is called ``dense``.
    """

    name: ClassVar[Literal["classification", "regression"]]
    #: The metric, lower being better, by which an epoch is chosen.
    monitor: ClassVar[str]
    #: Whether a loss such as the hinge can separate the targets by a margin.
    has_margins: ClassVar[bool]
    #: Whether a wide row's direction tells more about its target than its length does.
    prefers_unit_length: ClassVar[bool]
    #: Whether outputs should go on along their trend for inputs beyond the training range.
    follows_trends: ClassVar[bool]
    #: Whether outputs are the logarithms of what the link gives, up to a constant.
    log_outputs: ClassVar[bool]
    #: The method of a ``Predictor`` that gives a user's answer at the least cost.
    predictor_method: ClassVar[Literal["labels", "scores"]]
    #: The class names in the order of the outputs; empty for quantities.
    classes: tuple[Any, ...] = ()

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    # Targets

    @abstractmethod
    def dense(self, targets: Tensor) -> Tensor:
        """Return the targets as (n, c) numbers that least squares can fit."""

    @abstractmethod
    def strata(self, targets: Tensor) -> Tensor:
        """Return each row's group, which samples and splits represent evenly: its class, or 0 for all."""

    def are_labels(self, targets: Tensor) -> bool:
        """Return whether each target is one class, and so can be counted."""
        return False

    def wild_rows(self, targets: Tensor) -> Tensor:
        """Return a mask of the rows whose target is so far from all others that it must be a mistake."""
        return targets.new_zeros(len(targets)).bool()

    @abstractmethod
    def units(self, targets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (c,) scale and shift from a head's scores to outputs, with the dtype and device of ``like``."""

    @abstractmethod
    def standardize(self, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """Return targets or outputs in the units in which the loss is taken."""

    @abstractmethod
    def require_classes(self, what: str) -> None:
        """Refuse ``what``, a setting that counts or weighs classes, unless the task has some."""

    @abstractmethod
    def class_weights(self, class_weight: PerClass, targets: Tensor) -> list[float]:
        """Return a weight for each class; "balanced" gives every class the same total among ``targets``."""

    @abstractmethod
    def class_shares(self, class_prior: PerClass) -> Tensor:
        """Return each class's relative frequency; "uniform" makes them equal."""

    # Losses

    @abstractmethod
    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's training loss."""

    def margin_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's hinge loss or, without margins, its usual loss."""
        return self.losses(scores, targets)

    @abstractmethod
    def likelihood(self, dense: Tensor, weights: Tensor, *, square_root: bool = False) -> Likelihood:
        """Return the targets as a Gaussian process observes them; skewed quantities by their ``square_root``."""

    # Outputs

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """Return the dense targets that the outputs expect: probabilities, or the quantities themselves."""

    @abstractmethod
    def inverse_temperature(
        self, scores: Tensor, dense: Tensor, weights: Tensor | None = None, smoothing: float | None = None
    ) -> float:
        """Return the factor that turns scores into calibrated outputs."""

    def held_out_errors(self, outputs: Tensor, dense: Tensor) -> Tensor:
        """Return each row's squared error after the link. For classes it follows accuracy, but moves smoothly."""
        return (self.link(outputs) - dense).square().sum(1)

    @abstractmethod
    def uncertainties(self, outputs: Tensor) -> Tensor:
        """Return how much each row's label is worth having, above zero."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted targets, and each row's confidence, which is NaN where the task has none."""

    @abstractmethod
    def values(self, targets: Tensor) -> list[Any]:
        """Return each row's target as the user would write it in Python."""

    def describe(self, targets: Tensor) -> list[str]:
        """Return each row's target as text."""
        return list(map(str, self.values(targets)))

    # Metrics

    @abstractmethod
    def score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Scores:
        """Return every metric. Only the ``monitor`` may use the weights, so that the others mean what they say."""

    @abstractmethod
    def headline(self, *, balanced: bool = False) -> str:
        """Return the metric, higher being better, that tuning and comparing go by."""
