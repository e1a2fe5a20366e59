"""From what Python users hold to raw splits: pairs (X, y), torch data sets, loaders, texts and images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nystrom.core.errors import InputError
from nystrom.core.loaders import each_batch
from nystrom.core.messages import listed, warn
from nystrom.data.formats.frames import as_array, as_table, is_frame, read_frame
from nystrom.data.formats.raw import SPLITS, RawArray, RawImages, RawSplit, split_named
from nystrom.data.formats.surveys import without_survey_headers
from nystrom.data.rows.images import SUFFIXES
from nystrom.data.tables.table import TEXT_COLUMN, Table
from nystrom.data.targets.labels import Labels

#: A row that is one text or one image.
ITEM = str | os.PathLike | Image.Image


def name_splits(data: Any) -> dict[str, Any]:
    """Return the splits of a dict of data sets, such as a ``DatasetDict``. Anything else is "train"."""
    if not _is_dict_of_splits(data):
        return {"train": data}
    splits = {split_named(str(name)) or name: part for name, part in data.items()}
    if len(splits) < len(data) or splits.keys().isdisjoint(SPLITS):
        raise InputError(f"The splits are called {listed(data)}. Give one of them, or one each of {listed(SPLITS)}.")
    if others := [name for name in splits if name not in SPLITS]:
        warn(f"These splits are not read: {listed(others)}. Only {listed(SPLITS)} are.")
    return {name: splits[name] for name in SPLITS if name in splits}


def _is_dict_of_splits(data: Any) -> bool:
    parts = list(data.values()) if isinstance(data, Mapping) else []
    whole = (isinstance(part, RawSplit | Dataset | DataLoader) or is_frame(part) or _is_pair(part) for part in parts)
    return bool(parts) and all(whole)


def _is_pair(data: Any) -> bool:
    """Whether this is (X, y), and not two numbers or texts."""
    return isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "__len__") and not isinstance(data[0], str)


def separate_targets(data: Any) -> tuple[Any, Any]:
    """Return the inputs, and the targets or None. A frame's targets stay among its columns."""
    if _is_dict_of_splits(data):
        raise InputError(f"The input has the splits {listed(data)}. Give one of them.")
    if isinstance(data, DataLoader):
        return _join_rows([row for batch in each_batch(data) for row in _rows_of(batch)])
    if isinstance(data, Dataset):
        return _join_rows(list(chain.from_iterable(each_batch(DataLoader(data, 256, collate_fn=list)))))
    if isinstance(data, list) and data and isinstance(data[0], tuple) and _is_array_or_image(data[0][0]):
        return _join_rows(data)
    return data if _is_pair(data) else (data, None)


def _is_array_or_image(item: Any) -> bool:
    return isinstance(item, Image.Image) or getattr(item, "ndim", 0) > 0


def _rows_of(batch: Any) -> list[Any]:
    """Undo the collation of a batch."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in _rows_of(list(batch.values()))]
    if isinstance(batch, Tensor) or are_items(batch):
        return list(batch)
    try:
        return list(zip(*(_rows_of(part) if isinstance(part, Mapping) else part for part in batch), strict=True))
    except (TypeError, ValueError) as error:
        raise InputError("The parts of a batch differ in length. Make the loader yield (inputs, targets).") from error


def _join_rows(rows: list[Any]) -> tuple[Any, Any]:
    """Return the inputs and the targets of a torch data set's rows."""
    lengths = {len(row) if isinstance(row, tuple | list) else 0 for row in rows}
    if lengths == {0}:
        return _stack(rows), None
    if lengths not in ({1}, {2}):
        found = f"rows of {listed(sorted(lengths))} items" if rows else "no rows"
        raise InputError(f"The data set has {found}. Give rows of (input, target).")
    inputs, *targets = map(_stack, zip(*rows, strict=True))
    return inputs, targets[0] if targets else None


def _stack(values: Sequence[Any]) -> Any:
    """Return numbers as one tensor, and texts, images and dicts as a list."""
    if isinstance(values[0], ITEM | Mapping):
        return list(values)
    array = as_array([as_array(value) for value in values])
    return torch.from_numpy(array) if array.dtype.kind in "biuf" else array


def are_items(inputs: Any) -> bool:
    """Whether each row is one text, path or image."""
    is_flat = isinstance(inputs, Sequence) or getattr(inputs, "ndim", 0) == 1
    return is_flat and all(isinstance(item, ITEM) for item in inputs)


def as_images(items: Sequence[Any]) -> RawImages:
    """Return Pillow images, named by their row numbers, and paths."""
    names = [str(row if isinstance(item, Image.Image) else item) for row, item in enumerate(items)]
    in_memory = {name: item for name, item in zip(names, items, strict=True) if isinstance(item, Image.Image)}
    return RawImages("The input", Path(), names, None, in_memory)


def as_training_split(inputs: Any, *, keep_tensors: bool) -> RawSplit:
    """Return inputs as a raw split, where no schema says what they are. A 2-D array is a table, unlike a tensor."""
    if is_frame(inputs):
        return without_survey_headers(read_frame(inputs))
    if are_items(inputs):
        if all(not isinstance(item, str) or Path(item).suffix.lower() in SUFFIXES for item in inputs):
            return as_images(inputs)
        return replace(as_table({TEXT_COLUMN: list(inputs)}), input_names=[TEXT_COLUMN])
    array = as_array(inputs)
    if array.dtype.names:
        return as_table(array)
    if array.ndim > 2 or keep_tensors or isinstance(inputs, Tensor):
        return RawArray("The input", array)
    table = as_table(array)
    return replace(table, input_names=table.names)


def with_targets(raw: RawSplit, targets: Any, names: Sequence[str]) -> RawSplit:
    """Return a raw split with the targets that came beside it. They get the ``names``, unless they are a frame."""
    columns = _target_table(targets, names)
    if isinstance(raw, Table) and len(columns) == len(raw) + raw.first_number > len(raw):
        # A survey's further header rows have been left out of the inputs.
        columns = columns.filter(columns.row_numbers >= raw.first_number)
    if len(columns) != len(raw):
        raise InputError(f"{raw.source} has {len(raw):,} rows, but {len(columns):,} targets. Give one a row.")
    if isinstance(raw, Table):
        joined = {part: getattr(raw, part) + getattr(columns, part) for part in ("names", "columns", "types")}
        return replace(raw, **joined, target_names=columns.names)
    labels = Labels.of_columns(columns, range(len(columns.names)))
    return replace(raw, read_labels=lambda: labels) if isinstance(raw, RawArray) else replace(raw, labels=labels)


def _are_label_lists(targets: Any) -> bool:
    """Whether each row has a list of labels, and not the same count of numbers."""
    if not isinstance(targets, list | tuple):
        return False
    lists = [row for row in targets if isinstance(row, list | tuple | set)]
    are_words = any(isinstance(item, str) for row in lists for item in row)
    return are_words or len(set(map(len, lists))) > 1 or 0 < len(lists) < len(targets)


def _target_table(targets: Any, names: Sequence[str]) -> Table:
    if is_frame(targets):
        return read_frame(targets)
    if _are_label_lists(targets):
        return as_table({names[0] if len(names) == 1 else "label": targets})
    array = as_array(targets)
    if array.ndim != 1:
        width = array.shape[-1] if array.ndim else 0
        return as_table(array, names if len(names) == width else [f"target_{index}" for index in range(width)])
    own_name = getattr(targets, "name", None)
    if not isinstance(own_name, str) or not own_name:
        # Whole numbers in a column called "label" are taken for class indices more readily.
        own_name = "label" if array.dtype.kind in "iu" else "target"
    return as_table({names[0] if len(names) == 1 else own_name: targets})
