"""From a path or from data in memory to a data set: learn a schema from the training split, then read every split."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from nystrom.core.errors import InputError, check_choice
from nystrom.core.messages import counted, hushed, listed, notice, warn
from nystrom.core.tallies import summed_warnings
from nystrom.data.dataset import Dataset, Split
from nystrom.data.formats.discovery import PREDICTED_SPLITS, find_splits, read_in_parts
from nystrom.data.formats.memory import as_training_split, name_splits, separate_targets, with_targets
from nystrom.data.formats.raw import SPLITS, RawImages, RawSparse, RawSplit, SplitReaders
from nystrom.data.reading.description import describe_inputs
from nystrom.data.reading.label_file import LABELLED_SPLITS, LabelFile
from nystrom.data.reading.label_lookup import Target, choose_target, find_labels, no_labels_error, target_names
from nystrom.data.reading.naming import with_named_classes, with_training_split
from nystrom.data.reading.roles import NO_ROLES, Roles
from nystrom.data.rows.base import JoinedRows, Rows
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import NO_CHOICES, ColumnChoices
from nystrom.data.tables.table import TARGET_NAMES, AmbiguousError, Table
from nystrom.data.targets.encoding import describe_targets, encode_targets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.names import NO_NAMES, ClassNames
from nystrom.data.targets.objectives import check_targets, suggest_objective
from nystrom.data.targets.tasks import TASKS, TaskName
from nystrom.tasks.tweedie import POWERS, Objective


def read_dataset(
    data: Any,
    *,
    validation: Any = None,
    target: Target = None,
    task: TaskName | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
    keep_tensors: bool = False,
    choices: ColumnChoices = NO_CHOICES,
    roles: Roles = NO_ROLES,
    label_file: LabelFile | None = None,
    objective: Objective | None = None,
    class_names: ClassNames = NO_NAMES,
) -> Dataset:
    """Read data from a path or from memory. A source without splits gives "train".

    Args:
        data: Whatever ``--data.path`` or ``Schema.preprocess`` takes, a tuple (X, y), or a dict of splits.
        validation: The "val" split, in any of those forms.
        target: A table's target column, if it is not called label, target, class or y.
        task: "classification", "regression" or "multilabel"; inferred if None.
        schema: A trained model's, whose encoding, image format and classes are then used.
        labels_optional: Accept data without any labels, which gives only "unlabeled".
        keep_tensors: Take no array for a table or for images, and keep integers, as a user's own backbone needs.
        choices: The kinds of a training table's columns, and those to leave out. A ``schema`` has settled both.
        roles: A table's columns of weights, groups, times, ids and exposures.
        label_file: Labels for training and unlabelled rows, by their ids.
        objective: The loss for regression, whose targets are then checked. A ``schema`` has settled it.
        class_names: Classes that need no labels. Without any, "train" has no rows.
    """
    labels_optional = labels_optional or bool(class_names)
    if task is not None:
        check_choice("--data.task", task, TASKS)
    if schema and task and task != schema.task:
        raise InputError(f"--data.task is {task}, but the model was trained for {schema.task}. Leave it out.")
    if objective and task not in (None, "regression"):
        raise InputError(f"--model.objective {objective} is for numbers, but --data.task is {task}. Leave one out.")
    if roles.exposure and not schema and objective not in POWERS:
        raise InputError("--data.exposure needs a log link. Add --model.objective poisson, or gamma or tweedie.")
    task = "regression" if objective and not schema else task
    target = target_names(target) or None
    raw_splits = _read_splits(_find_splits(data, target, schema, keep_tensors), roles)
    first = raw_splits.get("train") or raw_splits.get("unlabeled") or next(iter(raw_splits.values()))
    is_new = schema is None
    needs_labels = not labels_optional and label_file is None
    if is_new:
        if "train" not in raw_splits and (needs_labels or "unlabeled" not in raw_splits):
            raise InputError(
                f"There is {first.source}, but no train split. Add one, or give --data.path a single split."
            )
        target = choose_target(first, target, labels_optional=not needs_labels)
        roles.check(first, target_names(target))
    labels = {name: find_labels(raw, target, schema) for name, raw in raw_splits.items() if name != "unlabeled"}
    training_labels = labels.get("train")
    if needs_labels and not (training_labels if is_new else any(labels.values())):
        raise no_labels_error(first, target or (schema.target if schema else None))

    if schema is None:
        choices = roles.choose_inputs(first, choices)
        schema = describe_inputs(raw_splits, target, choices, training_labels, keep_tensors=keep_tensors)
        version = min(choices.version, schema.version)
        schema = replace(schema, task=task or schema.task, version=version, id_column=roles.id, objective=objective)
    rows = _encode_inputs(raw_splits, schema, roles)
    if label_file:
        task = task or (label_file.task if is_new else None)
        given = label_file.apply(rows, labels, task or (None if is_new else schema.task))
        labels |= given
        training_labels = Labels.joined(list(given.values()))
    if is_new and class_names:
        schema = with_named_classes(schema, class_names, first, training_labels, map(labels.get, ("val", "test")), task)
    elif is_new and training_labels:
        task, classes, n_targets = describe_targets(training_labels, task, unfinished=labels_optional)
        schema = replace(schema, task=task, classes=classes, n_targets=n_targets)
        check_targets(training_labels, objective, training=True)
        if task == "regression" and objective is None:
            suggest_objective(training_labels)
    elif is_new:
        # Without training labels there are no classes by which to read those of other splits.
        labels = {}

    splits = _split_by_labels(raw_splits, rows, labels, schema, roles)
    if label_file and "unlabeled" in splits:
        splits["unlabeled"] = Split(label_file.without_rejected(splits["unlabeled"].rows), None)
        if label_file.rejected:
            notice(f"{label_file.source}: {counted(len(label_file.rejected), 'row')} of none of the classes, left out.")
        splits = {name: split for name, split in splits.items() if len(split.rows)}
    if not splits or (not labels_optional and splits.keys() == {"unlabeled"}):
        if label_file:
            raise InputError(f"{label_file.source} gives no row a label. Label some in the sheet, and save it again.")
        raise no_labels_error(first, schema.target)
    if class_names:
        splits = with_training_split(splits)
    if validation is not None:
        splits["val"] = _read_validation(validation, target, schema, roles)
    dataset = Dataset(schema, splits, _numbering(raw_splits, schema))
    return dataset.with_target_summary() if is_new else dataset


def _numbering(raw_splits: Mapping[str, RawSplit], schema: Schema) -> dict[str, str]:
    """Mark each file by the start of its first row, so that rows may be added at its end, and labels filled in."""
    marks = {}
    for name in filter(raw_splits.__contains__, LABELLED_SPLITS):
        raw = raw_splits[name]
        if isinstance(raw, Table) and not (schema.id_column or raw.row_names):
            targets = {*target_names(schema.target), *TARGET_NAMES}
            indices = [index for index, column in enumerate(raw.names) if column not in targets][:3]
            marks[name] = str([raw.columns[index][0].as_py() for index in indices])
        elif not isinstance(raw, Table | RawImages):
            marks[name] = raw.source
    return marks


def read_unseen(data: Any, schema: Schema, roles: Roles = NO_ROLES) -> tuple[Rows, Table | None]:
    """Return the rows to predict, and any table that they are: the test split, else unlabeled, val or train."""
    readers = _find_splits(data, None, schema)
    raw = next(readers[name] for name in PREDICTED_SPLITS if name in readers)()
    [whole] = _encode_unseen([raw], schema.encode, schema, roles)
    return whole


def read_unseen_in_parts(path: str | os.PathLike[str], schema: Schema) -> Iterator[tuple[Rows, Table | None]]:
    """Yield the same rows, those of a CSV or Parquet table in parts that take little memory."""
    read_parts = partial(read_in_parts, path, expected_names(None, schema))
    parts = read_parts()
    if parts is None:
        yield read_unseen(path, schema)
        return
    readings: dict[str, str] = {}

    def encode(part: Table) -> Rows:
        try:
            return schema.encode(replace(part, readings=readings))
        except AmbiguousError:
            # Any other part may show what a comma means, or whether the day comes first.
            with hushed(), summed_warnings():
                for other in read_parts() or ():
                    with suppress(AmbiguousError):
                        schema.encode(replace(other, readings=readings))
            return schema.encode(replace(part, readings=readings))

    yield from _encode_unseen(parts, encode, schema, NO_ROLES)


def _encode_unseen(
    parts: Iterable[RawSplit], encode: Callable[[Any], Rows], schema: Schema, roles: Roles
) -> Iterator[tuple[Rows, Table | None]]:
    count = end = 0
    for raw in parts:
        if len(raw):
            count += len(raw)
            end = int(raw.places[-1]) + 1 if isinstance(raw, Table | RawSparse) else count
            yield roles.name_rows(encode(raw), raw, schema.id_column), raw if isinstance(raw, Table) else None
    if not count:
        raise InputError(f"{raw.source} has no rows. Give --data.path data to predict.")
    if end > count:
        warn(f"{raw.source}: {counted(end - count, 'empty row')} without a prediction. The other rows keep their ids.")


def expected_names(target: Target, schema: Schema | None) -> list[str]:
    """Return the names by which a header is told from a title."""
    known = [column.name for column in schema.columns] + [block.name for block in schema.blocks] if schema else []
    return [*(target_names(target) or TARGET_NAMES), *known]


def _find_splits(data: Any, target: Target, schema: Schema | None, keep_tensors: bool = False) -> SplitReaders:
    if isinstance(data, str | os.PathLike):
        return find_splits(data, expected_names(target, schema))

    def read(part: Any) -> RawSplit:
        if isinstance(part, RawSplit):
            return part
        inputs, targets = separate_targets(part)
        raw = schema.as_raw(inputs) if schema else as_training_split(inputs, keep_tensors=keep_tensors)
        names = target_names(target or (schema.target if schema else None))
        return raw if targets is None else with_targets(raw, targets, names)

    return {name: partial(read, part) for name, part in name_splits(data).items()}


def _read_splits(readers: SplitReaders, roles: Roles) -> dict[str, RawSplit]:
    """Return the splits that have rows, in the order of ``SPLITS``."""
    raw_splits = {name: readers[name]() for name in SPLITS if name in readers}
    if not len(first := next(iter(raw_splits.values()))):
        raise InputError(f"{first.source} has no rows. Give --data.path a file with data in it.")
    return roles.without_zero_weights({name: raw for name, raw in raw_splits.items() if len(raw)})


def _read_validation(validation: Any, target: Target, schema: Schema, roles: Roles) -> Split:
    readers = _find_splits(validation, target, schema)
    if len(readers) > 1:
        raise InputError(f"The validation data has the splits {listed(readers)}. Give one of them.")
    [read] = readers.values()
    raw = read()
    if not isinstance(validation, str | os.PathLike):
        raw = replace(raw, source="The validation data")
    return read_dataset({"val": raw}, target=target, schema=schema, roles=roles).splits["val"]


def _encode_inputs(raw_splits: Mapping[str, RawSplit], schema: Schema, roles: Roles) -> dict[str, Rows]:
    rows = {name: roles.name_rows(schema.encode(raw), raw, schema.id_column) for name, raw in raw_splits.items()}
    if "unlabeled" in rows and "train" in rows and rows["train"].numbered:
        # The row numbers of the two files would clash.
        rows["train"] = rows["train"].named([f"train:{name}" for name in rows["train"].ids])
    return rows


def _split_by_labels(
    raw_splits: Mapping[str, RawSplit],
    encoded: Mapping[str, Rows],
    labels: Mapping[str, Labels | None],
    schema: Schema,
    roles: Roles,
) -> dict[str, Split]:
    """Move the training rows that have no label to "unlabeled", and the rows of that split that have one to "train"."""
    splits: dict[str, Split] = {}
    unlabeled: list[Rows] = []
    for name, raw in raw_splits.items():
        rows = encoded[name]
        labelled = torch.zeros(len(raw), dtype=torch.bool)
        if found := labels.get(name):
            check_targets(found, schema.objective)
            targets, labelled = encode_targets(
                found, schema.task, classes=schema.classes, groups=schema.groups, n_targets=schema.n_targets
            )
        if labelled.any():
            split = Split(rows.subset(labelled), targets[labelled], **roles.read(raw, labelled))
            key = "train" if name == "unlabeled" else name
            splits[key] = split.followed_by(splits[key]) if key in splits else split
        if labelled.all():
            continue
        missing = f"{raw.source}: {counted(int((~labelled).sum()), 'row')} without a label"
        # Unlabelled rows may become landmarks, which rows of val and test never may.
        if name in ("val", "test"):
            warn(f"{missing}, left out of {name}.")
            continue
        if name == "train":
            notice(f"{missing}, kept as unlabelled.")
        unlabeled.insert(0, rows.subset(~labelled))
    if unlabeled:
        splits["unlabeled"] = Split(unlabeled[0] if len(unlabeled) == 1 else JoinedRows.of(*unlabeled), None)
    return splits
