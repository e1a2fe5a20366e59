"""Which rows train, validate and test."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.data.copies import join_groups, number_groups, shared_share
from nystrom.data.dataset import Dataset, Split
from nystrom.data.group_splits import draw_group_folds, forward_folds, hold_out_groups, hold_out_latest
from nystrom.data.rows.base import Rows
from nystrom.data.splits import Division, draw_folds, draw_shots, hold_out

#: With fewer rows than these, in all and in a typical class, a validation split costs more than it tells.
LEAST_ROWS, LEAST_IN_CLASS = 300, 25
#: The usual share to hold out, and the share where rows or groups are few but leave-one-out would leak.
USUAL_FRACTION, SMALL_DATA_FRACTION = 0.1, 0.2
#: Hold out at most this many rows, or this many groups of the average size if that is more.
MOST_HELD_OUT, MOST_GROUPS_HELD_OUT = 5000, 30
#: Leave-one-out is not trusted once this share of the rows has a copy.
LEAKY_COPY_SHARE = 0.2
#: The selections without labels: training rows that a draw of shots left over, and the split of that name.
POOLS = ("rest", "unlabeled")


@dataclass(frozen=True)
class Selection:
    """Some rows of one of the data set's splits, with their targets and weights.

    Attributes:
        groups: Rows of one group are held out together.
        times: Rows are held out only from earlier rows.
    """

    split: str
    index: Tensor
    targets: Tensor | None
    weights: Tensor | None = None
    groups: Tensor | None = None
    times: Tensor | None = None

    @classmethod
    def whole(cls, name: str, split: Split) -> "Selection":
        groups = None if split.groups is None else number_groups(split.groups)
        return cls(name, torch.arange(len(split.rows)), split.targets, split.weights, groups, split.times)

    def take(self, positions: Tensor) -> "Selection":
        def taken(values: Tensor | None) -> Tensor | None:
            return None if values is None else values[positions]

        groups = None if self.groups is None else number_groups(self.groups[positions])
        index, targets, weights = self.index[positions], taken(self.targets), taken(self.weights)
        return Selection(self.split, index, targets, weights, groups, taken(self.times))

    def rows(self, dataset: Dataset) -> Rows:
        return dataset.splits[self.split].rows.subset(self.index)


def select_rows(
    dataset: Dataset,
    split_seed: int,
    seed: int,
    shots: int | None,
    rest_unlabeled: bool,
    val_fraction: float | None,
    validate: bool,
) -> dict[str, Selection]:
    """Return those of train, val, test, unlabeled and rest (training rows stripped of labels) that have rows."""
    chosen = {name: Selection.whole(name, split) for name, split in dataset.splits.items()}
    train = chosen.get("train")
    if train is None or train.targets is None:
        return chosen
    if validate:
        train = _with_copies_grouped(train, dataset)
    else:
        chosen.pop("val", None)
    if validate and "val" not in chosen and (division := _validation_split(train, dataset, val_fraction, split_seed)):
        train, chosen["val"] = map(train.take, division)
    if shots is not None and train.targets is not None:
        dataset.schema.to_task().require_classes("data.shots")
        drawn, rest = draw_shots(train.targets, shots, seed, dataset.schema.classes)
        if rest_unlabeled:
            chosen["rest"] = Selection(train.split, train.index[rest], None)
        train = train.take(drawn)
    return {name: selection for name, selection in {**chosen, "train": train}.items() if len(selection.index)}


def select_folds(
    selections: dict[str, Selection], dataset: Dataset, count: int, seed: int, *, validate: bool = False
) -> list[dict[str, Selection]]:
    """Return selections that each test on one part of the training labels, and train on the rest or the earlier.

    Args:
        validate: Hold validation rows out of each fold's training rows, so that it gets its epochs as a whole fit does.
    """
    train = _with_copies_grouped(selections["train"], dataset)
    pools = {name: selections[name] for name in POOLS if name in selections}
    if (times := _start_times(train)) is not None:
        folds = forward_folds(times, count)
    elif train.groups is not None:
        folds = draw_group_folds(_strata(train, dataset), train.groups, count, seed)
    else:
        folds = draw_folds(_strata(train, dataset), count, seed)
    chosen = [{**pools, "train": train.take(kept), "test": train.take(held)} for kept, held in folds]
    for fold in chosen if validate else ():
        if (division := _validation_split(fold["train"], dataset, USUAL_FRACTION, seed)) and len(division[1]):
            fold["train"], fold["val"] = map(fold["train"].take, division)
    return chosen


def _validation_split(train: Selection, dataset: Dataset, fraction: float | None, seed: int) -> Division | None:
    strata, most = _strata(train, dataset), None
    if fraction is None:
        fraction = _default_fraction(train, dataset)
        most = max(MOST_HELD_OUT, MOST_GROUPS_HELD_OUT * len(strata) // _count_groups(train))
    if not fraction:
        return None
    if (times := _start_times(train)) is not None:
        return hold_out_latest(times, fraction, most)
    if train.groups is not None:
        return hold_out_groups(strata, train.groups, fraction, seed, most)
    return hold_out(strata, fraction, seed, at_most=most)


def _default_fraction(train: Selection, dataset: Dataset) -> float:
    split = dataset.splits[train.split]
    many_copies = train.groups is not None and shared_share(train.groups) >= LEAKY_COPY_SHARE
    leave_one_out_leaks = split.groups is not None or split.times is not None or many_copies
    classes_are_large = int(_strata(train, dataset).bincount().median()) >= LEAST_IN_CLASS
    if leave_one_out_leaks:
        return USUAL_FRACTION if classes_are_large and _count_groups(train) >= LEAST_ROWS else SMALL_DATA_FRACTION
    return USUAL_FRACTION if classes_are_large and len(train.index) >= LEAST_ROWS else 0.0


def _with_copies_grouped(train: Selection, dataset: Dataset) -> Selection:
    """Put copies of a row in one group. Where they share their time, which is never split, there is no need."""
    if not dataset.schema.copies_together:
        return train
    copies = dataset.splits[train.split].copies
    if copies is None or not shared_share(copies := number_groups(copies[train.index])):
        return train
    if train.times is not None and torch.equal(_start_times(replace(train, groups=copies)), train.times):  # type: ignore[arg-type]
        return train
    if train.groups is None:
        return replace(train, groups=copies)
    joined = join_groups(train.groups, copies)
    # A row that many customers have in common would chain them all, and leave nothing to hold out.
    chained = joined.bincount().max() > max(len(joined) // 2, int(train.groups.bincount().max()))
    return train if chained else replace(train, groups=joined)


def _start_times(train: Selection) -> Tensor | None:
    """Return each row's time or, where there are groups, the time of its group's first row."""
    if train.times is None or train.groups is None:
        return train.times
    return torch.full_like(train.times, torch.inf).scatter_reduce(0, train.groups, train.times, "amin")[train.groups]


def _count_groups(train: Selection) -> int:
    return len(train.index) if train.groups is None else int(train.groups.max()) + 1


def _strata(train: Selection, dataset: Dataset) -> Tensor:
    assert train.targets is not None
    return dataset.schema.to_task().strata(train.targets)
