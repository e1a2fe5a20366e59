"""Refusing work that cannot fit in memory, and turning a failed allocation into a line that says what was too large."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nystrom.core.errors import InputError

#: torch reports a failed allocation as a RuntimeError, in the words of the device or library.
_TORCH_WORDS = re.compile(r"DefaultCPUAllocator|out of memory|_ALLOC_FAILED|std::bad_alloc")
_SIZE = re.compile(r"(?:allocate|alloc of size) ([\d.]+) ?([KMGTPE]iB)?")
_UNITS = (None, "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")

_DATA = "the data", "Use fewer rows or columns, or smaller images."
_BACKBONE = "the backbone and its batch", "Lower --data.batch_size or the image size, or use a smaller backbone."
_HEAD = "the head's landmarks and matrices", "Use fewer landmarks, as --config head/compact does, or fewer columns."
_STEP = "the weights and gradients of a training step", "Use fewer landmarks or columns, or lower --data.batch_size."
#: What each part of the package allocates, and how to make that smaller.
_WORK = {
    "core.checkpoints": ("the checkpoint", "Use a machine with more memory."),
    **dict.fromkeys(["data", "model.network.fit_scaling"], _DATA),
    **dict.fromkeys(["backbones", "fitting.cache"], _BACKBONE),
    **dict.fromkeys(["landmarks", "kernels", "solvers", "features", "heads", "inference"], _HEAD),
    "few_labels": ("the graph of the unlabelled rows", "Use fewer of them, or --model.use_unlabeled false."),
    **dict.fromkeys(["training.module.optimizer_step", "training.callbacks"], _STEP),
}
_UNKNOWN = "the data and the model", "Use fewer rows, columns or landmarks, or a smaller --data.batch_size."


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


def is_large(size: float) -> bool:
    """Whether so many bytes are better kept on disk: over 2 GiB, or a quarter of the limit."""
    return size > 2**26 and size > min(2**31, memory_limit() / 4)


def check_memory(needed: float, work: str, fix: str) -> None:
    """Refuse ``work`` if its ``needed`` bytes exceed the limit."""
    # Looking the limit up takes longer than small work does.
    if needed > 2**26 and needed > (limit := memory_limit()):
        raise InputError(
            f"{work} needs about {needed / 2**30:.1f} GiB, but the limit is {limit / 2**30:.1f} GiB. {fix}"
        )


class OutOfMemory(InputError):
    """An allocation has failed."""


@contextmanager
def memory_errors_explained() -> Iterator[None]:
    """Raise ``OutOfMemory`` for a failed allocation, also for one that a reader has blamed on its file."""
    try:
        yield
    except OutOfMemory:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not _is_failed_allocation(cause):
            cause = cause.__cause__
        if cause is None:
            raise
        work, fix = _work(cause)
        kind = "GPU memory" if re.search("CUDA|CUBLAS|CUDNN|MPS", str(cause)) else "memory"
        raise OutOfMemory(f"Ran out of {kind} for {work}{_request(str(cause))}. {fix}") from error


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return bool(_TORCH_WORDS.search(str(error)))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _work(error: BaseException) -> tuple[str, str]:
    """Return the entry of ``_WORK`` for the innermost function in the traceback that has one."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}."
        for part, work in _WORK.items():
            if function.startswith(f"nystrom.{part}."):
                return work
    return _UNKNOWN


def _request(message: str) -> str:
    """Return the size, and the shape, of the array that the library's message names."""
    if not (size := _SIZE.search(message)):
        return ""
    mebibytes = float(size[1]) * 1024 ** _UNITS.index(size[2]) / 2**20
    amount = f"{mebibytes / 1024:,.1f} GiB" if mebibytes >= 1024 else f"{mebibytes:,.1f} MiB"
    shape = re.search(r"shape \([\d, ]+\)", message)
    return f": another {amount} did not fit" + (f", for an array of {shape[0]}" if shape else "")
