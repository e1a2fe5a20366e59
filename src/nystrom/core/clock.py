"""The time that a fit has left. Each stage takes a share of it, and stops early with what it has."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


def seconds_left() -> float:
    """Return the seconds until the innermost limit, which are negative once it has passed."""
    return _deadline.get() - time.perf_counter()


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Give the block so many seconds, unless an outer limit ends sooner."""
    own = math.inf if seconds is None else time.perf_counter() + seconds
    token = _deadline.set(min(own, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def share_of_time(share: float) -> AbstractContextManager[None]:
    """Give the block a share of the time that is left."""
    return time_limit(share * seconds_left())
