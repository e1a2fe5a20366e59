"""The nearest-neighbour graph of a pool of rows, and diffusion over it."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.progress import track
from nystrom.core.sources import CHUNK_NUMBERS
from nystrom.examples import Examples
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.distances import exact_squared_distances
from nystrom.ops.linalg import products

#: More neighbours would join classes that lie close, and fewer would break a class into pieces.
NEIGHBORS = 10
#: Wider rows are hashed down to this, which bounds the memory and the cost of a distance.
GRAPH_WIDTH = 2048
#: The exact search is quadratic, and the faster one up to this many points. Above it an HNSW index serves.
EXACT_ROWS = 32_768
#: How many candidates the index keeps while it adds a point, and while it searches. More are slower, and miss less.
ADDING_BEAM = 48
SEARCHING_BEAM = 32
#: Points go to the index in blocks, and grouped by the nearest of this many cells, which keeps its walks in the cache.
INDEX_BLOCK_ROWS = 4096
CELLS = 1024


def embed(data: Examples, rows: Tensor, first_feature: int = 0) -> Tensor:
    """Return rows of the source as flat, centred float32 points whose mean squared length is 1.

    Wide rows each get unit length. Very wide ones are first hashed into fewer columns, which keeps distances.
    Features before ``first_feature`` are left out.
    """
    pool = Examples(data.source, rows)
    points = pool.apply(lambda x: _narrowed(x.reshape(len(x), -1)[:, first_feature:]))
    points -= points.mean(0)
    if points.shape[1] >= NORMALIZE_MIN_WIDTH:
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
    """Return each unit-length point beside its coordinates in the span of the class means, and at unit length again.

    Those are measured after whitening by the classes' pooled covariance, so what varies within a class counts less.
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

    def __init__(self, points: Tensor, neighbors: int = NEIGHBORS) -> None:
        size, count = len(points), min(neighbors, len(points) - 1)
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
        self._order = torch.from_numpy(order)
        self._ordered_edges = self.edges[order][:, order]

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
        solution = torch.zeros_like(values)
        residual = values[self._order]
        direction = residual.clone()
        error = residual.square().sum(0)
        for _ in range(int(3 * steps**0.5) + 3):
            image = torch.from_numpy(self._ordered_edges @ direction.numpy()).mul_(1 / steps - 1).add_(direction)
            length = error / (direction * image).sum(0).clamp(min=1e-30)
            solution.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            previous, error = error, residual.square().sum(0)
            direction.mul_(error / previous.clamp(min=1e-30)).add_(residual)
        return torch.empty_like(solution).index_copy_(0, self._order, solution / steps)


def nearest_neighbors(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the squared distances and indices (n, count) of each point's nearest other points, nearest first."""
    return _exact(points, count) if len(points) <= EXACT_ROWS else _indexed(points.cpu(), count)


def _exact(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    squares = points.square().sum(1)
    size = max(1, CHUNK_NUMBERS // 2 // len(points))
    distances, indices = [], []
    for start in track(range(0, len(points), size), "Finding neighbours"):
        # A row's own length does not change its ranking, so it is added to the few that are kept.
        partial = products(-2 * points[start : start + size], points).add_(squares)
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


def _indexed(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    from usearch.index import Index

    # Over many columns the rounding errors of half precision average out.
    dtype = "bf16" if points.shape[1] >= NORMALIZE_MIN_WIDTH else "f32"
    index: Any = Index(
        ndim=points.shape[1], metric="l2sq", dtype=dtype, expansion_add=ADDING_BEAM, expansion_search=SEARCHING_BEAM
    )
    kept = _with_limited_copies(points, count + 1)
    shuffled = kept[torch.randperm(len(kept), generator=torch.Generator().manual_seed(0))]
    # A random sixteenth lays the index's long links. The rest go in cell by cell.
    cells = _cells(points, points[shuffled[:CELLS]])
    first, rest = shuffled.tensor_split([len(shuffled) // 16])
    for rows in track(torch.cat([first, rest[cells[rest].argsort(stable=True)]]).split(INDEX_BLOCK_ROWS), "Indexing"):
        # A second thread would build another index each time.
        index.add(rows.numpy(), points[rows].numpy(), threads=1)
    distances, indices = torch.empty(len(points), count), torch.empty(len(points), count, dtype=torch.long)
    for rows in track(cells.argsort(stable=True).tensor_split(len(points) // 512 + 1), "Finding neighbours"):
        matches = index.search(points[rows].numpy(), count + 1, threads=torch.get_num_threads())
        # A search may come back short. Other rows then stand in, at their true distance.
        found = torch.from_numpy(np.arange(count + 1) < matches.counts[:, None])
        stand_ins = (rows[:, None] + torch.arange(1, count + 2)) % len(points)
        keys = torch.from_numpy(matches.keys.astype(np.int64)).where(found, stand_ins)
        squares = (points[keys] - points[rows, None]).square().sum(2).masked_fill(keys == rows[:, None], math.inf)
        nearest = squares.topk(count, largest=False)
        distances[rows], indices[rows] = nearest.values, keys.gather(1, nearest.indices)
    return distances, indices


def _cells(points: Tensor, centres: Tensor) -> Tensor:
    """Return the index of each point's nearest centre."""
    return torch.cat([torch.cdist(block, centres).argmin(1) for block in points.split(INDEX_BLOCK_ROWS)])


def _with_limited_copies(points: Tensor, most: int) -> Tensor:
    """Return the rows, with at most so many copies of any. More would fill the beam, and trap every search nearby."""
    direction = torch.randn(points.shape[1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    projections = torch.cat([(block * direction).sum(1) for block in points.split(INDEX_BLOCK_ROWS)])
    projections, order = projections.sort(stable=True)
    return torch.cat([order[:most], order[most:][projections[most:] != projections[:-most]]])
