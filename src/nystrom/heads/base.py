"""The contract of a head."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from nystrom.core.examples import Examples
from nystrom.core.precision import full_precision
from nystrom.core.slots import SlotModule
from nystrom.solvers.base import JUDGED_ROWS
from nystrom.solvers.calibration import judge


class Head(SlotModule, ABC):
    """Features to calibrated logits, or to regression targets: ``scores(x) * output_scale + output_shift``.

    For classes the scale is the inverse temperature. For regression scale and shift undo the standardisation of
    the targets, so that no head has to care about their units.
    """

    output_scale: Tensor
    output_shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.slot("output_scale")
        self.slot("output_shift")

    def initialize(self, data: Examples | Tensor, targets: Tensor | None = None) -> Self:
        """Create every tensor from examples, or from features and their targets, and return the ready head."""
        data = Examples.of(data, targets)
        scale, shift = data.first.new_ones(data.n_outputs), data.first.new_zeros(data.n_outputs)
        if data.n_classes is None:
            values = data.dense_targets()
            spread = values.std(0, correction=0)
            scale, shift = torch.where(spread > 0, spread, 1.0), values.mean(0) * self.has_intercept
            data = _standardized(data, scale, shift)
        self.fill("output_scale", scale)
        self.fill("output_shift", shift)
        training = self.training
        self.eval()
        with torch.no_grad():
            self.create(data)
        data.world.share(self)
        return self.train(training)

    @abstractmethod
    def create(self, data: Examples) -> None:
        """Fill the slots. Regression targets come standardised."""

    @abstractmethod
    def scores(self, x: Tensor) -> Tensor:
        """Return (n, c) scores before the output's scale and shift."""

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x):
            return self.scores(x.to(self.output_scale.dtype)) * self.output_scale + self.output_shift

    @property
    def has_intercept(self) -> bool:
        return True

    @property
    def solved(self) -> bool:
        """Whether ``initialize`` leaves a usable model, and not a random start."""
        return True

    @property
    def refinable(self) -> bool:
        """Whether to follow ``initialize`` with gradient steps, unless told otherwise."""
        return False

    def criterion(self, scores: Tensor, targets: Tensor, weights: Tensor, *, classes: bool) -> Tensor:
        """Return the training loss of logits, or of standardised regression outputs."""
        if classes:
            losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
        else:
            losses = (scores - targets).square().mean(1)
        return (losses * weights).mean()

    def calibrate(self, held_out: Examples) -> None:
        """Set the temperature from rows that training did not see."""
        if held_out.n_classes is not None:
            held_out = held_out.at_most(4 * JUDGED_ROWS)
            self.output_scale.mul_(judge(held_out.apply(self), held_out)[1])


def _standardized(data: Examples, scale: Tensor, shift: Tensor) -> Examples:
    validation = data.validation and _standardized(data.validation, scale, shift)
    return replace(data, targets=((data.dense_targets() - shift) / scale).cpu(), validation=validation)
