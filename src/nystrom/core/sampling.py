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
