"""A small head fitted to the scores of an exact kernel machine: the expert of DC-Pred++."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_count, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.kernels import Gaussian, Kernel
from nystrom.solvers.out_of_fold import OutOfFold, predict_validation_or_in_sample
from nystrom.tasks import Regression, Tweedie


class DistilledHead(Head):
    """Solves exact kernel ridge regression, then regresses ``student`` on its scores. The teacher is not kept.

    k-means landmarks of the student are weighted by the teacher's squared dual coefficients.

    Args:
        student: The head that is kept; it needs a solver.
        kernel: The teacher's kernel; Gaussian if left out.
        alpha: The teacher's penalty.
        max_rows: The most rows that the teacher, at O(n³), and the student see.
    """

    def __init__(self, student: Head, kernel: Kernel | None = None, alpha: float = 0.1, max_rows: int = 4096) -> None:
        super().__init__()
        check_positive("alpha", alpha)
        check_count("max_rows", max_rows)
        self.student, self.alpha, self.max_rows = student, alpha, max_rows
        # In a list, the kernel stays out of the state dict.
        self._teacher = [kernel or Gaussian()]
        if not self._teacher[0].positive_definite:
            raise InputError("The teacher needs a positive definite kernel. Choose another form of chi2.")

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold:
        if isinstance(data.task, Tweedie):
            raise InputError("DistilledHead copies a teacher of least squares. Leave out --model.objective.")
        data = data.at_most(self.max_rows)
        kernel = self._teacher[0].initialize(data)
        x, targets = data.read(data.rows).flatten(1).double(), data.dense_targets().double()
        gram, mean = kernel(x, x), targets.mean(0)
        duals = torch.linalg.solve(gram + (self.alpha / data.dense_weights()).diag(), targets - mean)
        scores, importance = (gram @ duals + mean).to(data.first), duals.square().sum(1).cpu() + 1e-12
        task = Regression(data.n_outputs)
        held_out = data.validation and replace(data.validation.with_targets(data.task.dense), task=task)
        self.student.initialize(
            replace(data, targets=scores.cpu(), task=task, importance=importance, validation=held_out)
        )
        return predict_validation_or_in_sample(self.scores, data)

    def scores(self, x: Tensor) -> Tensor:
        return self.student(x)

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        return self.student.fold(factor, offset)

    @property
    def solved(self) -> bool:
        return self.student.solved

    @property
    def refinable(self) -> bool:
        return not self.solved
