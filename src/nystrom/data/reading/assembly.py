"""From a path to a data set: learn a schema from the training split, then read every split by it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice
from nystrom.core.messages import counted, notice
from nystrom.data.dataset import Dataset, Split
from nystrom.data.formats.discovery import find_splits
from nystrom.data.formats.frames import as_table
from nystrom.data.formats.libsvm import index_base
from nystrom.data.formats.raw import SPLITS, RawArray, RawImages, RawSparse, RawSplit
from nystrom.data.reading.label_file import LabelFile
from nystrom.data.reading.label_lookup import Target, choose_target, find_labels, no_labels_error, target_names
from nystrom.data.reading.roles import NO_ROLES, Roles
from nystrom.data.rows.arrays import PRECISION_ADVICE, loses_precision
from nystrom.data.rows.base import Rows, join_unlabeled
from nystrom.data.rows.images import array_format, typical_format
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import NO_CHOICES, VERSION, ColumnChoices, Names
from nystrom.data.tables.columns import Column, IgnoredColumn
from nystrom.data.tables.kinds import learn_columns
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.encoding import describe_targets, encode_targets
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.tasks import DEFAULT_TASK, TASKS, TaskName

#: A wider LIBSVM file is only standardised, as in version 1: a profile and a metric for each column would take hours.
MOST_COLUMNS = 100_000


def read_dataset(
    path: str | os.PathLike[str] | Table,
    *,
    target: Target = None,
    task: str | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
    choices: ColumnChoices = NO_CHOICES,
    roles: Roles = NO_ROLES,
    label_file: LabelFile | None = None,
) -> Dataset:
    """Read whatever ``--data.path`` takes. A source without splits gives "train".

    Args:
        path: A table, an .npz, a folder of images or IDX files, or a folder of splits.
        target: A table's target column, if it is not called label, target, class or y.
        task: "classification", "regression" or "multilabel"; inferred if None.
        schema: A trained model's, whose encoding, image format and classes are then used.
        labels_optional: Accept data without any labels, which gives only "unlabeled".
        choices: The kinds of a training table's columns, and those to leave out. A ``schema`` has settled both.
        roles: A table's columns of weights, groups, times and ids.
        label_file: Labels for training and unlabelled rows, by their ids.
    """
    if task is not None:
        check_choice("--data.task", task, TASKS)
    if schema and task and task != schema.task:
        raise InputError(f"--data.task is {task}, but the model was trained for {schema.task}. Leave it out.")
    target = (list(map(str, target)) or None) if isinstance(target, list) else None if target is None else str(target)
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
        label_file=label_file,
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
    columns = learn_columns(table, (), ColumnChoices(kinds or {}, drop, blocks=False))[0] or [IgnoredColumn("(none)")]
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
    target: Target = None,
    task: TaskName | None = None,
    schema: Schema | None = None,
    labels_optional: bool = False,
    choices: ColumnChoices = NO_CHOICES,
    roles: Roles = NO_ROLES,
    label_file: LabelFile | None = None,
) -> Dataset:
    """Encode what the readers found. ``raw_splits`` come in the order of ``SPLITS``."""
    first = next(iter(raw_splits.values()))
    if not len(first):
        raise InputError(f"{first.source} has no rows. Give --data.path a file with data in it.")
    raw_splits = roles.without_zero_weights({name: raw for name, raw in raw_splits.items() if len(raw)})
    fresh, optional = schema is None, labels_optional or label_file is not None
    if schema is None:
        if "train" not in raw_splits and not (optional and "unlabeled" in raw_splits):
            raise InputError(
                f"There is {first.source}, but no train split. Add one, or give --data.path a single split."
            )
        first = raw_splits.get("train") or raw_splits["unlabeled"]
        target = choose_target(first, target, labels_optional=optional)
        roles.check(first, target_names(target))
    labels = {name: find_labels(raw, target, schema) for name, raw in raw_splits.items() if name != "unlabeled"}
    if not optional and not (any(labels.values()) if schema else labels.get("train")):
        raise no_labels_error(first, target or (schema.target if schema else None))
    if schema is None:
        schema = _describe_inputs(first, raw_splits, target, roles.choose_inputs(first, choices))
        schema = replace(schema, version=min(choices.version, schema.version), id_column=roles.id)
    training = labels.get("train")
    if fresh and not label_file:
        # Wrong labels are refused before the inputs, which may be many, are encoded.
        schema = _with_targets(schema, training, task, labels_optional)
    rows = {name: roles.name_rows(schema.encode(raw), raw, schema.id_column) for name, raw in raw_splits.items()}
    if "unlabeled" in rows and "train" in rows and rows["train"].numbered:
        # The row numbers of the two files would clash.
        rows["train"] = rows["train"].named([f"train:{name}" for name in rows["train"].ids])
    if label_file:
        given = label_file.apply(rows, labels, sets=(task or schema.task) == "multilabel")
        labels, training = labels | given, Labels.joined(list(given.values()))
        schema = _with_targets(schema, training, task, labels_optional) if fresh else schema

    splits = _split_by_labels(raw_splits, rows, {} if fresh and not training else labels, schema, roles)
    if not splits or (not labels_optional and splits.keys() == {"unlabeled"}):
        raise no_labels_error(first, schema.target)
    return Dataset(schema, splits).with_rarest_class() if fresh else Dataset(schema, splits)


def _with_targets(schema: Schema, training: Labels | None, given: TaskName | None, unfinished: bool) -> Schema:
    if not training:
        return replace(schema, task=given or DEFAULT_TASK, classes=[], n_targets=1)
    task, classes, n_targets = describe_targets(training, given, unfinished=unfinished)
    return replace(schema, task=task, classes=classes, n_targets=n_targets)


def _expected_names(target: Target, schema: Schema | None) -> list[str]:
    """Return the column names by which a header can be told from a title."""
    known = [*(each.name for each in schema.columns), *(each.name for each in schema.blocks)] if schema else []
    return [*(target_names(target) or TARGET_NAMES), *known]


def _table_schema(columns: list[Column], target: Target) -> Schema:
    return Schema("table", DEFAULT_TASK, [], (sum(column.width for column in columns),), target=target, columns=columns)


def _describe_inputs(
    first: RawSplit, raw_splits: Mapping[str, RawSplit], target: Target, choices: ColumnChoices
) -> Schema:
    """Return a schema whose targets are not described yet."""
    if isinstance(first, Table):
        columns, blocks = learn_columns(first, target_names(target), choices)
        if not columns and not blocks:
            raise InputError(
                f"{first.source} has no input columns to learn from. Add columns of numbers, categories or texts."
            )
        if blocks:
            # The tensor of such a table is not its columns anyway, so those without a say need no place in it.
            columns = [column for column in columns if not isinstance(column, IgnoredColumn)]
        return _table_schema(columns, target).with_blocks(blocks)
    choices.refuse_for(first.source)
    if isinstance(first, RawSparse):
        files = [raw for raw in raw_splits.values() if isinstance(raw, RawSparse)]
        base = index_base(files)
        width = max(raw.matrix.shape[1] for raw in files) - base
        if width < 1:
            raise InputError(f"{first.source} has labels, but no index:value pairs. Add the features.")
        return Schema(
            "table", DEFAULT_TASK, [], (width,), index_base=base, version=VERSION if width <= MOST_COLUMNS else 1
        )
    if isinstance(first, RawImages):
        image = typical_format([first.root / name for name in first.names])
        return Schema("images", DEFAULT_TASK, [], image.shape, image)
    arrays = [raw for raw in raw_splits.values() if isinstance(raw, RawArray)]
    if (own := array_format(first.array.shape)) and all(raw.holds_images for raw in arrays):
        return Schema("images", DEFAULT_TASK, [], own.shape, own)
    first.check()
    return Schema("features", DEFAULT_TASK, [], first.array.shape[1:])


def _split_by_labels(
    raw_splits: Mapping[str, RawSplit],
    encoded: Mapping[str, Rows],
    labels: Mapping[str, Labels | None],
    schema: Schema,
    roles: Roles,
) -> dict[str, Split]:
    """Move the training rows that have no label to "unlabeled", and the rows of that split that have one to "train"."""
    splits: dict[str, Split] = {}
    unlabeled = None
    for name, raw in raw_splits.items():
        rows, labelled = encoded[name], torch.zeros(len(raw), dtype=torch.bool)
        if found := labels.get(name):
            targets, labelled = encode_targets(
                found, schema.task, classes=schema.classes, groups=schema.groups, n_targets=schema.n_targets
            )
            if labelled.any():
                split = Split(rows.subset(labelled), targets[labelled], **roles.read(raw, labelled))
                place = "train" if name == "unlabeled" else name
                splits[place] = split.followed_by(splits[place]) if place in splits else split
        rest = (~labelled).nonzero()[:, 0]
        if name == "unlabeled" and len(rest):
            rows = rows.subset(rest) if labelled.any() else rows
            unlabeled = rows if unlabeled is None else join_unlabeled(rows, unlabeled)
        elif len(rest):
            # Unlabelled rows may become landmarks, which rows of val and test never may.
            outcome = "kept as unlabelled" if name == "train" else f"left out of {name}"
            notice(f"{raw.source}: {counted(len(rest), 'row')} without a label, {outcome}.")
            unlabeled = rows.subset(rest) if name == "train" else unlabeled
    return splits if unlabeled is None else {**splits, "unlabeled": Split(unlabeled, None)}
