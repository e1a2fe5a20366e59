"""Folders of IDX files, as MNIST comes."""

import math
import re
import struct
from functools import partial
from pathlib import Path

import numpy as np

from nystrom.core.errors import InputError
from nystrom.data.formats.folders import entries
from nystrom.data.formats.raw import RawArray, SplitReaders, split_named
from nystrom.data.formats.streams import read_bytes
from nystrom.data.targets.labels import Labels

_NAME = re.compile(r"(?:(.*)[-_.])?(images|labels)[-_.]idx\d[-_.]\w+(\.gz|\.bz2|\.xz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find_idx(folder: Path) -> SplitReaders:
    """Return a reader for each split with a file such as train-images-idx3-ubyte, compressed or not."""
    found: dict[tuple[str, str], Path] = {}
    prefixes: dict[str, str] = {}
    # The order puts an unpacked file before its compressed copy.
    for entry in entries(folder):
        if (match := _NAME.fullmatch(entry.name)) and entry.is_file():
            prefix = match[1] or ""
            split = split_named(re.split(r"[-_.]", prefix)[-1]) or "train"
            if prefixes.setdefault(split, prefix) != prefix:
                raise InputError(
                    f"In {folder}, both {prefixes[split]!r} and {prefix!r} could be {split}. Move one away."
                )
            found.setdefault((match[2].lower(), split), entry)
    return {
        split: partial(_read_split, path, found.get(("labels", split)))
        for (role, split), path in found.items()
        if role == "images"
    }


def _read_split(images: Path, labels: Path | None) -> RawArray:
    return RawArray(str(images), _read_array(images), partial(_read_labels, labels) if labels else None)


def _read_labels(path: Path) -> Labels:
    return Labels.of_array(_read_array(path), str(path))


def _read_array(path: Path) -> np.ndarray:
    data = read_bytes(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _TYPES or len(data) < 4 + 4 * data[3]:
        raise InputError(f"{path} is not an IDX file. Download it again.")
    dtype, start = np.dtype(_TYPES[data[2]]), 4 + 4 * data[3]
    shape = struct.unpack(f">{data[3]}I", data[4:start])
    if len(data) != start + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} is damaged: its size does not fit its shape {shape}. Download it again.")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)
