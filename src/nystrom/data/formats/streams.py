"""The bytes and the text of a file, however it is compressed and encoded."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from pathlib import Path

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.data.messages import notice, reason

BLOCK_BYTES = 2**24
# Parsing holds the text, its cells and their numbers at once.
WORKING_COPIES = 4

_PACKED = (".gz", ".bz2", ".xz")
_OPENERS = ((rb"\x1f\x8b", gzip.open), (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open), (rb"\xfd7zXZ", lzma.open))
# The little-endian mark of UTF-32 starts with that of UTF-16, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")


def suffix(path: Path) -> str:
    """Return the extension in lower case, looking past that of a compressor."""
    last = path.suffix.lower()
    return Path(path.stem).suffix.lower() if last in _PACKED else last


def read_bytes(path: Path) -> bytes:
    """Return a file's unpacked content, giving up as soon as it is too much for memory."""
    work, fix = f"Reading {path}", "Use fewer rows, or save them as an .npz, which is read from disk."
    try:
        check_memory(WORKING_COPIES * path.stat().st_size, work, fix)
        with path.open("rb") as file:
            start = file.peek(16)
            opener = next((opener for magic, opener in _OPENERS if re.match(magic, start)), None)
            if opener is None:
                return file.read()
            blocks = []
            with opener(file) as stream:
                while block := stream.read(BLOCK_BYTES):
                    blocks.append(block)
                    check_memory(WORKING_COPIES * BLOCK_BYTES * len(blocks), work, fix)
            return b"".join(blocks)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {reason(error)}. Check that the file is whole and readable.") from error


def read_text(path: Path, fix: str) -> bytes:
    """Return a text file as UTF-8 with no byte-order mark, and with line feeds. ``fix`` is for one that is no text."""
    data = read_bytes(path)
    if encoding := _wide_encoding(data):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError as error:
            raise InputError(f"{path} is neither whole {encoding.upper()} text nor other known data. {fix}") from error
    head = data[:4096]
    if 50 * (len(_BINARY.findall(head)) + head.count(b"\0\0")) > len(head) or head.startswith((b"PK\3\4", b"\x80")):
        raise InputError(f"{path} is not a text file, nor of another kind that nystrom reads. {fix}")
    data = data.removeprefix(codecs.BOM_UTF8)
    if not data.isascii():
        data = _as_utf8(data, path)
    if not data or data.isspace():
        raise InputError(f"{path} is empty. {fix}")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = data[:1024:2], data[1:1024:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) and 10 * others.count(0) < len(others):
            return encoding
    return None


def _as_utf8(data: bytes, path: Path) -> bytes:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{path}, line {line}, is not in the encoding of the lines before it. Save the file as UTF-8."
        if not data[: error.start].isascii():
            raise InputError(problem) from error
        try:
            data = data.decode("cp1252").encode()
        except UnicodeDecodeError:
            raise InputError(f"{path} is neither UTF-8 nor Windows-1252. Save the file as UTF-8.") from error
        notice(f"{path} is not UTF-8, and is read as Windows-1252.")
    return data
