"""Scoring a ridge solution on validation rows, or by exact leave-one-out."""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.solvers.base import Solution
from nystrom.solvers.levelling import even_shares, levelled, levelled_scores, uneven_by_chance
from nystrom.solvers.moments import Moments
from nystrom.solvers.out_of_fold import IN_SAMPLE_SMOOTHING, SEARCH_ROWS, OutOfFold

LEFT_OUT_ROWS = 1024


class HeldOutScorer:
    """Adds held-out predictions to solutions of one ridge problem. ``factor`` is a solution's Cholesky factor."""

    def __init__(self, data: Examples, moments: Moments, intercept: bool) -> None:
        self.moments, self.intercept = moments, intercept
        self.leave_one_out = not data.validation
        self.rows = data.validation.at_most(SEARCH_ROWS) if data.validation else data.at_most(LEFT_OUT_ROWS)
        self.columns = self.rows.read(self.rows.rows).double()
        hard_labels = data.task.are_labels(data.require_targets())
        self.sees_all_labels = hard_labels and self.leave_one_out and len(self.rows) == len(data)
        # Leaving out the only row of a class leaves nothing to learn it from.
        self.one_row_per_class = self.leave_one_out and data.strata.unique(return_counts=True)[1].median() < 2

    def __call__(self, solution: Solution, factor: Tensor) -> Solution:
        scores = self.columns @ solution.weight + solution.bias
        if self.one_row_per_class:
            # No new row is as like a landmark as the landmark itself, so new rows need a sharper scale.
            return replace(solution, scored=OutOfFold.in_sample(self.rows, scores, IN_SAMPLE_SMOOTHING / 5))
        if not self.leave_one_out:
            return replace(solution, scored=OutOfFold.of(self.rows, scores, "validation"))
        scores = self.rows.dense_targets() - self._left_out_residuals(solution, factor)
        return replace(solution, scored=OutOfFold.of(self.rows, scores, "leave_one_out"))

    def level(self, solution: Solution, factor: Tensor, penalty: Tensor | None) -> Solution:
        """Return a solution that favours no class, if few labels show no class to be commoner than another."""
        if not (self.sees_all_labels and self.intercept):
            return solution
        counts = self.rows.dense_targets().double().sum(0)
        if uneven_by_chance(counts):
            return self._with_equal_lengths(solution, factor, penalty)
        scored = solution.scored
        if len(counts.unique()) > 1 or self.one_row_per_class or scored is None or self.rows.weights is not None:
            return solution
        shift = even_shares(scored.outputs)
        scored = OutOfFold.of(self.rows, scored.outputs + shift, "leave_one_out")
        even = replace(solution, bias=solution.bias + shift.to(solution.bias), scored=scored)
        return solution if solution.beats(even) else even

    def _with_equal_lengths(self, solution: Solution, factor: Tensor, penalty: Tensor | None) -> Solution:
        """Return the levelled solution, unless it is clearly worse."""
        targets, weights = self.rows.dense_targets().double(), self.rows.dense_weights().double()[:, None]
        counts = targets.sum(0)
        even = levelled(solution, self.moments.mean, penalty, counts)
        if self.one_row_per_class:
            return self(even, factor)
        centred = self.columns - self.moments.mean
        scores = levelled_scores(
            solution.weight,
            penalty,
            rows=centred * self.moments.total / (self.moments.total - weights),
            influences=torch.cholesky_solve(centred.T, factor).T * weights,
            residuals=self._left_out_residuals(solution, factor),
            counts=counts - targets,
        )
        even = replace(even, scored=OutOfFold.of(self.rows, scores, "leave_one_out"))
        return solution if solution.beats(even) else even

    def _left_out_residuals(self, solution: Solution, factor: Tensor) -> Tensor:
        """Return each row's targets less its scores under the fit that leaves it out."""
        whitened = torch.linalg.solve_triangular(factor, (self.columns - self.moments.mean).T, upper=False)
        leverage = (whitened.square().sum(0) + self.intercept / self.moments.total) * self.rows.dense_weights()
        residuals = self.rows.dense_targets() - self.columns @ solution.weight - solution.bias
        return residuals / (1 - leverage).clamp(min=1e-9)[:, None]
