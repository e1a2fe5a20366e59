"""The bytes and the text of a file, however it is compressed and encoded."""

import io
import re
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
    work, fix = f"Reading {path}", "Use fewer rows, or save them as an .npz, which is read from disk."
    content = io.BytesIO()
    try:
        check_memory(WORKING_COPIES * path.stat().st_size, work, fix)
        # Given no name, xopen goes by the content, so a wrong suffix does no harm.
        with xopen(io.BytesIO(path.read_bytes()), "rb", threads=0) as stream:
            while block := stream.read(BLOCK_BYTES):
                content.write(block)
                check_memory(WORKING_COPIES * content.tell(), work, fix)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # xopen's decompressors vary by platform, and their errors share no other base.
        raise InputError(f"Cannot read {path}: {reason(error)}. Check that the file is whole and readable.") from error
    return content.getvalue()


def read_text(path: Path, fix: str) -> bytes:
    """Return a text file as UTF-8 with no byte-order mark, and with line feeds. ``fix`` is for one that is no text."""
    data = decode_text(read_bytes(path), str(path), fix).encode()
    if not data or data.isspace():
        raise InputError(f"{path} is empty. {fix}")
    # Python's csv module ends lines with \r\r\n on Windows unless told otherwise, and means no empty row by it.
    return re.sub(rb"\r\r?\n|\r", b"\n", data) if b"\r" in data else data
