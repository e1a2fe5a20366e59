"""Labels as classes: which labels are the same class, their order, and each row's index."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, warn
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
    """Return the sorted classes, each in its commonest spelling, and point out likely typing errors."""
    labels = labels.single()
    counts = labels.counts
    spellings: dict[str, Any] = {}
    for index in np.argsort(-counts, kind="stable").tolist():
        if labels.distinct[index] != "":
            spellings.setdefault(label_key(labels.distinct[index]), labels.distinct[index])
    classes = sort_classes(spellings.values())
    warn_of_lookalikes(classes)
    words = labels.words
    if 0 < 20 * counts[words].sum() <= counts[~np.isnan(labels.numbers)].sum():
        warn(f"{labels.describe_first(words)} among numbers. It is read as a class of its own.")
    return classes


def warn_of_lookalikes(classes: Iterable[Any]) -> None:
    alike: dict[str, list[Any]] = {}
    for label in classes:
        alike.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().rstrip("."), []).append(label)
    if lookalikes := [label for group in alike.values() if len(group) > 1 for label in group]:
        warn(f"The labels {listed(lookalikes)} look alike, but are read as different classes.")


def _narrow_spellings(key: str) -> list[str]:
    """Return how a narrow float is typed, given its widened text. Format 1 models have 0.1 as 0.10000000149011612."""
    if not _NUMBER.fullmatch(key) or _WHOLE.fullmatch(key):
        return []
    with np.errstate(over="ignore"):
        narrowed: list[np.floating] = [np.float16(key), np.float32(key)]
    return [str(float(str(value))) for value in narrowed if float(value) == float(key)]


def class_targets(labels: Labels, classes: Sequence[Any], groups: Mapping[str, str]) -> tuple[Tensor, Tensor]:
    """Return each row's class index, and whether it has one."""
    labels = labels.single()
    known = {label_key(label): index for index, label in enumerate(classes)}
    if groups:
        known = {label_key(label): known[label_key(group)] for label, group in groups.items()}
    known = {short: index for key, index in known.items() for short in _narrow_spellings(key)} | known
    found = [-1 if label == "" else known.get(label_key(label)) for label in labels.distinct]
    if unknown := [index for index, target in enumerate(found) if target is None]:
        raise InputError(
            f"{labels.describe_first(unknown)}, which the training data does not have ({listed(groups or classes)}). "
            "Correct it, remove it, or train with examples of that class."
        )
    targets = torch.from_numpy(np.array(found, dtype=np.int64)[labels.codes])
    return targets, targets >= 0
