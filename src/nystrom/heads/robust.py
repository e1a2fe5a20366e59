"""What a kernel head needs to be safe on a table as people have it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.core.clock import share_of_time
from nystrom.core.messages import notice, warn
from nystrom.core.sampling import trim_weights
from nystrom.examples import Examples
from nystrom.heads.base import Head, WrappingHead, fit_calibrated, fit_head
from nystrom.heads.clocks import misleading_clocks
from nystrom.heads.folded import Extrapolated, extrapolate
from nystrom.heads.table import TableHead
from nystrom.heads.trend import fit_trend
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.splitting.copies import number_groups
from nystrom.splitting.splitter import Splitter

WIDE_FOLDS = 3


class RobustHead(WrappingHead):
    """Fits ``head`` without outlying targets and with copies merged, and follows a linear trend beyond the data.

    A kernel falls back to the mean far from its landmarks. So ``head`` sees each input cut to its training range, and
    for regression the slopes of the column's outer fifths carry on from there. A trend in time carries on only as
    steeply and as far as later training rows have borne it out.

    Args:
        head: The head that learns.
    """

    low: Tensor
    high: Tensor
    slopes: Tensor
    #: How far beyond its range each input's trend goes on. Empty, as before format 3, it has no end.
    reach: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head
        for name in ("low", "high", "slopes"):
            self.slot(name)
        self.slot("reach", optional=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "reach" not in self._buffers:
            self.slot("reach", optional=True)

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
        with share_of_time(0.1):
            hidden = misleading_clocks(data.flat()).to(data.first.device)
        if len(hidden):
            notice("Later rows are predicted better without their time, so the model does not read it.")
            # Their range is then one point, to which new rows are cut.
            data = data.mapped_by_feature(lambda x: x.flatten(1).index_fill(1, hidden, 0))
        ranges = data.apply(lambda x: torch.stack(x.flatten(1).aminmax(dim=0)))
        # An index has no order, so one that training lacks must not become its neighbour.
        indexed = data.indexed.to(ranges.device)
        self.fill("low", ranges.amin(0).masked_fill(indexed, 0))
        self.fill("high", ranges.amax(0).masked_fill(indexed, 1))
        flat = data.flat()
        if flat.validation:
            flat = replace(flat, validation=flat.validation.mapped(lambda x: x.clamp(self.low, self.high)))
        slopes, reach = fit_trend(flat, self.low, self.high) if data.task.follows_trends else (ranges[:0, 0],) * 2
        self.fill("slopes", slopes)
        self.fill("reach", reach)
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

    def scores(self, x: Tensor) -> Tensor:
        return extrapolate(self.head, x, self.low, self.high, self.slopes, self.reach)

    def space(self, x: Tensor) -> Tensor:
        return self.head.space(x)

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        slopes = self.slopes * factor if len(self.slopes) else self.slopes
        return Extrapolated(self.head.fold(factor, offset), self.low, self.high, slopes, self.reach)

    @property
    def holds_back_rows(self) -> bool:
        # It takes both: the blend's own predictions, and copies that are merged and so cannot predict each other.
        return isinstance(self.head, TableHead)


def _is_wide(data: Examples) -> bool:
    return data.n_columns > len(data) >= 3 * WIDE_FOLDS
