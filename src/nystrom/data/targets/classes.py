"""Labels as classes: which labels are the same class, their order, each row's index, and groups of classes."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted, warn
from nystrom.data.tables.cells import normalize_text
from nystrom.data.targets.labels import Labels

_WHOLE = re.compile(r"\+?(-?\d+)(\.0*)?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def label_key(label: object) -> str:
    """Return what makes two labels one class. So 1, +1 and 1.0 are one, but 7 and 007 are two."""
    text = normalize_text(str(label))
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def sort_classes(classes: Iterable[Any]) -> list[Any]:
    """Sort by value if all are numbers, and as text otherwise."""
    ordered = sorted(classes, key=str)
    return sorted(ordered, key=float) if all(_NUMBER.fullmatch(str(label)) for label in ordered) else ordered


def find_classes(labels: Labels) -> list[Any]:
    """Return the sorted classes, each in its commonest spelling, and warn of a word among numbers."""
    labels = labels.single()
    counts = labels.counts
    spellings: dict[str, Any] = {}
    for index in np.argsort(-counts, kind="stable").tolist():
        if labels.distinct[index] != "":
            spellings.setdefault(label_key(labels.distinct[index]), labels.distinct[index])
    words = labels.words
    if 0 < 20 * counts[words].sum() <= counts[~np.isnan(labels.numbers)].sum():
        warn(f"{labels.describe_first(words)} among numbers. It is read as a class of its own.")
    return sort_classes(spellings.values())


def warn_of_lookalikes(classes: Iterable[Any]) -> None:
    alike: dict[str, list[Any]] = {}
    for label in classes:
        alike.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().rstrip("."), []).append(label)
    if lookalikes := [label for group in alike.values() if len(group) > 1 for label in group]:
        warn(f"The labels {listed(lookalikes)} look alike, but are read as different classes. Spell each one way.")


def _narrow_spellings(key: str) -> list[str]:
    """Return how a narrow float is typed, given its widened text. Format 1 models have 0.1 as 0.10000000149011612."""
    if not _NUMBER.fullmatch(key) or _WHOLE.fullmatch(key):
        return []
    with np.errstate(over="ignore"):
        narrowed: list[np.floating] = [np.float16(key), np.float32(key)]
    return [str(float(str(value))) for value in narrowed if float(value) == float(key)]


def class_targets(labels: Labels, classes: Sequence[Any], groups: Mapping[str, str]) -> tuple[Tensor, Tensor]:
    """Return each row's class index, and whether it has one."""
    known = {label_key(label): index for index, label in enumerate(classes)}
    if groups:
        known = {label_key(label): known[label_key(group)] for label, group in groups.items()}
    known = {short: index for key, index in known.items() for short in _narrow_spellings(key)} | known
    if labels.packed and all(label == "" or label_key(label) in known for label in labels.packed.distinct):
        labels = labels.packed
    labels = labels.single()
    found = [-1 if label == "" else known.get(label_key(label)) for label in labels.distinct]
    if unknown := [index for index, target in enumerate(found) if target is None]:
        raise InputError(
            f"{labels.describe_first(unknown)}, which the training data does not have ({listed(groups or classes)}). "
            "Correct it, remove it, or train with examples of that class."
        )
    targets = torch.from_numpy(np.array(found, dtype=np.int64)[labels.codes])
    return targets, targets >= 0


def group_by_label(groups: Mapping[str, Sequence[object]], task: str) -> dict[str, str]:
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
