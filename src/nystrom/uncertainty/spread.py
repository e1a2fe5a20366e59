"""How large a regression's errors are from row to row."""

import numpy as np
import torch
from torch import Tensor

from nystrom.core.slots import SlotModule
from nystrom.kernels.column_metric import quantile_ramps

#: Each output has this many ramps, and each feature up to that many, within a total for all features.
OUTPUT_RAMPS, FEATURE_RAMPS, MOST_RAMPS = 8, 4, 1024
#: Errors often grow with the prediction, so its ramps are this much higher, and so less penalised.
OUTPUT_HEIGHT = 4.0
#: Added to each error as a share of the median one, so that a few lucky rows do not rule the logarithms.
ERROR_FLOOR = 0.5
#: One floor for all rows would hide how small the small errors are. So each round takes it from the last one's ``σ``.
ROUNDS = 4
PENALTIES = 2.0 ** torch.arange(2, 16)


class Spread(SlotModule):
    """``σ(x) = exp(level + ramps(features, outputs) @ weight)``: one curve for each column, added up.

    It does not use the head's kernel, whose metric ignores a column that changes only the noise. Ramps level off, so
    ``σ`` stays bounded beyond the data.
    """

    columns: Tensor
    starts: Tensor
    widths: Tensor
    weight: Tensor
    level: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("columns", "starts", "widths", "weight", "level"):
            self.slot(name, optional=True)

    @property
    def fitted(self) -> bool:
        return self.level.numel() > 0

    def fit(self, features: Tensor, outputs: Tensor, errors: Tensor) -> Tensor:
        """Fit to some rows' (n, c) absolute errors by ridge, and return each row's ``σ`` from the other rows alone."""
        heights = self._place_ramps(torch.cat([outputs, features.flatten(1)], 1), outputs.shape[1])
        basis = (self._rises(features, outputs) * heights).double()
        mean = basis.mean(0)
        variances, directions = torch.linalg.eigh((basis - mean).T @ (basis - mean))
        rotated, spreads = (basis - mean) @ directions, torch.ones_like(errors).double()
        for _ in range(ROUNDS):
            ratios = errors / spreads
            floor = (ERROR_FLOOR * ratios.median(0).values).maximum(1e-3 * ratios.mean(0)) * spreads
            logs = (errors + floor).clamp(min=1e-30).log()
            level = logs.mean(0)
            weight, residuals = _ridge(rotated, variances, logs - level)
            spreads, weight = (logs - residuals).exp(), directions @ weight
        self.fill("weight", weight.float() * heights[:, None])
        self.fill("level", (level - mean @ weight).float())
        return spreads.float()

    def _place_ramps(self, x: Tensor, outputs: int) -> Tensor:
        """Put ramps between the quantiles of each column, and return their heights."""
        each = min(FEATURE_RAMPS, MOST_RAMPS // (x.shape[1] - outputs))
        found = [
            (column, float(ramp.start), float(ramp.end - ramp.start), OUTPUT_HEIGHT if column < outputs else 1.0)
            for column, cells in enumerate(x[:, : x.shape[1] if each else outputs].T.numpy())
            for ramp in quantile_ramps(
                *np.unique(cells, return_counts=True), OUTPUT_RAMPS if column < outputs else each
            )
        ]
        columns, starts, widths, heights = torch.tensor(found or [(0, 0.0, 1.0, 0.0)], dtype=torch.float32).T
        for name, value in (("columns", columns.long()), ("starts", starts), ("widths", widths)):
            self.fill(name, value)
        return heights

    def _rises(self, features: Tensor, outputs: Tensor) -> Tensor:
        x = torch.cat([outputs, features.flatten(1)], 1).index_select(1, self.columns)
        return ((x - self.starts) / self.widths).clamp(0, 1)

    def forward(self, features: Tensor, outputs: Tensor) -> Tensor:
        return (self._rises(features, outputs) @ self.weight + self.level).exp()


def _ridge(x: Tensor, variances: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights on orthogonal columns, and the leave-one-out residuals, at the penalty that has the least."""
    squares, cross = x.square(), x.T @ targets

    def solve(penalty: Tensor) -> tuple[Tensor, Tensor]:
        weight = cross / (variances + penalty)[:, None]
        return weight, (targets - x @ weight) / (1 - squares @ (variances + penalty).reciprocal())[:, None]

    return min(map(solve, PENALTIES), key=lambda found: float(found[1].square().sum()))
