"""What a kernel head needs to be safe on a table as people have it."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from nystrom.core.messages import warn
from nystrom.core.sampling import trim_weights
from nystrom.examples import Examples
from nystrom.heads.base import Head, fit_calibrated, fit_head
from nystrom.heads.folded import Extrapolated, extrapolate
from nystrom.heads.table import TableHead
from nystrom.solvers.moments import gather_moments
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.splitting.copies import number_groups
from nystrom.splitting.splitter import Splitter

#: The trend is fitted to at most this many rows and columns, and its pieces are placed on a sample.
TREND_ROWS, TREND_COLUMNS, TREND_SAMPLE = 20_000, 3000, 2048
#: The share of a column's rows in each of its outer pieces, and the penalty on their slopes for each row.
TAIL_SHARE, TREND_PENALTY = 0.2, 0.001
WIDE_FOLDS = 3


class RobustHead(Head):
    """Fits ``head`` without outlying targets and with copies merged, and follows a linear trend beyond the data.

    A kernel falls back to the mean far from its landmarks. So ``head`` sees each input cut to its training range, and
    for regression the slopes of the column's outer fifths carry on from there.

    Args:
        head: The head that learns.
    """

    low: Tensor
    high: Tensor
    slopes: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head
        for name in ("low", "high", "slopes"):
            self.slot(name)

    def training_rows(self, data: Examples) -> Examples:
        # Outliers go before the other targets are standardised, which they would squeeze into a few float32 values.
        targets = data.require_targets()
        outliers = data.task.outlier_mask(targets)
        if outliers.any():
            example = data.task.describe(targets[outliers][:1])[0]
            count = int(outliers.sum())
            warn(f"Left out {count} of the training rows, for targets far from all others, such as {example}.")
        merged = data.select(~outliers).merged(by_targets=False)
        assert merged.weights is not None
        return replace(merged, weights=trim_weights(merged.weights, merged.strata))

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        ranges = data.apply(lambda x: torch.stack(x.flatten(1).aminmax(dim=0)))
        # An index has no order, so one that training lacks must not become its neighbour.
        indexed = data.indexed.to(ranges.device)
        self.fill("low", ranges.amin(0).masked_fill(indexed, 0))
        self.fill("high", ranges.amax(0).masked_fill(indexed, 1))
        flat = data.flat()
        if flat.validation:
            flat = replace(flat, validation=flat.validation.mapped(lambda x: x.clamp(self.low, self.high)))
        self.fill("slopes", self._trend(flat.at_most(TREND_ROWS)) if data.task.follows_trends else ranges[:0, 0])
        if not (_is_wide(data) and data.task.log_outputs):
            return fit_head(self.head, flat, keep_metric)
        # With more columns than rows, a metric fits any labels by chance, and leave-one-out under it is too sure.
        by_folds = None if keep_metric else self._cross_validate(flat)
        fit_calibrated(self.head, flat, keep_metric)
        return by_folds

    def _cross_validate(self, data: Examples) -> OutOfFold | None:
        groups = None if data.groups is None else number_groups(data.groups)
        folds = []
        for kept, held in Splitter(data.strata, groups).folds(WIDE_FOLDS, data.seed):
            fit_calibrated(self.head, data.select(kept))
            folds.append(OutOfFold(data.select(held), data.select(held).apply(self.head), "validation"))
        return OutOfFold.pooled(folds) if folds else None

    def _trend(self, data: Examples) -> Tensor:
        """Return the (2d, c) slopes below and above each column's range, from a linear fit in three pieces a column.

        One slope for a whole column would overshoot where the targets level off along a heavy tail.
        """
        slopes = self.low.new_zeros(2, data.width, data.n_outputs)
        sample = data.sample(TREND_SAMPLE)
        # An indicator cannot go beyond its range, so only numbers have pieces.
        indexed = data.indexed.to(sample.device)
        numbers = (((sample > self.low) & (sample < self.high)).any(0) & ~indexed).nonzero()[:, 0]
        if not len(numbers) or data.width + 2 * len(numbers) > min(len(data), TREND_COLUMNS):
            return slopes.flatten(0, 1)
        lower, upper = sample[:, numbers].quantile(sample.new_tensor([TAIL_SHARE, 1 - TAIL_SHARE]), 0)
        spreads = sample.std(0).where((sample.amax(0) > sample.amin(0)) & ~indexed, 1.0)

        def pieces(x: Tensor) -> Tensor:
            tails = (x[:, numbers] - x[:, numbers].clamp(lower, upper)) / spreads[numbers]
            return torch.cat([tails.clamp(max=0), tails.clamp(min=0), x / spreads], 1)

        moments = gather_moments(data.mapped(pieces))
        factor = moments.factor(moments.total * (TREND_PENALTY + 1 / len(data)), None)
        solution = torch.cholesky_solve(moments.cross, factor).to(slopes)
        below, above, common = solution.split([len(numbers), len(numbers), data.width])
        slopes[:, numbers] = (torch.stack([below, above]) + common[numbers]) / spreads[numbers, None]
        return slopes.flatten(0, 1)

    def scores(self, x: Tensor) -> Tensor:
        return extrapolate(self.head, x, self.low, self.high, self.slopes)

    def space(self, x: Tensor) -> Tensor:
        return self.head.space(x)

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        slopes = self.slopes * factor if len(self.slopes) else self.slopes
        return Extrapolated(self.head.fold(factor, offset), self.low, self.high, slopes)

    @property
    def solved(self) -> bool:
        return self.head.solved

    @property
    def refinable(self) -> bool:
        return self.head.refinable

    @property
    def gains_from_refit(self) -> bool:
        return self.head.gains_from_refit

    @property
    def takes_indices(self) -> bool:
        return self.head.takes_indices

    @property
    def holds_back_rows(self) -> bool:
        # It takes both: the blend's own predictions, and copies that are merged and so cannot predict each other.
        return isinstance(self.head, TableHead)


def _is_wide(data: Examples) -> bool:
    return data.n_columns > len(data) >= 3 * WIDE_FOLDS
