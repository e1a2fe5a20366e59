"""Split conformal prediction: sets and intervals that hold the truth with a chosen probability."""

import math
from numbers import Real

from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.slots import SlotModule
from nystrom.uncertainty.spread import Spread


class Conformal(SlotModule):
    """The sorted (n, k) nonconformity of held-out rows, in units of their ``spread``."""

    scores: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.spread = Spread()
        self.slot("scores", optional=True)

    def keep(self, scores: Tensor) -> None:
        self.fill("scores", scores.sort(0).values)

    def supports(self, coverage: float) -> bool:
        return conformal_rank(len(self.scores), coverage) <= len(self.scores)

    def quantile(self, coverage: float) -> Tensor:
        """Return the ``⌈(n + 1) · coverage⌉``-th smallest score, which a new row's is within with that probability."""
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise InputError(f"coverage is {coverage!r}. Give a probability between 0 and 1, such as 0.9.")
        count = len(self.scores)
        most = math.floor(1000 * count / (count + 1)) / 1000
        self.require(coverage, f"A coverage of {coverage}", f"Ask for at most {most}")
        return self.scores[conformal_rank(count, coverage) - 1]

    def require(self, coverage: float, what: str, instead: str) -> None:
        """Refuse ``what`` unless enough rows were held out for this coverage."""
        if not self.supports(coverage):
            needed, count = math.ceil(round(coverage / max(1 - coverage, 1e-300), 6)), len(self.scores)
            raise InputError(
                f"{what} needs {needed:,} held-out labelled rows, and the model has {count:,}. "
                f"{f'{instead}, or fit' if count else 'Fit'} again with more labels or a larger --data.val_fraction."
            )


def conformal_rank(count: int, coverage: float) -> int:
    # Rounded, because 0.9 times 10 need not be 9 in floating point.
    return max(1, math.ceil(round((count + 1) * coverage, 6)))
