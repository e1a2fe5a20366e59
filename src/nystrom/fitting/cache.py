"""The feature cache: a frozen backbone's outputs, computed once for each item and read memory-mapped."""

import hashlib
import json
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nystrom.backbones import Backbone
from nystrom.core.files import cache_folder, replacing
from nystrom.core.messages import notice
from nystrom.core.process_group import ProcessGroup
from nystrom.core.progress import track
from nystrom.core.sources import Picked, Source, Stacked
from nystrom.core.spec import describe
from nystrom.data import Rows
from nystrom.data.rows.base import KEY_BYTES, digest
from nystrom.examples import Examples
from nystrom.fitting.batches import Batches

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
        return torch.from_numpy(np.ascontiguousarray(self.array[index.numpy()]))


def backbone_key(backbone: Backbone, precision: str, scaling: Sequence[Tensor] = ()) -> str:
    """Return a hash of all that decides a backbone's outputs, which for a table includes the columns' ``scaling``."""
    hashed = hashlib.sha256(json.dumps([describe(backbone), precision], sort_keys=True).encode())
    for tensor in (*backbone.state_dict().values(), *scaling):
        hashed.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def images_in_batch(example: Tensor) -> int:
    """Return how many inputs like this batch of one to encode at once."""
    return max(1, min(512, PIXELS_IN_BATCH // example.numel()))


def cached_features(
    key: str, rows: Rows, encode: Callable[[Tensor], Tensor], world: ProcessGroup, *, writes: bool, workers: int = 0
) -> Source:
    """Return the features of ``rows``, encoding only the items that no file under ``key`` has.

    Every rank encodes a share, and one rank on each machine ``writes`` all of it, so no shared disk is needed.
    """
    folder, keys = cache_folder() / "features" / key[:32], rows.row_keys()
    index = _Index(folder, set(keys))
    missing = set().union(*world.gather(set(keys) - index.places.keys()))
    if missing:
        new = {each: place for place, each in enumerate(keys) if each in missing}
        notice(f"Encoding {len(new):,} new of {len(rows):,} items.")
        path = folder / f"{digest(*new).hex()}.npy"
        blocks = _encoded(rows.subset(torch.tensor(list(new.values()))), encode, world, workers)
        if writes:
            _write(path, list(new), blocks)
        else:
            deque(blocks, maxlen=0)
        world.gather(None)
        index.add(np.load(path, mmap_mode="r"))
    else:
        notice(f"Using cached features of {len(rows):,} items.")
    return Picked(Stacked(index.files), torch.tensor([index.places[each] for each in keys]))


class _Index:
    """The whole files of a folder that hold any ``wanted`` item, and each item's place in them, end to end."""

    def __init__(self, folder: Path, wanted: set[bytes]) -> None:
        self.files: list[Stored] = []
        self.places: dict[bytes, int] = {}
        for path in sorted(folder.glob("[!.]*.npy")):
            # A damaged header fails in many ways. Such a file is as good as absent.
            with suppress(Exception):
                records = np.load(path, mmap_mode="r")
                if (wanted - self.places.keys()).intersection(records["key"].tolist()) and _is_whole(path):
                    self.add(records)

    def add(self, records: np.ndarray) -> None:
        start = sum(map(len, self.files))
        self.places |= {each: start + place for place, each in enumerate(records["key"].tolist())}
        self.files.append(Stored(records["features"]))


def _encoded(rows: Rows, encode: Callable[[Tensor], Tensor], world: ProcessGroup, workers: int) -> Iterator[np.ndarray]:
    data = Examples(rows, torch.arange(len(rows)), world=world)
    batches = Batches(data, images_in_batch(data.first), encoded=False, workers=workers)
    for _, batch in zip(track(range(len(batches)), "Encoding"), batches, strict=True):
        mine = encode(batch.inputs).float().cpu().numpy() if len(batch.inputs) else None
        yield from (block for block in world.gather(mine) if block is not None)


def _write(path: Path, keys: list[bytes], blocks: Iterator[np.ndarray]) -> None:
    """Write a .npy file of keys and features, and its CRC-32. Plain writes report a full disk; mapped ones crash."""
    remaining = iter(keys)
    for draft in path.parent.glob(".*.partial.npy"):
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - DAY:
                draft.unlink()
    with replacing(path) as draft, draft.open("wb+") as file:
        for block in blocks:
            records = np.empty(len(block), [("key", f"V{KEY_BYTES}"), ("features", block.dtype, block.shape[1:])])
            records["key"], records["features"] = list(islice(remaining, len(block))), block
            if not file.tell():
                header = {"descr": records.dtype.descr, "fortran_order": False, "shape": (len(keys),)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(records.tobytes())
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
