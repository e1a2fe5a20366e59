"""Tasks: the statistics of predicting a class, several labels or real values."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nystrom.tasks.base import PerClass, Scores, Task
from nystrom.tasks.classification import Classification
from nystrom.tasks.multilabel import MultiLabel
from nystrom.tasks.regression import Regression
from nystrom.tasks.tweedie import POWERS
from nystrom.tasks.tweedie import Tweedie as Tweedie

__all__ = ["Classification", "MultiLabel", "PerClass", "Regression", "Scores", "Task", "make_task", "task_of"]


def make_task(classes: Sequence[Any], n_targets: int, rarest: int | None = None, objective: str | None = None) -> Task:
    """Return the task of telling ``classes`` apart or, where there are none, of predicting ``n_targets`` numbers."""
    if classes:
        return Classification(tuple(classes), rarest)
    return Tweedie(n_targets, power=POWERS[objective]) if objective in POWERS else Regression(n_targets)


def task_of(targets: Tensor) -> tuple[Task, Tensor]:
    """Return the task that a tensor calls for, and the tensor in its form: floats are regressed on."""
    if targets.is_floating_point():
        targets = targets.reshape(len(targets), -1)
        return Regression(targets.shape[1]), targets
    return Classification(tuple(range(int(targets.max()) + 1))), targets.long()
