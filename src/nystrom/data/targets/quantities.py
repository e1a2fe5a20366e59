"""Labels as regression targets."""

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.data.rows.arrays import FLOAT32_MAX, PRECISION_ADVICE, loses_precision
from nystrom.data.targets.labels import Labels


def regression_targets(labels: Labels, width: int) -> tuple[Tensor, Tensor]:
    """Return each row's (n, c) targets, and whether it has them."""
    if labels.width != width:
        raise InputError(f"{labels.where(0)} has {labels.width} targets, but training has {width}. Give the same.")
    if len(words := labels.words):
        raise InputError(
            f"{labels.describe_first(words)}, but a regression target is a number. "
            "Correct or empty it, or use --data.task classification."
        )
    columns = labels.numbers.reshape(-1, width)
    if len(huge := np.flatnonzero((np.abs(columns) > FLOAT32_MAX).any(1))):
        found = labels.describe_first(huge) if width == 1 else f"{labels.where(huge[0])} has a target that is"
        raise InputError(f"{found}, not a finite float32 number. Correct or empty it.")
    if any(loses_precision(column[~np.isnan(column)]) for column in columns.T):
        raise InputError(f"{labels.where(0)}: the target {PRECISION_ADVICE}")
    targets = torch.from_numpy(labels.numbers[labels.codes].astype(np.float32)).reshape(len(labels), width)
    return targets, ~targets.isnan().any(1)
