"""A data set: a schema, and the splits that were read by it."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import Block, ImageFormat
from nystrom.data.rows.base import JoinedRows, Rows
from nystrom.data.schema import Schema
from nystrom.data.targets.classes import compose_groups, group_by_label, merge_classes
from nystrom.splitting.copies import are_discrete, number_groups, shared_share


@dataclass(frozen=True, eq=False)
class Split:
    """Rows, with int64 class indices (n,), float32 regression targets (n, c), or no targets.

    Attributes:
        weights: Each row's weight, above zero.
        groups: A key for each row's group, which means the same in every split.
        times: Each row's time, in any unit.
    """

    rows: Rows
    targets: Tensor | None
    weights: Tensor | None = None
    groups: Tensor | None = None
    times: Tensor | None = None

    @cached_property
    def row_hashes(self) -> Tensor:
        return torch.from_numpy(self.rows.comparable().hashes())

    @cached_property
    def is_discrete(self) -> bool:
        """Whether rows repeat only because the inputs can take few values."""
        return not self.rows.lazy and are_discrete(self.rows.comparable(), self._distinct_rows)

    @cached_property
    def copies(self) -> Tensor | None:
        """A number for each row that its copies share; None if there are no copies, or the inputs are discrete."""
        return self._distinct_rows if shared_share(self._distinct_rows) and not self.is_discrete else None

    @cached_property
    def _distinct_rows(self) -> Tensor:
        return number_groups(self.row_hashes)

    def distinct_sample(self, count: int) -> Tensor:
        """Return up to ``count`` random positions, without copies: a copy of a row would predict it by any column."""
        order = torch.randperm(len(self.rows), generator=torch.Generator().manual_seed(0))[:count]
        if self.copies is None:
            return order
        return order[list({copy: index for index, copy in enumerate(self.copies[order].tolist())}.values())]

    def followed_by(self, train: Split) -> Split:
        """Return these rows of the unlabelled split, which have been given labels, and the training rows."""
        joined = {}
        for name in ("targets", "weights", "groups", "times"):
            given = [values for split in (self, train) if (values := getattr(split, name)) is not None]
            if len(given) == 1:
                raise InputError(
                    f"Only some of the labelled rows have {name}. Give the unlabeled split that column too."
                )
            joined[name] = torch.cat(given) if given else None
        return Split(JoinedRows.of(self.rows, train.rows), **joined)

    def fingerprint(self, most: int | None = None) -> str:
        """Return a hash of the targets and of the rows, or of only about ``most`` evenly spaced ones."""
        count = len(self.rows)
        rows = self.rows.subset(torch.arange(0, count, max(1, count // most))) if most else self.rows
        return rows.fingerprint()[:24] + _checksum(self.targets)

    def identity(self) -> str:
        """Return the fingerprint, extended by any weights, groups and times."""
        given = [values for values in (self.weights, self.groups, self.times) if values is not None]
        return self.fingerprint() + "".join(map(_checksum, given))


def _checksum(values: Tensor | None) -> str:
    return f"{zlib.crc32(b'' if values is None else values.numpy().tobytes()):08x}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Those of the splits train, val, test and unlabeled that have rows.

    Attributes:
        numbering: For each split that can be labelled and has row numbers for ids, a mark of the file they hold in.
    """

    schema: Schema
    splits: dict[str, Split]
    numbering: Mapping[str, str] = field(default_factory=dict)

    def with_target_summary(self) -> Dataset:
        """Note in the schema which targets are never negative, or the last of the classes that have the fewest rows."""
        classes = self.schema.classes
        train = self.splits.get("train")
        if train is None or train.targets is None:
            return self
        if self.schema.task == "regression":
            return replace(self, schema=replace(self.schema, nonnegative=(train.targets >= 0).all(0).tolist()))
        if not self.schema.to_task().are_labels(train.targets):
            return self
        counts = train.targets.bincount(minlength=len(classes))
        return replace(self, schema=replace(self.schema, rarest=len(classes) - 1 - int(counts.flip(0).argmin())))

    def with_image_format(self, image: ImageFormat) -> Dataset:
        """Return the same images in the format that a backbone wants."""
        if self.schema.kind != "images":
            raise InputError("The backbone takes images, but the data is rows of numbers. Give images, or no backbone.")
        splits = {name: replace(split, rows=split.rows.with_image_format(image)) for name, split in self.splits.items()}
        return replace(self, schema=replace(self.schema, image=image, shape=image.shape), splits=splits)

    def with_blocks(self, blocks: Sequence[Block]) -> Dataset:
        """Return the same table with its texts and images in the formats that a backbone wants."""
        splits = {name: replace(split, rows=split.rows.with_blocks(blocks)) for name, split in self.splits.items()}
        return replace(self, schema=self.schema.with_blocks(blocks), splits=splits)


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
        name: split if split.targets is None else replace(split, targets=new_index[split.targets])
        for name, split in dataset.splits.items()
    }
    schema = replace(schema, classes=classes, groups=compose_groups(schema.groups, group_of, classes))
    return replace(dataset, schema=schema, splits=splits).with_target_summary()
