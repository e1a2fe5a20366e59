"""Landmarks that are the centres of clusters."""

import warnings

import torch
from torch import Tensor

from nystrom.core.errors import check_count
from nystrom.examples import Examples
from nystrom.landmarks.base import Choice, Landmarks, Similarity
from nystrom.landmarks.sampling import Uniform

#: k-means++ makes one pass for each centre, which outweighs the rounds when there are more than this.
MOST_SPREAD_OUT = 256
#: With fewer rows a landmark, the centres would be little more than the rows themselves.
ROWS_PER_CENTRE = 4


def centroids(
    points: Tensor, count: int, seed: int, *, rounds: int = 20, weights: Tensor | None = None, spread_out: bool = True
) -> Tensor:
    """Return ``count`` k-means centres of (n, *shape) points; duplicates fill up where there are too few.

    Without ``spread_out`` they start at random rows, and so stay as dense as the rows are.
    """
    from sklearn.cluster import KMeans as Lloyd
    from sklearn.exceptions import ConvergenceWarning

    start = "k-means++" if spread_out and count <= MOST_SPREAD_OUT else "random"
    fitted = Lloyd(count, init=start, n_init=1, max_iter=rounds, random_state=seed % 2**32)
    rows = points.flatten(1).cpu()
    sample_weight = None if weights is None else weights.numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted.fit(rows.numpy(), sample_weight=sample_weight)
        # scikit-learn expands the square, which in float32 cannot tell clusters apart within groups that lie far apart.
        variance = fitted.inertia_ / (len(rows) if sample_weight is None else sample_weight.sum())
        if rows.dtype == torch.float32 and variance < 1e-5 * fitted.cluster_centers_.var(0).sum():
            fitted.fit(rows.double().numpy(), sample_weight=sample_weight)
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
        size = max(self.max_rows, ROWS_PER_CENTRE * count)
        if data.importance is None or len(data) < count:
            return Choice(centroids(data.sample(size), count, data.seed, rounds=self.rounds))
        data = data.at_most(size)
        return Choice(centroids(data.read(data.rows), count, data.seed, rounds=self.rounds, weights=data.importance))


class Automatic(Landmarks):
    """Four rounds of k-means where there are four rows a landmark, and a stratified uniform sample otherwise.

    Under a trained backbone it is always the sample, because only real rows can follow the backbone.
    """

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        clustered = not data.backbone_trainable and data.n_candidates >= ROWS_PER_CENTRE * count
        return (KMeans(rounds=4, max_rows=20_000) if clustered else Uniform()).choose(data, count, kernel)
