"""Merging classes into named groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted
from nystrom.data.targets.classes import label_key, sort_classes
from nystrom.data.targets.tasks import TaskName


def group_by_label(groups: Mapping[str, Sequence[object]], task: TaskName) -> dict[str, str]:
    """Return the group of each label's key, given the members of each group."""
    if task != "classification":
        raise InputError("Only classes can be grouped. Remove the groups, or use --data.task classification.")
    group_of: dict[str, str] = {}
    for group, members in groups.items():
        for member in members:
            if group_of.setdefault(label_key(member), str(group)) != str(group):
                raise InputError(f"The class {quoted(member)} is in two groups. Keep it in one.")
    return group_of


def merge_classes(classes: Sequence[Any], group_of: Mapping[str, str]) -> tuple[list[str], Tensor]:
    """Return the sorted groups that take in ``classes``, and the index among them of each class."""
    keys = [label_key(label) for label in classes]
    if left := [label for label, key in zip(classes, keys, strict=True) if key not in group_of]:
        raise InputError(f"No group has the classes {listed(left)}. Put each class in one group.")
    merged = sort_classes({group_of[key] for key in keys})
    if len(merged) < 2:
        raise InputError("The groups leave fewer than two classes. Give two or more groups of the data's classes.")
    if absent := sorted(group_of.keys() - set(keys)):
        notice(f"The groups name classes that the training data does not have: {listed(absent)}.")
    return merged, torch.tensor([merged.index(group_of[key]) for key in keys])


def compose_groups(earlier: Mapping[str, str], later: Mapping[str, str], classes: Sequence[str]) -> dict[str, str]:
    """Return which of ``classes`` each label in the files ends in, after the ``earlier`` grouping and the ``later``."""
    group_of = {label: later[label_key(group)] for label, group in earlier.items()} or later
    return {label: group for label, group in group_of.items() if group in classes}
