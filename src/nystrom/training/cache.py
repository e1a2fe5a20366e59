"""The feature cache: a frozen backbone's outputs, computed once and read memory-mapped."""

import hashlib
import json
import logging
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nystrom.backbones import Backbone
from nystrom.core.files import cache_folder, replacing
from nystrom.core.process_group import ProcessGroup
from nystrom.core.progress import track
from nystrom.core.spec import describe
from nystrom.data import Rows
from nystrom.examples import Examples
from nystrom.training.batches import Batches

log = logging.getLogger("nystrom")

PIXELS_IN_BATCH = 2**21
CHECKSUM_BYTES = 4
DAY = 24 * 3600


@dataclass(frozen=True)
class Stored:
    """A memory-mapped array as a source of rows."""

    array: np.ndarray

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(self.array[index.numpy()]))


def backbone_key(backbone: Backbone, precision: str, scaling: Sequence[Tensor] = ()) -> str:
    """Return a hash of all that decides a backbone's outputs, which for a table includes the columns' ``scaling``."""
    digest = hashlib.sha256(json.dumps([describe(backbone), precision], sort_keys=True).encode())
    for tensor in (*backbone.state_dict().values(), *scaling):
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def images_in_batch(example: Tensor) -> int:
    """Return how many inputs like this batch of one to encode at once."""
    return max(1, min(512, PIXELS_IN_BATCH // example.numel()))


def cached_features(
    key: str, rows: Rows, encode: Callable[[Tensor], Tensor], world: ProcessGroup, *, writes: bool, workers: int = 0
) -> Stored:
    """Return the features of ``rows``, encoding them unless a whole entry is there.

    Every rank encodes a share, and one rank on each machine ``writes`` all of it, so no shared disk is needed.
    """
    name = hashlib.sha256((key + rows.fingerprint()).encode()).hexdigest()[:32]
    path = cache_folder() / "features" / f"{name}.npy"
    if all(world.gather(_is_whole(path))):
        log.info("Using cached features of %s images.", f"{len(rows):,}")
    else:
        log.info("Encoding %s images.", f"{len(rows):,}")
        blocks = _encoded(rows, encode, world, workers)
        if writes:
            _write(path, len(rows), blocks)
        else:
            for _ in blocks:
                pass
        world.gather(None)
    return Stored(np.load(path, mmap_mode="r"))


def _encoded(rows: Rows, encode: Callable[[Tensor], Tensor], world: ProcessGroup, workers: int) -> Iterator[np.ndarray]:
    data = Examples(rows, torch.arange(len(rows)), world=world)
    batches = Batches(data, images_in_batch(data.first), encoded=False, workers=workers)
    for _, batch in zip(track(range(len(batches)), "Encoding"), batches, strict=True):
        mine = encode(batch.inputs).float().cpu().numpy() if len(batch.inputs) else None
        yield from (block for block in world.gather(mine) if block is not None)


def _write(path: Path, count: int, blocks: Iterator[np.ndarray]) -> None:
    """Write a .npy file followed by its CRC-32. Plain writes report a full disk; a mapped file would crash."""
    for draft in path.parent.glob(".*.partial.npy"):
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - DAY:
                draft.unlink()
    with replacing(path) as draft, draft.open("wb+") as file:
        for block in blocks:
            if not file.tell():
                header = {"descr": block.dtype.str, "fortran_order": False, "shape": (count, *block.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(block.tobytes())
        file.flush()
        file.write(_checksum(draft, file.tell()))


def _checksum(path: Path, size: int) -> bytes:
    value = 0
    with path.open("rb") as file:
        for start in range(0, size, 2**22):
            value = zlib.crc32(file.read(min(2**22, size - start)), value)
    return value.to_bytes(CHECKSUM_BYTES, "little")


def _is_whole(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            size = file.seek(-CHECKSUM_BYTES, 2)
            return size > 0 and file.read() == _checksum(path, size)
    except OSError:
        return False
