"""Counts and amounts that are proportional to an exposure, such as the years for which a policy ran."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from nystrom.core.inputs import INDEX_SCALE
from nystrom.examples import Examples
from nystrom.heads.base import Head, WrappingHead, fit_head
from nystrom.heads.folded import Offset, split_exposure
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.tasks import Tweedie


class OffsetHead(WrappingHead):
    """``head(x) + log(exposure)``: the head learns the rate for one unit. ``--data.exposure`` adds this to any head.

    Args:
        head: The head that learns. It does not see the exposure.
        feature: The index of the feature that holds the exposure, times 2⁻⁴⁰, which keeps it out of every distance.
    """

    tasks = (Tweedie,)

    def __init__(self, head: Head, feature: int) -> None:
        super().__init__()
        self.head, self.feature = head, feature

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        held_out = fit_head(self.head, self._as_rates(data), keep_metric)
        if held_out is None:
            return None
        source = data.validation if held_out.method == "validation" and data.validation else data
        # Rows that differ only in their exposure were merged into their first, whose own target is scored.
        rows = source.select(source.positions_of(held_out.data.rows))
        return replace(held_out, data=rows, outputs=held_out.outputs + self._exposures(rows).log(), errors=None)

    def _exposures(self, data: Examples) -> Tensor:
        return data.apply(lambda x: x[:, self.feature, None].cpu() / INDEX_SCALE)

    def _as_rates(self, data: Examples) -> Examples:
        assert isinstance(data.task, Tweedie)
        rates, weights = data.task.rates(data.require_targets(), self._exposures(data))
        weights = weights / weights.mean() * (1 if data.weights is None else data.weights)
        return replace(
            data.mapped_by_feature(self._without_exposure),
            targets=rates,
            weights=weights,
            validation=data.validation and self._as_rates(data.validation),
        )

    def _without_exposure(self, x: Tensor) -> Tensor:
        return split_exposure(x, self.feature)[0]

    def scores(self, x: Tensor) -> Tensor:
        others, logs = split_exposure(x, self.feature)
        return self.head(others) + logs

    def space(self, x: Tensor) -> Tensor:
        return self.head.space(self._without_exposure(x))

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        # The factor is 1, since these tasks have no scale and no temperature.
        return Offset(self.head.fold(torch.ones_like(factor), offset), self.feature)
