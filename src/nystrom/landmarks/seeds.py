"""Learning the seeds of structured landmarks."""

import torch
from torch import Tensor

from nystrom.ops.transforms import Transform, seeded_products, transform_matrix


def learn_seeds(
    points: Tensor, seeds: Tensor, transform: Transform, rows: int, rounds: int
) -> tuple[Tensor, list[float]]:
    """Run k-means in which centre ``(g, q)`` must be ``H[q] ⊙ seeds[g]``.

    Returns:
        The seeds, and the mean squared distance to the nearest centre before each round, which never rises.
    """
    signs = transform_matrix(transform, seeds.shape[1], rows=rows).to(seeds)
    padded = torch.nn.functional.pad(points, (0, seeds.shape[1] - points.shape[1]))
    objective = []
    for _ in range(rounds):
        squares = (seeds.square() @ signs.square().T).flatten()
        gaps, nearest = (squares - 2 * seeded_products(points, seeds, transform, rows)).min(1)
        objective.append(float((gaps + points.square().sum(1)).mean()))
        seed, pattern = nearest // rows, signs[nearest % rows]
        sums = torch.zeros_like(seeds).index_add_(0, seed, pattern * padded)
        counts = torch.zeros_like(seeds).index_add_(0, seed, pattern.square())
        seeds = torch.where(counts > 0, sums / counts.clamp(min=1), seeds)
    return seeds, objective
