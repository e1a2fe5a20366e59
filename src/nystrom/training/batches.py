"""Batches by indexing, sharded over ranks, and their augmentation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nystrom.core.errors import InputError
from nystrom.examples import Examples


class Batch(NamedTuple):
    """``encoded`` says that the inputs are features already; ``positions`` are places in the split."""

    inputs: Tensor
    targets: Tensor | None
    weights: Tensor
    positions: Tensor
    encoded: bool


@dataclass
class Batches:
    """This rank's batches. All ranks have equally many, and only shuffled ones are padded to make it so."""

    data: Examples
    size: int
    encoded: bool
    shuffle: bool = False
    workers: int = 0
    epoch: int = 0

    def __len__(self) -> int:
        return math.ceil(len(self.data) / (self.size * self.data.world.size))

    def __iter__(self) -> Iterator[Batch]:
        world, positions = self.data.world, torch.arange(len(self.data))
        if self.shuffle:
            generator = torch.Generator().manual_seed(self.data.seed + self.epoch)
            order = torch.randperm(len(positions), generator=generator)
            positions = order[torch.arange(max(len(order), len(self) * world.size)) % len(order)]
            self.epoch += 1
        # Near-equal sizes leave no last batch of one row, which batch norm could not take.
        chunks = positions.tensor_split(len(self) * world.size)[world.rank :: world.size]
        reader = _Reader(self.data, self.encoded)
        if self.workers and len(chunks) > 2:
            batches = iter(DataLoader(reader, batch_size=None, sampler=chunks, num_workers=self.workers))
        else:
            batches = (reader[chunk] for chunk in chunks)  # type: ignore[assignment]
        for batch in batches:
            if isinstance(batch, InputError):
                raise batch
            yield batch


@dataclass
class _Reader(Dataset[Batch | InputError]):
    data: Examples
    encoded: bool

    def __getitem__(self, positions: Tensor) -> Batch | InputError:
        data = self.data.select(positions)
        try:
            inputs = data.read(data.rows)
        except InputError as error:
            # Raised in a worker, it would come back with a traceback in its message.
            return error
        weights = torch.ones(len(data)) if data.weights is None else data.weights
        return Batch(inputs, data.targets, weights, positions, self.encoded)


def augment(images: Tensor, *, flip: bool) -> Tensor:
    """Shift each image by up to an eighth of its side and, with ``flip``, mirror half of them."""
    moves = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    moves[:, :, 2] = (torch.rand_like(moves[:, :, 2]) - 0.5) / 2
    if flip:
        moves[:, 0, 0] = torch.randint_like(moves[:, 0, 0], 2) * 2 - 1
    grid = torch.nn.functional.affine_grid(moves, list(images.shape), align_corners=False)
    return torch.nn.functional.grid_sample(images, grid, mode="nearest", padding_mode="border", align_corners=False)
