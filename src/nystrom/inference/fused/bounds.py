"""Whether rows pass the column stage unchanged, which lets the fused pass read them where they lie."""

import numpy as np

from nystrom.ops.cpu.runtime import kernel


@kernel
def _count_outside(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
    count = 0
    for start in range(0, len(x), len(low)):
        values = x[start : start + len(low)]
        for k in range(len(values)):
            count += (values[k] < low[k]) | (values[k] > high[k]) | (values[k] != values[k])
    return count


class Bounds:
    """A range for each column."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        # Several rows are compared at once, so that narrow ones fill the vector registers too.
        repeats = max(1, 1024 // len(low))
        self._low, self._high = np.tile(low, repeats), np.tile(high, repeats)

    def contain(self, x: np.ndarray) -> bool:
        """Return whether every value of some contiguous rows lies within its range. NaN does not."""
        values = x.reshape(-1)
        values.flags.writeable = False
        return _count_outside(values, self._low, self._high) == 0
