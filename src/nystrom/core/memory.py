"""Refusing work that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from nystrom.core.errors import InputError


def memory_limit() -> int:
    """Return the bytes that this process may use: the machine's, or less under a container or ``ulimit -v``."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap > 0:
            limits.append(max(cap - process.memory_info().vms, 0))
    return min(limits)


def check_memory(needed: float, work: str, fix: str) -> None:
    """Refuse ``work`` if its ``needed`` bytes exceed the limit."""
    if needed > 2**26 and needed > (limit := memory_limit()):
        raise InputError(
            f"{work} needs about {needed / 2**30:.1f} GiB, but the limit is {limit / 2**30:.1f} GiB. {fix}"
        )
