"""Judging a ridge solution on validation rows, or by exact leave-one-out."""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.examples import Examples
from nystrom.solvers.base import JUDGED_ROWS, Solution
from nystrom.solvers.calibration import SEEN_SMOOTHING, judge, sharpness
from nystrom.solvers.levelling import levelled, levelled_scores, uneven_by_chance
from nystrom.solvers.moments import Moments

LEFT_OUT_ROWS = 1024


class Critic:
    """Adds the held-out error and the temperature to a solution."""

    def __init__(self, data: Examples, moments: Moments, intercept: bool) -> None:
        self.moments, self.intercept = moments, intercept
        self.leave_one_out = not data.validation
        self.rows = data.validation.at_most(JUDGED_ROWS) if data.validation else data.at_most(LEFT_OUT_ROWS)
        self.columns = self.rows.read(self.rows.rows).double()
        labels = data.labels
        hard = labels is not None and data.require_targets().ndim == 1
        self.sees_all_labels = hard and self.leave_one_out and len(self.rows) == len(data)
        # Leaving out the only row of a class leaves nothing to learn it from.
        self.blind = self.leave_one_out and labels is not None and labels.unique(return_counts=True)[1].median() < 2

    def __call__(self, solution: Solution, factor: Tensor) -> Solution:
        scores = self.columns @ solution.weight + solution.bias
        targets = self.rows.dense_targets().double()
        if self.blind:
            # No new row is as like a landmark as the landmark itself, so new rows need a sharper scale.
            return replace(solution, sharpness=sharpness(scores, targets, smoothing=SEEN_SMOOTHING / 5))
        if self.leave_one_out:
            scores = targets - self._misses(solution, factor)
        return self._judged(solution, scores)

    def level(self, solution: Solution, factor: Tensor, penalty: Tensor | None) -> Solution:
        """Return the levelled solution, if the labels are uneven by chance and it is not clearly worse."""
        if not (self.sees_all_labels and self.intercept):
            return solution
        targets, weights = self.rows.dense_targets().double(), self.rows.dense_weights().double()[:, None]
        counts = targets.sum(0)
        if not uneven_by_chance(counts):
            return solution
        rival = levelled(solution, self.moments.mean, penalty, counts)
        if self.blind:
            return self(rival, factor)
        centred = self.columns - self.moments.mean
        rival = self._judged(
            rival,
            levelled_scores(
                solution.weight,
                penalty,
                rows=centred * self.moments.total / (self.moments.total - weights),
                pulls=torch.cholesky_solve(centred.T, factor).T * weights,
                misses=self._misses(solution, factor),
                counts=counts - targets,
            ),
        )
        return solution if solution.beats(rival) else rival

    def _misses(self, solution: Solution, factor: Tensor) -> Tensor:
        """Return each row's targets less its scores under the fit that leaves it out."""
        whitened = torch.linalg.solve_triangular(factor, (self.columns - self.moments.mean).T, upper=False)
        leverage = (whitened.square().sum(0) + self.intercept / self.moments.total) * self.rows.dense_weights()
        residuals = self.rows.dense_targets() - self.columns @ solution.weight - solution.bias
        return residuals / (1 - leverage).clamp(min=1e-9)[:, None]

    def _judged(self, solution: Solution, scores: Tensor) -> Solution:
        errors, inverse_temperature = judge(scores, self.rows)
        return replace(solution, errors=errors, sharpness=inverse_temperature)
