"""What one column's values look like: where they lie, which of them are outliers, and whether a tail is heavy.

Distances are judged on the distinct values, so that neither a common sentinel nor a mass of zeros can pose as the bulk.
"""

from typing import NamedTuple

import numpy as np

LARGEST = float(np.finfo(np.float32).max)
#: A value is an outlier if this many widths of the other values lie empty between it and them.
OUTLIER_WIDTHS = 10
#: The same for 999, -9999 and so on, which people type for "not known".
SENTINEL_WIDTHS = 2
#: A value this many interquartile ranges out is a sentinel, whatever its digits.
ABSURD_WIDTHS = 5e4
#: A value is common if this share of the rows hold it, within these numbers of rows.
COMMON_SHARE, COMMON_ROWS = 0.02, (3, 20)
#: More distinct values than this, far from the others, are a second mode, and are compressed like a tail.
MAX_OUTLIERS = 30
#: In a column that was never negative, a later -999 or -9999 is an outlier however wide the column is.
NONNEGATIVE_FENCE = -998.0
#: A tail is heavy if it ends this many interquartile ranges beyond its quartile. For a Gaussian that is 7.4 sd.
HEAVY_RANGES = 5
#: A heavy tail is log-compressed from this many interquartile ranges beyond its quartile.
THRESHOLD_RANGES = 1.5

_NINES = [10.0**digits - 1 for digits in range(2, 8)]


class Profile(NamedTuple):
    """One column. With the defaults nothing is an outlier or compressed. The fields are keys of the stage's state.

    Attributes:
        median: What stands in for a gap.
        least: With ``most``, the range of the values that are no outliers.
        low_fence: With ``high_fence``, the bounds beyond which a value is an outlier.
        low_knee: With ``high_knee``, the thresholds of log-compression, which works in units of ``tail_scale``.
    """

    median: float = 0.0
    least: float = -LARGEST
    most: float = LARGEST
    low_fence: float = -LARGEST
    high_fence: float = LARGEST
    low_knee: float = -LARGEST
    high_knee: float = LARGEST
    tail_scale: float = 1.0


def profile_of(column: np.ndarray, role: str = "quantity") -> Profile:
    """Return the profile of a column, in which NaN is a gap."""
    values = np.sort(column[np.isfinite(column)]).astype(np.float64)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return Profile(values[0] if len(values) else 0.0)
    if role == "exposure":
        # Predictions are proportional to it, so no value may be changed.
        return Profile(values[(len(values) - 1) // 2], distinct[0], distinct[-1])
    common = counts >= np.clip(COMMON_SHARE * len(values), *COMMON_ROWS)
    # Codes for "not known" are sentinels however many rows hold them.
    middle = np.quantile(distinct, [0.25, 0.75])
    absurd = np.abs(distinct - middle.mean()) > ABSURD_WIDTHS * np.ptp(middle)
    common &= ~(absurd | ((distinct <= NONNEGATIVE_FENCE) & (middle[0] >= 0)))
    has_gaps = len(values) < len(column)
    start = _count_outliers(-distinct[::-1], common[::-1], alone=True)
    # Beside real gaps, a common 999 may be a price. No measurement is ever -999.
    stop = len(distinct) - _count_outliers(distinct, common, alone=not has_gaps)
    if stop - start < 2:
        start, stop = 0, len(distinct)
    inliers = distinct[start:stop]
    least, most = inliers[0], inliers[-1]
    values = values[(values >= least) & (values <= most)]

    quarter = (len(inliers) - 1) // 4
    lower, upper = inliers[quarter], inliers[-1 - quarter]
    scale = upper - lower
    low_knee = lower - THRESHOLD_RANGES * scale if least < lower - HEAVY_RANGES * scale else -LARGEST
    high_knee = upper + THRESHOLD_RANGES * scale if most > upper + HEAVY_RANGES * scale else LARGEST

    # A heavy tail on one side must not widen the fence on the other, where values pass uncompressed.
    low_fence = least - OUTLIER_WIDTHS * (min(most, high_knee) - least)
    high_fence = most + OUTLIER_WIDTHS * (most - max(least, low_knee))
    if role == "time":
        # Later rows are what a model is for. As outliers they would fall back to the middle of the training period.
        high_fence = LARGEST
    if least >= 0:
        low_fence = max(low_fence, NONNEGATIVE_FENCE)
    if start:
        low_fence = max(low_fence, (distinct[start - 1] + least) / 2)
    if stop < len(distinct):
        high_fence = min(high_fence, (distinct[stop] + most) / 2)
    found = values[(len(values) - 1) // 2], least, most, low_fence, high_fence, low_knee, high_knee, scale
    return Profile(*np.clip(found, -LARGEST, LARGEST))


def _count_outliers(distinct: np.ndarray, common: np.ndarray, *, alone: bool) -> int:
    """Return how many of the highest of some sorted, distinct values are outliers.

    A ``common`` value is none, unless it is a sentinel that ends the column and would be ``alone`` among the gaps.
    Its gap flag then tells its rows from all others, so nothing is lost.
    """
    far = _count_far(distinct)
    if far == 1 and alone and abs(distinct[-1]) in _NINES:
        return 1
    kept = np.flatnonzero(common[len(distinct) - far :])
    return far - 1 - int(kept[-1]) if len(kept) else far


def _count_far(distinct: np.ndarray) -> int:
    """Return how many of the highest values lie far from the others. Zero never does."""
    count = len(distinct)
    if count < 3:
        return 0
    candidates = max(1, min(3, count // 4), min(count // 10, MAX_OUTLIERS))
    # The width starts above the lowest values, which may be outliers themselves.
    base = distinct[(count + 5) // 10]
    above, below = distinct[-candidates:], distinct[-candidates - 1 : -1]
    nines = np.isin(np.abs(above), _NINES)
    outlying = above - below > np.where(nines, SENTINEL_WIDTHS, OUTLIER_WIDTHS) * (below - base)
    # Nines that are alone on their side of zero, such as -999 among incomes, need no distance.
    outlying |= nines & (above > 0) & (below <= 0) & (above == distinct[-1])
    outlying &= (above > 0) | (distinct[-1] < 0)
    return candidates - int(outlying.argmax()) if outlying.any() else 0
