"""Scoring a comparison's models on the same rows, so that their differences can be paired."""

from collections.abc import Iterable

import torch
from torch import Tensor

from nystrom.reports.comparison.results import Record
from nystrom.tasks import Task
from nystrom.training import DataModule
from nystrom.uncertainty.estimates import resampled


def validation_record(task: Task, metric: str, parts: Iterable[tuple[DataModule, str, Tensor]]) -> Record:
    """Return the score and its bootstrap samples, over the outputs for a split of each of some data modules."""
    held = [(data.selections[split], outputs) for data, split, outputs in parts]
    if not held:
        return {}
    # In the order of the data, every model and seed gets the same bootstrap samples.
    order = torch.cat([selection.index for selection, _ in held]).argsort()
    outputs = torch.cat([outputs for _, outputs in held])[order]
    targets = torch.cat([selection.targets for selection, _ in held if selection.targets is not None])[order]
    groups = [
        selection.index if selection.groups is None else _first_rows(selection.index, selection.groups)
        for selection, _ in held
    ]
    samples = resampled(task, metric, outputs, targets, torch.cat(groups)[order])
    return {"val": task.measure(metric, outputs, targets), "resampled": samples, "val_rows": len(order)}


def _first_rows(index: Tensor, groups: Tensor) -> Tensor:
    """Name each row's group by its first row, which no group of another fold has."""
    return torch.zeros_like(index).scatter_reduce(0, groups, index, "amin", include_self=False)[groups]
