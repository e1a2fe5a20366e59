"""The metrics of classification, each from (n, c) logits, (n,) class indices and the positive class."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

CALIBRATION_BINS = 15


def _standard() -> Any:
    """Return torchmetrics' functions. They are slow to import, and prediction needs none."""
    from torchmetrics.functional import classification

    return classification


def confusion(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the counts of rows by true and predicted class."""
    return _standard().multiclass_confusion_matrix(logits.argmax(1), targets, logits.shape[1], validate_args=False)


def brier_scores(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits.softmax(1) - one_hot(targets, logits.shape[1])).square().sum(1)


def _balanced_accuracy(logits: Tensor, targets: Tensor, positive: int) -> Tensor:
    counts = confusion(logits, targets).double()
    return (counts.diagonal() / counts.sum(1)).nanmean()


def _macro_f1(logits: Tensor, targets: Tensor, positive: int) -> Tensor:
    return _standard().multiclass_f1_score(logits.argmax(1), targets, logits.shape[1], validate_args=False)


def _ranking(name: str, logits: Tensor, targets: Tensor, positive: int) -> Tensor | float:
    """Score how the positive class's rows are ranked or, among more classes, the mean over those that have rows."""
    present, shares = targets.unique().tolist(), logits.softmax(1)
    if len(present) < 2:
        return math.nan
    chosen, metric = [positive] if logits.shape[1] == 2 else present, getattr(_standard(), name)
    return sum(metric(shares[:, each], (targets == each).long(), validate_args=False) for each in chosen) / len(chosen)


def _calibration_error(logits: Tensor, targets: Tensor, positive: int) -> Tensor:
    return _standard().multiclass_calibration_error(logits.softmax(1), targets, logits.shape[1], CALIBRATION_BINS)


METRICS: dict[str, Callable[[Tensor, Tensor, int], Tensor | float]] = {
    "accuracy": lambda logits, targets, _: (logits.argmax(1) == targets).double().mean(),
    "balanced_accuracy": _balanced_accuracy,
    "macro_f1": _macro_f1,
    "auc": partial(_ranking, "binary_auroc"),
    "average_precision": partial(_ranking, "binary_average_precision"),
    "loss": lambda logits, targets, _: cross_entropy(logits, targets),
    "brier": lambda logits, targets, _: brier_scores(logits, targets).mean(),
    "calibration_error": _calibration_error,
}
