"""Notices, and the phrases that notices and errors share."""

import logging
from collections.abc import Iterable

MAX_LISTED = 6


def notice(message: str) -> None:
    """Tell the user of a choice that was made for them."""
    logging.getLogger("nystrom").info("%s", message)


def caution(message: str) -> None:
    """Tell the user of something that may mislead them. Unlike a notice, Python shows it unasked."""
    logging.getLogger("nystrom").warning("%s", message)


def quoted(value: object) -> str:
    """Return a value as it may stand in a one-line message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def listed(values: Iterable[object], most: int = MAX_LISTED) -> str:
    """Return the first few values, and how many more there are."""
    items = list(values)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def reason(error: BaseException) -> str:
    """Return the first line of a library's error message."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".:")[:160]
