"""The two steps that depend on the task: describing the training labels, and encoding a split's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted
from nystrom.data.rows.arrays import FLOAT32_MAX, PRECISION_ADVICE, loses_precision
from nystrom.data.targets.classes import class_targets, find_classes, warn_of_lookalikes
from nystrom.data.targets.label_sets import find_label_names, label_set_targets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.tasks import TaskName, infer_task, refuse_mistaken_classes


def describe_targets(
    labels: Labels, given: TaskName | None, *, unfinished: bool = False
) -> tuple[TaskName, list[Any], int]:
    """Return the task, inferred unless ``given``, its classes, and the numbers in a row's target.

    Args:
        unfinished: The labelling has only begun, so one class is enough.
    """
    task = given or infer_task(labels)
    classes = []
    if task == "multilabel":
        classes = find_label_names(labels)
    elif task == "classification":
        classes = find_classes(labels)
        if len(classes) == 1 and not unfinished:
            raise InputError(
                f"The training data has only one class, {quoted(classes[0])}. "
                "Add rows of a second class, or check --data.path and --data.target."
            )
        if given is None:
            refuse_mistaken_classes(labels, len(classes))
    warn_of_lookalikes(classes)
    if given is None:
        _announce(task, classes, labels.width)
    return task, classes, labels.width if task == "regression" else 1


def _announce(task: TaskName, classes: Sequence[Any], width: int) -> None:
    """Say which task was inferred, and name the likeliest other one."""
    found = {
        "classification": f"{len(classes):,} classes",
        "regression": "the targets are numbers",
        "multilabel": f"{len(classes):,} labels: {listed(classes)}",
    }
    other = "classification"
    if task == "classification" and any("|" in str(name) for name in classes):
        other = "multilabel"
    elif task == "classification" or (task == "multilabel" and width > 1):
        other = "regression"
    notice(f"Task: {task} ({found[task]}). Pass --data.task {other} if that is wrong.")


def encode_targets(
    labels: Labels, task: TaskName, *, classes: Sequence[Any], groups: Mapping[str, str], n_targets: int
) -> tuple[Tensor, Tensor]:
    """Return each row's target, and whether it has one."""
    if task == "classification":
        return class_targets(labels, classes, groups)
    if task == "multilabel":
        return label_set_targets(labels, classes)
    return _regression_targets(labels, n_targets)


def _regression_targets(labels: Labels, width: int) -> tuple[Tensor, Tensor]:
    """Return each row's (n, c) targets, and whether it has them."""
    if labels.width != width:
        raise InputError(f"{labels.where(0)} has {labels.width} targets, but training has {width}. Give the same.")
    if len(words := labels.words):
        raise InputError(
            f"{labels.describe_first(words)}, but a regression target is a number. "
            "Correct or empty it, or use --data.task classification."
        )
    columns = labels.numbers.reshape(-1, width)
    if len(huge := np.flatnonzero((np.abs(columns) > FLOAT32_MAX).any(1))):
        found = labels.describe_first(huge) if width == 1 else f"{labels.where(huge[0])} has a target that is"
        raise InputError(f"{found}, not a finite float32 number. Correct or empty it.")
    if any(loses_precision(column[~np.isnan(column)]) for column in columns.T):
        raise InputError(f"{labels.where(0)}: the target {PRECISION_ADVICE}")
    targets = torch.from_numpy(labels.numbers[labels.codes].astype(np.float32)).reshape(len(labels), width)
    return targets, ~targets.isnan().any(1)
