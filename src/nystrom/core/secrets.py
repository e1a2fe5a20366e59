"""Keeping passwords out of logs and messages."""

import re

_IN_AUTHORITY = re.compile(r"(://[^:/@\s]*:)\S*@")
_IN_QUERY = re.compile(r"((?:password|pwd|secret|token)=)[^&\s'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    """Return ``text`` with the password of every URL in it replaced by stars."""
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***@", text))
