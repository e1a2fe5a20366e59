"""The one place that knows which rows may be used to score each other."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nystrom.splitting.copies import join_groups, number_groups, shared_share
from nystrom.splitting.grouped import draw_group_folds, forward_folds, hold_out_groups, hold_out_latest
from nystrom.splitting.stratified import Division, draw_folds, hold_out

#: With fewer rows than these, in all and in a typical class, a validation split costs more than it tells.
LEAST_ROWS, LEAST_IN_CLASS = 300, 25
#: The usual share to hold out, and the share where rows or groups are few but some must be held out.
USUAL_FRACTION, SMALL_DATA_FRACTION = 0.1, 0.2
#: By default, hold out at most this many rows, or this many groups of the average size if that is more.
MOST_HELD_OUT, MOST_GROUPS_HELD_OUT = 5000, 30
#: Leave-one-out is not trusted once this share of the rows is in a group with others.
LEAKY_SHARE = 0.2
#: With one long stretch of time for each fold, a fold's model would miss a whole season, or the newest categories.
STRETCHES_A_FOLD = 8


@dataclass(frozen=True)
class Splitter:
    """Divides labelled rows into those that train and those that are held out.

    Attributes:
        strata: Each row's class. Every part takes from the classes in proportion, unless there are times.
        groups: Rows of one group are held out together. Groups are numbered from 0.
        times: Rows are held out only from earlier rows.
    """

    strata: Tensor
    groups: Tensor | None = None
    times: Tensor | None = None

    @property
    def leave_one_out_is_valid(self) -> bool:
        """Whether a row that is left out is as new to the model as a future row will be."""
        return self.times is None and (self.groups is None or shared_share(self.groups) < LEAKY_SHARE)

    def hold_out(self, fraction: float, seed: int, at_most: int | None = None) -> Division:
        """Hold out about ``fraction`` of the rows."""
        if self.times is not None:
            return hold_out_latest(self._start_times(), fraction, at_most)
        if self.groups is not None:
            return hold_out_groups(self.strata, self.groups, fraction, seed, at_most)
        return hold_out(self.strata, fraction, seed, at_most=at_most)

    def hold_out_by_default(self, seed: int, *, required: bool = False) -> Division | None:
        """Hold out a validation split, unless rows are few, leave-one-out can stand in, and none is ``required``."""
        n_groups = len(self.strata) if self.groups is None else int(self.groups.max()) + 1
        at_most = max(MOST_HELD_OUT, MOST_GROUPS_HELD_OUT * len(self.strata) // n_groups)
        required = required or not self.leave_one_out_is_valid
        independent_rows = n_groups if required else len(self.strata)
        if independent_rows >= LEAST_ROWS and self.strata.bincount().median() >= LEAST_IN_CLASS:
            return self.hold_out(USUAL_FRACTION, seed, at_most)
        return self.hold_out(SMALL_DATA_FRACTION, seed, at_most) if required else None

    def folds(self, count: int, seed: int) -> list[Division]:
        """Return up to ``count`` folds for cross-validation; none if no row can be spared."""
        if self.times is not None:
            return forward_folds(self._start_times(), count)
        if self.groups is not None:
            return draw_group_folds(self.strata, self.groups, count, seed)
        return draw_folds(self.strata, count, seed)

    def last_quarters(self) -> Tensor:
        """Return 0 for the earlier half of the rows, and 1 and 2 for the quarters after it. Ties stay together."""
        times = self._start_times()
        return torch.bucketize(times, times.sort().values[[len(times) // 2, 3 * len(times) // 4]], right=True)

    def fold_numbers(self, count: int, seed: int) -> Tensor:
        """Return a fold for every row, for cross-fitting. With times the folds take turns at stretches of time."""
        if self.times is not None:
            times, stretches = self._start_times(), count * STRETCHES_A_FOLD
            borders = times.sort().values[torch.arange(1, stretches) * len(times) // stretches]
            return torch.bucketize(times, borders, right=True).unique(return_inverse=True)[1] % count
        groups = torch.arange(len(self.strata)) if self.groups is None else self.groups
        return torch.randperm(int(groups.max()) + 1, generator=torch.Generator().manual_seed(seed))[groups] % count

    def with_copies(self, copies: Tensor) -> Self:
        """Return a splitter that also keeps together the rows which share a number in ``copies``."""
        copies = number_groups(copies)
        if not shared_share(copies):
            return self
        # Rows of one time are never divided, so copies that share their time need no group.
        if self.times is not None and replace(self, groups=copies)._start_times().equal(self.times):
            return self
        if self.groups is None:
            return replace(self, groups=copies)
        joined = join_groups(self.groups, copies)
        # A row that many customers have in common would chain them all, and leave nothing to hold out.
        chained = joined.bincount().max() > max(len(joined) // 2, int(self.groups.bincount().max()))
        return self if chained else replace(self, groups=joined)

    def take(self, positions: Tensor) -> "Splitter":
        """Return the splitter of some of the rows."""
        groups = None if self.groups is None else number_groups(self.groups[positions])
        times = None if self.times is None else self.times[positions]
        return Splitter(self.strata[positions], groups, times)

    def _start_times(self) -> Tensor:
        """Return each row's time or, where there are groups, the time of its group's first row."""
        assert self.times is not None
        if self.groups is None:
            return self.times
        return torch.full_like(self.times, torch.inf).scatter_reduce(0, self.groups, self.times, "amin")[self.groups]
