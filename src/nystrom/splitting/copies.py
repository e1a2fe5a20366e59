"""Finding the rows whose inputs are identical. A model that is scored on copies of its training rows is flattered."""

import numpy as np
import torch
from torch import Tensor

from nystrom.core.sampling import shuffle_with_turns
from nystrom.core.sources import Source

SAMPLED_ROWS = 2000
#: Inputs are discrete if the first share of the rows has a copy, and the second would have one by chance. The second is
#: low because columns that depend on each other, such as one-hot ones, repeat more often than independent ones.
MIN_DISCRETE_SHARE, MIN_CHANCE_SHARE = 0.8, 0.15
#: So are inputs that take at most this many values, each this many times on average.
FEW_DISTINCT, MANY_TIMES = 50, 10
#: Copies of discrete inputs are merged into about this many rows, which one exact solve takes in well under a second.
DIVIDED_ROWS = 2048


def number_groups(keys: Tensor) -> Tensor:
    """Number the distinct keys from 0 in the order in which they first appear, whatever their values."""
    _, first, codes = np.unique(keys.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(first.argsort().argsort()[codes])


def shared_share(groups: Tensor) -> float:
    """Return the share of the rows that are not alone in their group."""
    return float((groups.bincount()[groups] > 1).double().mean())


def are_discrete(rows: Source, copies: Tensor) -> bool:
    """Whether rows repeat because their inputs can take only few values, as in a table of a few categories.

    New rows then repeat training rows as often as validation rows do, and holding out all the copies of a row would
    hide a whole kind of row from the model.
    """
    distinct = int(copies.max()) + 1
    if shared_share(copies) < MIN_DISCRETE_SHARE:
        return False
    return distinct <= min(FEW_DISTINCT, len(rows) / MANY_TIMES) or _shared_by_chance(rows) >= MIN_CHANCE_SHARE


def _shared_by_chance(rows: Source) -> float:
    """Estimate the share of the rows that would have a copy if each column were shuffled on its own."""
    sample = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:SAMPLED_ROWS]]
    probabilities = np.ones(len(sample))
    for column in sample.flatten(1).T.numpy():
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        probabilities *= (counts[codes] - 1) / (len(sample) - 1)
    return float(1 - np.exp(-len(rows) * probabilities).mean())


def join_groups(first: Tensor, second: Tensor) -> Tensor:
    """Return the groups in which rows stay together if either grouping has them together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = 2 * len(first)
    links = coo_array((np.ones(len(first)), (first.numpy(), second.numpy() + len(first))), (size, size))
    return number_groups(torch.from_numpy(connected_components(links, directed=False)[1])[first])


def divide_copies(copies: Tensor, keys: Tensor, generator: torch.Generator) -> Tensor:
    """Return a number for each row that divides every set of ``copies`` at random into a few parts.

    The draw follows the rows' ``keys``, and not their order in the file.
    """
    parts = max(2, DIVIDED_ROWS // (int(copies.max()) + 1))
    by_key = keys.argsort(stable=True)
    order, turns = shuffle_with_turns(copies[by_key], generator)
    return copies * parts + turns[by_key[order].argsort()] % parts
