"""Random orders that treat groups of rows evenly."""

import torch
from torch import Tensor


def shuffle_with_turns(strata: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return a random order of the rows, and for each place in it how many of the same stratum came before."""
    order = torch.randperm(len(strata), generator=generator)
    grouped = strata[order].sort(stable=True)
    turns = torch.empty_like(order)
    turns[grouped.indices] = torch.arange(len(order)) - torch.searchsorted(grouped.values, grouped.values)
    return order, turns


def round_robin(strata: Tensor, generator: torch.Generator) -> Tensor:
    """Return a random order of the rows in which the strata take turns, so that every prefix is stratified."""
    order, turns = shuffle_with_turns(strata, generator)
    return order[turns.argsort(stable=True)]
