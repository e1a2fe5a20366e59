"""The ridge solution by preconditioned conjugate gradients, one pass over the rows a step."""

import torch
from torch import Tensor

from nystrom.core.progress import track
from nystrom.examples import Examples

STEPS = 60
TOLERANCE = 2e-4


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """Return ``above / below``, or 0 for an output that is already solved, such as a class without rows."""
    return torch.where(below > 0, above / below, 0.0)


def conjugate_gradients(
    data: Examples, penalty: Tensor | None, alpha: float, factor: Tensor, start: Tensor, *, center: bool
) -> tuple[Tensor, Tensor]:
    """Return weight and bias. ``factor`` is the Cholesky factor of a matrix near ``CᵀC + alpha · penalty``."""
    weights = data.dense_weights().double()
    sums = factor.new_zeros(data.width + 1, data.n_outputs + 1)
    for positions, columns in data.chunks(sharded=True):
        share = weights[positions, None]
        targets = torch.cat([data.dense_targets(positions) * share, share], 1)
        sums += torch.cat([(targets.T @ columns.double()).T, targets.sum(0, keepdim=True)])
    sums = data.world.sum(sums)
    mean, target_mean = sums[:-1, -1] / sums[-1, -1] * center, sums[-1, :-1] / sums[-1, -1] * center
    cross = sums[:-1, :-1] - torch.outer(mean, sums[-1, :-1])

    def apply(vectors: Tensor) -> Tensor:
        product = torch.zeros_like(vectors)
        for positions, columns in data.chunks(sharded=True):
            centred = columns - mean
            product += ((weights[positions, None] * (centred @ vectors)).T @ centred).T
        return data.world.sum(product) + alpha * (vectors if penalty is None else penalty @ vectors)

    # All outputs advance together, each with its own step lengths.
    weight, residual = start, cross - apply(start)
    direction = torch.cholesky_solve(residual, factor)
    size = (residual * direction).sum(0)
    goal = TOLERANCE**2 * (cross * torch.cholesky_solve(cross, factor)).sum()
    for _ in track(range(STEPS), "Solving"):
        if data.world.broadcast(bool(size.sum() <= goal)):
            break
        image = apply(direction)
        step = _ratio(size, (direction * image).sum(0))
        weight, residual = weight + step * direction, residual - step * image
        preconditioned = torch.cholesky_solve(residual, factor)
        size, previous = (residual * preconditioned).sum(0), size
        direction = preconditioned + _ratio(size, previous) * direction
    return weight, target_mean - mean @ weight
