"""Quantiles of a regression target, which follow its skew from small predictions to large ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nystrom.core.slots import SlotModule
from nystrom.tasks import Regression, Tweedie
from nystrom.uncertainty.conformal import conformal_rank

#: The rows are sorted by their prediction into at most this many bins, of at least so many rows.
MOST_BINS, LEAST_BIN_ROWS = 12, 250
#: The stored levels are this many equal steps from 0 to 1.
STEPS = 200
#: Among this many rows the skew counts half. A handful cannot tell one tail from the other.
HALF_SKEW_ROWS = 30


class Residuals(SlotModule):
    """The distribution of signed out-of-fold residuals, in units of their spread, for each bin of the outputs."""

    #: (bins, c), and (STEPS + 1, bins, c).
    centres: Tensor
    table: Tensor
    #: (n, c): the outputs and residuals of the held-out rows, by which each pair of quantiles is conformalised.
    outputs: Tensor
    held_out: Tensor
    #: Whether the targets are counts, whose quantiles are whole.
    whole: Tensor
    #: (bins, c): the share of targets that are zero, for those that are never below it.
    zeros: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("centres", "table", "outputs", "held_out", "whole", "zeros"):
            self.slot(name, optional=True)

    @property
    def fitted(self) -> bool:
        return self.table.numel() > 0

    def fit(self, outputs: Tensor, residuals: Tensor, zeros: Tensor, n_held_out: int, *, whole: bool) -> None:
        """Fit to (n, c) rows, of which the first ones were held out. ``zeros`` marks the targets at their floor."""
        ordered, order = outputs.sort(dim=0, stable=True)
        count = max(1, min(MOST_BINS, len(outputs) // LEAST_BIN_ROWS))
        levels = torch.linspace(0, 1, STEPS + 1)
        table = torch.stack([part.quantile(levels, 0) for part in residuals.gather(0, order).tensor_split(count)], 1)
        skew = (table + table.flip(0)) / 2
        self.fill("table", table - skew * HALF_SKEW_ROWS / (len(outputs) + HALF_SKEW_ROWS))
        self.fill("centres", torch.stack([part.median(0).values for part in ordered.tensor_split(count)]))
        self.fill("zeros", torch.stack([part.float().mean(0) for part in zeros.gather(0, order).tensor_split(count)]))
        self.fill("outputs", outputs[:n_held_out])
        self.fill("held_out", residuals[:n_held_out])
        self.fill("whole", torch.tensor(whole))

    def at(self, level: float) -> Tensor:
        """Return the (bins, c) quantile. With its mirror image it holds as many held-out rows as it should."""
        tail = min(level, 1 - level)
        low, high = self._stored(tail), self._stored(1 - tail)
        if tail == 0.5:
            return low
        below, above = _between_bins(torch.stack([low, high]), self.centres, self.outputs).unbind(1)
        scores = (below - self.held_out).maximum(self.held_out - above).sort(0).values
        # One rank more, since each tail has also been fitted to these rows.
        margin = scores[min(conformal_rank(len(scores), 1 - 2 * tail), len(scores) - 1)]
        return low - margin if level < 0.5 else high + margin

    def _stored(self, level: float) -> Tensor:
        below = min(int(level * STEPS), STEPS - 1)
        return self.table[below].lerp(self.table[below + 1], level * STEPS - below)


class Quantiles(nn.Module):
    """``mean + spread · q(outputs)`` at some rising levels. It is a module so that an exported file can hold it."""

    centres: Tensor
    table: Tensor
    levels: Tensor
    zeros: Tensor
    ends: Tensor

    def __init__(self, task: Regression, residuals: Residuals, levels: Sequence[float]) -> None:
        super().__init__()
        self.task, self.whole = task, bool(residuals.whole)
        self.register_buffer("centres", residuals.centres.clone())
        self.register_buffer("zeros", residuals.zeros.clone())
        self.register_buffer("ends", torch.stack(residuals.outputs.aminmax(dim=0)))
        self.register_buffer("levels", residuals.zeros.new_tensor(levels)[:, None])
        # Quantiles that do not cross in any bin do not cross between bins either.
        self.register_buffer("table", torch.stack([residuals.at(level) for level in levels]).sort(0).values)

    def forward(self, outputs: Tensor, spreads: Tensor) -> tuple[Tensor, ...]:
        """Return (n, c) values for each level."""
        residuals = _between_bins(self.table, self.centres, outputs)
        if isinstance(self.task, Tweedie):
            # The learned spread levels off, but another exposure brings the variance that the objective implies.
            beyond = outputs - outputs.maximum(self.ends[0]).minimum(self.ends[1])
            spreads = spreads * (beyond * self.task.power / 2).exp()
        means = self.task.predictive_mean(outputs)[:, None]
        values = self.task.floored(means + spreads[:, None] * residuals)
        # Residuals blur a mass at zero. But a bin may also hold rows that are far from it, which keep their quantile.
        at_zero = (_between_bins(self.zeros[None], self.centres, outputs) >= self.levels) & (2 * values < means)
        values = torch.where(at_zero, 0, values)
        return (values.round() if self.whole else values).unbind(1)


def _between_bins(table: Tensor, centres: Tensor, outputs: Tensor) -> Tensor:
    """Interpolate a (k, bins, c) table linearly at (n, c) outputs, and return (n, k, c)."""
    passed = ((outputs[:, None] - centres[:-1]) / (centres[1:] - centres[:-1]).clamp(min=1e-30)).clamp(0, 1)
    ones = torch.ones_like(outputs[:, None])
    # Weights that are not negative keep the order of the levels exactly, whatever the rounding.
    weights = torch.cat([ones, passed], 1) - torch.cat([passed, 0 * ones], 1) if len(centres) > 1 else ones
    return (weights[:, None] * table).sum(2)
