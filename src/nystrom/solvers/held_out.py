"""Held-out predictions: what chooses a penalty, sets the temperature, and tells how good a fit is."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.core.precision import float64_capable
from nystrom.examples import Examples
from nystrom.tasks.base import Scorer

#: A search scores this many rows at most. One last calibration can afford four times as many.
SCORED_ROWS = 4096
#: Training rows make a fit look surer than it is, so their targets are smoothed by this much.
SEEN_SMOOTHING = 0.01


@dataclass(frozen=True)
class ScoredRows:
    """A fit's scores for some rows, on the CPU.

    Attributes:
        rows: Which rows of their source these are.
        validation: Whether they are validation rows, and not training rows.
        targets: Their dense targets (n, c).
        scores: The fit's scores (n, c).
        inverse_temperature: The factor that calibrates the scores.
        errors: Each row's weighted error once calibrated. None if the fit saw these targets, and so tells nothing.
    """

    rows: Tensor
    validation: bool
    targets: Tensor
    scores: Tensor
    inverse_temperature: float
    errors: Tensor | None

    def has_rows_of(self, other: "ScoredRows") -> bool:
        return self.validation == other.validation and torch.equal(self.rows, other.rows)

    def in_units(self, scale: Tensor, shift: Tensor) -> "ScoredRows":
        """Return the scores and targets with their standardisation undone."""
        scale, shift = scale.cpu(), shift.cpu()
        return replace(self, scores=self.scores * scale + shift, targets=self.targets * scale + shift)


def score_held_out(scores: Tensor, data: Examples, *, validation: bool) -> ScoredRows:
    """Calibrate and measure the scores of rows whose targets the fit did not see."""
    scores = float64_capable(scores)
    targets, weights = data.dense_targets().to(scores), data.dense_weights().to(scores)
    factor = data.task.inverse_temperature(scores, targets, weights)
    errors = data.task.held_out_errors(scores * factor, targets) * weights
    # Ranks that disagreed by a rounding error would take different turns in a search, and then hang.
    factor, errors = data.world.broadcast((factor, errors.cpu()))
    return ScoredRows(data.rows, validation, targets.cpu(), scores.cpu(), factor, errors)


def score_seen(scores: Tensor, data: Examples, smoothing: float = SEEN_SMOOTHING) -> ScoredRows:
    """Guess a temperature from the scores of training rows, where none can be held out."""
    targets = data.dense_targets().to(scores)
    factor = data.task.inverse_temperature(scores, targets, smoothing=smoothing)
    return ScoredRows(data.rows, False, targets.cpu(), scores.cpu(), factor, errors=None)


def score_validation(scorer: Scorer, validation: Examples | None) -> ScoredRows | None:
    """Score a finished fit on the validation rows, if there are any."""
    if not validation:
        return None
    rows = validation.at_most(4 * SCORED_ROWS)
    return score_held_out(rows.apply(scorer), rows, validation=True)


def score_validation_or_seen(scorer: Scorer, data: Examples) -> ScoredRows:
    """Score a fit on the validation rows of ``data`` or, failing those, on its training rows."""
    seen = data.at_most(SCORED_ROWS)
    return score_validation(scorer, data.validation) or score_seen(seen.apply(scorer), seen)
