"""From a path to a data set: learn a schema from the training split, then read every split by it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch

from nystrom.core.errors import InputError, check_choice
from nystrom.data.columns import learn_columns
from nystrom.data.dataset import Dataset, Split
from nystrom.data.formats.libsvm import index_base
from nystrom.data.images import array_format, typical_format
from nystrom.data.labels import Labels, class_targets, find_classes, regression_targets
from nystrom.data.layout import find_splits
from nystrom.data.messages import counted, listed, notice, quoted
from nystrom.data.parts import SPLITS, ArrayPart, ImagePart, Part, SparsePart
from nystrom.data.rows import Rows, join_unlabeled
from nystrom.data.schema import Schema
from nystrom.data.table import TARGET_NAMES, Table
from nystrom.data.tasks import TASKS, Task, infer_task


def read_dataset(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    task: str | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
) -> Dataset:
    """Read whatever ``--data.path`` takes. A source without splits gives "train".

    Args:
        path: A table, an .npz, a folder of images or IDX files, or a folder of splits.
        target: A table's target column, if it is not called label, target, class or y.
        task: "classification" or "regression"; inferred if None.
        schema: A trained model's, whose encoding, image format and classes are then used.
        labels_optional: Accept data without any labels, which gives only "unlabeled".
    """
    if task is not None:
        check_choice("--data.task", task, TASKS)
    if schema and task and task != schema.task:
        raise InputError(f"--data.task is {task}, but the model was trained for {schema.task}. Leave it out.")
    target = None if target is None else str(target)
    readers = find_splits(path, _expected_names(target, schema))
    parts = {name: readers[name]() for name in SPLITS if name in readers}
    return assemble(parts, target=target, task=cast(Task | None, task), schema=schema, labels_optional=labels_optional)


def read_inputs(path: str | os.PathLike[str], schema: Schema) -> Rows:
    """Return the rows to predict, in order and whatever their labels: the test split, else unlabeled, val or train."""
    readers = find_splits(path, _expected_names(None, schema))
    part = next(readers[name] for name in ("test", "unlabeled", "val", "train") if name in readers)()
    if not len(part):
        raise InputError(f"{part.source} has no rows. Give --data.path data to predict.")
    return schema.encode(part)


def assemble(
    parts: Mapping[str, Part],
    *,
    target: str | None = None,
    task: Task | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
) -> Dataset:
    """Encode what the readers found. ``parts`` come in the order of ``SPLITS``."""
    first = next(iter(parts.values()))
    if not len(first):
        raise InputError(f"{first.source} has no rows. Give --data.path a file with data in it.")
    parts = {name: part for name, part in parts.items() if len(part)}
    if schema is None:
        if "train" not in parts and not (labels_optional and "unlabeled" in parts):
            raise InputError(
                f"There is {first.source}, but no train split. Add one, or give --data.path a single split."
            )
        first = parts.get("train") or parts["unlabeled"]
        target = _choose_target(first, target, labels_optional=labels_optional)
    labels = {name: _labels(part, target, schema) for name, part in parts.items() if name != "unlabeled"}
    training = labels.get("train")
    if not labels_optional and not (any(labels.values()) if schema else training):
        raise _no_labels(first, target or (schema.target if schema else None))
    if schema is None:
        schema = _describe_inputs(first, parts, target)
        schema = _describe_targets(schema, training, task) if training else replace(schema, task=task or schema.task)
        labels = labels if training else {}

    splits = _encode(parts, labels, schema)
    if not splits or (not labels_optional and splits.keys() == {"unlabeled"}):
        raise _no_labels(first, schema.target)
    return Dataset(schema, splits)


def _expected_names(target: str | None, schema: Schema | None) -> list[str]:
    """Return the column names by which a header can be told from a title."""
    return [*([target] if target else TARGET_NAMES), *(column.name for column in (schema.columns if schema else ()))]


def _choose_target(part: Part, target: str | None, *, labels_optional: bool) -> str | None:
    if not isinstance(part, Table):
        if target is not None:
            notice(f"--data.target is ignored, since {part.source} has no named columns.")
        return None
    places = [place for name in ([target] if target else TARGET_NAMES) if (place := part.find(name)) is not None]
    if not places and (target or not labels_optional):
        raise _no_labels(part, target)
    names = [part.names[place] for place in places]
    if len(names) > 1:
        notice(f"The target is {quoted(names[0])}, with {listed(names[1:])} as input. --data.target chooses another.")
    return names[0] if names else None


def _labels(part: Part, target: str | None, schema: Schema | None) -> Labels | None:
    """Return a part's labels, or None if it has none at all."""
    if isinstance(part, Table):
        names = [target] if target else []
        if schema and not target:
            inputs = {part.find(column.name) for column in schema.columns}
            names = [name for name in (schema.target, *TARGET_NAMES) if name and part.find(name) not in inputs]
        place = next((place for name in names if (place := part.find(name)) is not None), None)
        labels = None if place is None else Labels.of_column(part, place)
    elif isinstance(part, ArrayPart):
        labels = part.read_labels() if part.read_labels else None
    else:
        labels = part.labels
    if labels is not None and len(labels) != len(part):
        raise InputError(f"{part.source} has {len(part):,} rows, but {len(labels):,} labels. Give one label a row.")
    return None if labels is None or labels.is_empty else labels


def _no_labels(part: Part, target: str | None) -> InputError:
    if isinstance(part, Table) and (target is None or part.find(target) is None):
        wanted = quoted(target) if target else "called label, target, class or y"
        return InputError(
            f"{part.source} has no column {wanted}; its header reads {listed(part.names)}. "
            "Name the target column with --data.target."
        )
    fixes = {ImagePart: "Put the images in one folder a class.", ArrayPart: "Add them, as y_train beside x_train."}
    return InputError(f"{part.source} has no labels. {fixes.get(type(part), 'Label some of the rows.')}")


def _describe_inputs(first: Part, parts: Mapping[str, Part], target: str | None) -> Schema:
    """Return a schema that has no classes yet."""
    if isinstance(first, Table):
        columns = learn_columns(first, target)
        width = sum(column.width for column in columns)
        return Schema("table", "classification", [], (width,), target=target, columns=columns)
    if isinstance(first, SparsePart):
        files = [part for part in parts.values() if isinstance(part, SparsePart)]
        base = index_base(files)
        width = max(part.matrix.shape[1] for part in files) - base
        if width < 1:
            raise InputError(f"{first.source} has labels, but no index:value pairs. Add the features.")
        return Schema("table", "classification", [], (width,), index_base=base)
    if isinstance(first, ImagePart):
        image = typical_format([first.root / name for name in first.names])
        return Schema("images", "classification", [], image.shape, image)
    arrays = [part for part in parts.values() if isinstance(part, ArrayPart)]
    if (own := array_format(first.array.shape)) and all(part.holds_images for part in arrays):
        return Schema("images", "classification", [], own.shape, own)
    return Schema("features", "classification", [], first.array.shape[1:])


def _describe_targets(schema: Schema, labels: Labels, given: Task | None) -> Schema:
    task = given or infer_task(labels)
    classes = find_classes(labels) if task == "classification" else []
    if len(classes) == 1:
        raise InputError(
            f"The training data has only one class, {quoted(classes[0])}. "
            "Add rows of a second class, or check --data.path and --data.target."
        )
    if given is None:
        found = f"{len(classes):,} classes" if classes else "the targets are quantities"
        other = next(name for name in TASKS if name != task)
        notice(f"Task: {task} ({found}). Pass --data.task {other} if that is wrong.")
    return replace(schema, task=task, classes=classes, n_targets=1 if classes else labels.width)


def _encode(parts: Mapping[str, Part], labels: Mapping[str, Labels | None], schema: Schema) -> dict[str, Split]:
    splits, spare = {}, None
    for name, part in parts.items():
        rows = schema.encode(part)
        if name == "unlabeled":
            spare = rows if spare is None else join_unlabeled(rows, spare)
            continue
        labelled = torch.zeros(len(rows), dtype=torch.bool)
        if found := labels.get(name):
            if schema.task == "classification":
                targets, labelled = class_targets(found, schema.classes, schema.groups)
            else:
                targets, labelled = regression_targets(found, schema.n_targets)
            if labelled.any():
                splits[name] = Split(rows.subset(labelled.nonzero()[:, 0]), targets[labelled])
        if len(rest := (~labelled).nonzero()[:, 0]):
            # Unlabelled rows may become landmarks, which rows of val and test never may.
            fate = "kept as unlabelled" if name == "train" else f"left out of {name}"
            notice(f"{part.source}: {counted(len(rest), 'row')} without a label, {fate}.")
            spare = rows.subset(rest) if name == "train" else spare
    return splits if spare is None else {**splits, "unlabeled": Split(spare, None)}
