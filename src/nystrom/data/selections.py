"""Which rows of a data set train, validate and test."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.data.dataset import Dataset
from nystrom.data.rows.base import Rows
from nystrom.splitting.copies import number_groups
from nystrom.splitting.splitter import USUAL_FRACTION, Splitter
from nystrom.splitting.stratified import Division, draw_shots

#: The selections without labels: training rows that a draw of shots left over, and the split of that name.
POOLS = ("rest", "unlabeled")


@dataclass(frozen=True)
class Selection:
    """Some rows of one of the data set's splits, with their targets, their weights and how they may be divided."""

    split: str
    index: Tensor
    targets: Tensor | None
    weights: Tensor | None
    splitter: Splitter

    @classmethod
    def whole(cls, dataset: Dataset, name: str) -> "Selection":
        split = dataset.splits[name]
        index = torch.arange(len(split.rows))
        strata = torch.zeros_like(index) if split.targets is None else dataset.schema.to_task().strata(split.targets)
        groups = None if split.groups is None else number_groups(split.groups)
        return cls(name, index, split.targets, split.weights, Splitter(strata, groups, split.times))

    @property
    def groups(self) -> Tensor | None:
        return self.splitter.groups

    def take(self, positions: Tensor) -> "Selection":
        targets = None if self.targets is None else self.targets[positions]
        weights = None if self.weights is None else self.weights[positions]
        return Selection(self.split, self.index[positions], targets, weights, self.splitter.take(positions))

    def with_copies_together(self, dataset: Dataset) -> "Selection":
        copies = dataset.splits[self.split].copies if dataset.schema.copies_together else None
        return self if copies is None else replace(self, splitter=self.splitter.with_copies(copies[self.index]))

    def rows(self, dataset: Dataset) -> Rows:
        return dataset.splits[self.split].rows.subset(self.index)


Selections = dict[str, Selection]


def with_validation(chosen: Selections, dataset: Dataset, fraction: float | None, seed: int) -> Selections:
    """Hold ``fraction`` of the training rows out, or the usual share, unless there is a validation split already."""
    train = chosen["train"].with_copies_together(dataset)
    division: Division | None = None
    if "val" not in chosen and fraction is None:
        division = train.splitter.hold_out_by_default(seed, required=dataset.splits["train"].groups is not None)
    elif "val" not in chosen and fraction:
        division = train.splitter.hold_out(fraction, seed)
    if division is None or not len(division[1]):
        return {**chosen, "train": train}
    return {**chosen, "train": train.take(division[0]), "val": train.take(division[1])}


def with_shots(chosen: Selections, dataset: Dataset, shots: int, seed: int, *, rest_unlabeled: bool) -> Selections:
    """Train on ``shots`` rows of each class, and perhaps keep the other rows without their labels."""
    dataset.schema.to_task().require_classes("data.shots")
    train = chosen["train"]
    drawn, rest = draw_shots(train.splitter.strata, shots, seed, dataset.schema.classes)
    if rest_unlabeled and len(rest):
        chosen = {**chosen, "rest": replace(train.take(rest), targets=None, weights=None)}
    return {**chosen, "train": train.take(drawn)}


def select_folds(chosen: Selections, dataset: Dataset, count: int, seed: int, *, validate: bool) -> list[Selections]:
    """Return selections that each test on one part of the training labels, and train on the rest or the earlier.

    Args:
        validate: Hold validation rows out of each fold's training rows, so that it gets its epochs as a whole fit does.
    """
    train = chosen["train"].with_copies_together(dataset)
    pools = {name: chosen[name] for name in POOLS if name in chosen}
    folds = [
        {**pools, "train": train.take(kept), "test": train.take(held)}
        for kept, held in train.splitter.folds(count, seed)
    ]
    return [with_validation(fold, dataset, USUAL_FRACTION, seed) for fold in folds] if validate else folds
