"""What ``initialize`` takes: rows that are read a chunk at a time, so they need not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.core.precision import widened
from nystrom.core.world import World

CHUNK_ROWS = 2048
CHUNK_NUMBERS = 2**24


class Source(Protocol):
    """Anything that gives a tensor of rows for a tensor of indices. A tensor is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Mapped:
    """A source with a function applied to whatever is read from it."""

    source: Source
    function: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Tensor) -> Tensor:
        with torch.no_grad():
            return self.function(self.source[index])


@dataclass(frozen=True)
class Stacked:
    """Sources end to end, without a copy."""

    sources: Sequence[Source]

    def __len__(self) -> int:
        return sum(map(len, self.sources))

    def __getitem__(self, index: Tensor) -> Tensor:
        parts, places, start = [], [], 0
        for source in self.sources:
            inside = ((index >= start) & (index < start + len(source))).nonzero()[:, 0]
            if len(inside) == len(index):
                return source[index - start]
            if len(inside):
                parts.append(source[index[inside] - start])
                places.append(inside)
            start += len(source)
        return torch.cat(parts)[torch.cat(places).argsort()]


def round_robin(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Return a random order of the rows in which classes take turns, so that every prefix is stratified."""
    order = torch.randperm(len(labels), generator=generator)
    shuffled = labels[order]
    grouped = shuffled.argsort(stable=True)
    counts = torch.bincount(shuffled)
    turn = torch.empty_like(order)
    turn[grouped] = torch.arange(len(order)) - (counts.cumsum(0) - counts)[shuffled[grouped]]
    return order[turn.argsort(stable=True)]


@dataclass(frozen=True, eq=False)
class Examples:
    """Training rows and all that a head may know about them.

    Indices, targets and weights live on the CPU; the source decides the device of the features.

    Attributes:
        source: Where features are read from.
        rows: The rows of ``source`` that these examples are.
        targets: Class indices (n,), soft labels (n, c), or regression targets (n, c); aligned with ``rows``.
        n_classes: None for regression.
        weights: Each row's weight in the loss.
        validation: Held-out examples, for choosing hyperparameters.
        unlabeled: Further rows of ``source``, which may become landmarks.
        seed: Seeds every draw.
        world: The ranks that hold these same examples and divide the sums over them.
        moving: Whether the features will change, because the backbone is trained.
        importance: How much each row should attract k-means landmarks.
        encode: Turns raw inputs, such as the user's own landmarks, into features.
    """

    source: Source
    rows: Tensor
    targets: Tensor | None = None
    n_classes: int | None = None
    weights: Tensor | None = None
    validation: Examples | None = None
    unlabeled: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    seed: int = 0
    world: World = field(default_factory=World)
    moving: bool = False
    importance: Tensor | None = None
    encode: Callable[[Tensor], Tensor] = torch.clone

    @classmethod
    def of(cls, features: Source | Examples, targets: Tensor | None = None, *, seed: int = 0) -> Examples:
        """Wrap tensors. Integer targets are class indices, and floating ones are regressed on."""
        if isinstance(features, Examples):
            return features
        n_classes = None
        if targets is not None:
            targets = targets.cpu()
            if targets.is_floating_point():
                targets = targets.reshape(len(targets), -1)
            else:
                targets, n_classes = targets.long(), int(targets.max()) + 1
        return cls(features, torch.arange(len(features)), targets, n_classes, seed=seed)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def first(self) -> Tensor:
        """A batch of one row, which tells shape, dtype and device."""
        return self.read(self.rows[:1])

    @property
    def width(self) -> int:
        return math.prod(self.first.shape[1:])

    @property
    def n_outputs(self) -> int:
        return self.n_classes or self.require_targets().shape[1]

    @property
    def n_candidates(self) -> int:
        return len(self.rows) + len(self.unlabeled)

    @property
    def labels(self) -> Tensor | None:
        """Each row's class, or its likeliest one; None without classes."""
        if self.n_classes is None or self.targets is None:
            return None
        return self.targets if self.targets.ndim == 1 else self.targets.argmax(1)

    def require_targets(self) -> Tensor:
        if self.targets is None:
            raise TypeError("A head needs targets: call initialize(features, targets).")
        return self.targets

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def read(self, rows: Tensor) -> Tensor:
        """Return the given rows of the source, in at least single precision."""
        return widened(self.source[rows].detach())

    def select(self, positions: Tensor) -> Examples:
        """Return the examples at ``positions`` (indices or a mask)."""
        return replace(
            self,
            rows=self.rows[positions],
            targets=None if self.targets is None else self.targets[positions],
            weights=None if self.weights is None else self.weights[positions],
            importance=None if self.importance is None else self.importance[positions],
        )

    def at_most(self, count: int) -> Examples:
        """Return these examples, or a uniform sample of ``count`` of them."""
        if len(self) <= count:
            return self
        return self.select(torch.randperm(len(self), generator=self.generator())[:count].sort().values)

    def weighted(self, class_weight: str | Sequence[float] | None) -> Examples:
        """Return the examples with a weight for each class; "balanced" gives every class the same total."""
        labels = self.labels
        if class_weight is None:
            return self
        if labels is None:
            raise InputError("class_weight needs classes, but the task is regression. Leave it out.")
        if isinstance(class_weight, str):
            check_choice("class_weight", class_weight, ["balanced"])
            counts = torch.bincount(labels, minlength=self.n_outputs)
            class_weight = (len(self) / (counts.count_nonzero() * counts.clamp(min=1))).tolist()
        if len(class_weight) != self.n_outputs:
            raise InputError(f"class_weight has {len(class_weight)} values. Give one a class: {self.n_outputs}.")
        for weight in class_weight:
            check_positive("A class weight", weight)
        weights = torch.tensor(class_weight)[labels] * (1 if self.weights is None else self.weights)
        return replace(self, weights=weights, validation=self.validation and self.validation.weighted(class_weight))

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Examples:
        """Return the same examples, seen through ``function``."""
        validation = self.validation.mapped(function) if self.validation else None
        source = Mapped(self.source, function)
        return replace(self, source=source, validation=validation, encode=lambda x: function(self.encode(x)))

    def in_memory(self, limit: int = 2**28) -> Examples:
        """Return the same examples read into one tensor, unless they hold more than ``limit`` numbers."""
        if len(self) * self.width > limit:
            return self
        features = self.first.new_empty(len(self), *self.first.shape[1:])
        for positions, chunk in self.chunks():
            features[positions] = chunk
        return replace(self, source=features, rows=torch.arange(len(self)), unlabeled=self.unlabeled[:0])

    def sample(self, count: int) -> Tensor:
        """Return the features of up to ``count`` random rows, labelled or not."""
        rows = torch.cat([self.rows, self.unlabeled])
        return self.read(rows[torch.randperm(len(rows), generator=self.generator())[:count]])

    def candidates(self) -> Tensor:
        """Return rows of the source in the order in which they stand as landmarks: stratified, then unlabelled."""
        generator = self.generator()
        labels = self.labels
        order = torch.randperm(len(self), generator=generator) if labels is None else round_robin(labels, generator)
        return torch.cat([self.rows[order], self.unlabeled[torch.randperm(len(self.unlabeled), generator=generator)]])

    def chunk_positions(self, *, sharded: bool = False) -> list[Tensor]:
        """Return the positions in chunks that are cheap to hold: all of them, or only this rank's share."""
        positions = torch.arange(len(self))
        if sharded:
            positions = positions.tensor_split(self.world.size)[self.world.rank]
        size = max(1, min(CHUNK_ROWS, CHUNK_NUMBERS // self.width))
        return list(positions.split(size)) if len(positions) else []

    def chunks(self, *, sharded: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each chunk's positions and features."""
        for positions in self.chunk_positions(sharded=sharded):
            yield positions, self.read(self.rows[positions])

    def apply(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Return ``function`` of every row, computed a chunk at a time."""
        with torch.no_grad():
            return torch.cat([function(features) for _, features in self.chunks()])

    def dense_targets(self, positions: Tensor | slice = slice(None)) -> Tensor:
        """Return (n, c) targets like the features in dtype and device, with classes one-hot."""
        targets = self.require_targets()[positions]
        if targets.ndim == 1:
            targets = torch.nn.functional.one_hot(targets, self.n_outputs)
        return targets.to(self.first)

    def dense_weights(self, positions: Tensor | slice = slice(None)) -> Tensor:
        """Return (n,) weights like the features in dtype and device."""
        weights = torch.ones(len(self.rows[positions])) if self.weights is None else self.weights[positions]
        return weights.to(self.first)
