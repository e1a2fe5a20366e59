"""Validation splits and folds that keep groups of rows whole, or go forward in time. Groups are numbered from 0."""

import torch
from torch import Tensor

from nystrom.splitting.stratified import Division, rows_to_hold


def hold_out_groups(strata: Tensor, groups: Tensor, fraction: float, seed: int, at_most: int | None) -> Division:
    """Hold out whole groups, with about ``fraction`` of each stratum's rows. Every stratum stays in training too."""
    wanted, sizes = rows_to_hold(len(groups), fraction, at_most), groups.bincount()
    queue = _spare_groups(strata, groups, seed)
    if not len(queue):
        return _divide(torch.zeros_like(groups, dtype=torch.bool))
    # One dominant group would make a poor validation split, and its loss a poor model.
    queue = queue[sizes[queue] <= max(2 * wanted, int(sizes[queue].median()))]
    count = max(1, int((_midpoints(sizes[queue]) < wanted).sum()))
    return _divide(torch.isin(groups, queue[:count]))


def draw_group_folds(strata: Tensor, groups: Tensor, count: int, seed: int) -> list[Division]:
    """Return up to ``count`` stratified folds of whole groups; none if no group can be spared."""
    classes_of_groups = _main_strata(strata, groups)
    # The only group of a stratum stays in training, since nothing could be learned without it.
    spare = torch.ones_like(classes_of_groups, dtype=torch.bool)
    pair_groups, pair_strata, _ = _count_pairs(strata, groups)
    spare[pair_groups[pair_strata.bincount()[pair_strata] == 1]] = False
    queue = _stratified_order(classes_of_groups, groups.bincount(), seed)
    queue = queue[spare[queue]]
    sizes = groups.bincount()[queue]
    folds = (count * _midpoints(sizes) / sizes.sum()).long()
    return [_divide(torch.isin(groups, queue[folds == fold])) for fold in folds.unique()]


def hold_out_latest(times: Tensor, fraction: float, at_most: int | None) -> Division:
    """Hold out about ``fraction`` of the rows, all later than those kept; none if all have one time."""
    wanted = rows_to_hold(len(times), fraction, at_most)
    _, ranks, sizes = times.unique(return_inverse=True, return_counts=True)
    held_times = max(1, int((_midpoints(sizes.flip(0)) < wanted).sum()))
    return _divide(ranks >= max(1, len(sizes) - held_times))


def forward_folds(times: Tensor, count: int) -> list[Division]:
    """Cut the rows into up to ``count + 1`` periods. Each but the first is held out from the periods before it."""
    _, ranks, sizes = times.unique(return_inverse=True, return_counts=True)
    periods = ((count + 1) * _midpoints(sizes) / len(times)).long()[ranks]
    return [
        ((periods < period).nonzero()[:, 0], (periods == period).nonzero()[:, 0]) for period in periods.unique()[1:]
    ]


def _spare_groups(strata: Tensor, groups: Tensor, seed: int) -> Tensor:
    """Return the groups in a stratified order, without the last one that has rows of each stratum."""
    queue = _stratified_order(_main_strata(strata, groups), groups.bincount(), seed)
    last_places = torch.full((int(strata.max()) + 1,), -1).scatter_reduce(0, strata, queue.argsort()[groups], "amax")
    return queue[~torch.isin(torch.arange(len(queue)), last_places)]


def _stratified_order(strata: Tensor, sizes: Tensor, seed: int) -> Tensor:
    """Return a random order of the groups in which every stretch takes rows from the strata in proportion."""
    shuffled = torch.randperm(len(strata), generator=torch.Generator().manual_seed(seed))
    order = shuffled[strata[shuffled].argsort(stable=True)]
    totals = strata.bincount(sizes.double())
    starts = totals.cumsum(0) - totals
    shares = (_midpoints(sizes[order]) - starts[strata[order]]) / totals[strata[order]]
    return order[shares.argsort(stable=True)]


def _main_strata(strata: Tensor, groups: Tensor) -> Tensor:
    """Return for each group the stratum of whose rows it has the largest share, so that rare strata count."""
    pair_groups, pair_strata, counts = _count_pairs(strata, groups)
    shares = counts / strata.bincount()[pair_strata]
    largest = torch.zeros(int(groups.max()) + 1).scatter_reduce(0, pair_groups, shares, "amax")
    main = shares == largest[pair_groups]
    return torch.zeros_like(largest, dtype=torch.long).scatter_reduce(0, pair_groups[main], pair_strata[main], "amax")


def _count_pairs(strata: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the group, the stratum and the number of rows of every pair of them that occurs."""
    width = int(strata.max()) + 1
    pairs, counts = (groups * width + strata).unique(return_counts=True)
    return pairs // width, pairs % width, counts


def _midpoints(sizes: Tensor) -> Tensor:
    """Return where the middle of each block lies when blocks of these sizes are put end to end."""
    return sizes.cumsum(0) - sizes.double() / 2


def _divide(held: Tensor) -> Division:
    return (~held).nonzero()[:, 0], held.nonzero()[:, 0]
