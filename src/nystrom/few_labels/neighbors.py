"""Each point's nearest neighbours: exactly among few points, and from an HNSW index among many."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.progress import track
from nystrom.core.sources import CHUNK_NUMBERS
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.distances import exact_squared_distances
from nystrom.ops.linalg import products

#: The exact search is quadratic, and the faster one up to this many points.
EXACT_ROWS = 32_768
#: How many candidates the index keeps while it adds a point, and while it searches.
ADDING_BEAM, SEARCHING_BEAM = 48, 32
INDEX_BLOCK_ROWS = 4096
CELLS = 1024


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
    kept = _without_spare_copies(points, count + 1)
    shuffled = kept[torch.randperm(len(kept), generator=torch.Generator().manual_seed(0))]
    # A random sixteenth lays the index's long links. The rest go in cell by cell, which keeps the walks in the cache.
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


def _without_spare_copies(points: Tensor, most: int) -> Tensor:
    """Return the rows, with at most so many copies of any. More would fill the beam, and trap every search nearby."""
    direction = torch.randn(points.shape[1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    marks, order = torch.cat([(block * direction).sum(1) for block in points.split(INDEX_BLOCK_ROWS)]).sort(stable=True)
    return torch.cat([order[:most], order[most:][marks[most:] != marks[:-most]]])
