"""Keeping the libraries' threads out of each other's way."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import torch


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within the block, torch keeps to any CPU quota, and its waiting threads sleep.

    They would otherwise spin, and beside another process each small operation would wait a time slice for its partner.
    GNU OpenMP reads its wait policy only when torch is imported, but it stops spinning whenever it has more threads
    than there are cores. So idle teams are kept for the block. That changes no result.
    """
    with ExitStack() as stack:
        if (threads := torch.get_num_threads()) > 1 and (allowed := _allowed_cores()) < threads:
            stack.callback(torch.set_num_threads, threads)
            torch.set_num_threads(threads := allowed)
        done = threading.Event()
        stack.callback(done.set)
        for _ in range((os.cpu_count() or 1) // (threads - 1) if threads > 1 else 0):
            threading.Thread(target=_keep_idle_team, args=(done,), daemon=True).start()
        yield


def _allowed_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def _keep_idle_team(done: threading.Event) -> None:
    # A thread gets its own team with its first parallel operation, and keeps it until it ends.
    torch.ones(2**17)
    done.wait()


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS to one thread. Between torch's calls its idle threads spin, and take the cores from torch's."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
