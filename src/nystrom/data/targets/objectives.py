"""Which targets an objective takes, and which objective suits some targets."""

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.messages import notice
from nystrom.data.targets.labels import Labels
from nystrom.tasks.tweedie import POWERS

#: Whole numbers whose median is above this are near enough to normal, or are amounts.
LARGEST_USUAL_COUNT = 20
#: Amounts have a mass at zero from this share of the rows.
LEAST_ZERO_SHARE = 0.2


def check_targets(labels: Labels, objective: str | None, *, training: bool = False) -> None:
    """Refuse targets whose deviance is not defined."""
    if objective not in POWERS:
        return
    given = f"--model.objective {objective}"
    if labels.width > 1:
        raise InputError(f"{given} takes one target, but there are {labels.width}. Fit one at a time.")
    if len(negative := np.flatnonzero(labels.numbers < 0)):
        raise InputError(f"{labels.describe_first(negative)}, but {given} takes none below 0. Correct or empty it.")
    if objective == "gamma" and len(zero := np.flatnonzero(labels.numbers == 0)):
        raise InputError(
            f"{labels.describe_first(zero)}, but {given} takes only targets above 0. "
            "Correct it, or use --model.objective tweedie."
        )
    if training and not (labels.numbers > 0).any():
        raise InputError(f"Every training target is 0, so {given} has no rate to learn. Check --data.target.")


def suggest_objective(labels: Labels) -> None:
    """Name the objective for counts, for amounts that are often zero, or for amounts with a long upper tail."""
    if labels.width > 1:
        return
    values = labels.numbers[labels.codes]
    values = values[np.isfinite(values)]
    if not len(values) or values.min() < 0 or not values.std():
        return
    skewness = (((values - values.mean()) / values.std()) ** 3).mean()
    if (values % 1 == 0).all() and np.median(values[values > 0]) <= LARGEST_USUAL_COUNT and skewness > 0.2:
        found, objective = "counts", "poisson"
    elif (values == 0).mean() >= LEAST_ZERO_SHARE:
        found, objective = "amounts that are often zero", "tweedie"
    elif values.min() > 0 and skewness > 2:
        found, objective = "amounts with a long upper tail", "gamma"
    else:
        return
    notice(f"The targets look like {found}, which --model.objective {objective} suits.")
