"""Reading data whose classes the user has named, and which may have no labels."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted
from nystrom.data.dataset import Split
from nystrom.data.formats.raw import RawSplit
from nystrom.data.schema import Schema
from nystrom.data.tables.cells import distinct_words
from nystrom.data.tables.table import Table
from nystrom.data.targets.classes import find_classes, warn_of_lookalikes
from nystrom.data.targets.label_sets import are_label_sets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.names import ClassNames

_MOST_SHOWN = 12


def with_named_classes(
    schema: Schema,
    names: ClassNames,
    training: RawSplit,
    labels: Labels | None,
    held_out: Iterable[Labels | None],
    task: str | None,
) -> Schema:
    """Return the schema with the named classes, and with those of any ``labels``."""
    if not schema.has_items:
        raise InputError(
            f"--data.class_names needs texts or photos, but {training.source} has none. "
            "Leave it out and label some rows, or name a column of texts with --data.kinds '{COLUMN: text}'."
        )
    if task is None and labels and are_label_sets(labels):
        task = "multilabel"
    if task not in (None, "classification"):
        raise InputError(f"--data.class_names is for one class per row, but the task is {task}. Leave it out.")
    if schema.target is None and isinstance(training, Table):
        _refuse_labels_as_input(training, schema, names)
    found = find_classes(labels) if labels else []
    warn_of_lookalikes(found)
    # A class that only validation or test rows have is spelt as they spell it.
    for label in (label for split in held_out if split for label in find_classes(split)):
        if len(names.missing_from([*found, label])) < len(names.missing_from(found)):
            found.append(label)
    classes = names.classes_with(found)
    notice(f"Classes ({len(classes):,}): {listed(classes, _MOST_SHOWN)}.")
    return replace(schema, task="classification", classes=classes)


def _refuse_labels_as_input(table: Table, schema: Schema, names: ClassNames) -> None:
    """A table needs no target here, so a column of labels that was not named as one would pass for an input."""
    for column in schema.columns:
        index = table.find(column.name)
        words = [] if index is None else [word for word in distinct_words(table.cells(index))[0] if word]
        if words and all(word in names for word in words):
            raise InputError(
                f"Column {quoted(column.name)} of {table.source} holds class names. "
                "Name it with --data.target if those are labels, or leave it out with --data.drop."
            )


def with_training_split(splits: dict[str, Split]) -> dict[str, Split]:
    """Give unlabelled data a training split without rows, from which a fit by the names starts."""
    if "train" in splits or "unlabeled" not in splits:
        return splits
    nothing = torch.empty(0, dtype=torch.long)
    return {"train": Split(splits["unlabeled"].rows.subset(nothing), nothing), **splits}
