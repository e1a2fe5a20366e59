"""Inferring the task from the training labels, and refusing to take amounts, times or ids for classes."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.data.tables.dates import holds_dates
from nystrom.data.tables.durations import holds_durations
from nystrom.data.tables.table import Table
from nystrom.data.tables.units import mixed_units
from nystrom.data.targets.label_sets import are_label_sets
from nystrom.data.targets.labels import Labels

TaskName = Literal["classification", "regression", "multilabel"]
TASKS = ("classification", "regression", "multilabel")
# The task of data that has no labels to infer one from.
DEFAULT_TASK: TaskName = "classification"
FEW_VALUES = 20

_PADDED = re.compile(r"0\d+")
_INSIST = "If these really are classes, add --data.task classification."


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
    # A few words among many different numbers are typing errors, which reading them as regression targets will report.
    if len(values) <= 2 or words > counts.sum() or (words and len(values) <= FEW_VALUES // 2):
        return True
    if labels.hint != "indices" and not words and (_are_counts(values, counts) or _are_mostly_zero(values, counts)):
        return False
    if (values % 1 != 0).any():
        return len(values) <= FEW_VALUES // 2 and counts.mean() >= 5
    if len(values) <= FEW_VALUES:
        return counts.mean() >= 2 or values[-1] - values[0] < FEW_VALUES
    return _are_indices(values, counts, expected=labels.hint == "indices")


def _are_counts(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether whole numbers rise to one peak, within their noise, and then thin out to almost no rows."""
    if (values % 1 != 0).any() or values[0] < 0 or (values[0] > 0 and len(values) <= FEW_VALUES // 2):
        return False
    peak = int(counts.argmax())
    falling = (counts[peak:], counts[peak::-1])
    one_peak = all((side[1:] <= side[:-1] + 3 * np.sqrt(side[:-1] + 1)).all() for side in falling)
    # The fewer the values, the likelier they are a few uneven classes.
    rare = counts.sum() / 200 if len(values) == 3 else max(counts.sum() / 100, 2 * (len(values) > 4))
    return one_peak and counts[-1] <= min(rare, counts[peak] / 5)


def _are_mostly_zero(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether most rows have 0, and the others have amounts that seldom recur."""
    amounts = (len(values) > 3 and values[-1] >= 2 * len(values)) or (values % 1 != 0).any()
    return bool(values[0] == 0 and 2 * counts[0] > counts.sum() and amounts and counts[1:].mean() < 2)


def _are_indices(values: np.ndarray, counts: np.ndarray, *, expected: bool) -> bool:
    """Whether many whole numbers count up from the start with few gaps, and do not thin out like a measurement."""
    if not -1 <= values[0] <= 1 or len(values) < 0.8 * (values[-1] - values[0] + 1):
        return False
    if not expected:
        return counts.min() > 1 and counts.max() <= 1.5 * counts.min()
    tenth = len(values) // 10
    return max(counts[:tenth].mean(), counts[-tenth:].mean()) >= counts.mean() / 3


def refuse_mistaken_classes(labels: Labels, n_classes: int) -> None:
    """Refuse labels that are only classes because they could not be read as numbers."""
    if labels.hint == "classes" or labels.width > 1 or n_classes <= 2:
        return
    filled = np.array([label != "" for label in labels.distinct])
    counts, words = labels.counts, labels.words
    rows = int(counts[filled].sum())
    texts = pa.array([str(label) for label in labels.distinct if label != ""], pa.large_string())
    if n_classes > FEW_VALUES and 2 * len(words) > n_classes and _are_measurements(texts):
        raise InputError(
            f"{labels.describe_first(words)}, one of {n_classes:,} different measurements or times. "
            f"Save the target as plain numbers in one unit. {_INSIST}"
        )
    # One label per class is usual where most rows are still unlabelled.
    if n_classes > FEW_VALUES // 2 and 2 * (counts[filled] == 1).sum() > rows > len(labels) / 2:
        raise InputError(
            f"{labels.describe_first(np.flatnonzero(filled & (counts == 1)))}, and the target has {n_classes:,} "
            f"different labels in {rows:,} rows, like ids or free text. Check --data.target. {_INSIST}"
        )


def _are_measurements(texts: pa.Array) -> bool:
    """Whether nearly all of some different texts are numbers in several units, or else dates or durations."""
    table = Table.of("The target", ["target"], [texts], np.arange(len(texts)))
    return bool(mixed_units(texts)) or holds_dates(table, 0) or holds_durations(table, 0)
