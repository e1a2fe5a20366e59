"""Keeping the libraries' threads out of each other's way."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import psutil
import torch

Result = TypeVar("Result")

#: How often the machine's load is checked, and how many cores other processes may take from a fit unnoticed.
WATCH_SECONDS, TOLERATED_CORES = 0.2, 0.3


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within the block, torch keeps to any CPU quota, and its waiting threads sleep while the machine is busy.

    They would otherwise spin, and beside another process each small operation would wait a time slice for its partner.
    On an idle machine they do spin, since waking a thread can take longer than such an operation.
    """
    from joblib import cpu_count

    cores, done = cpu_count(), threading.Event()
    threads = min(cores, torch.get_num_threads())
    if threads > 1:
        threading.Thread(target=_sleep_while_busy, args=(threads, cores, done), daemon=True).start()
    try:
        with _torch_threads(threads):
            yield
    finally:
        done.set()


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Give so many threads to torch's operations, in this thread and in those that start within the block."""
    with ExitStack() as stack:
        if count != (before := torch.get_num_threads()):
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(count)
        yield


def side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the jobs at once, each on its share of torch's threads. That suits operations too short to divide."""
    workers = min(len(jobs), torch.get_num_threads())
    pool = ThreadPoolExecutor(workers)
    with _torch_threads(torch.get_num_threads() // workers), one_blas_thread():
        try:
            futures = [pool.submit(copy_context().run, job) for job in jobs]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)


def _sleep_while_busy(threads: int, cores: int, done: threading.Event) -> None:
    """Keep idle OpenMP teams for as long as other processes need our cores. That changes no result.

    GNU OpenMP reads its wait policy only when torch is imported, but it stops spinning whenever it has more threads
    than there are cores.
    """
    process, all_cores, calm = psutil.Process(), os.cpu_count() or 1, threading.Event()

    def cores_of_others() -> float:
        return (psutil.cpu_percent() * all_cores - process.cpu_percent()) / 100

    calm.set()
    # Each reading covers the time since the last.
    cores_of_others()
    while not done.wait(WATCH_SECONDS):
        if cores_of_others() < cores - threads + TOLERATED_CORES:
            calm.set()
        elif calm.is_set():
            calm = threading.Event()
            for _ in range(all_cores // (threads - 1)):
                threading.Thread(target=_keep_idle_team, args=(calm,), name="idle team", daemon=True).start()
    calm.set()


def _keep_idle_team(calm: threading.Event) -> None:
    # A thread gets its own team with its first parallel operation, and keeps it until it ends.
    torch.ones(2**17)
    calm.wait()


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS to one thread. Between torch's calls its idle threads spin, and take the cores from torch's."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
