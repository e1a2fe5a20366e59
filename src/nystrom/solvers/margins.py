"""Logistic regression and the linear SVM, by L-BFGS over streamed chunks."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.errors import check_count
from nystrom.core.precision import float32_products
from nystrom.examples import Examples
from nystrom.solvers.base import Solution, Solver
from nystrom.solvers.moments import Moments, feature_variance, gather_moments
from nystrom.solvers.out_of_fold import SEARCH_ROWS, predict_validation_or_in_sample
from nystrom.solvers.ridge import Ridge
from nystrom.solvers.search import line_search


class MarginSolver(Solver):
    """A convex loss on class scores. Regression targets have no margin, and get least squares.

    Args:
        alpha: The penalty, ``1 / (2C)`` for scikit-learn's ``C``. Left out, it is chosen on the validation rows, or
            is that of ``C = 10`` on features of unit variance where there are none.
        steps: The most iterations of L-BFGS for one penalty.
    """

    #: The typical second derivative of the loss, halved, which scales the preconditioner.
    curvature: float

    def __init__(self, alpha: float | None = None, steps: int = 60) -> None:
        super().__init__(alpha)
        check_count("steps", steps)
        self.steps = steps

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's loss (n,) and its gradient in the scores (n, c)."""

    @float32_products()
    def solve(self, data: Examples, penalty: Tensor | None = None) -> Solution:
        if not data.task.has_margins:
            return Ridge(self.alpha).solve(data, penalty)
        held_out = data.validation.at_most(SEARCH_ROWS).in_memory() if data.validation else None
        data = replace(data.in_memory(), validation=held_out)
        moments = gather_moments(data)
        unit = 0.05 * feature_variance(data, penalty) if self.alpha is None else self.alpha
        latest = Solution(torch.zeros_like(moments.cross), torch.zeros_like(moments.target_mean), unit)

        def attempt(step: int) -> Solution:
            nonlocal latest
            latest = self._minimize(data, penalty, moments, replace(latest, alpha=unit * 4.0**step))
            scored = predict_validation_or_in_sample(lambda x: x.double() @ latest.weight + latest.bias, data)
            return replace(latest, scored=scored)

        return line_search(attempt, -6, 6)[1] if self.alpha is None else attempt(0)

    def _minimize(self, data: Examples, penalty: Tensor | None, moments: Moments, start: Solution) -> Solution:
        # The variables are whitened by the least-squares system, in which the problem is nearly round.
        factor = moments.factor(start.alpha, penalty, weight=self.curvature)
        bias_unit = (self.curvature * moments.total) ** -0.5
        point = torch.cat([factor.T @ start.weight, (start.bias + moments.mean @ start.weight)[None] / bias_unit])
        mean = moments.mean.to(data.first)

        def unpack() -> tuple[Tensor, Tensor]:
            return torch.linalg.solve_triangular(factor.T, point[:-1], upper=True), point[-1] * bias_unit

        @torch.no_grad()
        def objective() -> Tensor:
            weight, bias = unpack()
            value, gradient = weight.new_zeros(()), torch.zeros_like(point)
            for positions, columns in data.chunks(sharded=True):
                columns, share = columns - mean, data.dense_weights(positions)
                losses, slopes = self.loss(columns @ weight.to(mean) + bias.to(mean), data.dense_targets(positions))
                slopes *= share[:, None]
                value += (losses * share).sum(dtype=torch.float64)
                gradient[:-1] += (slopes.T @ columns).T
                gradient[-1] += slopes.sum(0) * bias_unit
            value, gradient = data.world.sum(value), data.world.sum(gradient)
            shrinkage = start.alpha * (weight if penalty is None else penalty @ weight)
            gradient[:-1] = torch.linalg.solve_triangular(factor, gradient[:-1] + 2 * shrinkage, upper=False)
            value, gradient = data.world.broadcast(((value + (weight * shrinkage).sum()).cpu(), gradient.cpu()))
            point.grad = gradient.to(point)
            return value

        optimizer = torch.optim.LBFGS(
            [point],
            max_iter=self.steps,
            history_size=10,
            tolerance_change=1e-6 * moments.total,
            line_search_fn="strong_wolfe",
        )
        optimizer.step(objective)
        weight, bias = unpack()
        return Solution(weight, bias - moments.mean @ weight, start.alpha)


class Logistic(MarginSolver):
    """Multinomial logistic regression."""

    curvature = 0.02

    def loss(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logs = scores.log_softmax(1)
        return -(logs * targets).sum(1), logs.exp() - targets


class SVM(MarginSolver):
    """One-against-rest linear SVM with the squared hinge, LIBLINEAR's default."""

    curvature = 0.2

    def loss(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        below, above = (1 - scores).relu(), (1 + scores).relu()
        losses = targets * below.square() + (1 - targets) * above.square()
        return losses.sum(1), 2 * ((1 - targets) * above - targets * below)
