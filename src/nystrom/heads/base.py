"""The contract of a head."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError
from nystrom.core.folding import frozen_copy, own_method
from nystrom.core.precision import float32_products, full_precision
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.heads.folded import Logged, soft_log
from nystrom.solvers.held_out import ScoredRows, score_validation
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
    #: After a fit, calibrated outputs and targets of rows that it did not see, if any. No copy or file has them.
    held_out: ScoredRows | None = None

    def __init__(self) -> None:
        super().__init__()
        self.slot("output_scale")
        self.slot("output_shift")
        self.slot("knee", optional=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "held_out": None}

    @float32_products()
    def initialize(self, data: Examples | Tensor, targets: Tensor | None = None) -> Self:
        """Create every tensor from examples, or from features and their targets, and return the ready head."""
        data = Examples.of(data, targets)
        if not isinstance(data.task, self.tasks):
            raise InputError(f"{type(self).__name__} cannot learn {data.task.name}. Use head/linear or head/nystrom.")
        if data.first.is_mps:
            return self.cpu().initialize(data.on_cpu()).to(data.first.device)
        scale, shift = data.task.units(data.require_targets(), data.first)
        self.fill("output_scale", scale)
        self.fill("output_shift", shift * self.has_intercept)
        self.fill("knee", scale[:0])
        training, self.held_out = self.training, None
        self.eval()
        with torch.no_grad():
            self.create(data.with_targets(lambda y: data.task.standardize(y, scale, self.output_shift)))
        data.world.broadcast_state(self)
        return self.train(training)

    @abstractmethod
    def create(self, data: Examples) -> None:
        """Fill the slots, given standardised targets. End with ``set_temperature`` or ``calibrate``, if possible."""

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
        """Whether ``initialize`` under ``Examples.keep_metric`` is cheap, and so worth repeating with more rows."""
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

    def set_temperature(self, scored: ScoredRows | None) -> None:
        """Within ``create``, set the temperature from some rows' ``scores``, if there are any."""
        if scored:
            self._adopt_temperature(scored.in_units(self.output_scale, self.output_shift))

    def calibrate(self, held_out: Examples) -> None:
        """Set the temperature from rows that training did not see."""
        if scored := score_validation(self, held_out):
            self._adopt_temperature(scored)

    def _adopt_temperature(self, scored: ScoredRows) -> None:
        """Scale the outputs by the temperature of ``scored``, which are outputs too, and keep those if held out."""
        self.output_scale.mul_(scored.inverse_temperature)
        calibrated = replace(scored, scores=scored.scores * scored.inverse_temperature, inverse_temperature=1.0)
        self.held_out = None if scored.errors is None else calibrated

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
