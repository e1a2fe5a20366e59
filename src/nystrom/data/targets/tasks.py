"""Telling classes from quantities."""

import re
from typing import Literal

import numpy as np

from nystrom.data.targets.label_sets import are_label_sets
from nystrom.data.targets.labels import Labels

TaskName = Literal["classification", "regression", "multilabel"]
TASKS = ("classification", "regression", "multilabel")
# The task of data that has no labels to infer one from.
DEFAULT_TASK: TaskName = "classification"
FEW_VALUES = 20

_PADDED = re.compile(r"0\d+")


def infer_task(labels: Labels) -> TaskName:
    """Return what the training labels call for: text, few values and class indices are classes."""
    if are_label_sets(labels):
        return "multilabel"
    return "classification" if _are_classes(labels) else "regression"


def _are_classes(labels: Labels) -> bool:
    if labels.width > 1:
        return labels.is_one_hot
    if labels.hint == "classes" or any(isinstance(text, str) and _PADDED.fullmatch(text) for text in labels.distinct):
        return True
    numeric = np.isfinite(labels.numbers)
    values, indices = np.unique(labels.numbers[numeric], return_inverse=True)
    counts = np.bincount(indices, labels.counts[numeric])
    words = labels.counts[labels.words].sum()
    # A few words among many different numbers are typing errors, which reading them as quantities will report.
    if len(values) <= 2 or words > counts.sum() or (words and len(values) <= FEW_VALUES // 2):
        return True
    if (values % 1 != 0).any():
        return len(values) <= FEW_VALUES // 2 and counts.mean() >= 5
    if len(values) <= FEW_VALUES:
        return counts.mean() >= 2 or values[-1] - values[0] < FEW_VALUES
    return _are_indices(values, counts, expected=labels.hint == "indices")


def _are_indices(values: np.ndarray, counts: np.ndarray, *, expected: bool) -> bool:
    """Whether many whole numbers count up from the start with few gaps, and do not thin out like a measurement."""
    if not -1 <= values[0] <= 1 or len(values) < 0.8 * (values[-1] - values[0] + 1):
        return False
    if not expected:
        return counts.min() > 1 and counts.max() <= 1.5 * counts.min()
    tenth = len(values) // 10
    return max(counts[:tenth].mean(), counts[-tenth:].mean()) >= counts.mean() / 3
