"""Warnings that count rows or cells. A file that is read in parts gets each of them once, with its total."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nystrom.core.messages import log

Say = Callable[[Counter[Any]], None]

_totals: ContextVar[dict[str, tuple[Counter[Any], Say]] | None] = ContextVar("totals", default=None)


def tally(kind: str, counts: Mapping[Any, int], say: Say) -> None:
    """Call ``say`` with the counts: at once, or within ``summed_warnings`` at its end, with all those of this kind."""
    totals = _totals.get()
    if totals is None:
        say(Counter(counts))
    else:
        totals.setdefault(kind, (Counter(), say))[0].update(counts)


@contextmanager
def summed_warnings() -> Iterator[None]:
    """Within the block, add up the tallies, and log no message twice."""
    totals: dict[str, tuple[Counter[Any], Say]] = {}
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    token = _totals.set(totals)
    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
        _totals.reset(token)
    for counts, say in totals.values():
        say(counts)
