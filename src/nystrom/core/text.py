"""From the bytes of a file to its text, by a fixed order of encodings: statistical detectors misread short files."""

import codecs
import json
import re
import statistics
from contextlib import suppress

from nystrom.core.errors import InputError
from nystrom.core.messages import notice

_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]|\0\0")


def decode_text(data: bytes, source: str, fix: str = "Save it as UTF-8.") -> str:
    """Return UTF-8, UTF-16, UTF-32 or Windows-1252 as text. ``fix`` is the advice for a file that is none of them."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # Without a byte-order mark, UTF-16 shows in the zero halves of most of its characters.
    pairs = [data[start : start + 2] for start in range(0, len(data[:1024]) or 1, 2)]
    unmarked = [statistics.mode(map(json.detect_encoding, pairs)), "cp1252"]
    for encoding in [json.detect_encoding(data)] if data.startswith(_BYTE_ORDER_MARKS) else unmarked:
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            # Zip archives and pickles start with bytes that can pass for text.
            if data.startswith((b"PK\3\4", b"\x80")) or _is_binary(text[:4096]):
                break
            if encoding == "cp1252":
                _refuse_mixed_encodings(data, source)
                notice(f"{source} is not UTF-8, and is read as Windows-1252.")
            return text.removeprefix("\ufeff")
    raise InputError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. {fix}")


def _is_binary(sample: str) -> bool:
    """Whether over 2% are control characters, or over 10% are zeros, as in UTF-16 decoded a byte at a time."""
    return 50 * len(_CONTROL.findall(sample)) > len(sample) or 10 * sample.count("\0") > len(sample)


def _refuse_mixed_encodings(data: bytes, source: str) -> None:
    """Refuse a file that starts with UTF-8 accents, since Windows-1252 would silently turn those into other letters."""
    valid = re.split("[\udc80-\udcff]", data.decode(errors="surrogateescape"), maxsplit=1)[0]
    if not valid.isascii():
        line = valid.count("\n") + 1
        raise InputError(f"{source}, line {line}, is not in the encoding of the lines before it. Save it as UTF-8.")
