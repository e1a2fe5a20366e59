"""Learning a schema from the training split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.data.formats.libsvm import index_base
from nystrom.data.formats.raw import RawArray, RawImages, RawSparse, RawSplit
from nystrom.data.reading.label_lookup import Target, target_names
from nystrom.data.rows.images import array_format, find_images, typical_format
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import VERSION, ColumnChoices
from nystrom.data.tables.columns import IgnoredColumn
from nystrom.data.tables.kinds import learn_columns
from nystrom.data.tables.relevance import KnownTargets
from nystrom.data.tables.table import TEXT_COLUMN, Table
from nystrom.data.targets.labels import Labels

#: A wider LIBSVM file is only standardised, as in version 1: a profile and a metric for each column would take hours.
MAX_COLUMNS = 100_000
#: What Label Studio's short exports say about the labelling itself. New rows have none of it.
_ANNOTATION_COLUMNS = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def describe_inputs(
    raw_splits: Mapping[str, RawSplit],
    target: Target,
    choices: ColumnChoices,
    labels: Labels | None,
    *,
    keep_tensors: bool,
) -> Schema:
    """Return a schema whose targets are not described yet."""
    train = raw_splits.get("train") or raw_splits["unlabeled"]
    if isinstance(train, Table):
        return _describe_table(train, target, choices, labels)
    choices.refuse_for(train.source)
    if isinstance(train, RawImages):
        image = typical_format(find_images(train.names, train.root, train.in_memory))
        return Schema("images", shape=image.shape, image=image)
    if isinstance(train, RawSparse):
        files = [raw for raw in raw_splits.values() if isinstance(raw, RawSparse)]
        base = index_base(files)
        width = max(raw.matrix.shape[1] for raw in files) - base
        if width < 1:
            raise InputError(f"{train.source} has labels, but no index:value pairs. Add the features.")
        return Schema("table", shape=(width,), index_base=base, version=VERSION if width <= MAX_COLUMNS else 1)
    array = train.array
    if keep_tensors:
        dtype = array.dtype.name if array.dtype.kind in "biu" else "float32"
        return Schema("features", shape=array.shape[1:], dtype=dtype)
    arrays = [raw for raw in raw_splits.values() if isinstance(raw, RawArray)]
    if (own := array_format(array.shape)) and all(raw.holds_images for raw in arrays):
        return Schema("images", shape=own.shape, image=own)
    if len(array.shape) < 2:
        raise InputError(f"{train.source} has shape {array.shape}. Give one row a sample, as (rows, features).")
    return Schema("features", shape=array.shape[1:])


def _known_targets(labels: Labels) -> KnownTargets:
    """Return the labels before their task is settled: as numbers if all are, and else as classes."""
    are_classes = bool(len(labels.words))
    values = labels.numbers[labels.codes].reshape(len(labels), -1)
    if are_classes:
        indices = [np.nan if label == "" else index for index, label in enumerate(labels.distinct)]
        values = np.array(indices)[labels.codes, None]
    rows = np.flatnonzero(np.isfinite(values).all(1))
    return KnownTargets(rows, values[rows], are_classes)


def _describe_table(table: Table, target: Target, choices: ColumnChoices, labels: Labels | None) -> Schema:
    are_texts = TEXT_COLUMN in table.input_names
    kinds: dict[str | int, str] = {table.names[index]: "image" for index in table.images}
    if are_texts:
        kinds[TEXT_COLUMN] = "text"
    if {"annotation_id", "lead_time"} <= set(table.names) and not choices.by_shape:
        chosen = {*choices.kinds, *target_names(target)}
        notes = [name for name in _ANNOTATION_COLUMNS if name in table.names and name not in chosen]
        choices = replace(choices, drop=[*choices.dropped, *notes])
    choices = replace(choices, kinds={**kinds, **choices.kinds}, blocks=choices.blocks or bool(table.images))
    columns, blocks = learn_columns(table, target_names(target), choices, _known_targets(labels) if labels else None)
    if not columns and not blocks and not choices.required:
        columns = [IgnoredColumn("(none)")]
    if not columns and not blocks:
        raise InputError(
            f"{table.source} has no input columns to learn from. Add columns of numbers, categories or texts."
        )
    if blocks:
        # The tensor of such a table is not its columns anyway, so it needs no room for those that are ignored.
        columns = [column for column in columns if not isinstance(column, IgnoredColumn)]
    if not columns and [table.find(block.name) for block in blocks] == list(table.images) and len(blocks) == 1:
        image = blocks[0].format
        assert isinstance(image, ImageFormat)
        return Schema("images", shape=image.shape, image=image, target=target)
    # An array that holds its own target is a frame whose names are numbers.
    array_columns = list(table.input_names) if table.target_names and not are_texts else []
    return Schema("table", target=target, columns=columns, array_columns=array_columns).with_blocks(blocks)
