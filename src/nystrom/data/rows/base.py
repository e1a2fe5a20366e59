"""Inputs that are read by index: from an array, from image files, or from several of those."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import Block, ImageFormat
from nystrom.core.messages import reason
from nystrom.core.progress import track
from nystrom.core.sources import Stacked
from nystrom.data.rows.arrays import Array, chunk_slices
from nystrom.data.rows.images import convert_pixels, load_images

KEY_BYTES = 16


class Rows(ABC):
    """The inputs of a split. They can be pickled, and so sent to loader workers."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: Tensor) -> Tensor:
        """Return the rows at ``index`` as a new float32 tensor of shape (n, *shape)."""

    @property
    @abstractmethod
    def ids(self) -> Sequence[str]:
        """Each row's zero-based place in its file, or its path relative to ``--data.path``."""

    @property
    def numbered(self) -> bool:
        """Whether the ids are places in a file, which those of another file would repeat."""
        return False

    @property
    def lazy(self) -> bool:
        """Whether reading is slow enough to be worth loader workers."""
        return False

    @abstractmethod
    def subset(self, index: Tensor) -> Rows:
        """Return the rows at ``index``, with their ids, and without reading them."""

    def with_image_format(self, image: ImageFormat) -> Rows:
        """Return the same images in another format."""
        raise NotImplementedError

    def comparable(self) -> Rows:
        """Return the rows without whatever the model ignores, so that copies are identical."""
        return self

    @abstractmethod
    def hashes(self) -> np.ndarray:
        """Return an int64 for each row, equal for identical rows. The values hold only within this process."""

    def with_blocks(self, blocks: Sequence[Block]) -> Rows:
        """Return the same rows with their texts and images in the blocks' formats."""
        raise NotImplementedError

    def blocks(self) -> Sequence[Rows]:
        """Return the rows of the plain columns, and then of each block."""
        return [self]

    def named(self, names: Sequence[str]) -> Rows:
        """Return all the rows of a table under other ids."""
        raise NotImplementedError

    def typed(self) -> Sequence[str]:
        """Return rows of text as they were typed."""
        raise NotImplementedError

    def row_keys(self) -> list[bytes]:
        """Return for each row a digest of all that decides what is read, which holds in every process."""
        chunks = (self[torch.arange(len(self))[span]] for span in chunk_slices(len(self), self[torch.arange(1)].shape))
        return [digest(repr(row.shape).encode(), row.tobytes()) for chunk in chunks for row in chunk.numpy()]

    def fingerprint(self) -> str:
        """Return a hash of the contents and the image format. Names, places and dates have no part in it."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256()
        for piece in self._contents():
            digest.update(piece)
        return digest.hexdigest()

    @abstractmethod
    def _contents(self) -> Iterator[bytes]:
        """Yield all that decides what is read."""


def digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:KEY_BYTES]


def _hash_rows(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        # Zero and NaN each have several bit patterns.
        values = np.where(np.isnan(values), np.nan, values + 0)
    flat = np.ascontiguousarray(values).reshape(len(values), -1)
    return np.fromiter(map(hash, flat.view(f"V{flat[0].nbytes}")[:, 0].tolist()), np.int64, len(flat))


def positions(index: Tensor) -> np.ndarray:
    return (index.nonzero()[:, 0] if index.dtype == torch.bool else index.long()).cpu().numpy()


@dataclass(frozen=True, eq=False)
class ArrayRows(Rows):
    """The ``chosen`` rows of an array, which are images if they have a format.

    Attributes:
        places: Where each row of the array stands in its file, if rows of the file may have been left out.
        names: The id of each row of the array, if a column gives them.
        ignored: The columns that have no say, such as running numbers.
    """

    array: Array
    chosen: np.ndarray
    image: ImageFormat | None = None
    places: np.ndarray | None = None
    names: Sequence[str] | None = None
    ignored: Sequence[int] = ()
    dtype: torch.dtype = torch.float32

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: Tensor) -> Tensor:
        values = self.array[self.chosen[positions(index)]]
        if self.image:
            return convert_pixels(values, self.image)
        # torch takes neither extended precision nor the other byte order.
        native = np.float64 if values.dtype.itemsize > 8 else values.dtype.newbyteorder("=")
        return torch.from_numpy(np.ascontiguousarray(values, native)).to(self.dtype)

    @cached_property
    def ids(self) -> Sequence[str]:
        if self.names is not None:
            return [self.names[place] for place in self.chosen.tolist()]
        return list(map(str, (self.chosen if self.places is None else self.places[self.chosen]).tolist()))

    @property
    def numbered(self) -> bool:
        return self.names is None

    def subset(self, index: Tensor) -> Rows:
        return replace(self, chosen=self.chosen[positions(index)])

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, image=image)

    def comparable(self) -> Rows:
        if not self.ignored:
            return self
        array = np.array(self.array)
        array[:, list(self.ignored)] = 0
        return replace(self, array=array)

    def named(self, names: Sequence[str]) -> Rows:
        return replace(self, names=names)

    def row_keys(self) -> list[bytes]:
        # The stored values serve, since resizing an image costs far more than hashing it.
        form = repr((self.array.dtype.str, self.array.shape[1:], self.image)).encode()
        spans = chunk_slices(len(self), self.array.shape[1:])
        return [digest(form, row.tobytes()) for span in spans for row in self.array[self.chosen[span]]]

    def hashes(self) -> np.ndarray:
        spans = chunk_slices(len(self), self.array.shape[1:])
        return np.concatenate([_hash_rows(self.array[self.chosen[span]]) for span in spans])

    def _contents(self) -> Iterator[bytes]:
        yield repr((self.array.dtype.str, len(self), self.array.shape[1:], self.image)).encode()
        for span in chunk_slices(len(self), self.array.shape[1:]):
            yield self.array[self.chosen[span]].tobytes()


@dataclass(frozen=True, eq=False)
class ImageRows(Rows):
    """Image files under ``root``, decoded when asked for. Subsets share ``digests``, so a file is hashed once.

    An empty name, from an empty cell of a table, stands for a white image.
    """

    root: Path
    names: Sequence[str]
    image: ImageFormat
    digests: dict[str, bytes] = field(default_factory=lambda: {"": b""}, repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Tensor) -> Tensor:
        names = [self.names[place] for place in positions(index)]
        return load_images([self.root / name if name else Image.new("L", (1, 1), 255) for name in names], self.image)

    @property
    def ids(self) -> Sequence[str]:
        return self.names

    @property
    def lazy(self) -> bool:
        return True

    def subset(self, index: Tensor) -> Rows:
        return replace(self, names=[self.names[place] for place in positions(index)])

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, image=image)

    def hashes(self) -> np.ndarray:
        return np.fromiter(map(hash, self._file_digests()), np.int64, len(self))

    def row_keys(self) -> list[bytes]:
        return [digest(repr(self.image).encode(), each) for each in self._file_digests()]

    def _contents(self) -> Iterator[bytes]:
        yield repr(self.image).encode()
        yield from self._file_digests()

    def _file_digests(self) -> Iterator[bytes]:
        for name in track(self.names, "Checking images"):
            if name not in self.digests:
                path = self.root / name
                try:
                    with path.open("rb") as file:
                        self.digests[name] = hashlib.file_digest(file, "sha256").digest()
                except OSError as error:
                    raise InputError(f"Cannot read the image {path}: {reason(error)}. Replace or remove it.") from error
            yield self.digests[name]


@dataclass(frozen=True, eq=False)
class GivenImages(Rows):
    """Pillow images or their paths, each after its place in the caller's list."""

    items: Sequence[tuple[int, Any]]
    image: ImageFormat

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Tensor) -> Tensor:
        given = [self.items[place][1] for place in positions(index)]
        return load_images([item if isinstance(item, Image.Image) else Path(item) for item in given], self.image)

    @property
    def ids(self) -> Sequence[str]:
        return [str(place if isinstance(item, Image.Image) else item) for place, item in self.items]

    def subset(self, index: Tensor) -> Rows:
        return replace(self, items=[self.items[place] for place in positions(index)])

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, image=image)

    def hashes(self) -> np.ndarray:
        return np.fromiter(map(hash, self._contents()), np.int64, len(self))

    def _contents(self) -> Iterator[bytes]:
        return (self[place].numpy().tobytes() for place in torch.arange(len(self))[:, None])


@dataclass(frozen=True, eq=False)
class JoinedRows(Rows):
    """The ``chosen`` rows of several sources put end to end."""

    parts: Sequence[Rows]
    names: Sequence[str]
    chosen: Tensor

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, index: Tensor) -> Tensor:
        return Stacked(self.parts)[self.chosen[index.cpu()]]

    @cached_property
    def ids(self) -> Sequence[str]:
        return [self.names[place] for place in self.chosen.tolist()]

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
        texts = [text for part in self.parts for text in part.typed()]
        return [texts[place] for place in self.chosen.tolist()]

    def row_keys(self) -> list[bytes]:
        keys = [key for part in self.parts for key in part.row_keys()]
        return [keys[place] for place in self.chosen.tolist()]

    def hashes(self) -> np.ndarray:
        return np.concatenate([part.hashes() for part in self.parts])[self.chosen.numpy()]

    def _contents(self) -> Iterator[bytes]:
        yield from (part.fingerprint().encode() for part in self.parts)
        yield self.chosen.numpy().tobytes()


def join_unlabeled(unlabeled: Rows, from_train: Rows) -> Rows:
    """Return both as one."""
    names = [*unlabeled.ids, *from_train.ids]
    return JoinedRows([unlabeled, from_train], names, torch.arange(len(names)))
