"""The nearest-neighbour graph of a pool of rows, and diffusion over it."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.examples import Examples
from nystrom.few_labels.neighbors import nearest_neighbors
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.linalg import products

NEIGHBORS = 10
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


def with_class_directions(points: Tensor, classes: Tensor) -> Tensor:
    """Return each unit-length point beside its place among the classes' means, and at unit length again.

    That place is measured after whitening by the classes' pooled covariance, so what varies within a class counts less.
    """
    counts = classes.bincount().to(points)
    means = points.new_zeros(len(counts), points.shape[1]).index_add_(0, classes.to(points.device), points)
    means /= counts.clamp(min=1)[:, None]
    scatter = products(points.T, points.T) - (means.T * counts) @ means
    variances, directions = torch.linalg.eigh(scatter.cpu().double() / len(points))
    whitening = (directions * (variances + variances.mean()).clamp(min=1e-8).rsqrt()).to(points)
    span = torch.linalg.svd(means @ whitening, full_matrices=False).Vh
    return torch.cat([points, normalize(products(points, span @ whitening.T))], 1).mul_(0.5**0.5)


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
        # Products are several times faster in an order that keeps neighbours near each other in memory.
        order = sparse.csgraph.reverse_cuthill_mckee(self.edges, symmetric_mode=True).astype(np.int64)
        self._order, self._ordered_edges = torch.from_numpy(order), self.edges[order][:, order]

    def mean_hops(self, sources: Tensor) -> float:
        """Return the mean number of edges from a point to the nearest source, among points that have a path."""
        hops = sparse.csgraph.dijkstra(self.edges, indices=sources.numpy(), unweighted=True, min_only=True)
        reached = hops[np.isfinite(hops) & (hops > 0)]
        return float(reached.mean()) if len(reached) else 1.0

    def agreement(self, classes: Tensor) -> float:
        """Return Cohen's kappa between the classes at the two ends of an edge: 0 by chance, and 1 if always equal."""
        starts, ends = (classes.numpy()[side] for side in self.edges.nonzero())
        chance = float((classes.bincount() / len(classes)).square().sum())
        return (float(np.mean(starts == ends)) - chance) / max(1 - chance, 1e-6)

    def diffuse(self, values: Tensor, steps: float) -> Tensor:
        """Return ``(I - αS)⁻¹ values / steps`` with ``α = 1 - 1 / steps``: a random walk of that mean length.

        Conjugate gradients need about ``√steps`` products where the plain iteration needs ``steps``.
        """
        solution, residual, direction = torch.zeros_like(values), values[self._order], values[self._order]
        error = residual.square().sum(0)
        for _ in range(int(3 * steps**0.5) + 3):
            image = torch.from_numpy(self._ordered_edges @ direction.numpy()).mul_(1 / steps - 1).add_(direction)
            length = error / (direction * image).sum(0).clamp(min=1e-30)
            solution.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            previous, error = error, residual.square().sum(0)
            direction.mul_(error / previous.clamp(min=1e-30)).add_(residual)
        return torch.empty_like(solution).index_copy_(0, self._order, solution / steps)
