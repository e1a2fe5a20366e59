"""From the bytes of a file to its text."""

import codecs
import json
import logging
import re
import statistics

from nystrom.core.errors import InputError

_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252")
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_SAMPLED_CHARACTERS = 4096
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]|\0\0")
# Zip archives and pickles, whose first bytes can pass for text.
_BINARY_STARTS = (b"PK\3\4", b"\x80")


def decode_text(data: bytes, source: str, fix: str = "Save it as UTF-8.") -> str:
    """Return UTF-8, UTF-16, UTF-32 or Windows-1252 as text without a byte-order mark, and refuse anything else.

    Args:
        data: The whole file.
        source: What messages call it.
        fix: The advice for a file that is no text.
    """
    from bs4.dammit import UnicodeDammit

    if data in _EMPTY:
        return ""
    # The order is fixed, because statistical detectors misread short files. Latin-1 decodes any bytes, so the library
    # never goes on to guess.
    decoded = UnicodeDammit(data, user_encodings=[_unmarked_unicode(data), "cp1252", "latin-1"])
    text, encoding = decoded.unicode_markup or "", codecs.lookup(decoded.original_encoding or "latin-1").name
    if encoding not in _ENCODINGS or data.startswith(_BINARY_STARTS) or _is_binary(text[:_SAMPLED_CHARACTERS]):
        raise InputError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. {fix}")
    if encoding == "cp1252":
        _refuse_mixed_encodings(data.removeprefix(codecs.BOM_UTF8), source)
        logging.getLogger("nystrom").info("%s is not UTF-8, and is read as Windows-1252.", source)
    return text.removeprefix("\ufeff")


def _unmarked_unicode(data: bytes) -> str:
    """Return UTF-16 if most of the first byte pairs have the zero half of an ASCII character, and otherwise UTF-8."""
    return statistics.mode(json.detect_encoding(data[start : start + 2]) for start in range(0, len(data[:1024]), 2))


def _is_binary(sample: str) -> bool:
    """Whether over 2% are control characters, or over 10% are zeros, as in UTF-16 decoded a byte at a time."""
    return 50 * len(_CONTROL.findall(sample)) > len(sample) or 10 * sample.count("\0") > len(sample)


def _refuse_mixed_encodings(data: bytes, source: str) -> None:
    """Refuse a file that starts with UTF-8 accents, since Windows-1252 would silently turn those into other letters."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if not data[: error.start].isascii():
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{source}, line {line}, is not in the encoding of the lines before it. Save the file as UTF-8."
            ) from error
