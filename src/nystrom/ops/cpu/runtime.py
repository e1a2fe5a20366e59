"""Compiling kernels, and running them on torch's number of threads.

Numba's own threading layers each fail somewhere: OpenMP aborts in a forked DataLoader worker, and the work queue
aborts under two Python threads. Serial kernels that release the GIL, on a plain pool, are safe in both.
"""

import math
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn.functional import pad

# Kernels allocate nothing, so they can do without the reference counts of Numba's runtime.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# About 100 µs of arithmetic: waking a thread for less is a loss.
_OPERATIONS_PER_THREAD = 2**20
_CACHE_LINE = 64


@cache
def _fingerprint(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return f"{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba notices a change to the function's own file only, and would keep stale copies of the routines it calls.
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename).parent)
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        # Neither the package's folder nor the user's cache folder can be written.
        return numba.njit(**_OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is stored with them, and the missing wrapper saves time."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a routine into each of its callers, so that its vectors stay in registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="nystrom")


if hasattr(os, "register_at_fork"):
    # A child inherits the pool without its threads, and would wait for them forever.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[int, int], Any], tasks: int, operations: int) -> list[Any]:
    """Return ``work(start, stop)`` for each thread's range of ``tasks``, which cost ``operations`` in all."""
    threads = min(torch.get_num_threads(), tasks, operations // _OPERATIONS_PER_THREAD)
    if threads <= 1:
        return [work(0, tasks)]
    edges = [tasks * thread // threads for thread in range(threads + 1)]
    others = [_pool().submit(work, edges[thread], edges[thread + 1]) for thread in range(1, threads)]
    return [work(0, edges[1]), *(future.result() for future in others)]


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an empty array that starts on a cache line.

    NumPy asks Linux for huge pages and torch does not. For a large result the page faults outweigh the arithmetic.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    result = allocate(shape, dtype)
    result.fill(0)
    return result


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a contiguous array of the tensor's values, without a copy where it can."""
    return tensor.detach().contiguous().numpy()


def padded(tensor: Tensor, rows: int, columns: int = 1) -> Tensor:
    """Return ``tensor`` with zeros that make its last two sizes multiples of ``rows`` and ``columns``."""
    padding = (0, -tensor.shape[-1] % columns, 0, -tensor.shape[-2] % rows)
    return pad(tensor, padding) if any(padding) else tensor
