"""What ``initialize`` takes: rows that are read a chunk at a time, so they need not fit in memory."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nystrom.core.hashing import hash_rows
from nystrom.core.loaders import read_tensors
from nystrom.core.precision import widened
from nystrom.core.process_group import ProcessGroup
from nystrom.core.sampling import round_robin
from nystrom.core.sources import CHUNK_NUMBERS, Excerpt, Mapped, Picked, Source
from nystrom.splitting.copies import are_discrete, divide_copies, number_groups, shared_share
from nystrom.splitting.splitter import Splitter
from nystrom.tasks import PerClass, Regression, Task, task_of

CHUNK_ROWS = 2048
SHUFFLED_ROWS = 2**18
#: A column that gives this many continuous features is an embedding.
LEAST_EMBEDDED = 16
#: The fields that have an entry for each row.
_ALIGNED = ("rows", "targets", "weights", "importance", "groups", "times", "held_back")
#: Those that have one for each feature.
_BY_FEATURE = ("column_ids", "index_features", "time_features")
NO_TARGETS = Regression(n_targets=0)


@dataclass(frozen=True, eq=False)
class Examples:
    """Training rows and all that a head may know about them.

    Indices, targets and weights live on the CPU; the source decides the device of the features.

    >>> data = Examples.of(torch.rand(100, 5), torch.arange(100) % 3)
    >>> data.width, data.n_outputs, data.sample(8).shape
    (5, 3, torch.Size([8, 5]))

    Attributes:
        source: Where features are read from.
        rows: The rows of ``source`` that these examples are.
        targets: Class indices (n,), soft labels (n, c), or regression targets (n, c); aligned with ``rows``.
        task: What the targets mean.
        weights: Each row's weight in the loss.
        validation: Held-out examples, for choosing hyperparameters.
        unlabeled: Further rows of ``source``, which may become landmarks.
        seed: Seeds every draw.
        world: The ranks that hold these same examples and divide the sums over them.
        backbone_trainable: Whether the features will change, because the backbone is trained.
        search_kernels: Whether held-out rows may choose a bandwidth or a normalisation that was left open.
        keep_metric: The argument of ``Head.fit_scores``, for a head that implements ``create`` in its place.
        importance: How much each row should attract k-means landmarks.
        groups: Each row's group, such as its customer. Rows of one group must not be used to score each other.
        column_ids: For the features of a table, which of its columns each one comes from.
        times: Each row's time, if later rows are to be predicted from earlier ones.
        held_back: Marks rows that may be solved on but must choose nothing, since they will score the model.
        index_features: For the features of a table, marks those that hold a category's index, times ``INDEX_SCALE``.
        time_features: For the features of a table, marks those that count time.
        order_seed: Seeds ``shuffled`` in place of ``seed``, so that the members of a blend score the same rows.
        encode: Turns raw inputs, such as the user's own landmarks, into features.
    """

    source: Source
    rows: Tensor
    targets: Tensor | None = None
    task: Task = NO_TARGETS
    weights: Tensor | None = None
    validation: Examples | None = None
    unlabeled: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    seed: int = 0
    world: ProcessGroup = field(default_factory=ProcessGroup)
    backbone_trainable: bool = False
    search_kernels: bool = True
    importance: Tensor | None = None
    encode: Callable[[Tensor], Tensor] = torch.clone
    groups: Tensor | None = None
    column_ids: Tensor | None = None
    keep_metric: bool = False
    times: Tensor | None = None
    held_back: Tensor | None = None
    index_features: Tensor | None = None
    order_seed: int | None = None
    time_features: Tensor | None = None

    @classmethod
    def of(cls, features: Source | Examples | DataLoader, targets: Tensor | None = None, *, seed: int = 0) -> Examples:
        """Wrap tensors, or read a loader. Integer targets are class indices, and floating ones are regressed on."""
        if isinstance(features, Examples):
            return features
        if isinstance(features, DataLoader):
            features, targets = read_tensors(features)
        task, targets = (NO_TARGETS, None) if targets is None else task_of(targets.cpu())
        return cls(features, torch.arange(len(features)), targets, task, seed=seed)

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
        return self.task.n_outputs

    @property
    def n_candidates(self) -> int:
        return len(self.rows) + len(self.unlabeled)

    @property
    def strata(self) -> Tensor:
        """Each row's class, or its likeliest one. Rows that have no classes are one stratum."""
        return self.task.strata(self.rows if self.targets is None else self.targets)

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.strata, None if self.groups is None else number_groups(self.groups), self.times)

    @property
    def usable(self) -> Tensor:
        """Marks the rows that are not held back."""
        return torch.ones(len(self), dtype=torch.bool) if self.held_back is None else ~self.held_back

    @property
    def column_of_each_feature(self) -> Tensor:
        return torch.arange(self.width) if self.column_ids is None else self.column_ids

    @property
    def n_columns(self) -> int:
        return len(self.column_of_each_feature.unique())

    @property
    def indexed(self) -> Tensor:
        """Marks the features that hold a category's index."""
        return torch.zeros(self.width, dtype=torch.bool) if self.index_features is None else self.index_features

    @cached_property
    def embedded(self) -> Tensor:
        """Marks the features of a table's texts and images."""
        x, columns = self.sample(64).flatten(1).cpu(), self.column_of_each_feature
        continuous = ((x > x.amin(0)) & (x < x.amax(0))).any(0)
        return (columns.bincount(continuous.double()) >= LEAST_EMBEDDED)[columns]

    def require_targets(self) -> Tensor:
        if self.targets is None:
            raise TypeError("A head needs targets: call initialize(features, targets).")
        return self.targets

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def reseeded(self, purpose: str) -> Examples:
        """Return the same examples with a seed whose draws are independent of this one's, and of other purposes'."""
        return replace(self, seed=zlib.crc32(f"{self.seed} {purpose}".encode()))

    def read(self, rows: Tensor) -> Tensor:
        """Return the given rows of the source, in at least single precision."""
        return widened(self.source[rows].detach())

    def select(self, positions: Tensor) -> Examples:
        """Return the examples at ``positions`` (indices or a mask)."""
        return replace(
            self, **{name: each[positions] for name in _ALIGNED if (each := getattr(self, name)) is not None}
        )

    def positions_of(self, rows: Tensor) -> Tensor:
        """Return where some of its ``rows`` of the source are."""
        ordered, order = self.rows.sort()
        return order[torch.searchsorted(ordered, rows)]

    def shuffled(self) -> Examples:
        """Return the examples in random order, with any that are held back first. Each start of it is a sample."""
        seed = self.seed if self.order_seed is None else self.order_seed
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        # Rows beyond any sample keep their order, in which a file is read fastest.
        order = torch.cat([order[:SHUFFLED_ROWS], order[SHUFFLED_ROWS:].sort().values])
        return self.select(order[self.usable[order].byte().argsort(stable=True)])

    def fold_numbers(self, count: int) -> Tensor:
        """Return each row's fold among at most ``count``, which keep groups and stretches of time together."""
        return self.splitter.fold_numbers(count, self.seed)

    def joined(self, other: Examples) -> Examples:
        """Return these examples followed by ``other``, which are further rows of the source, in other groups."""
        if self.groups is not None and other.groups is not None:
            other = replace(other, groups=other.groups + self.groups.max() + 1)
        both = {name: (getattr(self, name), getattr(other, name)) for name in _ALIGNED}
        return replace(self, **{name: torch.cat(pair) for name, pair in both.items() if pair[0] is not None})  # type: ignore[arg-type]

    def at_most(self, count: int) -> Examples:
        """Return these examples, or a uniform sample of ``count`` of them."""
        if len(self) <= count:
            return self
        return self.select(torch.randperm(len(self), generator=self.generator())[:count].sort().values)

    def weighted(self, class_weight: PerClass | None) -> Examples:
        """Return the examples with a weight for each class; "balanced" gives every class the same total."""
        if class_weight is None:
            return self
        by_class = self.task.class_weights(class_weight, self.require_targets())
        weights = torch.tensor(by_class)[self.strata] * (1 if self.weights is None else self.weights)
        return replace(self, weights=weights, validation=self.validation and self.validation.weighted(by_class))

    def with_targets(self, function: Callable[[Tensor], Tensor]) -> Examples:
        """Return the same examples, with ``function`` applied to their targets and to those of the validation rows."""
        validation = self.validation and self.validation.with_targets(function)
        return replace(self, targets=function(self.require_targets()), validation=validation)

    def hashes(self) -> Tensor:
        """Return a hash of each row, on the CPU."""
        # A list of thousands of small results would fragment the heap, and keep each chunk's memory from being reused.
        hashes = torch.empty(len(self), dtype=torch.long)
        for positions, x in self.chunks():
            hashes[positions] = hash_rows(x).cpu()
        return hashes

    def distinct(self) -> Examples:
        """Return the first of each set of rows that have the same inputs."""
        firsts = np.unique(self.hashes().numpy(), return_index=True)[1]
        return self.select(torch.from_numpy(firsts).sort().values)

    def merged(self, *, by_targets: bool) -> Examples:
        """Return one row for each set of copies, with their total weight, in an order that depends on values alone.

        A row and its copy then fit as one row of weight 2 does, and cannot predict each other in leave-one-out.
        But where inputs are discrete, new rows are copies too. Each set then gives several rows, which can.

        Args:
            by_targets: Copies must agree in their targets too. Otherwise they get their mean dense target.
        """
        data = self if self.weights is None else self.select(self.weights > 0)
        targets = data.require_targets()
        keys = data.hashes()
        labelled_keys = hash_rows(torch.stack([keys, hash_rows(targets)], 1))
        copies = keys.unique(return_inverse=True)[1]
        discrete = are_discrete(Picked(Mapped(data.source, data._by_column), data.rows), copies)
        keys = labelled_keys if by_targets else keys
        distinct, places = keys.unique(return_inverse=True)
        if discrete:
            distinct, places = divide_copies(places, labelled_keys, data.generator()).unique(return_inverse=True)
        firsts = torch.zeros_like(distinct).scatter_reduce(
            0, places, torch.arange(len(data)), "amin", include_self=False
        )
        weights = torch.ones(len(data), dtype=torch.float64) if data.weights is None else data.weights.double()
        totals = places.bincount(weights)
        merged = replace(data.select(firsts), weights=totals.float())
        if merged.groups is not None and not shared_share(merged.groups):
            merged = replace(merged, groups=None)
        if len(merged) == len(data) > SHUFFLED_ROWS:
            return merged.select(firsts.argsort())
        if by_targets or len(merged) == len(data):
            return merged
        sums = totals.new_zeros(len(merged), self.n_outputs).index_add_(
            0, places, self.task.dense(targets) * weights[:, None]
        )
        return replace(merged, targets=(sums / totals[:, None]).to(self.first.dtype))

    def _by_column(self, x: Tensor) -> Tensor:
        """Return one value for each of a table's columns, whose indicators would look independent of each other."""
        x = x.flatten(1).cpu()
        if self.column_ids is None:
            return x
        return torch.stack([hash_rows(x[:, self.column_ids == column]) for column in self.column_ids.unique()], 1)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Examples:
        """Return the same examples, seen through ``function``."""
        validation = self.validation.mapped(function) if self.validation else None
        source, encode = Mapped(self.source, function), lambda x: function(self.encode(x))
        unknown: dict[str, Any] = dict.fromkeys(_BY_FEATURE)
        return replace(self, source=source, validation=validation, encode=encode, **unknown)

    def mapped_by_feature(self, function: Callable[[Tensor], Tensor]) -> Examples:
        """Do ``mapped`` for a function that leaves each feature in its place."""
        return replace(self.mapped(function), **{name: getattr(self, name) for name in _BY_FEATURE})

    def flat(self) -> Examples:
        return self.mapped_by_feature(lambda x: x.flatten(1))

    def on_cpu(self) -> Examples:
        """Return the same examples, read to the CPU. Solves need float64, which Apple's GPUs lack."""
        return self.mapped_by_feature(lambda x: x.cpu())

    def in_memory(self, limit: int = 2**28) -> Examples:
        """Return the same examples read into one tensor, unless they hold more than ``limit`` numbers."""
        if len(self) * self.width > limit:
            return self
        features = self.first.new_empty(len(self), *self.first.shape[1:])
        for positions, chunk in self.chunks():
            features[positions] = chunk
        rows, order = self.rows.sort()
        return replace(self, source=Excerpt(rows, features, order), unlabeled=self.unlabeled[:0])

    def sample(self, count: int) -> Tensor:
        """Return the features of up to ``count`` random rows, labelled or not."""
        rows = torch.cat([self.rows, self.unlabeled])
        return self.read(rows[torch.randperm(len(rows), generator=self.generator())[:count]])

    def candidates(self) -> Tensor:
        """Return rows of the source in the order in which they stand as landmarks: stratified, then unlabelled."""
        generator = self.generator()
        order = round_robin(self.strata, generator)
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

    def apply_shared(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Do ``apply``, with each rank computing its share of the rows."""
        with torch.no_grad():
            own = [function(features).cpu() for _, features in self.chunks(sharded=True)]
        return torch.cat([chunk for share in self.world.gather(own) for chunk in share]).to(self.first.device)

    def dense_targets(self, positions: Tensor | slice = slice(None)) -> Tensor:
        """Return (n, c) targets like the features in dtype and device, with classes one-hot."""
        return self.task.dense(self.require_targets()[positions]).to(self.first)

    def dense_weights(self, positions: Tensor | slice = slice(None)) -> Tensor:
        """Return (n,) weights like the features in dtype and device."""
        weights = torch.ones(len(self.rows[positions])) if self.weights is None else self.weights[positions]
        return weights.to(self.first)

    # Users' own classes read these. The package asks ``task``, ``strata`` and ``backbone_trainable``.

    @property
    def n_classes(self) -> int | None:
        """The number of classes; None for regression."""
        return len(self.task.classes) or None

    @property
    def labels(self) -> Tensor | None:
        """Each row's class; None for regression."""
        return self.strata if self.task.classes else None

    @property
    def moving(self) -> bool:
        return self.backbone_trainable
