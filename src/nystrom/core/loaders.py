"""A user's loader: the form of its batches, and one pass in which every row appears once and in a fixed order."""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, WeightedRandomSampler

from nystrom.core.errors import InputError
from nystrom.core.messages import listed
from nystrom.core.sampling import isolated_rng

#: A sampler that draws with replacement misses one row in 20,000 in this many epochs.
SAMPLED_EPOCHS = 10


def split_batch(batch: Any) -> tuple[Tensor, Tensor]:
    """Return the inputs and the targets of a batch, refusing all but a pair of tensors of one length."""
    fix = "Make the loader yield (inputs, targets): two tensors with one row for each example."
    if isinstance(batch, Mapping):
        raise InputError(f"A batch is a dict with the keys {listed(batch)}. {fix}")
    if not isinstance(batch, tuple | list):
        raise InputError(f"A batch is a single {type(batch).__name__}. {fix}")
    if len(batch) != 2 or not all(isinstance(item, Tensor) for item in batch):
        types = listed(type(item).__name__ for item in batch)
        raise InputError(f"A batch is a {type(batch).__name__} of length {len(batch)}, with the types {types}. {fix}")
    inputs, targets = batch
    if not inputs.ndim or inputs.shape[:1] != targets.shape[:1]:
        raise InputError(
            f"A batch has inputs of shape {tuple(inputs.shape)} and targets of {tuple(targets.shape)}. {fix}"
        )
    return inputs, targets


def batch_inputs(batch: Any) -> Tensor:
    """Return the inputs of a batch that need not have targets."""
    alone = batch[0] if isinstance(batch, tuple | list) and len(batch) == 1 else batch
    return alone if isinstance(alone, Tensor) else split_batch(batch)[0]


def read_tensors(loader: Iterable[Any]) -> tuple[Tensor, Tensor | None]:
    """Return all of a loader's inputs, and its targets if it has any."""
    batches = list(each_batch(loader))
    if not batches:
        raise InputError("The loader yields no batch. Give it a data set with rows.")
    inputs = torch.cat([batch_inputs(batch) for batch in batches])
    if isinstance(batches[0], Tensor) or len(batches[0]) == 1:
        return inputs, None
    return inputs, torch.cat([batch[1] for batch in batches])


def is_indexed(loader: Iterable[Any]) -> bool:
    """Whether we choose the rows that a loader reads. Any other may give each rank only a shard of them."""
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def each_batch(loader: Iterable[Any]) -> Iterator[Any]:
    """Yield a loader's batches, with its shuffling, resampling and ``drop_last`` undone."""
    if isinstance(loader, DataLoader):
        changes = _index_order(loader) if is_indexed(loader) else {"num_workers": 0, "timeout": 0}
        # A copy keeps a subclass and its ``collate_fn``. DataLoader refuses to have these attributes set.
        loader = copy.copy(loader)
        vars(loader).update(changes, drop_last=False, persistent_workers=False, in_order=True, generator=None)
    with _seeded(0):
        yield from loader


def _index_order(loader: DataLoader) -> dict[str, Any]:
    """Return the sampler that makes ``loader`` read its rows in order, under the name of the attribute."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler, count = getattr(loader, name), len(loader.dataset)  # type: ignore[arg-type]
    if isinstance(sampler, BatchSampler):
        return {name: BatchSampler(_sampled_rows(sampler.sampler, count), sampler.batch_size, drop_last=False)}
    if name == "sampler":
        return {name: _sampled_rows(sampler, count)}
    return {name: BatchSampler(_sampled_rows(sampler, count), len(next(iter(sampler), [0])), drop_last=False)}


def _sampled_rows(sampler: Any, count: int) -> list[int]:
    """Return those of ``count`` rows that a sampler ever picks. Any others may be another split's."""
    # Under DDP, Lightning wraps a user's sampler in one of its own.
    sampler = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    if hasattr(sampler, "num_replicas"):
        return list(range(count))
    return sorted(set().union(*(_draw(sampler, count, seed) for seed in range(SAMPLED_EPOCHS))))


def _draw(sampler: Any, count: int, seed: int) -> list[int]:
    """Return the distinct rows of one epoch of a sampler of rows or of batches, which may be endless."""
    with _seeded(seed):
        draws = islice(sampler, len(sampler) if isinstance(sampler, Sized) else count)
        return sorted(set(chain.from_iterable(np.ravel(draw).tolist() for draw in draws)))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Give all ranks the same shuffles and augmentations, and leave the caller's random state as it was."""
    with isolated_rng():
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield
