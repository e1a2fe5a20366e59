"""A data set: a schema, and the splits that were read by it."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.images import ImageFormat
from nystrom.data.labels import label_key, sort_classes
from nystrom.data.messages import listed, notice, quoted
from nystrom.data.rows import Rows
from nystrom.data.schema import Schema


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
    if schema.task != "classification":
        raise InputError("Only classes can be grouped. Remove the groups, or use --data.task classification.")
    group_of: dict[str, str] = {}
    for group, members in groups.items():
        for member in members:
            if group_of.setdefault(label_key(member), str(group)) != str(group):
                raise InputError(f"The class {quoted(member)} is in two groups. Keep it in one.")
    if group_of == schema.groups:
        return dataset

    keys = [label_key(label) for label in schema.classes]
    if left := [label for label, key in zip(schema.classes, keys, strict=True) if key not in group_of]:
        raise InputError(f"No group has the classes {listed(left)}. Put each class in one group.")
    classes = sort_classes({group_of[key] for key in keys})
    if len(classes) < 2:
        raise InputError("The groups leave fewer than two classes. Give two or more groups of the data's classes.")
    if absent := sorted(group_of.keys() - set(keys)):
        notice(f"The groups name classes that the training data does not have: {listed(absent)}.")

    merged = torch.tensor([classes.index(group_of[key]) for key in keys])
    splits = {
        name: split if split.targets is None else Split(split.rows, merged[split.targets])
        for name, split in dataset.splits.items()
    }
    if schema.groups:
        group_of = {label: group_of[label_key(group)] for label, group in schema.groups.items()}
    kept = {label: group for label, group in group_of.items() if group in classes}
    return Dataset(replace(schema, classes=classes, groups=kept), splits)
