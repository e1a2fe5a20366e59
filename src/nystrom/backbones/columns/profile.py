"""What one column's values look like: where they lie, which of them are wild, and whether a tail is heavy.

All is judged on the distinct values, so that neither a common sentinel nor a mass of zeros can pose as the bulk.
"""

from typing import NamedTuple

import numpy as np

LARGEST = float(np.finfo(np.float32).max)
#: A value is wild if this many widths of the other values lie empty between it and them.
WILD_WIDTHS = 10
#: The same for 999, -9999 and so on, which people type for "not known".
SENTINEL_WIDTHS = 2
#: More distinct values than this, far from the others, are a second mode, and are compressed like a tail.
MOST_WILD = 30
#: In a column that was never negative, a later -999 or -9999 is wild however wide the column is.
NONNEGATIVE_FENCE = -998.0
#: A tail is heavy if it ends this many interquartile ranges beyond its quartile. For a Gaussian that is 7.4 sd.
HEAVY_RANGES = 5
#: A heavy tail is compressed from this many interquartile ranges beyond its quartile.
KNEE_RANGES = 1.5

_NINES = [10.0**digits - 1 for digits in range(2, 8)]


class Profile(NamedTuple):
    """One column. With the defaults nothing is wild, and nothing is compressed.

    Attributes:
        median: What stands in for a gap.
        least: With ``most``, the range of the values that are not wild.
        low_fence: With ``high_fence``, the bounds beyond which a value is wild.
        low_knee: With ``high_knee``, the bounds beyond which a value is compressed, in units of ``tail_scale``.
    """

    median: float = 0.0
    least: float = -LARGEST
    most: float = LARGEST
    low_fence: float = -LARGEST
    high_fence: float = LARGEST
    low_knee: float = -LARGEST
    high_knee: float = LARGEST
    tail_scale: float = 1.0


def profile_of(column: np.ndarray) -> Profile:
    """Return the profile of a column, in which NaN is a gap."""
    values = np.sort(column[np.isfinite(column)]).astype(np.float64)
    distinct = np.unique(values)
    if len(distinct) < 2:
        return Profile(values[0] if len(values) else 0.0)
    start, stop = _count_wild(-distinct[::-1]), len(distinct) - _count_wild(distinct)
    if stop - start < 2:
        start, stop = 0, len(distinct)
    tame = distinct[start:stop]
    least, most = tame[0], tame[-1]
    values = values[(values >= least) & (values <= most)]

    quarter = (len(tame) - 1) // 4
    lower, upper = tame[quarter], tame[-1 - quarter]
    scale = upper - lower
    low_knee = lower - KNEE_RANGES * scale if least < lower - HEAVY_RANGES * scale else -LARGEST
    high_knee = upper + KNEE_RANGES * scale if most > upper + HEAVY_RANGES * scale else LARGEST

    # A heavy tail on one side must not widen the fence on the other, where values pass uncompressed.
    low_fence = least - WILD_WIDTHS * (min(most, high_knee) - least)
    high_fence = most + WILD_WIDTHS * (most - max(least, low_knee))
    if least >= 0:
        low_fence = max(low_fence, NONNEGATIVE_FENCE)
    if start:
        low_fence = max(low_fence, (distinct[start - 1] + least) / 2)
    if stop < len(distinct):
        high_fence = min(high_fence, (distinct[stop] + most) / 2)
    found = values[(len(values) - 1) // 2], least, most, low_fence, high_fence, low_knee, high_knee, scale
    return Profile(*np.clip(found, -LARGEST, LARGEST))


def _count_wild(distinct: np.ndarray) -> int:
    """Return how many of the highest of some sorted, distinct values are wild. Zero never is."""
    count = len(distinct)
    if count < 3:
        return 0
    candidates = max(1, min(3, count // 4), min(count // 10, MOST_WILD))
    # The width starts above the lowest values, which may be wild themselves.
    base = distinct[(count + 5) // 10]
    above, below = distinct[-candidates:], distinct[-candidates - 1 : -1]
    nines = np.isin(np.abs(above), _NINES)
    wild = above - below > np.where(nines, SENTINEL_WIDTHS, WILD_WIDTHS) * (below - base)
    # Nines that are alone on their side of zero, such as -999 among incomes, need no distance.
    wild |= nines & (above > 0) & (below <= 0) & (above == distinct[-1])
    wild &= (above > 0) | (distinct[-1] < 0)
    return candidates - int(wild.argmax()) if wild.any() else 0
