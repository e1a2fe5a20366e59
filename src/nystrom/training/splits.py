"""Which rows train, validate and test."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.data import Dataset, Rows, Split, draw_shots, hold_out

#: With fewer rows than these, in all and in a typical class, a validation split costs more than it tells.
LEAST_ROWS, LEAST_IN_CLASS = 300, 25
MOST_HELD_OUT = 5000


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
    classes = dataset.schema.task == "classification"
    if not validate:
        chosen.pop("val", None)
    elif "val" not in chosen:
        typical = int(train.targets.bincount().median()) if classes else len(train.index)
        enough = len(train.index) >= LEAST_ROWS and typical >= LEAST_IN_CLASS
        fraction, most = (0.1 * enough, MOST_HELD_OUT) if val_fraction is None else (val_fraction, None)
        if fraction:
            kept, held = hold_out(train.targets, fraction, split_seed, classes=classes, at_most=most)
            train, chosen["val"] = train.take(kept), train.take(held)
    if shots is not None and train.targets is not None:
        drawn, rest = draw_shots(train.targets, shots, seed, dataset.schema.classes)
        if rest_unlabeled:
            chosen["rest"] = replace(train.take(rest), targets=None)
        train = train.take(drawn)
    return {name: selection for name, selection in {**chosen, "train": train}.items() if len(selection.index)}
