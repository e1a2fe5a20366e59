"""A score on held-out rows with its uncertainty, and the same for the difference between two models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nystrom.core.messages import shown
from nystrom.tasks import Task
from nystrom.tasks.base import row_weights

RESAMPLES = 200
#: A resample holds about this many outputs at most, and the spread of smaller ones is scaled down to match.
RESAMPLED_NUMBERS = 2**15
NORMAL_95 = 1.96
#: Shares of rows. Where every row is right, all resamples agree, and that is no certainty.
SHARES = ("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "auc", "average_precision")


@dataclass(frozen=True)
class Estimate:
    """A metric on some rows, a 95% interval for it, and the metric of the model that ignores its inputs."""

    metric: str
    value: float
    low: float
    high: float
    baseline: float
    samples: int

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, (self.value, self.low, self.high, self.baseline)))

    def beats_baseline(self, task: Task) -> bool:
        """Whether the whole interval is better than the baseline."""
        direction = task.directions[self.metric]
        return min(direction * self.low, direction * self.high) > direction * self.baseline

    def __str__(self) -> str:
        return self.describe()

    def describe(self, task: Task | None = None) -> str:
        """Return the estimate as a sentence. The ``task`` names its baseline."""
        value, low, high, baseline = (
            shown(self.metric, each) for each in (self.value, self.low, self.high, self.baseline)
        )
        return (
            f"{self.metric} {value} (95% interval {low} to {high}, from {self.samples:,} held-out rows); "
            f"{task.baseline_name if task else 'ignoring the inputs'} gives {baseline}"
        )

    def named(self, prefix: str) -> dict[str, float]:
        parts = {self.metric: self.value, "low": self.low, "high": self.high, "baseline": self.baseline}
        return {f"{prefix}/{name}": value for name, value in {**parts, "samples": self.samples}.items()}


def estimate(
    task: Task,
    metric: str,
    outputs: Tensor,
    targets: Tensor,
    baseline: Tensor,
    groups: Tensor | None = None,
    weights: Tensor | None = None,
) -> Estimate:
    """Measure ``outputs``, and the (c,) ``baseline`` outputs, against the targets.

    Where the rows leave ``metric`` undefined, as rows of one class do the AUC, the estimate is of the task's first
    metric that they define.
    """
    weights = row_weights(weights, outputs)
    for name in dict.fromkeys((metric, *task.directions)):
        value = task.measure(name, outputs, targets, weights)
        trivial = task.measure(name, baseline.expand_as(outputs), targets, weights)
        if math.isfinite(value) and math.isfinite(trivial):
            break
    low, high = interval(resampled(task, name, outputs, targets, groups, weights))
    if name in SHARES:
        members = torch.ones(len(targets), 1, dtype=torch.bool) if name == "accuracy" else task.dense(targets) > 0
        wilson = _wilson(value, _effective_rows(members, weights))
        low = max(0.0, min(wilson[0], low))
        high = min(1.0, max(wilson[1], high))
    return Estimate(name, value, low, high, trivial, len(targets))


def resampled(
    task: Task,
    metric: str,
    outputs: Tensor,
    targets: Tensor,
    groups: Tensor | None = None,
    weights: Tensor | None = None,
) -> list[float]:
    """Return the metric on bootstrap samples of the rows, or of their groups. Equally many get the same samples."""
    weights = row_weights(weights, outputs)
    generator = torch.Generator().manual_seed(0)
    groups = torch.arange(len(targets)) if groups is None else groups.unique(return_inverse=True)[1]
    count = int(groups.max()) + 1
    drawn = min(count, max(500, RESAMPLED_NUMBERS * count // outputs.numel()))
    values = []
    for _ in range(RESAMPLES):
        times = torch.randint(count, (drawn,), generator=generator).bincount(minlength=count)
        rows = torch.repeat_interleave(times[groups])
        values.append(task.measure(metric, outputs[rows], targets[rows], weights[rows]))
    if drawn == count:
        return values
    deviations = np.array(values) - np.nanmean(values)
    return (task.measure(metric, outputs, targets, weights) + deviations * (drawn / count) ** 0.5).tolist()


def interval(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """Return the middle 95% of those resampled values that are defined."""
    defined = np.array(values)[~np.isnan(values)]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (math.nan, math.nan)
    return float(low), float(high)


def _effective_rows(members: Tensor, weights: Tensor) -> float:
    """Return how many unweighted rows in equal classes would pin a mean over the (n, c) classes down as well.

    They are few if one class is rare, or if a few rows hold its weight: each class has Kish's effective sample size.
    """
    by_class = members[:, members.any(0)] * weights[:, None]
    sizes = by_class.sum(0).square() / by_class.square().sum(0)
    return float(len(sizes) ** 2 / (1 / sizes).sum()) if len(sizes) else 0.0


def _wilson(share: float, count: float) -> tuple[float, float]:
    extra = NORMAL_95**2
    centre = (share * count + extra / 2) / (count + extra)
    reach = NORMAL_95 * math.sqrt(count * share * (1 - share) + extra / 4) / (count + extra)
    return centre - reach, centre + reach
