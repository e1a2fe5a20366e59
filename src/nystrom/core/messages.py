"""Notices and warnings, and the phrases that they share with errors."""

import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_LISTED = 6
PERCENTAGES = frozenset(("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "calibration_error", "recall"))
#: A user's quoted text, which stays as it is, or else a flag with any value that follows it.
_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")|--(?P<section>data|model|trainer)\.(?P<name>\w+)"""
    r"(?: (?:(?P<literal>true|false|\d[\d.]*\b)|(?P<word>balanced|classification|regression|multilabel"
    r"|poisson|gamma|tweedie|squared_error)))?"
)
_TEXT_BACKBONE = re.compile(r"--config backbone/text --model\.backbone\.name (\S*\w)")
#: The packages whose frames may stand between a user's line and a warning of ours.
_IN_BETWEEN = ("nystrom.", "contextlib", "torch.", "lightning.")
_IN_AUTHORITY = re.compile(r"(://[^:/@\s]*:)\S*@")
_IN_QUERY = re.compile(r"((?:password|pwd|secret|token)=)[^&\s'\"]+", re.IGNORECASE)

log = logging.getLogger("nystrom")
# Without a handler Python would print a warning twice: once from the log, and once from ``warnings``.
log.addHandler(logging.NullHandler())
_speaks = ContextVar("speaks", default=True)


class NystromWarning(UserWarning):
    """Something that can mean a wrong answer, such as a column that was left out or rows far outside training."""


def notice(message: str) -> None:
    """Tell the user of a harmless choice that was made for them. Python shows it only with ``verbose``."""
    if _speaks.get():
        log.info("%s", message)


def warn(message: str) -> None:
    """Tell the user of something that can mean a wrong answer. The command prints the log, and Python warns."""
    if _speaks.get() and log.isEnabledFor(logging.WARNING):
        log.warning("%s", message)
        warnings.warn(in_python_terms(message), NystromWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """Return the ``stacklevel`` at which ``warn`` blames the user's own line."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_IN_BETWEEN):
        frame = frame.f_back
        depth += 1
    return depth


def in_python_terms(message: str) -> str:
    """Return a message with the arguments of ``nystrom.fit`` in place of the command's flags."""

    def as_argument(found: re.Match[str]) -> str:
        if not found["name"]:
            return found[0]
        if found["section"] == "trainer":
            return f"`trainer['{found['name']}']`{found[0].partition(found['name'])[2]}"
        name = {"path": "data"}.get(found["name"], found["name"])
        if found["word"]:
            return f"`{name}={found['word']!r}`"
        return f"`{name}={found['literal'].capitalize()}`" if found["literal"] else f"`{name}`"

    message = _TEXT_BACKBONE.sub(r"`backbone=nystrom.backbones.Text('\1')`", message)
    return _QUOTED_OR_FLAG.sub(as_argument, message)


@contextmanager
def hushed() -> Iterator[None]:
    """Within the block, drop our notices and warnings. Other threads keep theirs."""
    token = _speaks.set(False)
    try:
        yield
    finally:
        _speaks.reset(token)


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    """Within the block, drop all but errors from the named loggers."""
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def shown(metric: str, value: float) -> str:
    """Return a metric, such as "test/accuracy", as people read it."""
    if PERCENTAGES & set(metric.split("/")[:2]):
        return f"{value:.2%}"
    return f"{value:,.0f}" if float(value).is_integer() or abs(value) >= 1e4 else f"{value:.4g}"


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


def redact(text: str) -> str:
    """Return ``text`` with the password of every URL in it replaced by stars."""
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***@", text))
