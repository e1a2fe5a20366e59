"""The contract of a solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from nystrom.core.errors import check_positive
from nystrom.core.spec import Configurable
from nystrom.examples import Examples
from nystrom.solvers.out_of_fold import OutOfFold


@dataclass(frozen=True)
class Solution:
    """Scores are ``columns @ weight + bias``. ``scored`` has those of the rows that the solution was measured on."""

    weight: Tensor
    bias: Tensor
    alpha: float
    scored: OutOfFold | None = None

    @property
    def errors(self) -> Tensor | None:
        """The error of each row that was held out; None where there are none."""
        return None if self.scored is None else self.scored.errors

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
