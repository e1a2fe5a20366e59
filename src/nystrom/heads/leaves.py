"""Dividing many rows into overlapping leaves, each small enough to solve exactly."""

from collections.abc import Callable

import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.landmarks.clustering import centroids
from nystrom.ops.distances import squared_distances

#: The share of a leaf's landmarks that are its own rows, on average. The others lie just beyond its border.
OWN_SHARE = 0.47
CLUSTERED_ROWS_A_LEAF = 40


def grow_leaves(data: Examples, positions: Callable[[Tensor], Tensor], leaf_rows: int) -> tuple[Tensor, Tensor]:
    """Return k-means centres among the rows' ``positions``, and the (leaves, leaf_rows) rows that are nearest each."""
    count = round(len(data) / (OWN_SHARE * leaf_rows))
    sample = data.at_most(CLUSTERED_ROWS_A_LEAF * count).apply(positions)
    # More rounds would make the leaves' sizes uneven, and a crowded leaf cannot hold all its own rows.
    centres = centroids(sample, count, data.seed, rounds=2, spread_out=False)
    # A leaf takes the rows for which it is least far behind their nearest centre. Its own rows tie at zero, and
    # come in random order so that a crowded leaf gets a fair sample of them.
    order = torch.randperm(len(data), generator=data.generator())
    lags, members = sample.new_empty(count, 0), order.new_empty(count, 0).to(sample.device)
    for block in order.split(max(leaf_rows, 4 * len(data.chunk_positions()[0]))):
        distances = squared_distances(centres, data.select(block).apply(positions))
        lags, kept = torch.cat([lags, distances - distances.amin(0)], 1).topk(leaf_rows, largest=False, sorted=False)
        members = torch.cat([members, block.to(members).expand(count, -1)], 1).gather(1, kept)
    return centres, members.int()
