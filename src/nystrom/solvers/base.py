"""What solvers share: their contract, and a search along one axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from nystrom.core.errors import check_positive
from nystrom.core.examples import Examples
from nystrom.core.spec import Configurable

JUDGED_ROWS = 4096


@dataclass(frozen=True)
class Solution:
    """Scores are ``columns @ weight + bias``; times ``sharpness`` they are calibrated logits.

    ``errors`` has one value for each row that was held out, and is None where there are none.
    """

    weight: Tensor
    bias: Tensor
    alpha: float
    sharpness: float = 1.0
    errors: Tensor | None = None

    def beats(self, other: "Solution") -> bool:
        """Whether the error is lower by two standard errors. With few labels, a default is left only on evidence."""
        if self.errors is None or other.errors is None or len(self.errors) < 2:
            return False
        gains = other.errors - self.errors
        return bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)


class Solver(Configurable, ABC):
    """Minimises ``Σ loss(columns @ weight + bias, target) + alpha · tr(weightᵀ M weight)``.

    Args:
        alpha: The penalty. Left out, it is chosen on held-out rows.
    """

    intercept = True
    #: Whether gradient steps on cross-entropy can be expected to improve on the solution.
    refinable = False

    def __init__(self, alpha: float | None = None) -> None:
        check_positive("alpha", alpha, zero=True)
        self.alpha = alpha

    @abstractmethod
    def solve(self, data: Examples, penalty: Tensor | None = None) -> Solution:
        """Fit examples of flat columns, sharing the sums among ``data.world``. ``penalty`` is M; None is identity."""


def walk(attempt: Callable[[int], Solution], low: int, high: int) -> tuple[int, Solution]:
    """Step from 0 through the integers in ``[low, high]`` while the error falls: up, and if that is no use, down.

    Returns the end of the walk if it clearly beats the start, and otherwise the start.
    """
    start = attempt(0)
    for direction in (1, -1):
        place, best = 0, start
        while best.errors is not None and low <= place + direction <= high:
            trial = attempt(place + direction)
            if trial.errors is None or not trial.errors.mean() < best.errors.mean() * (1 - 2e-3):
                break
            place, best = place + direction, trial
        if best.beats(start):
            return place, best
    return 0, start
