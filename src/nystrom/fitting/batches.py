"""Batches by indexing, sharded over ranks, and their augmentation."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nystrom.core.inputs import ImageFormat
from nystrom.data import Rows
from nystrom.examples import Examples

COLOUR_SAMPLE = 64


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
        yield from self._read_ahead(chunks) if self.workers and len(chunks) > 2 else map(self._read, chunks)

    def _read(self, positions: Tensor) -> Batch:
        data = self.data.select(positions)
        weights = torch.ones(len(data)) if data.weights is None else data.weights
        return Batch(data.read(data.rows), data.targets, weights, positions, self.encoded)

    def _read_ahead(self, chunks: Sequence[Tensor]) -> Iterator[Batch]:
        """Threads start at once, where a spawned process takes seconds, and Pillow decodes outside the GIL."""
        pending: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(self.workers) as pool:
            for chunk in chunks:
                pending.append(pool.submit(self._read, chunk))
                if len(pending) > self.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def has_colour(images: Rows) -> bool:
    """Whether a sample of the images has any colour, however many channels their files or the backbone have."""
    sample = torch.arange(0, len(images), math.ceil(len(images) / COLOUR_SAMPLE))
    pixels = images.with_image_format(ImageFormat(3, 16, 16))[sample]
    return bool((pixels != pixels[:, :1]).any())


def augment(images: Tensor, *, flip: bool) -> Tensor:
    """Shift each image by up to an eighth of its side and, with ``flip``, mirror half of them."""
    moves = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    moves[:, :, 2] = (torch.rand_like(moves[:, :, 2]) - 0.5) / 2
    if flip:
        moves[:, 0, 0] = torch.randint_like(moves[:, 0, 0], 2) * 2 - 1
    grid = torch.nn.functional.affine_grid(moves, list(images.shape), align_corners=False)
    return torch.nn.functional.grid_sample(images, grid, mode="nearest", padding_mode="border", align_corners=False)
