"""What the user is told about the rows chosen for a new fit: leaks, copies and uneven classes."""

import torch

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice, quoted, warn
from nystrom.core.sampling import trim_weights
from nystrom.data.dataset import Dataset
from nystrom.data.reading.roles import Roles
from nystrom.data.selections import Selection
from nystrom.splitting.copies import shared_share

#: Copies are pointed out once this share of the rows has one.
COMMON_SHARE = 0.05
#: Classes are strongly imbalanced if the largest has this many times the weight of the smallest.
STRONG_IMBALANCE = 9


def check_validation(dataset: Dataset, selections: dict[str, Selection], roles: Roles) -> None:
    """Refuse ``split_by`` or ``time`` if no row could be held out by it, and point out what may mislead."""
    if "val" in dataset.splits:
        _note_shared_rows(dataset, roles)
        return
    if roles.time and "val" not in selections:
        what = f"every {quoted(roles.split_by)} begins" if roles.split_by else "every row is"
        raise InputError(
            f"--data.time is {quoted(roles.time)}, but {what} at the same time, so nothing later can be held out. "
            f"Leave out --data.time{' or --data.split_by' if roles.split_by else ''}."
        )
    if roles.split_by and "val" not in selections:
        raise InputError(
            f"--data.split_by is {quoted(roles.split_by)}, but no group can be held out with every class left to "
            "train on. Name a column with more groups, or leave it out."
        )
    if roles.time:
        _note_late_classes(dataset, selections["train"])
    elif (copies := dataset.splits["train"].copies) is not None and shared_share(copies) >= COMMON_SHARE:
        notice(
            f"The {len(copies):,} training rows are copies of only {int(copies.max()) + 1:,} different ones. "
            "Copies are held out together, so that no validation row repeats a training row."
        )


def note_imbalance(dataset: Dataset, train: Selection) -> None:
    """Point out a class so rare that a model without class weights may never predict it."""
    classes = dataset.schema.classes
    if train.targets is None or not dataset.schema.to_task().are_labels(train.targets):
        return
    weights = None if train.weights is None else trim_weights(train.weights, train.targets)
    totals = train.targets.bincount(weights).double()
    rarest, commonest = int(totals.where(totals > 0, torch.inf).argmin()), int(totals.argmax())
    counts = dataset.splits["train"].targets.bincount().tolist()  # type: ignore[union-attr]
    lone = [name for name, count in zip(classes, counts, strict=False) if count == 1]
    if lone and max(counts) >= STRONG_IMBALANCE**2:
        warn(f"These labels have only one row each: {listed(lone)}. Correct any slip, and label more of the rest.")
    elif totals[commonest] >= STRONG_IMBALANCE * totals[rarest]:
        rare, common = (f"{100 * float(totals[place] / totals.sum()):.3g}%" for place in (rarest, commonest))
        warn(
            f"The classes are imbalanced: {quoted(classes[rarest])} is {rare} of the training data, and "
            f"{quoted(classes[commonest])} {common}. If rare classes matter, add --model.class_weight balanced."
        )


def note_trimmed_weights(train: Selection) -> None:
    """Say so if a few training rows hold so much of the weight that a fit caps it."""
    if train.weights is None:
        return
    if count := int((trim_weights(train.weights, train.splitter.strata) < train.weights).sum()):
        warn(
            f"Nearly all the weight is in {counted(count, 'row')}, which would leave too few to learn from. "
            "The largest weights are capped. Check them, or cap them yourself."
        )


def _note_shared_rows(dataset: Dataset, roles: Roles) -> None:
    """The user's own validation split is left as it is, so what it shares with training is only pointed out."""
    train, val = dataset.splits["train"], dataset.splits["val"]
    advice = "so its scores flatter the model. Remove them, or remove the val split to have one drawn."
    repeats = torch.isin(val.row_hashes, train.row_hashes)
    if repeats.double().mean() >= COMMON_SHARE and not train.is_discrete:
        warn(f"The val split repeats training rows in {counted(int(repeats.sum()), 'row')}, {advice}")
    if train.groups is None or val.groups is None:
        return
    if shared := int(torch.isin(val.groups, train.groups).sum()):
        warn(f"The val split shares its {quoted(roles.split_by)} with training in {counted(shared, 'row')}, {advice}")


def _note_late_classes(dataset: Dataset, train: Selection) -> None:
    classes = dataset.schema.classes
    if train.targets is None or not dataset.schema.to_task().are_labels(train.targets):
        return
    labelled = dataset.splits["train"].targets
    assert labelled is not None
    if late := [classes[index] for index in labelled[~torch.isin(labelled, train.targets)].unique().tolist()]:
        warn(f"Only the latest rows, which are held out, have {listed(late)}. The validation scores miss them all.")
