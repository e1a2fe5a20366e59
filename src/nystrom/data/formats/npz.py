"""NumPy archives, whose large members stay on disk."""

import math
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Literal

from numpy.lib import format as npy

from nystrom.core.errors import InputError
from nystrom.core.files import cache_folder, replacing
from nystrom.core.memory import check_memory
from nystrom.core.messages import listed, notice, reason, warn
from nystrom.data.formats.raw import RawArray, SplitReaders, split_named
from nystrom.data.formats.streams import BLOCK_BYTES
from nystrom.data.rows.arrays import Array, DiskArray
from nystrom.data.targets.labels import Labels

MAX_UNPACKED_BYTES = 2**37
# Deflate packs a run of zeros 1,000 to 1, and real data far less.
MAX_RATIO = 500
MAX_LOADED_BYTES = 2**28
MIN_MAPPED_BYTES = 2**24


def find_arrays(path: Path) -> SplitReaders:
    """Return a reader for each x_train, x_val, x_test and x_unlabeled. A plain x is the training split."""
    with _opened(path) as archive:
        members = archive.infolist()
    found: dict[tuple[str, str], zipfile.ZipInfo] = {}
    others = []
    for member in members:
        role, _, rest = _name(member).lower().partition("_")
        split = split_named(rest or "train")
        if role not in ("x", "y") or split is None:
            others.append(_name(member))
        elif found.setdefault((role, split), member) is not member:
            raise InputError(f"{path} has both {_name(found[role, split])} and {_name(member)}. Keep one.")
    if not any(role == "x" for role, _ in found):
        raise InputError(
            f"{path} has no x_train or x_test, but {listed(map(_name, members)) or 'nothing'}. "
            "Save it as np.savez(path, x_train=..., y_train=...)."
        )
    if others := others + [_name(member) for (_, split), member in found.items() if ("x", split) not in found]:
        warn(f"In {path}, these arrays are not read: {listed(others)}.")
    _check_size(path, list(found.values()))
    return {
        split: partial(_read_split, path, member, found.get(("y", split)))
        for (role, split), member in found.items()
        if role == "x"
    }


def _name(member: zipfile.ZipInfo) -> str:
    return member.filename.removesuffix(".npy")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an .npz: {reason(error)}. Save it again with np.savez.") from error


def _check_size(path: Path, members: list[zipfile.ZipInfo]) -> None:
    unpacked = sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED)
    limit = min(MAX_UNPACKED_BYTES, max(MAX_LOADED_BYTES, MAX_RATIO * path.stat().st_size))
    if unpacked > limit:
        raise InputError(
            f"{path} would unpack to {unpacked / 2**30:,.1f} GiB, above the limit of {limit / 2**30:,.2f} GiB "
            "for a file of its size. Save it uncompressed, with np.savez."
        )


def _read_split(path: Path, inputs: zipfile.ZipInfo, labels: zipfile.ZipInfo | None) -> RawArray:
    read_labels = partial(_read_labels, path, labels) if labels else None
    return RawArray(f"{_name(inputs)} in {path}", _read_member(path, inputs), read_labels)


def _read_labels(path: Path, member: zipfile.ZipInfo) -> Labels:
    name = f"{_name(member)} in {path}"
    check_memory(4 * member.file_size, f"Reading {name}", "Use fewer rows.")
    array = _read_member(path, member)
    return Labels.of_array(array[:] if isinstance(array, DiskArray) else array, name)


def _read_member(path: Path, member: zipfile.ZipInfo) -> Array:
    name = f"{_name(member)} in {path}"
    stored = member.compress_type == zipfile.ZIP_STORED
    with _opened(path) as archive, archive.open(member) as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        start = stream.tell()
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which could run code. Save it with .astype(float) or .astype(str)."
            )
        if start + math.prod(shape) * dtype.itemsize != member.file_size:
            raise InputError(f"{name} is damaged: its size does not fit its shape {shape}. Save it again.")
        stream.seek(0)
        if member.file_size <= (MIN_MAPPED_BYTES if stored else MAX_LOADED_BYTES) or not shape:
            check_memory(member.file_size, f"Reading {name}", "Save it uncompressed, with np.savez.")
            return npy.read_array(stream, allow_pickle=False)
        order: Literal["C", "F"] = "F" if fortran else "C"
        if not stored:
            return DiskArray(_unpack(stream, member, name), start, dtype, shape, order)
        # Mapping bypasses zipfile, which reports damage only once it has read to the end.
        _checksum(stream)
        return DiskArray(path.absolute(), _data_offset(path, member) + start, dtype, shape, order)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """Return where a member's bytes begin: after a 30-byte header, which ends with the lengths of two more fields."""
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        return member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _unpack(stream: IO[bytes], member: zipfile.ZipInfo, name: str) -> Path:
    """Return the member's copy in the cache, making it if it is absent or damaged."""
    copy = cache_folder().absolute() / "arrays" / f"{member.CRC:08x}-{member.file_size}-{member.compress_size}.npy"
    if copy.is_file() and copy.stat().st_size == member.file_size:
        with copy.open("rb") as file:
            if _checksum(file) == member.CRC:
                return copy
    with replacing(copy) as draft, draft.open("wb") as file:
        if shutil.disk_usage(draft).free < member.file_size:
            raise InputError(
                f"{name} unpacks to {member.file_size / 2**30:,.1f} GiB, more than is free in {copy.parent}. "
                "Free some space, or set NYSTROM_CACHE to a larger disk."
            )
        notice(f"Unpacking {name} to {copy.parent}, once.")
        shutil.copyfileobj(stream, file, BLOCK_BYTES)
    return copy


def _checksum(stream: IO[bytes]) -> int:
    crc = 0
    while block := stream.read(BLOCK_BYTES):
        crc = zlib.crc32(block, crc)
    return crc
