"""Ridge regression in closed form, from sums that stream."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from nystrom.core.errors import check_choice
from nystrom.examples import Examples
from nystrom.solvers.base import Solution, Solver
from nystrom.solvers.conjugate import conjugate_gradients
from nystrom.solvers.moments import Moments, feature_variance, gather_moments
from nystrom.solvers.reweighted import solve_reweighted
from nystrom.solvers.ridge_scoring import HeldOutScorer
from nystrom.solvers.search import line_search
from nystrom.tasks import Tweedie

#: The penalty from which the search starts, as a share of the features' variance.
START = 1.0
#: Above this many multiplications the sums are tried in single precision, and kept unless too much is blurred.
FLOAT32_MIN_PRODUCTS = 5e10
MAX_BLURRED_SHARE = 0.15
PRECONDITIONER_ROWS = 4
CG_MIN_WIDTH = 8192


class Ridge(Solver):
    """Least squares on one-hot classes or on targets. Memory is O(m²), whatever the number of rows.

    Under the Poisson, gamma and Tweedie objectives it is repeated with new weights, until the deviance stops falling.

    Args:
        alpha: The penalty, as in scikit-learn's Ridge. Left out, it is chosen on the validation rows, or by exact
            leave-one-out where there are none. Classes whose few labels differ in number only by chance then also get
            read-outs of equal length.
        intercept: Fit an unpenalised constant.
        method: "direct" sums the normal equations at O(nm²). "cg" sums them on four rows a column and uses that to
            precondition conjugate gradients, at O(m³) and some tens of passes. "auto" takes "cg" from 8,192 columns
            with 32 rows each.
    """

    refinable = True

    def __init__(
        self, alpha: float | None = None, intercept: bool = True, method: Literal["auto", "direct", "cg"] = "auto"
    ) -> None:
        super().__init__(alpha)
        check_choice("method", method, ["auto", "direct", "cg"])
        self.intercept, self.method = intercept, method

    def solve(self, data: Examples, penalty: Tensor | None = None) -> Solution:
        if isinstance(data.task, Tweedie):

            def least_squares(rows: Examples, alpha: float) -> Solution:
                return Ridge(alpha, self.intercept, self.method).solve(rows, penalty)

            return solve_reweighted(least_squares, data, penalty, self.alpha)
        iterate = self.method == "cg" or (self.method == "auto" and CG_MIN_WIDTH <= data.width <= len(data) / 32)
        summed = data.at_most(PRECONDITIONER_ROWS * data.width) if iterate else data
        single = data.first.dtype == torch.float32 and len(summed) * data.width**2 > FLOAT32_MIN_PRODUCTS
        solution, moments, factor = self._direct(summed, penalty, torch.float32 if single else torch.float64)
        if single and data.world.broadcast(_blurred_share(factor, moments.noise)) > MAX_BLURRED_SHARE:
            del moments, factor
            solution, moments, factor = self._direct(summed, penalty, torch.float64)
        if len(summed) == len(data):
            return solution
        factor = moments.factor(solution.alpha, penalty, weight=len(data) / len(summed))
        weight, bias = conjugate_gradients(
            data, penalty, solution.alpha, factor, solution.weight, center=self.intercept
        )
        solution = replace(solution, weight=weight, bias=bias)
        return HeldOutScorer(data, moments, self.intercept)(solution, factor) if data.validation else solution

    def _direct(
        self, data: Examples, penalty: Tensor | None, precision: torch.dtype
    ) -> tuple[Solution, Moments, Tensor]:
        moments = gather_moments(data, center=self.intercept, precision=precision)
        scorer = HeldOutScorer(data, moments, self.intercept)

        def attempt(alpha: float) -> tuple[Solution, Tensor]:
            factor = moments.factor(alpha, penalty)
            weight = torch.cholesky_solve(moments.cross, factor)
            return scorer(Solution(weight, moments.target_mean - moments.mean @ weight, alpha), factor), factor

        if self.alpha is not None:
            solution, factor = attempt(self.alpha)
            return solution, moments, factor
        start = START * feature_variance(data, penalty)
        solution, factor = attempt(line_search(lambda step: attempt(start * 4.0**-step)[0], -5, 12)[1].alpha)
        return scorer.level(solution, factor, penalty), moments, factor


def _blurred_share(factor: Tensor, noise: float) -> float:
    """Estimate the share of directions in which the system is no larger than its rounding error."""
    probes = torch.randn(len(factor), 8, generator=torch.Generator().manual_seed(0)).to(factor)
    return noise * float(torch.linalg.solve_triangular(factor, probes, upper=False).square().mean())
