"""Where a column's ramps lie: between its quantiles, and at the steps in the targets along it."""

import heapq
from itertools import pairwise
from typing import NamedTuple

import numpy as np

#: A step must explain this many times the variance of one target, and have this many rows on each side.
LEAST_STEP_GAIN, LEAST_STEP_ROWS = 12.0, 4


class Ramp(NamedTuple):
    """``height · clip((x - start) / (end - start), 0, 1)``."""

    start: float
    end: float
    height: float


def quantile_ramps(values: np.ndarray, counts: np.ndarray, most: int) -> list[Ramp]:
    """Return about ``most`` ramps end to end, over which squared distance is nearly the distance in rank.

    Args:
        values: A column's distinct values, sorted.
        counts: How many rows have each.
    """
    edges = values
    if len(values) > 1.5 * most + 1:
        # No value counts for more than one ramp, or a column that is mostly zero would get none elsewhere.
        mass = np.minimum(counts / counts.sum(), 1 / most)
        count = max(min(2, most), round(most * min(1, 2 * mass.sum())))
        ranks = mass.cumsum() - mass / 2
        chosen = np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], count + 1))
        edges = np.unique(values[chosen.clip(max=len(values) - 1)])
    height = 2 / max(most, len(edges) - 1) ** 0.5
    return [Ramp(start, end, height) for start, end in pairwise(edges)]


def step_ramps(values: np.ndarray, counts: np.ndarray, sums: np.ndarray, most: int) -> list[Ramp]:
    """Return ramps between neighbouring values where the targets' mean jumps, found by binary segmentation.

    Args:
        values: A column's distinct values, sorted.
        counts: How many rows have each.
        sums: (values, c), the sum of those rows' standardised targets.
    """
    outputs = sums.shape[1]
    threshold = LEAST_STEP_GAIN * outputs / max(1, outputs - 1) ** 0.5
    rows_before = np.r_[0, counts.cumsum()]
    sums_before = np.vstack([np.zeros(outputs), sums.cumsum(0)])
    queue: list[tuple[float, int, int, int]] = []

    def offer(low: int, high: int) -> None:
        """Queue the best cut of ``values[low:high]``, by the squared error that it removes."""
        left, total = rows_before[low + 1 : high] - rows_before[low], rows_before[high] - rows_before[low]
        mean = (sums_before[high] - sums_before[low]) / total
        excess = sums_before[low + 1 : high] - sums_before[low] - left[:, None] * mean
        gains = (excess**2).sum(1) * total / (left * (total - left))
        gains[np.minimum(left, total - left) < LEAST_STEP_ROWS] = 0
        if gains.max(initial=0) >= threshold:
            heapq.heappush(queue, (-gains.max(), low, low + 1 + int(gains.argmax()), high))

    offer(0, len(values))
    cuts: list[tuple[int, float]] = []
    while queue and len(cuts) < most:
        loss, low, cut, high = heapq.heappop(queue)
        cuts.append((cut, -loss))
        offer(low, cut)
        offer(cut, high)
    top = max((gain for _, gain in cuts), default=1.0)
    return [Ramp(values[cut - 1], values[cut], (gain / top) ** 0.25) for cut, gain in cuts]
