"""A data set: a schema, and the splits that were read by it."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.data.rows import Rows
from nystrom.data.schema import Schema
from nystrom.data.targets.grouping import compose_groups, group_by_label, merge_classes


@dataclass(frozen=True, eq=False)
class Split:
    """Rows, with int64 class indices (n,), float32 regression targets (n, c), or no targets."""

    rows: Rows
    targets: Tensor | None

    def fingerprint(self, most: int | None = None) -> str:
        """Return a hash of the targets and of the rows, or of only about ``most`` evenly spaced ones."""
        count = len(self.rows)
        rows = self.rows.subset(torch.arange(0, count, max(1, count // most))) if most else self.rows
        targets = b"" if self.targets is None else self.targets.numpy().tobytes()
        return f"{rows.fingerprint()[:24]}{zlib.crc32(targets):08x}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Those of the splits train, val, test and unlabeled that have rows."""

    schema: Schema
    splits: dict[str, Split]

    def with_image_format(self, image: ImageFormat) -> Dataset:
        """Return the same images in the format that a backbone wants."""
        if self.schema.kind != "images":
            raise InputError("The backbone takes images, but the data is rows of numbers. Give images, or no backbone.")
        splits = {
            name: Split(split.rows.with_image_format(image), split.targets) for name, split in self.splits.items()
        }
        return Dataset(replace(self.schema, image=image, shape=image.shape), splits)


def group_classes(dataset: Dataset, groups: Mapping[str, Sequence[object]]) -> Dataset:
    """Merge classes into named groups. The schema keeps the mapping, so later reads with it are merged too.

    Args:
        dataset: Classification data.
        groups: Each new class, and the labels that it takes in. Every label belongs to exactly one.
    """
    schema = dataset.schema
    group_of = group_by_label(groups, schema.task)
    if group_of == schema.groups:
        return dataset
    classes, new_index = merge_classes(schema.classes, group_of)
    splits = {
        name: split if split.targets is None else Split(split.rows, new_index[split.targets])
        for name, split in dataset.splits.items()
    }
    return Dataset(replace(schema, classes=classes, groups=compose_groups(schema.groups, group_of, classes)), splits)
