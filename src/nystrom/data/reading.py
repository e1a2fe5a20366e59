"""From a path to a data set: learn a schema from the training split, then read every split by it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice
from nystrom.data.arrays import PRECISION_ADVICE, loses_precision
from nystrom.data.dataset import Dataset, Split
from nystrom.data.formats.discovery import find_splits
from nystrom.data.formats.libsvm import index_base
from nystrom.data.frames import as_table
from nystrom.data.images import array_format, typical_format
from nystrom.data.label_lookup import choose_target, find_labels, no_labels_error
from nystrom.data.messages import counted, notice
from nystrom.data.raw import SPLITS, RawArray, RawImages, RawSparse, RawSplit
from nystrom.data.roles import NO_ROLES, Roles
from nystrom.data.rows import Rows, join_unlabeled
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import NO_CHOICES, ColumnChoices, Names
from nystrom.data.tables.columns import Column, IgnoredColumn
from nystrom.data.tables.kinds import learn_columns
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.encoding import describe_targets, encode_targets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.tasks import DEFAULT_TASK, TASKS, TaskName


def read_dataset(
    path: str | os.PathLike[str] | Table,
    *,
    target: str | None = None,
    task: str | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
    choices: ColumnChoices = NO_CHOICES,
    roles: Roles = NO_ROLES,
) -> Dataset:
    """Read whatever ``--data.path`` takes. A source without splits gives "train".

    Args:
        path: A table, an .npz, a folder of images or IDX files, or a folder of splits.
        target: A table's target column, if it is not called label, target, class or y.
        task: "classification" or "regression"; inferred if None.
        schema: A trained model's, whose encoding, image format and classes are then used.
        labels_optional: Accept data without any labels, which gives only "unlabeled".
        choices: The kinds of a training table's columns, and those to leave out. A ``schema`` has settled both.
        roles: A table's columns of weights, groups, times and ids.
    """
    if task is not None:
        check_choice("--data.task", task, TASKS)
    if schema and task and task != schema.task:
        raise InputError(f"--data.task is {task}, but the model was trained for {schema.task}. Leave it out.")
    target = None if target is None else str(target)
    readers = {"train": lambda: path} if isinstance(path, Table) else find_splits(path, _expected_names(target, schema))
    raw_splits = {name: readers[name]() for name in SPLITS if name in readers}
    task = cast(TaskName | None, task)
    return assemble(
        raw_splits,
        target=target,
        task=task,
        schema=schema,
        labels_optional=labels_optional,
        choices=choices,
        roles=roles,
    )


def read_frame(
    inputs: Any,
    targets: Tensor | None = None,
    *,
    classes: Sequence[Any] | None = None,
    kinds: Mapping[str | int, str] | None = None,
    drop: Names = (),
) -> Dataset:
    """Learn the columns of a frame or a 2-D array of any dtype, and return it as "train", or as "unlabeled".

    An array's columns are called "0", "1" and so on. ``schema.preprocess(as_table(rows))`` reads later rows alike.

    Args:
        targets: Class indices (n,), or floating regression targets (n,) or (n, c).
        classes: The names of the classes. Left out, their indices.
        kinds: As ``--data.kinds``.
        drop: As ``--data.drop``.
    """
    table = as_table(inputs)
    if not len(table) or not table.names:
        raise InputError(
            f"{table.source} has {len(table)} rows of {len(table.names)} columns. Give at least one of each."
        )
    if targets is not None and len(targets) != len(table):
        raise InputError(f"{table.source} has {len(table):,} rows, but {len(targets):,} targets. Give one a row.")
    # Where no column can help, one without a say lets a model predict the prior.
    columns = learn_columns(table, None, ColumnChoices(kinds or {}, drop)) or [IgnoredColumn("(none)")]
    schema = _table_schema(columns, None)
    if targets is None:
        return Dataset(schema, {"unlabeled": Split(schema.encode(table), None)})
    if targets.is_floating_point():
        if any(map(loses_precision, targets.reshape(len(table), -1).T.numpy())):
            raise InputError(f"The target {PRECISION_ADVICE}")
        targets = targets.float().reshape(len(table), -1)
        schema = replace(schema, task="regression", n_targets=targets.shape[1])
    else:
        targets = targets.long()
        schema = replace(schema, classes=list(range(int(targets.max()) + 1) if classes is None else classes))
    return Dataset(schema, {"train": Split(schema.encode(table), targets)})


def read_inputs(path: str | os.PathLike[str], schema: Schema) -> Rows:
    """Return the rows to predict, in order and whatever their labels: the test split, else unlabeled, val or train."""
    return read_unseen(path, schema)[0]


def read_unseen(path: str | os.PathLike[str], schema: Schema, roles: Roles = NO_ROLES) -> tuple[Rows, Table | None]:
    """Return the rows of ``read_inputs``, and their table if they are one."""
    readers = find_splits(path, _expected_names(None, schema))
    raw = next(readers[name] for name in ("test", "unlabeled", "val", "train") if name in readers)()
    if not len(raw):
        raise InputError(f"{raw.source} has no rows. Give --data.path data to predict.")
    if isinstance(raw, Table | RawSparse) and (empty := int(raw.places[-1]) + 1 - len(raw)):
        notice(f"{raw.source}: {counted(empty, 'empty row')} without a prediction. The other rows keep their ids.")
    return roles.name_rows(schema.encode(raw), raw, schema.id_column), raw if isinstance(raw, Table) else None


def assemble(
    raw_splits: Mapping[str, RawSplit],
    *,
    target: str | None = None,
    task: TaskName | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
    choices: ColumnChoices = NO_CHOICES,
    roles: Roles = NO_ROLES,
) -> Dataset:
    """Encode what the readers found. ``raw_splits`` come in the order of ``SPLITS``."""
    first = next(iter(raw_splits.values()))
    if not len(first):
        raise InputError(f"{first.source} has no rows. Give --data.path a file with data in it.")
    raw_splits = roles.without_zero_weights({name: raw for name, raw in raw_splits.items() if len(raw)})
    if schema is None:
        if "train" not in raw_splits and not (labels_optional and "unlabeled" in raw_splits):
            raise InputError(
                f"There is {first.source}, but no train split. Add one, or give --data.path a single split."
            )
        first = raw_splits.get("train") or raw_splits["unlabeled"]
        target = choose_target(first, target, labels_optional=labels_optional)
        roles.check(first, target)
    labels = {name: find_labels(raw, target, schema) for name, raw in raw_splits.items() if name != "unlabeled"}
    training = labels.get("train")
    if not labels_optional and not (any(labels.values()) if schema else training):
        raise no_labels_error(first, target or (schema.target if schema else None))
    fresh = schema is None
    if schema is None:
        schema = _describe_inputs(first, raw_splits, target, roles.choose_inputs(first, choices))
        task, classes, n_targets = describe_targets(training, task) if training else (task or DEFAULT_TASK, [], 1)
        schema = replace(schema, task=task, classes=classes, n_targets=n_targets, version=choices.version)
        schema, labels = replace(schema, id_column=roles.id), labels if training else {}

    splits = _encode(raw_splits, labels, schema, roles)
    if not splits or (not labels_optional and splits.keys() == {"unlabeled"}):
        raise no_labels_error(first, schema.target)
    return Dataset(schema, splits).with_rarest_class() if fresh else Dataset(schema, splits)


def _expected_names(target: str | None, schema: Schema | None) -> list[str]:
    """Return the column names by which a header can be told from a title."""
    return [*([target] if target else TARGET_NAMES), *(column.name for column in (schema.columns if schema else ()))]


def _table_schema(columns: list[Column], target: str | None) -> Schema:
    return Schema("table", DEFAULT_TASK, [], (sum(column.width for column in columns),), target=target, columns=columns)


def _describe_inputs(
    first: RawSplit, raw_splits: Mapping[str, RawSplit], target: str | None, choices: ColumnChoices
) -> Schema:
    """Return a schema whose targets are not described yet."""
    if isinstance(first, Table):
        if not (columns := learn_columns(first, target, choices)):
            raise InputError(
                f"{first.source} has no input columns to learn from. Add columns of numbers or categories."
            )
        return _table_schema(columns, target)
    choices.refuse_for(first.source)
    if isinstance(first, RawSparse):
        files = [raw for raw in raw_splits.values() if isinstance(raw, RawSparse)]
        base = index_base(files)
        width = max(raw.matrix.shape[1] for raw in files) - base
        if width < 1:
            raise InputError(f"{first.source} has labels, but no index:value pairs. Add the features.")
        return Schema("table", DEFAULT_TASK, [], (width,), index_base=base)
    if isinstance(first, RawImages):
        image = typical_format([first.root / name for name in first.names])
        return Schema("images", DEFAULT_TASK, [], image.shape, image)
    arrays = [raw for raw in raw_splits.values() if isinstance(raw, RawArray)]
    if (own := array_format(first.array.shape)) and all(raw.holds_images for raw in arrays):
        return Schema("images", DEFAULT_TASK, [], own.shape, own)
    return Schema("features", DEFAULT_TASK, [], first.array.shape[1:])


def _encode(
    raw_splits: Mapping[str, RawSplit], labels: Mapping[str, Labels | None], schema: Schema, roles: Roles
) -> dict[str, Split]:
    splits, unlabeled = {}, None
    for name, raw in raw_splits.items():
        rows = roles.name_rows(schema.encode(raw), raw, schema.id_column)
        if name == "unlabeled":
            unlabeled = rows if unlabeled is None else join_unlabeled(rows, unlabeled)
            continue
        labelled = torch.zeros(len(rows), dtype=torch.bool)
        if found := labels.get(name):
            targets, labelled = encode_targets(
                found, schema.task, classes=schema.classes, groups=schema.groups, n_targets=schema.n_targets
            )
            if labelled.any():
                splits[name] = Split(rows.subset(labelled), targets[labelled], **roles.read(raw, labelled))
        if len(rest := (~labelled).nonzero()[:, 0]):
            # Unlabelled rows may become landmarks, which rows of val and test never may.
            outcome = "kept as unlabelled" if name == "train" else f"left out of {name}"
            notice(f"{raw.source}: {counted(len(rest), 'row')} without a label, {outcome}.")
            unlabeled = rows.subset(rest) if name == "train" else unlabeled
    return splits if unlabeled is None else {**splits, "unlabeled": Split(unlabeled, None)}
