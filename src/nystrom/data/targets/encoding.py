"""The two steps that depend on the task: describing the training labels, and encoding a split's."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted
from nystrom.data.targets.classes import class_targets, find_classes, warn_of_lookalikes
from nystrom.data.targets.label_sets import find_label_names, label_set_targets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.mistaken_classes import refuse_mistaken_classes
from nystrom.data.targets.quantities import regression_targets
from nystrom.data.targets.tasks import TASKS, TaskName, infer_task


def describe_targets(
    labels: Labels, given: TaskName | None, *, unfinished: bool = False
) -> tuple[TaskName, list[Any], int]:
    """Return the task, inferred unless ``given``, its classes, and the numbers in a row's target.

    Args:
        unfinished: The labelling has only begun, so one class is enough.
    """
    task = given or infer_task(labels)
    if task == "multilabel":
        names = find_label_names(labels)
        warn_of_lookalikes(names)
        if given is None:
            other = "classification" if labels.width == 1 else "regression"
            found = f"{len(names):,} labels: {listed(names)}"
            notice(f"Task: multilabel ({found}). Pass --data.task {other} if that is wrong.")
        return task, names, 1
    classes = find_classes(labels) if task == "classification" else []
    if len(classes) == 1 and not unfinished:
        raise InputError(
            f"The training data has only one class, {quoted(classes[0])}. "
            "Add rows of a second class, or check --data.path and --data.target."
        )
    if given is None:
        refuse_mistaken_classes(labels, len(classes))
        found = f"{len(classes):,} classes" if classes else "the targets are quantities"
        joined = any("|" in str(name) for name in classes)
        other = "multilabel" if joined else next(name for name in TASKS if name != task)
        notice(f"Task: {task} ({found}). Pass --data.task {other} if that is wrong.")
    return task, classes, 1 if classes else labels.width


def encode_targets(
    labels: Labels, task: TaskName, *, classes: Sequence[Any], groups: Mapping[str, str], n_targets: int
) -> tuple[Tensor, Tensor]:
    """Return each row's target, and whether it has one."""
    if task == "classification":
        return class_targets(labels, classes, groups)
    if task == "multilabel":
        return label_set_targets(labels, classes)
    return regression_targets(labels, n_targets)
