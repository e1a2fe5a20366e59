"""Finding whole numbers that are really the codes of categories."""

from collections.abc import Collection

import numpy as np
import torch

from nystrom.core.messages import listed, warn
from nystrom.data.dataset import Dataset
from nystrom.data.rows.mixed import plain_columns
from nystrom.data.tables.cells import name_key
from nystrom.data.tables.numbers import NumberColumn

MAX_ROWS, MAX_NUMBERS = 50_000, 2**22
#: The trees and the kernel's ramps tell fewer values apart, whatever their order.
LEAST_VALUES = 33
#: By how many standard errors neighbouring values must differ.
LEAST_EVIDENCE = 4.0


def note_codes(dataset: Dataset, declared: Collection[str | int] = ()) -> None:
    """Point out the columns whose values bear on the target, while neighbouring values are no more alike than any."""
    schema, train = dataset.schema, dataset.splits["train"]
    if not schema.has_column_stage or train.targets is None:
        return
    places = {
        column.name: place
        for place, field in enumerate(schema.fields if schema.columns else ())
        if isinstance(column := schema.columns[field.column], NumberColumn) and column.whole
        if name_key(column.name) not in {name_key(str(name)) for name in declared}
    }
    if not places:
        return
    order = train.distinct_sample(min(MAX_ROWS, MAX_NUMBERS // len(schema.fields)))
    task = schema.to_task()
    order = order[~task.outlier_mask(train.targets[order])]
    x = plain_columns(train.rows)[order].nan_to_num(torch.inf).numpy()
    targets = task.dense(train.targets[order]).double().numpy()
    if found := [name for name, place in places.items() if _are_codes(x[:, place], targets)]:
        warn(
            f"The whole numbers in {listed(found)} bear on the target in no order, as codes do. "
            "If they are codes, call them categories in --data.kinds."
        )


def _are_codes(column: np.ndarray, targets: np.ndarray) -> bool:
    """Compare the variance of the values' effects with the one that the steps between neighbouring values imply."""
    _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
    if not LEAST_VALUES <= len(counts) <= len(column) / 2:
        return False
    means = np.column_stack([np.bincount(values, each) for each in targets.T]) / counts[:, None]
    noise = np.square(targets - means[values]).sum() / (len(column) - len(counts))
    between = counts @ np.square(means - targets.mean(0)).sum(1) - noise * (len(counts) - 1)
    variance = between / (len(column) - counts @ counts / len(column))
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    steps = precisions * np.square(np.diff(means, axis=0)).sum(1) - noise
    # A few large steps are jumps of a curve, and raise the standard error as much as the mean.
    significant = steps.mean() > LEAST_EVIDENCE * max(steps.std(), noise) / np.sqrt(len(steps))
    return bool(significant and steps.sum() / (2 * precisions.sum()) > variance / 2 > 0)
