"""The contract of a head."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from nystrom.core.errors import InputError
from nystrom.core.folding import frozen_copy, own_method
from nystrom.core.precision import float32_products, full_precision
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.heads.folded import Logged, soft_log
from nystrom.solvers.out_of_fold import OutOfFold, predict_validation
from nystrom.tasks import Task, make_task


class Head(SlotModule, ABC):
    """Features to calibrated logits, or to regression targets: ``scores(x) * output_scale + output_shift``.

    For classes the scale is the inverse temperature. For regression scale and shift undo the standardisation of
    the targets, so that no head has to care about their units.
    """

    output_scale: Tensor
    output_shift: Tensor
    #: If filled, the scores estimate probabilities, and pass ``soft_log`` with this knee before the scale.
    knee: Tensor
    first_slot = "output_scale"

    #: The tasks that the head can learn.
    tasks: ClassVar[tuple[type[Task], ...]] = (Task,)
    #: The predictions that last set the temperature. Only heads that implement ``create`` hand theirs over this way.
    held_out: OutOfFold | None = None

    def __init__(self) -> None:
        super().__init__()
        self.slot("output_scale")
        self.slot("output_shift")
        self.slot("knee", optional=True)

    def initialize(self, data: Examples | Tensor | DataLoader, targets: Tensor | None = None) -> Self:
        """Create every tensor from examples, a loader, or features and their targets. Return the calibrated head."""
        self.held_out = None
        self.held_out = _in_standard_units(self, Examples.of(data, targets), self._create_and_report)
        return self

    def _create_and_report(self, data: Examples) -> OutOfFold | None:
        self.create(data)
        return self.held_out

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "held_out": None}

    def create(self, data: Examples) -> None:
        """Fill the slots, given standardised targets, and end with ``calibrate`` if there are validation rows."""
        held_out = self.fit_scores(data, data.keep_metric)
        # Leave-one-out lets the rows of a group predict each other.
        if self.solved and (held_out is None or data.groups is not None):
            held_out = predict_validation(self.scores, data.validation) or held_out
        self.set_temperature(held_out)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        """Do ``create`` but for the calibration, and return any out-of-fold scores that the fit gives for free.

        A head implements one of the two. Only with this one can it be calibrated without validation rows.

        Args:
            keep_metric: The head ``gains_from_refit``, was fitted before, and should only solve again.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement create or fit_scores.")

    def training_rows(self, data: Examples) -> Examples:
        """Return the examples that the head is fitted to, before their targets are standardised."""
        return data

    @abstractmethod
    def scores(self, x: Tensor) -> Tensor:
        """Return (n, c) scores before the output's scale and shift."""

    def forward(self, x: Tensor) -> Tensor:
        self.require_initialized("initialize(features, targets)")
        with full_precision(x):
            scores = self.scores(x.to(self.output_scale.dtype))
            return (soft_log(scores / self.knee) if len(self.knee) else scores) * self.output_scale + self.output_shift

    def space(self, x: Tensor) -> Tensor:
        """Return features as flat rows that are near each other where the head treats them alike."""
        return x.flatten(1)

    @property
    def has_intercept(self) -> bool:
        return True

    @property
    def solved(self) -> bool:
        """Whether ``initialize`` leaves a usable model, and not a random start."""
        return True

    @property
    def estimates_probabilities(self) -> bool:
        """Whether ``scores`` are least squares on the labels, and so are no logits."""
        return False

    @property
    def refinable(self) -> bool:
        """Whether to follow ``initialize`` with gradient steps, unless told otherwise."""
        return False

    @property
    def gains_from_refit(self) -> bool:
        """Whether solving again under the metric that it has learned is cheap, and so worth doing with more rows."""
        return False

    @property
    def takes_indices(self) -> bool:
        """Whether a table's large categories should come as indices, and not as thousands of indicators."""
        return False

    @property
    def holds_back_rows(self) -> bool:
        """Whether it predicts the rows that are ``held_back`` out of fold, so that they need no refit."""
        return False

    # Training

    def task_loss(self, scores: Tensor, targets: Tensor, weights: Tensor, task: Task) -> Tensor:
        """Return the training loss of logits, or of standardised regression outputs."""
        if type(self).criterion is not Head.criterion:
            return self.criterion(scores, targets, weights, classes=bool(task.classes))
        return (self.row_losses(scores, targets, task) * weights).mean()

    def row_losses(self, scores: Tensor, targets: Tensor, task: Task) -> Tensor:
        return task.losses(scores, targets)

    def criterion(self, scores: Tensor, targets: Tensor, weights: Tensor, *, classes: bool) -> Tensor:
        """Return ``task_loss`` for a caller who has no task at hand. A user's head may override this in its place."""
        task = make_task(range(scores.shape[1] * classes), scores.shape[1])
        return (self.row_losses(scores, targets, task) * weights).mean()

    # Calibration

    def set_temperature(self, scored: OutOfFold | None) -> None:
        """Scale the outputs by the inverse temperature of some predictions that the head made as it is now."""
        if scored:
            self.output_scale.mul_(scored.inverse_temperature)
            self.held_out = scored.calibrated().without_inputs()

    def calibrate(self, held_out: Examples) -> None:
        """Set the temperature from rows that training did not see."""
        self.set_temperature(predict_validation(self, held_out))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A head that the first release pickled has no knee.
        if "knee" not in self._buffers:
            self.slot("knee", optional=True)

    # Folding

    def fold(self, factor: Tensor | float = 1.0, offset: Tensor | float = 0.0) -> nn.Module:
        """Return the smallest frozen module that computes ``head(x) * factor + offset`` as in evaluation mode."""
        self.require_initialized("initialize(features, targets)")
        with torch.no_grad(), float32_products():
            factor, offset = self.output_scale * factor, self.output_shift * factor + offset
            fold_scores = own_method(self, Head.fold_scores)
            if not len(self.knee):
                return fold_scores(self, factor, offset)
            return Logged(fold_scores(self, torch.ones_like(factor) / self.knee, offset * 0), factor, offset)

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        """Return a module for ``scores(x) * factor + offset``. A class that has a smaller form overrides this."""
        folded = frozen_copy(self)
        folded.output_scale, folded.output_shift, folded.knee = factor, offset, factor[:0]
        return folded


class WrappingHead(Head):
    """A head that prepares the rows for another, and is fitted as that one needs."""

    head: Head

    @property
    def solved(self) -> bool:
        return self.head.solved

    @property
    def refinable(self) -> bool:
        return self.head.refinable

    @property
    def gains_from_refit(self) -> bool:
        return self.head.gains_from_refit

    @property
    def takes_indices(self) -> bool:
        return self.head.takes_indices


def fit_head(head: Head, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
    """Fit a head for the caller to calibrate. Return its out-of-fold outputs, or else those for the validation rows."""
    if type(head).create is Head.create and type(head).initialize is Head.initialize:
        held_out = _in_standard_units(head, data, partial(head.fit_scores, keep_metric=keep_metric))
    else:
        head.initialize(replace(data, keep_metric=keep_metric))
        held_out = head.held_out
    if held_out is None and head.solved:
        return predict_validation(head.eval(), data.validation)
    return held_out


@float32_products()
@torch.no_grad()
def _in_standard_units(head: Head, data: Examples, fit: Callable[[Examples], OutOfFold | None]) -> OutOfFold | None:
    """Call ``fit`` with standardised targets, and return its predictions in the targets' own units."""
    if not isinstance(data.task, head.tasks):
        raise InputError(f"{type(head).__name__} cannot learn {data.task.name}. Use head/linear or head/nystrom.")
    if data.first.is_mps:
        held_out = _in_standard_units(head.cpu(), data.on_cpu(), fit)
        head.to(data.first.device)
        return held_out
    data = head.training_rows(data)
    scale, shift = data.task.units(data.require_targets(), data.first)
    shift = shift * head.has_intercept
    head.fill("output_scale", scale)
    head.fill("output_shift", shift)
    head.fill("knee", scale[:0])
    training = head.training
    head.eval()
    held_out = fit(data.with_targets(lambda y: data.task.standardize(y, scale, shift)))
    data.world.broadcast_state(head.train(training))
    if held_out is None:
        return None
    rows = held_out.data.with_targets(lambda y: data.task.standardize(y, 1 / scale, -shift / scale))
    return replace(held_out, data=rows, outputs=held_out.outputs * scale.cpu() + shift.cpu())


def fit_calibrated(head: Head, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
    """Fit a head whose probabilities another head builds on, and return its calibrated out-of-fold outputs."""
    held_out = fit_head(head, data, keep_metric)
    head.set_temperature(held_out)
    return held_out and held_out.calibrated()
