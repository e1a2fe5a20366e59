"""The nearest-neighbour graph of a pool of rows, and diffusion over it."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from nystrom.core.progress import track
from nystrom.core.sources import CHUNK_NUMBERS
from nystrom.examples import Examples
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.distances import exact_squared_distances

NEIGHBORS = 10
#: The search is quadratic, and a head of a few thousand landmarks gains little from more rows than this.
GRAPH_ROWS = 32_768
GRAPH_WIDTH = 2048


def embed(data: Examples, rows: Tensor) -> Tensor:
    """Return rows of the source as flat, centred float32 points whose mean squared length is 1.

    Wide rows each get unit length. Very wide ones are first hashed into fewer columns, which keeps distances.
    """
    pool = Examples(data.source, rows)
    points = pool.apply(lambda x: _narrowed(x.reshape(len(x), -1)))
    points -= points.mean(0)
    if pool.width >= NORMALIZE_MIN_WIDTH:
        lengths = points.norm(dim=1, keepdim=True)
        return points.div_(torch.where(lengths > 0, lengths, 1.0)).float()
    return points.div_(float(points.square().sum(1).mean().sqrt()) or 1.0).float()


def _narrowed(x: Tensor) -> Tensor:
    if x.shape[1] <= GRAPH_WIDTH:
        return x
    generator = torch.Generator().manual_seed(0)
    signs = torch.randint(2, x.shape[1:], generator=generator).to(x) * 2 - 1
    padded = torch.nn.functional.pad(x * signs, (0, -x.shape[1] % GRAPH_WIDTH))
    return padded.unflatten(1, (-1, GRAPH_WIDTH)).sum(1)


def nearest_neighbors(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the squared distances and indices (n, count) of each point's nearest other points, nearest first."""
    squares = points.square().sum(1)
    size = max(1, CHUNK_NUMBERS // 2 // len(points))
    distances, indices = [], []
    for start in track(range(0, len(points), size), "Finding neighbours"):
        # A row's own length does not change its ranking, so it is added to the few that are kept.
        partial = torch.addmm(squares, points[start : start + size], points.T, alpha=-2)
        partial.diagonal(start).fill_(math.inf)
        nearest = partial.topk(count, largest=False)
        distances.append(nearest.values + squares[start : start + size, None])
        indices.append(nearest.indices)
    found, neighbors = torch.cat(distances).clamp(min=0), torch.cat(indices)
    # Where groups lie far apart, the expanded square's rounding error outweighs the distances within one.
    for rows in (found[:, -1] < 1e-5 * squares).nonzero()[:, 0].split(size):
        exact = exact_squared_distances(points[rows], points).scatter_(1, rows[:, None], math.inf)
        found[rows], neighbors[rows] = exact.topk(count, largest=False)
    return found.cpu(), neighbors.cpu()


class Graph:
    """``S = D^(-1/2) A D^(-1/2)``, where ``A`` joins each of two or more points to its nearest neighbours.

    An edge weighs ``exp(-4 ‖x - z‖² / (r_x r_z))``, with ``r`` the distance to a point's last neighbour, so that
    dense and sparse regions are joined alike.
    """

    def __init__(self, points: Tensor) -> None:
        size, count = len(points), min(NEIGHBORS, len(points) - 1)
        distances, indices = nearest_neighbors(points, count)
        radii = distances[:, -1].sqrt().clamp(min=1e-6)
        # The floor keeps a point joined whose neighbours are all duplicates of each other.
        weights = (-4 * distances / (radii[:, None] * radii[indices])).clamp(min=-20).exp()
        starts = np.arange(size + 1) * count
        directed = sparse.csr_array((weights.flatten().numpy(), indices.flatten().numpy(), starts), (size, size))
        edges = directed + directed.T
        scale = sparse.diags_array(edges.sum(1) ** -0.5)
        self.edges = sparse.csr_matrix(scale @ edges @ scale, dtype=np.float32)

    def mean_hops(self, sources: Tensor) -> float:
        """Return the mean number of edges from a point to the nearest source, among points that have a path."""
        hops = sparse.csgraph.dijkstra(self.edges, indices=sources.numpy(), unweighted=True, min_only=True)
        reached = hops[np.isfinite(hops) & (hops > 0)]
        return float(reached.mean()) if len(reached) else 1.0

    def diffuse(self, values: Tensor, steps: float) -> Tensor:
        """Return ``(I - αS)⁻¹ values / steps`` with ``α = 1 - 1 / steps``: a random walk of that mean length.

        Conjugate gradients need about ``√steps`` products where the plain iteration needs ``steps``.
        """
        solution, residual, direction = torch.zeros_like(values), values.clone(), values.clone()
        error = residual.square().sum(0)
        for _ in range(int(3 * steps**0.5) + 3):
            image = torch.from_numpy(self.edges @ direction.numpy()).mul_(1 / steps - 1).add_(direction)
            length = error / (direction * image).sum(0).clamp(min=1e-30)
            solution.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            previous, error = error, residual.square().sum(0)
            direction.mul_(error / previous.clamp(min=1e-30)).add_(residual)
        return solution / steps
