"""Finding a column that gives the target away."""

import torch
from torch import Tensor

from nystrom.core.messages import listed, warn
from nystrom.data.dataset import Dataset
from nystrom.data.rows.mixed import plain_columns

MAX_ROWS = 5000
MAX_NUMBERS = 2**22
MIN_ROWS = 30
#: The share of the targets' variance that one column must explain to be suspect.
SUSPECT_R2 = 0.95


def note_leaks(dataset: Dataset) -> None:
    """Point out the columns of a table that predict its target almost perfectly by themselves."""
    schema = dataset.schema
    train = dataset.splits["train"]
    if len(schema.columns) + len(schema.blocks) < 2 or not schema.has_column_stage or train.targets is None:
        return
    order = train.distinct_sample(min(MAX_ROWS, MAX_NUMBERS // len(schema.fields)))
    if len(order) < MIN_ROWS:
        return
    task = schema.to_task()
    order = order[~task.outlier_mask(train.targets[order])]
    x = plain_columns(train.rows)[order].nan_to_num(torch.inf)
    targets = task.dense(train.targets[order]).float()
    found = []
    for field, values in zip(schema.fields, x.T, strict=True):
        if field.role not in ("ignored", "cycle") and _r_squared(values, targets) >= SUSPECT_R2:
            found.append(schema.columns[field.column].name)
    if found:
        warn(
            f"The target is almost fully given away by {listed(found)} alone. "
            "If that is not known before the outcome, leave it out with --data.drop."
        )


def _r_squared(column: Tensor, targets: Tensor) -> float:
    """Return the share of variance explained, from how alike the targets of neighbours along the column are."""
    steps = targets[column.argsort(stable=True)].diff(dim=0).square().sum(1)
    # Even a perfect column changes class at each border, and has one large step at the end of a heavy tail.
    borders = steps.topk(min(targets.shape[1], len(steps) // 10)).values.sum()
    return float(1 - (steps.sum() - borders) / (2 * (targets - targets.mean(0)).square().sum()))
