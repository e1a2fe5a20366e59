"""The sums of least squares, gathered in one pass whose memory does not grow with the rows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nystrom.core.precision import float32_products
from nystrom.core.progress import track
from nystrom.examples import CHUNK_ROWS, Examples
from nystrom.ops.linalg import GramSum, cholesky


@dataclass
class Moments:
    """Weighted, centred float64 sums ``CᵀC`` and ``CᵀY``; ``noise`` estimates the norm of the error in ``gram``."""

    total: float
    mean: Tensor
    target_mean: Tensor
    gram: Tensor
    cross: Tensor
    noise: float

    def factor(self, alpha: float, penalty: Tensor | None, *, weight: float = 1.0) -> Tensor:
        """Return the Cholesky factor of ``weight · gram + alpha · penalty``, lifted above its rounding error."""
        system = self.gram * weight
        if penalty is None:
            system.diagonal().add_(alpha)
        else:
            system.add_(penalty, alpha=alpha)
        lift = self.noise * weight + 1e-15 * float(system.trace()) + 1e-100
        system.diagonal().add_(lift)
        factor, jitter = cholesky(system, 10 * lift)
        # A failure shows that the error is larger than was estimated.
        self.noise += jitter / weight
        return factor


@float32_products()
def gather_moments(data: Examples, *, center: bool = True, precision: torch.dtype = torch.float64) -> Moments:
    """Sum over this rank's share of the rows, with each chunk's product in ``precision``, then over the ranks."""
    # Kernel columns share a large constant part. Taking a guess at it out first keeps their differences exact.
    guess = data.world.broadcast(data.read(data.at_most(64).rows).mean(0).cpu() * center).to(data.first)
    gram = GramSum(data.width, guess.device)
    # With a column of ones beside the targets, one product gives Σ w c and Σ w c y; its last row Σ w and Σ w y.
    sums = guess.new_zeros(data.width + 1, data.n_outputs + 1, dtype=torch.float64)
    for positions in track(data.chunk_positions(sharded=True), "Solving"):
        columns = data.read(data.rows[positions]).to(precision) - guess.to(precision)
        weights = data.dense_weights(positions).to(precision)[:, None]
        targets = torch.cat([data.dense_targets(positions).to(precision) * weights, weights], 1)
        sums[:-1] += (targets.T @ columns).T
        sums[-1] += targets.sum(0, dtype=torch.float64)
        gram.add(columns if data.weights is None else columns * weights.sqrt())
    sums, products = data.world.sum(sums), data.world.sum(gram.result())

    total = float(sums[-1, -1])
    offset, target_mean = sums[:-1, -1] / total * center, sums[-1, :-1] / total * center
    # Rounding errors of separate chunks are independent, and a random matrix has a norm of 2σ√m.
    entry_error = torch.finfo(precision).eps / 2 * float(products.diagonal().mean())
    noise = 2 * entry_error * math.sqrt(data.width / math.ceil(len(data) / CHUNK_ROWS))
    products.addr_(offset, offset, alpha=-total)
    cross = sums[:-1, :-1].addr(offset, target_mean, alpha=-total)
    return Moments(total, guess + offset, target_mean, products, cross, noise)


def feature_variance(data: Examples, penalty: Tensor | None) -> float:
    """Return the total variance of the whitened features: the unit in which a penalty is large or small."""
    columns = data.read(data.at_most(256).rows).double()
    columns = columns - columns.mean(0)
    if penalty is not None:
        columns = torch.linalg.solve_triangular(cholesky(penalty)[0], columns.T, upper=False).T
    return data.world.broadcast(float(columns.square().sum(1).mean()) or 1.0)
