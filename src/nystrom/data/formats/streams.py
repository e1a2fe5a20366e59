"""The bytes and the text of a file, however it is compressed and encoded."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from xopen import xopen

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import reason
from nystrom.core.text import decode_text

BLOCK_BYTES = 2**24
# Parsing holds the text, its cells and their numbers at once.
WORKING_COPIES = 4

_COMPRESSED = (".gz", ".bz2", ".xz")


def suffix(path: Path) -> str:
    """Return the extension in lower case, looking past that of a compressor."""
    last = path.suffix.lower()
    return Path(path.stem).suffix.lower() if last in _COMPRESSED else last


def read_bytes(path: Path) -> bytes:
    """Return a file's unpacked content, giving up as soon as it is too much for memory."""
    work, fix = f"Reading {path}", "Use fewer rows, or save them as Parquet or as an .npz, which are read from disk."
    content = io.BytesIO()
    for block in _read_blocks(path, BLOCK_BYTES):
        content.write(block)
        check_memory(WORKING_COPIES * max(content.tell(), path.stat().st_size), work, fix)
    return content.getvalue()


def _read_blocks(path: Path, size: int) -> Iterator[bytes]:
    try:
        # Given no name, xopen goes by the content, so a wrong suffix does no harm.
        with (
            path.open("rb") as named,
            open(named.fileno(), "rb", closefd=False) as file,
            xopen(file, "rb", threads=0) as stream,
        ):
            while block := stream.read(size):
                yield block
    except MemoryError:
        raise
    except Exception as error:  # xopen's decompressors vary by platform, and their errors share no other base.
        raise InputError(f"Cannot read {path}: {reason(error)}. Check that the file is whole and readable.") from error


def read_text(path: Path, fix: str) -> bytes:
    """Return a text file as UTF-8 with no byte-order mark, and with line feeds. ``fix`` is for one that is no text."""
    data = _as_utf8(read_bytes(path), path, fix)
    if not data or data.isspace():
        raise InputError(f"{path} is empty. {fix}")
    return data


def read_lines_in_blocks(path: Path, size: int, fix: str) -> Iterator[bytes]:
    """Yield what ``read_text`` returns, in blocks of whole lines of about ``size`` bytes."""
    blocks = _read_blocks(path, size)
    rest = next(blocks, b"")
    # UTF-16 has zero bytes, and cannot be cut at the byte of a line feed.
    if len(rest) < size or b"\0" in rest:
        yield read_text(path, fix)
        return
    for block in blocks:
        lines, feed, rest = rest.rpartition(b"\n")
        rest += block
        if feed:
            yield _as_utf8(lines + feed, path, fix)
    yield _as_utf8(rest, path, fix)


def _as_utf8(content: bytes, path: Path, fix: str) -> bytes:
    data = decode_text(content, str(path), fix).encode()
    # Python's csv module ends lines with \r\r\n on Windows unless told otherwise, and means no empty row by it.
    return re.sub(rb"\r\r?\n|\r", b"\n", data) if b"\r" in data else data
