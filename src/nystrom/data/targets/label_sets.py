"""Several labels a row: joined in one cell, or as columns of 0 and 1."""

import re
from collections.abc import Collection, Sequence
from itertools import compress, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quoted
from nystrom.data.targets.classes import label_key, sort_classes
from nystrom.data.targets.labels import Labels

_SEPARATORS = "|;,"
_LIST = re.compile(r"\[(.*)\]")


def are_label_sets(labels: Labels) -> bool:
    """Whether named columns or vectors hold only 0 and 1, or cells list labels or join them in several ways."""
    if labels.width > 1:
        return (bool(labels.names) or labels.hint == "lists") and not labels.is_one_hot and _is_binary(labels)
    if labels.hint == "lists":
        return True
    if labels.hint == "classes" or not len(labels.words):
        return False
    separator = _separator(labels)
    cells = [_split(label, separator) for label in labels.distinct]
    joined, alone = [parts for parts in cells if len(parts) > 1], {parts[0] for parts in cells if len(parts) == 1}
    if separator == "|" and ((joined and alone) or separator in labels.distinct):
        return True
    # A decimal comma joins nothing, even beside a typing error.
    if 2 * sum(len(cells[index]) > 1 for index in labels.words) < len(joined):
        return False
    # In a hierarchy such as "Dogs, large" no label stands both alone and second, or both first and second.
    leading = alone | {parts[0] for parts in joined}
    return bool(joined) and 2 * sum(bool(leading & set(parts[1:])) for parts in joined) >= len(joined)


def find_label_names(labels: Labels) -> list[Any]:
    """Return the sorted labels, or the names of their columns."""
    if labels.width > 1:
        return list(labels.names or range(labels.width))
    separator = _separator(labels)
    spellings = {label_key(part): part for label in labels.distinct for part in _split(label, separator)}
    # A list says where its labels end, so they may hold commas.
    for name, other in product(spellings, _separators(labels)):
        if len(parts := _split(name, other)) > 1 and any(label_key(part) in spellings for part in parts):
            raise InputError(
                f"Some labels are joined by {separator!r}, and {quoted(name)} by {other!r}. Use one separator."
            )
    return sort_classes(spellings.values())


def joined_texts(labels: Labels, known: Sequence[Any] = ()) -> list[str]:
    """Return each row's labels joined by ``|``, however its source gave them. A ``known`` label is never split."""
    if labels.width > 1:
        targets, labelled = label_set_targets(labels, names := list(map(str, find_label_names(labels))))
        rows = zip((targets > 0).tolist(), labelled.tolist(), strict=True)
        return [("|".join(compress(names, row)) or "|") if is_labelled else "" for row, is_labelled in rows]
    separator = _separator(labels, set(map(label_key, known)))
    cells = ["" if label == "" else "|".join(_split(label, separator)) or "|" for label in labels.distinct]
    return [cells[code] for code in labels.codes.tolist()]


def label_set_targets(labels: Labels, names: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """Return (n, c) targets of 1 and -1, and whether each row is labelled."""
    if labels.width > 1:
        if labels.width != len(names) or not _is_binary(labels):
            raise InputError(
                f"{labels.where(0)} and on: several labels need {len(names)} columns of only 0 and 1. "
                "Correct them, or use --data.task regression."
            )
        # Beside a 1, an empty cell is how people write 0.
        present, labelled = labels.numbers == 1, ~np.isnan(labels.numbers).all(1)
        if set(labels.names) == set(map(str, names)):
            present = present[:, [list(labels.names).index(str(name)) for name in names]]
    else:
        indices = {label_key(name): index for index, name in enumerate(names)}
        # Data may lack joined cells altogether, and a label may hold a comma.
        separator = _separator(labels, indices)
        present = np.zeros((len(labels.distinct), len(names)), bool)
        for row, label in enumerate(labels.distinct):
            for part in _split(label, separator):
                if label_key(part) not in indices:
                    raise InputError(
                        f"{labels.describe_first([row])}, but the training data has no {quoted(part)} "
                        f"({listed(names)}). Correct it, remove it, or train with examples of it."
                    )
                present[row, indices[label_key(part)]] = True
        labelled = np.array([label != "" for label in labels.distinct])
    return torch.from_numpy(present[labels.codes] * 2 - 1).float(), torch.from_numpy(labelled[labels.codes])


def _is_binary(labels: Labels) -> bool:
    return bool((np.isin(labels.numbers, (0, 1)) | np.isnan(labels.numbers)).all())


def _separators(labels: Labels) -> str:
    return "|" if labels.hint == "lists" else _SEPARATORS


def _separator(labels: Labels, known: Collection[str] = ()) -> str:
    text = "".join(str(label) for label in labels.distinct if label_key(label) not in known)
    return next((separator for separator in _separators(labels) if separator in text), _SEPARATORS[0])


def _split(label: object, separator: str) -> list[str]:
    """Return the labels in a cell, which may also be a list as Python prints it."""
    text, strip = str(label), " "
    if listing := _LIST.fullmatch(text):
        text, strip = listing[1], " '\""
    return [part.strip(strip) for part in text.split(separator) if part.strip(strip)]
