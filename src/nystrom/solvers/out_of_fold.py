"""Out-of-fold predictions: what chooses a penalty, sets the temperature, and tells how good a fit is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import torch
from torch import Tensor

from nystrom.core.precision import float64_capable
from nystrom.examples import Examples

#: A search scores this many rows at most. A temperature is set once, and so can afford more.
SEARCH_ROWS, CALIBRATION_ROWS = 4096, 16_384
#: The rows that each member of a blend predicts out of fold. They include a default validation split.
SCORED_ROWS = 20_480
#: Training rows make a fit look surer than it is, so their targets are smoothed by this much.
IN_SAMPLE_SMOOTHING = 0.01

Method = Literal["validation", "leave_one_out", "cross_validation", "in_sample"]


@dataclass(frozen=True)
class OutOfFold:
    """The outputs that labelled rows got from a model which had not seen their targets.

    Attributes:
        data: The rows, with their targets, weights and groups.
        outputs: (n, c), on the CPU, before calibration.
        method: How the rows were held out. With "in_sample" none could be, and the temperature is a guess.
        inverse_temperature: The factor that calibrates the outputs.
        errors: Each row's weighted error once calibrated; None in sample, where it tells nothing.
        signals: Each row's ``Novelty.signals``, if a fold's own model had to measure them.
    """

    data: Examples
    outputs: Tensor
    method: Method
    inverse_temperature: float = 1.0
    errors: Tensor | None = None
    signals: Tensor | None = None

    @classmethod
    def of(cls, data: Examples, outputs: Tensor, method: Method) -> "OutOfFold":
        """Return the outputs with their temperature and their errors."""
        outputs = float64_capable(outputs)
        targets = data.task.dense(data.require_targets()).to(outputs)
        weights = outputs.new_ones(len(data)) if data.weights is None else data.weights.to(outputs)
        factor = data.task.inverse_temperature(outputs, targets, weights)
        errors = data.task.held_out_errors(outputs * factor, targets) * weights
        # Ranks that disagreed by a rounding error would take different turns in a search, and then hang.
        factor, errors = data.world.broadcast((factor, errors.cpu()))
        return cls(data, outputs.cpu(), method, factor, errors)

    @classmethod
    def in_sample(cls, data: Examples, outputs: Tensor, smoothing: float = IN_SAMPLE_SMOOTHING) -> "OutOfFold":
        """Guess a temperature from the outputs of training rows, where none can be held out."""
        factor = data.task.inverse_temperature(outputs, data.dense_targets().to(outputs), smoothing=smoothing)
        return cls(data, outputs.cpu(), "in_sample", factor)

    @classmethod
    def pooled(cls, folds: Sequence["OutOfFold"]) -> "OutOfFold":
        """Return the predictions of several folds of one source as one."""
        data = reduce(Examples.joined, (fold.data for fold in folds))
        pooled = cls.of(data, torch.cat([fold.outputs for fold in folds]), "cross_validation")
        signals = [fold.signals for fold in folds if fold.signals is not None]
        return replace(pooled, signals=torch.cat(signals) if signals else None)

    def scaled(self, factor: float, shift: Tensor | float = 0.0) -> "OutOfFold":
        """Return the predictions of the model once its outputs are ``outputs * factor + shift``."""
        outputs = self.outputs * factor + shift
        return replace(self, outputs=outputs, inverse_temperature=self.inverse_temperature / factor)

    def calibrated(self) -> "OutOfFold":
        return self.scaled(self.inverse_temperature)

    def without_inputs(self) -> "OutOfFold":
        """Return a record that keeps no data set in memory."""
        return replace(self, data=replace(self.data, source=torch.empty(0), validation=None, encode=torch.clone))

    def select(self, positions: Tensor) -> "OutOfFold":
        """Return the rows and outputs at ``positions``."""
        return OutOfFold(self.data.select(positions), self.outputs[positions], self.method)

    def positions_of(self, rows: Tensor) -> Tensor:
        return self.data.positions_of(rows)


def predict_validation(model: Callable[[Tensor], Tensor], validation: Examples | None) -> OutOfFold | None:
    """Return a fitted model's predictions for the validation rows, if there are any."""
    if not validation:
        return None
    rows = validation.at_most(CALIBRATION_ROWS)
    return OutOfFold.of(rows, rows.apply(model), "validation")


def predict_validation_or_in_sample(model: Callable[[Tensor], Tensor], data: Examples) -> OutOfFold:
    """Return a fitted model's predictions for the validation rows of ``data`` or, failing those, for its own."""
    seen = data.at_most(SEARCH_ROWS)
    return predict_validation(model, data.validation) or OutOfFold.in_sample(seen, seen.apply(model))
