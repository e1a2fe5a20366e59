"""What a kernel head needs to be safe on a table as people have it."""

import logging
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.heads.folded import Extrapolated, extrapolate
from nystrom.solvers.held_out import ScoredRows, score_held_out, score_validation
from nystrom.solvers.moments import gather_moments

log = logging.getLogger("nystrom")

#: The trend is fitted to at most this many rows and columns, and its pieces are placed on a sample.
TREND_ROWS, TREND_COLUMNS, TREND_SAMPLE = 20_000, 3000, 2048
#: The share of a column's rows in each of its outer pieces, and the penalty on their slopes for each row.
TAIL_SHARE, TREND_PENALTY = 0.2, 0.001
WIDE_FOLDS = 3


class RobustHead(Head):
    """Fits ``head`` without wild targets and with copies of a row merged, and follows a linear trend beyond the data.

    A kernel falls back to the mean far from its landmarks. So ``head`` sees each input cut to its training range, and
    for quantities the slopes of the column's outer fifths carry on from there.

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

    def initialize(self, data: Examples | Tensor, targets: Tensor | None = None) -> Self:
        data = Examples.of(data, targets)
        # Wild targets go before the others are standardised, which they would squeeze into a few float32 values.
        if (wild := data.task.outlier_mask(data.require_targets())).any() and not data.keep_metric:
            example = data.task.describe(data.require_targets()[wild][:1])[0]
            log.info(
                "Left out %s of the training rows, for targets far from all others, such as %s.",
                int(wild.sum()),
                example,
            )
        # Leave-one-out lets the rows of a group predict each other, so a temperature from other groups is kept.
        keeps_temperature = data.keep_metric and data.task.log_outputs and (data.groups is not None or _is_wide(data))
        kept = self.output_scale.clone() if keeps_temperature else None
        super().initialize(data.select(~wild).merged(by_targets=False))
        if kept is not None:
            if self.held_out:
                ratio = (kept / self.output_scale).to(self.held_out.scores)
                self.held_out = replace(self.held_out, scores=self.held_out.scores * ratio)
            self.fill("output_scale", kept)
        return self

    def create(self, data: Examples) -> None:
        ranges = data.apply(lambda x: torch.stack(x.flatten(1).aminmax(dim=0)))
        self.fill("low", ranges.amin(0))
        self.fill("high", ranges.amax(0))
        flat = replace(data.mapped(lambda x: x.flatten(1)), column_ids=data.column_ids)
        self.fill("slopes", self._trend(flat.at_most(TREND_ROWS)) if data.task.follows_trends else ranges[:0, 0])
        folded = self._cross_fitted(flat) if _is_wide(data) and data.task.log_outputs and not data.keep_metric else None
        self.head.initialize(flat)
        if data.groups is not None and data.validation:
            self.set_temperature(score_validation(self.scores, data.validation))
        else:
            self.set_temperature(folded or self.head.held_out)

    def _cross_fitted(self, data: Examples) -> ScoredRows:
        """Score each row by a fit to the other folds. With more columns than rows, some fit any labels by chance."""
        outputs = data.first.new_empty(len(data), data.n_outputs)
        folds = data.strata.argsort(stable=True).argsort() % WIDE_FOLDS
        for held in (folds == fold for fold in range(WIDE_FOLDS)):
            outputs[held] = data.select(held).apply(self.head.initialize(data.select(~held)))
        return score_held_out(outputs, data, validation=False)

    def _trend(self, data: Examples) -> Tensor:
        """Return the (2d, c) slopes below and above each column's range, from a linear fit in three pieces a column.

        One slope for a whole column would overshoot where the targets level off along a heavy tail.
        """
        slopes = self.low.new_zeros(2, data.width, data.n_outputs)
        sample = data.sample(TREND_SAMPLE)
        # An indicator cannot go beyond its range, so only numbers have pieces.
        numbers = ((sample > self.low) & (sample < self.high)).any(0).nonzero()[:, 0]
        if not len(numbers) or data.width + 2 * len(numbers) > min(len(data), TREND_COLUMNS):
            return slopes.flatten(0, 1)
        lower, upper = sample[:, numbers].quantile(sample.new_tensor([TAIL_SHARE, 1 - TAIL_SHARE]), 0)
        spreads = sample.std(0).where(sample.amax(0) > sample.amin(0), 1.0)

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


def _is_wide(data: Examples) -> bool:
    columns = data.width if data.column_ids is None else len(data.column_ids.unique())
    return columns > len(data) >= 3 * WIDE_FOLDS
