"""Which rows train, validate and test."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.data.dataset import Dataset, Split
from nystrom.data.rows import Rows
from nystrom.data.splits import draw_folds, draw_shots, hold_out
from nystrom.tasks import Task

#: With fewer rows than these, in all and in a typical class, a validation split costs more than it tells.
LEAST_ROWS, LEAST_IN_CLASS = 300, 25
MOST_HELD_OUT = 5000
#: The selections without labels: training rows that a draw of shots left over, and the split of that name.
POOLS = ("rest", "unlabeled")


@dataclass(frozen=True)
class Selection:
    """Some rows of one of the data set's splits, with their targets."""

    split: str
    index: Tensor
    targets: Tensor | None

    @classmethod
    def whole(cls, name: str, split: Split) -> "Selection":
        return cls(name, torch.arange(len(split.rows)), split.targets)

    def take(self, positions: Tensor) -> "Selection":
        return replace(
            self, index=self.index[positions], targets=None if self.targets is None else self.targets[positions]
        )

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
    task = dataset.schema.to_task()
    if not validate:
        chosen.pop("val", None)
    elif "val" not in chosen:
        strata = task.strata(train.targets)
        typical = int(strata.bincount().median())
        enough = len(train.index) >= LEAST_ROWS and typical >= LEAST_IN_CLASS
        fraction, most = (0.1 * enough, MOST_HELD_OUT) if val_fraction is None else (val_fraction, None)
        if fraction:
            kept, held = hold_out(strata, fraction, split_seed, at_most=most)
            train, chosen["val"] = train.take(kept), train.take(held)
    if shots is not None and train.targets is not None:
        task.require_classes("data.shots")
        drawn, rest = draw_shots(train.targets, shots, seed, dataset.schema.classes)
        if rest_unlabeled:
            chosen["rest"] = replace(train.take(rest), targets=None)
        train = train.take(drawn)
    return {name: selection for name, selection in {**chosen, "train": train}.items() if len(selection.index)}


def select_folds(selections: dict[str, Selection], task: Task, count: int, seed: int) -> list[dict[str, Selection]]:
    """Return selections that each test on one stratified part of the training labels, and train on the rest."""
    train, pools = selections["train"], {name: selections[name] for name in POOLS if name in selections}
    assert train.targets is not None
    folds = draw_folds(task.strata(train.targets), count, seed)
    return [{**pools, "train": train.take(kept), "test": train.take(held)} for kept, held in folds]
