"""Ways to choose landmarks, and the seeds of structured ones."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.examples import Examples
from nystrom.core.spec import Configurable
from nystrom.ops.transforms import Transform, seeded_products, transform_matrix

__all__ = ["Automatic", "Given", "KMeans", "Landmarks", "RPCholesky", "Uniform"]

Similarity = Callable[[Tensor, Tensor], Tensor]


class Choice(NamedTuple):
    """Landmarks in feature space and, where they are rows of the data, which rows of its source."""

    points: Tensor
    rows: Tensor | None = None


class Landmarks(Configurable, ABC):
    """A method that picks landmarks from the training rows, labelled or not."""

    def __init__(self) -> None:
        super().__init__()

    @abstractmethod
    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        """Return ``count`` landmarks. ``kernel`` takes two batches of features."""


class Uniform(Landmarks):
    """A uniform sample in which classes take turns; unlabelled rows come last."""

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        rows = data.candidates()[:count]
        return Choice(data.read(rows), rows)


def centroids(points: Tensor, count: int, seed: int, *, rounds: int = 20, weights: Tensor | None = None) -> Tensor:
    """Return ``count`` k-means centres of (n, *shape) points; duplicates fill up where there are too few."""
    from sklearn.cluster import KMeans as Lloyd
    from sklearn.exceptions import ConvergenceWarning

    # k-means++ makes one pass for each centre, which outweighs the rounds when there are many.
    start = "k-means++" if count <= 256 else "random"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = Lloyd(count, init=start, n_init=1, max_iter=rounds, random_state=seed % 2**32).fit(
            points.flatten(1).cpu().numpy(), sample_weight=None if weights is None else weights.numpy()
        )
    centres = torch.from_numpy(fitted.cluster_centers_).to(points).reshape(count, *points.shape[1:])
    # Rounding must not push the centre of non-negative rows below zero.
    return centres.clamp(points.amin(0), points.amax(0))


class KMeans(Landmarks):
    """The centres of k-means clusters.

    Args:
        rounds: The most rounds of Lloyd's algorithm.
        max_rows: The size of the sample that is clustered; it grows to four rows a landmark.
    """

    def __init__(self, rounds: int = 20, max_rows: int = 10_000) -> None:
        check_count("rounds", rounds)
        check_count("max_rows", max_rows)
        self.rounds, self.max_rows = rounds, max_rows

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        size = max(self.max_rows, 4 * count)
        if data.importance is None or len(data) < count:
            return Choice(centroids(data.sample(size), count, data.seed, rounds=self.rounds))
        data = data.at_most(size)
        return Choice(centroids(data.read(data.rows), count, data.seed, rounds=self.rounds, weights=data.importance))


class Automatic(Landmarks):
    """Four rounds of k-means where there are four rows a landmark, and a stratified uniform sample otherwise.

    Under a trained backbone it is always the sample, because only real rows can follow the backbone.
    """

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        clustered = not data.moving and data.n_candidates >= 4 * count
        return (KMeans(rounds=4, max_rows=20_000) if clustered else Uniform()).choose(data, count, kernel)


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
            odds = residual * (residual > noise) * free
            if not odds.any():
                break
            pivot = int(torch.multinomial(odds, 1, generator=generator))
            factor[step] = (gram[pivot] - factor[:step, pivot] @ factor[:step]) / residual[pivot].sqrt()
            residual -= factor[step].square()
            free[pivot] = False
            picks.append(pivot)
        # Once the pool is explained, any other rows keep the count that was asked for.
        chosen = torch.cat([torch.tensor(picks, dtype=torch.long), free.nonzero()[:, 0]])[:count]
        return Choice(pool[chosen], rows[chosen])


class Given(Landmarks):
    """The user's own landmarks, as inputs of the model: unscaled rows, or images in [0, 1].

    Args:
        points: The landmarks, one a row, or the path of a ``.npy`` file of them.
    """

    def __init__(self, points: str | list[list[float]]) -> None:
        self.points = points

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        try:
            array = np.load(self.points, allow_pickle=False) if isinstance(self.points, str) else self.points
            points = data.encode(torch.as_tensor(np.asarray(array)).to(data.first))
            points = points.reshape(len(points), *data.first.shape[1:])
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot use the given landmarks: {error}. Give a .npy file or list of rows shaped like the inputs."
            ) from error
        if not points.isfinite().all():
            raise InputError("The given landmarks hold NaN or infinite values. Remove those rows.")
        return Choice(points)


def learn_seeds(
    points: Tensor, seeds: Tensor, transform: Transform, rows: int, rounds: int
) -> tuple[Tensor, list[float]]:
    """Run k-means in which centre ``(g, q)`` must be ``H[q] ⊙ seeds[g]``.

    Returns:
        The seeds, and the mean squared distance to the nearest centre before each round, which never rises.
    """
    signs = transform_matrix(transform, seeds.shape[1])[:rows].to(seeds)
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
