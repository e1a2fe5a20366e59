"""Poisson, gamma and Tweedie regression, by iteratively reweighted least squares."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.solvers.base import Solution
from nystrom.solvers.moments import feature_variance
from nystrom.solvers.out_of_fold import OutOfFold, predict_validation
from nystrom.solvers.search import line_search
from nystrom.tasks import Regression, Tweedie

MOST_ROUNDS, MOST_HALVINGS = 40, 20
#: The rounds end once the penalised deviance falls by less than this share.
TOLERANCE = 1e-6

#: Solves least squares on examples, under a penalty of some size.
LeastSquares = Callable[[Examples, float], Solution]


def as_least_squares(data: Examples) -> Examples:
    """Return counts or amounts as plain numbers. Least squares on those is the first round from a constant."""
    if not isinstance(data.task, Tweedie):
        return data
    return replace(data, task=Regression(1), validation=data.validation and as_least_squares(data.validation))


def solve_reweighted(solve: LeastSquares, data: Examples, penalty: Tensor | None, alpha: float | None) -> Solution:
    """Minimise the deviance plus the penalty, whose size is chosen on held-out rows unless it is given."""
    data = data.in_memory()
    zero = data.first.new_zeros(1, dtype=torch.float64)
    latest = Solution(zero.expand(data.width, 1), zero, 0.0)

    def attempt(size: float) -> Solution:
        nonlocal latest
        latest = _minimize(solve, data, penalty, replace(latest, alpha=size))
        return latest

    if alpha is not None:
        return attempt(alpha)
    start = feature_variance(data, penalty)
    return line_search(lambda step: attempt(start * 4.0**-step), -7, 12)[1]


def _minimize(solve: LeastSquares, data: Examples, penalty: Tensor | None, best: Solution) -> Solution:
    task = data.task
    assert isinstance(task, Tweedie)
    targets, weights = data.dense_targets().double(), data.dense_weights().double()

    def model(solution: Solution) -> Callable[[Tensor], Tensor]:
        return lambda x: x.double() @ solution.weight + solution.bias

    def objective(solution: Solution, logs: Tensor) -> float:
        size = (solution.weight * (solution.weight if penalty is None else penalty @ solution.weight)).sum()
        return data.world.broadcast(float(weights @ task.losses(logs, targets) + solution.alpha * size))

    logs = data.apply_shared(model(best))
    value = objective(best, logs)
    for _ in range(MOST_ROUNDS):
        working, precisions = task.working_targets(logs, targets)
        rows = replace(as_least_squares(data), targets=working.cpu(), weights=(weights * precisions).cpu())
        trial = solve(replace(rows, validation=None), best.alpha)
        trial_logs = data.apply_shared(model(trial))
        # A whole step overshoots where a target is many times its mean.
        for _ in range(MOST_HALVINGS):
            if (trial_value := objective(trial, trial_logs)) <= value:
                break
            trial = replace(trial, weight=(trial.weight + best.weight) / 2, bias=(trial.bias + best.bias) / 2)
            trial_logs = (trial_logs + logs) / 2
        best, logs, gain, value = trial, trial_logs, value - trial_value, trial_value
        if gain <= TOLERANCE * value:
            break
    return replace(best, scored=predict_validation(model(best), data.validation) or _left_out(data, best.scored))


def _left_out(data: Examples, working: OutOfFold | None) -> OutOfFold | None:
    """At the optimum, leaving a row out of the last least squares is one Newton step towards leaving it out of all."""
    if working is None:
        return None
    return OutOfFold.of(data.select(data.positions_of(working.data.rows)), working.outputs, working.method)
