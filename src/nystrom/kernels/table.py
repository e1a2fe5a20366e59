"""The kernel of the default for tables: a smooth, a rough and a linear term on one basis of ramps."""

import math

import torch
from torch import Tensor

from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.kernels.column_metric import ColumnMetric
from nystrom.kernels.distance import power_exponential, power_gram
from nystrom.ops.distances import squared_distances
from nystrom.ops.linalg import products

SMOOTH, ROUGH, LINEAR = range(3)
#: A rotation has a parameter for each pair of numeric columns, so more than this many are not rotated.
MOST_ROTATED = 128


class TableKernel(SlotModule):
    """``a₀ exp(-‖s - s'‖^p₀) + a₁ exp(-‖r - r'‖^p₁) + l·l'``, where ``s``, ``r`` and ``l`` are linear in the basis.

    The basis holds a row's softly clipped numbers, ramps, indicators and embeddings. ``r`` and ``l`` scale all of it.
    ``s`` rotates the numbers and has no ramps, but for a few learned sums of them, as in projection pursuit.
    The first two terms are the stationary ones. All methods but ``basis`` take rows of the basis.
    """

    #: (3, width), for each term.
    scales: Tensor
    #: The columns of the basis that the smooth term takes, the numbers first.
    smooth_columns: Tensor
    rotation: Tensor
    projection: Tensor
    amplitudes: Tensor
    #: Half of each exponent, since it applies to a squared distance.
    powers: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.basis = ColumnMetric().requires_grad_(False)
        for name in ("scales", "smooth_columns", "rotation", "projection", "amplitudes", "powers"):
            self.slot(name)

    def create_basis(self, data: Examples) -> None:
        """Place the ramps. Learning fills the other slots."""
        basis = self.basis
        basis.create(data)
        is_indicator = ~torch.isin(basis.ramp_columns, basis.numbers)
        is_smooth = torch.cat([torch.ones_like(basis.numbers), is_indicator, torch.ones_like(basis.embedded)])
        self.fill("smooth_columns", is_smooth.nonzero()[:, 0])

    def families(self) -> tuple[Tensor, Tensor]:
        """Return for each column of the basis the family whose scale it shares, and whether it is a ramp."""
        basis = self.basis
        numbers = torch.arange(len(basis.numbers), device=basis.numbers.device)
        ramps = basis.families + len(numbers)
        embedded = basis.embedding_of + len(numbers) + len(basis.family_logs)
        constant = numbers.new_tensor([len(numbers) + len(basis.family_logs) + len(basis.embedding_logs)])
        families = torch.cat([numbers, ramps, embedded, constant]).long()
        return families, torch.isin(families, ramps)

    def smooth(self, x: Tensor) -> Tensor:
        scaled = x.index_select(-1, self.smooth_columns) * self.scales[SMOOTH].index_select(0, self.smooth_columns)
        parts = [scaled]
        if count := len(self.rotation):
            numbers = scaled[..., :count]
            parts = [numbers + numbers @ self.rotation / math.sqrt(count), scaled[..., count:]]
        return torch.cat([*parts, x @ self.projection], -1)

    def positions(self, x: Tensor) -> Tensor:
        """Return ``s`` and ``r`` side by side."""
        return torch.cat([self.smooth(x), x * self.scales[ROUGH]], -1)

    def split(self, positions: Tensor) -> tuple[Tensor, ...]:
        """Return ``s`` and ``r``."""
        rough = self.scales.shape[1]
        return positions.split([positions.shape[-1] - rough, rough], -1)

    def linear_columns(self, x: Tensor) -> Tensor:
        return x * self.scales[LINEAR]

    def stationary(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the sum of the stationary terms, for two batches of ``positions``."""
        smooth, rough = (
            power_exponential(squared_distances(left, right), power)
            for left, right, power in zip(self.split(first), self.split(second), self.powers, strict=True)
        )
        scaled = smooth * self.amplitudes[SMOOTH] if smooth.requires_grad else smooth.mul_(self.amplitudes[SMOOTH])
        return scaled.addcmul_(rough, self.amplitudes[ROUGH])

    def gram(self, x: Tensor) -> Tensor:
        """Return the whole kernel matrix of (..., n, width) rows, for a loss that treats it as symmetric."""
        linear = products(x * self.scales[LINEAR].square(), x)
        with_smooth = linear.addcmul(power_gram(self.smooth(x), self.powers[SMOOTH]), self.amplitudes[SMOOTH])
        return with_smooth.addcmul(power_gram(x * self.scales[ROUGH], self.powers[ROUGH]), self.amplitudes[ROUGH])
