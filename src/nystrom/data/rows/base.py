"""Inputs that are read by index."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from nystrom.core.inputs import Block, ImageFormat
from nystrom.core.sources import Stacked

KEY_BYTES = 16

Item = TypeVar("Item")


class Rows(ABC):
    """The inputs of a split. They can be pickled, and so sent to loader workers."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: Tensor) -> Tensor:
        """Return the rows at ``index`` as a new tensor of shape (n, *shape)."""

    @abstractmethod
    def subset(self, index: Tensor) -> Rows:
        """Return the rows at ``index``, with their ids, and without reading them."""

    @abstractmethod
    def row_keys(self) -> list[bytes]:
        """Return for each row a digest of all that decides what is read, which holds in every process."""

    @property
    def ids(self) -> Sequence[str]:
        """Each row's zero-based number in its file, or its path relative to ``--data.path``."""
        return list(map(str, range(len(self))))

    @property
    def row_numbers(self) -> np.ndarray | None:
        """The ids as an array, if they are row numbers."""
        return None

    @property
    def numbered(self) -> bool:
        """Whether the ids are row numbers, which those of another file would repeat."""
        return False

    @property
    def lazy(self) -> bool:
        """Whether reading is slow enough to be worth loader workers."""
        return True

    def named(self, names: Sequence[str]) -> Rows:
        """Return all the rows of a table under other ids."""
        return JoinedRows([self], names, torch.arange(len(self)))

    def comparable(self) -> Rows:
        """Return the rows without whatever the model ignores, so that copies are identical."""
        return self

    def blocks(self) -> Sequence[Rows]:
        """Return the rows of the plain columns, and then of each block."""
        return [self]

    def with_image_format(self, image: ImageFormat) -> Rows:
        """Return the same images in another format."""
        raise NotImplementedError

    def with_blocks(self, blocks: Sequence[Block]) -> Rows:
        """Return the same rows with their texts and images in the blocks' formats."""
        raise NotImplementedError

    def typed(self) -> Sequence[str]:
        """Return rows of text as they were typed."""
        raise NotImplementedError

    def hashes(self) -> np.ndarray:
        """Return an int64 for each row, equal for identical rows. The values hold only within this process."""
        return np.fromiter(map(hash, self.row_keys()), np.int64, len(self))

    def fingerprint(self) -> str:
        """Return a hash of the contents and the image format. Checkpoints and studies store it."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        hasher = hashlib.sha256()
        for piece in self._contents():
            hasher.update(piece)
        return hasher.hexdigest()

    def _contents(self) -> Iterable[bytes]:
        return self.row_keys()


def digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:KEY_BYTES]


def positions(index: Tensor) -> np.ndarray:
    return (index.nonzero()[:, 0] if index.dtype == torch.bool else index.long()).cpu().numpy()


def take(items: Sequence[Item], index: Tensor) -> list[Item]:
    return [items[position] for position in positions(index).tolist()]


@dataclass(frozen=True, eq=False)
class JoinedRows(Rows):
    """The ``chosen`` rows of several sources put end to end."""

    parts: Sequence[Rows]
    names: Sequence[str]
    chosen: Tensor

    @classmethod
    def of(cls, *parts: Rows) -> Rows:
        names = [name for part in parts for name in part.ids]
        return cls(parts, names, torch.arange(len(names)))

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: Tensor) -> Tensor:
        return Stacked(self.parts)[self.chosen[index.cpu()]]

    @cached_property
    def ids(self) -> Sequence[str]:
        return take(self.names, self.chosen)

    @property
    def lazy(self) -> bool:
        return any(part.lazy for part in self.parts)

    def subset(self, index: Tensor) -> Rows:
        return replace(self, chosen=self.chosen[index.cpu()])

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, parts=[part.with_image_format(image) for part in self.parts])

    def with_blocks(self, blocks: Sequence[Block]) -> Rows:
        return replace(self, parts=[part.with_blocks(blocks) for part in self.parts])

    def blocks(self) -> Sequence[Rows]:
        return [replace(self, parts=parts) for parts in zip(*(part.blocks() for part in self.parts), strict=True)]

    def typed(self) -> Sequence[str]:
        return take([text for part in self.parts for text in part.typed()], self.chosen)

    def row_keys(self) -> list[bytes]:
        return take([key for part in self.parts for key in part.row_keys()], self.chosen)

    def hashes(self) -> np.ndarray:
        return np.concatenate([part.hashes() for part in self.parts])[self.chosen.numpy()]

    def _contents(self) -> Iterable[bytes]:
        yield from (part.fingerprint().encode() for part in self.parts)
        yield self.chosen.numpy().tobytes()
