"""Random orders and weights that treat groups of rows evenly."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


def shuffle_with_turns(strata: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return a random order of the rows, and for each position in it how many of the same stratum came before."""
    order = torch.randperm(len(strata), generator=generator)
    grouped = strata[order].sort(stable=True)
    turns = torch.empty_like(order)
    turns[grouped.indices] = torch.arange(len(order)) - torch.searchsorted(grouped.values, grouped.values)
    return order, turns


def round_robin(strata: Tensor, generator: torch.Generator) -> Tensor:
    """Return a random order of the rows in which the strata take turns, so that every prefix is stratified."""
    order, turns = shuffle_with_turns(strata, generator)
    return order[turns.argsort(stable=True)]


def balanced_sample(points: Tensor, count: int) -> Tensor:
    """Return the positions of up to ``count`` of some shuffled (n, d) points, whose mean is near that of all.

    The points are halved again and again. Of each pair that is alike in the first coordinate, the one stays that keeps
    the sum nearer. Choosing freely for the mean would favour points in the middle, or at the edge.
    """
    centred = (points - points.mean(0)).double().numpy()
    kept = np.arange(min(len(points), count << max(0, (len(points) // count).bit_length() - 1)))
    while len(kept) > count:
        pairs = kept[centred[kept, 0].argsort(kind="stable")].reshape(-1, 2)
        total = centred[pairs[:, 0]].sum(0)
        for pair in (*pairs, *pairs):
            step = centred[pair[1]] - centred[pair[0]]
            if step @ (2 * total + step) < 0:
                total += step
                pair[:] = pair[::-1].copy()
        kept = pairs[:, 0]
    return torch.from_numpy(kept.copy())


def trim_weights(weights: Tensor, strata: Tensor) -> Tensor:
    """Cap the largest weights of each stratum, until its n rows have an effective sample size of at least √n.

    A few rows that hold nearly all the weight would leave nothing to choose a kernel or a temperature by.
    """
    trimmed = weights.clone()
    for stratum in strata.unique():
        members = strata == stratum
        # Under the k-th smallest weight as the cap, k rows keep their weight and the others get the cap.
        caps = weights[members].double().sort().values
        capped = torch.arange(len(caps) - 1, -1, -1)
        sizes = (caps.cumsum(0) + capped * caps).square() / (caps.square().cumsum(0) + capped * caps.square())
        trimmed[members] = weights[members].clamp(max=float(caps[sizes >= len(caps) ** 0.5][-1]))
    return trimmed


@contextmanager
def isolated_rng() -> Iterator[None]:
    """Leave the random state of Python, NumPy and torch as it was."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
