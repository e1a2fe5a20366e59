"""Split conformal prediction: sets and intervals that hold the truth with a chosen probability."""

import math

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
        return _rank(len(self.scores), coverage) <= len(self.scores)

    def quantile(self, coverage: float) -> Tensor:
        """Return the ``⌈(n + 1) · coverage⌉``-th smallest score, which a new row's is within with that probability."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage}. Give a probability between 0 and 1, such as 0.9.")
        count = len(self.scores)
        if not self.supports(coverage):
            needed = math.ceil(round(coverage / (1 - coverage), 6))
            most = f"Ask for at most {math.floor(1000 * count / (count + 1)) / 1000}, or fit" if count else "Fit"
            raise InputError(
                f"A coverage of {coverage} needs {needed:,} held-out labelled rows, and the model has {count:,}. "
                f"{most} again with more labels or a larger --data.val_fraction."
            )
        return self.scores[_rank(count, coverage) - 1]

    def radius(self, quantile: Tensor, features: Tensor, outputs: Tensor) -> Tensor:
        """Return how far from each row's outputs its region reaches."""
        return quantile * self.spread(features, outputs) if self.spread.fitted else quantile


def _rank(count: int, coverage: float) -> int:
    # Rounded, because 0.9 times 10 need not be 9 in floating point.
    return max(1, math.ceil(round((count + 1) * coverage, 6)))
