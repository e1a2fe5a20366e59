"""Labels as regression targets."""

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.data.arrays import FLOAT32_MAX, PRECISION_ADVICE, loses_precision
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
    if len(huge := np.flatnonzero(np.abs(labels.numbers) > FLOAT32_MAX)):
        raise InputError(f"{labels.describe_first(huge)}, not a finite float32 number. Correct or empty it.")
    if loses_precision(labels.numbers[~np.isnan(labels.numbers)]):
        raise InputError(f"{labels.where(0)}: the target {PRECISION_ADVICE}")
    targets = torch.from_numpy(labels.numbers[labels.codes].astype(np.float32)).reshape(len(labels), width)
    return targets, ~targets[:, 0].isnan()
