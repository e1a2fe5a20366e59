"""Landmarks that are rows of the data."""

import torch

from nystrom.core.errors import check_count
from nystrom.examples import Examples
from nystrom.landmarks.base import Choice, Landmarks, Similarity


class Uniform(Landmarks):
    """A uniform sample in which classes take turns; unlabelled rows come last."""

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        rows = data.candidates()[:count]
        return Choice(data.read(rows), rows)


class RPCholesky(Landmarks):
    """Randomly pivoted Cholesky: each row is drawn in proportion to what the landmarks so far leave unexplained.

    Args:
        max_rows: The size of the pool that is drawn from; it grows to twice the landmarks.
    """

    def __init__(self, max_rows: int = 4096) -> None:
        check_count("max_rows", max_rows)
        self.max_rows = max_rows

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        rows = data.candidates()[: max(self.max_rows, 2 * count)]
        pool, generator = data.read(rows), data.generator()
        gram = kernel(pool, pool).cpu()
        residual = gram.diagonal().clone()
        noise = 1e-5 * float(residual.max())
        factor = gram.new_zeros(count, len(pool))
        free = torch.ones(len(pool), dtype=torch.bool)
        picks = []
        for step in range(count):
            weights = residual * (residual > noise) * free
            if not weights.any():
                break
            pivot = int(torch.multinomial(weights, 1, generator=generator))
            factor[step] = (gram[pivot] - factor[:step, pivot] @ factor[:step]) / residual[pivot].sqrt()
            residual -= factor[step].square()
            free[pivot] = False
            picks.append(pivot)
        # Once the pool is explained, any other rows keep the count that was asked for.
        chosen = torch.cat([torch.tensor(picks, dtype=torch.long), free.nonzero()[:, 0]])[:count]
        return Choice(pool[chosen], rows[chosen])
