"""Keeping the head out of half precision and TF32, and its solves on a device that has float64.

Torch has one setting for the precision of float32 products, shared by all threads. It is overridden while any thread
computes in a head, and is the user's own at all other times.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

_BACKENDS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
#: A backward pass may run on another thread than the one that started it, so it has a name of its own.
_BACKWARD = "backward"


def _is_reduced() -> bool:
    return any(backend.fp32_precision not in ("ieee", "none") for backend in _BACKENDS)


class _Override:
    """Sets float32 products to full precision for as long as anyone holds it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holds: Counter[Hashable] = Counter()
        self._users: tuple[str, list[str]] | None = None

    @property
    def needed(self) -> bool:
        """Whether the user has allowed less than full precision."""
        with self._lock:
            return self._users is not None or _is_reduced()

    def hold(self, holder: Hashable, count: int = 1) -> None:
        with self._lock:
            self._holds[holder] += count
            if count and self._users is None and _is_reduced():
                self._begin()

    def release(self, holder: Hashable, count: int | None = None) -> int:
        """Give up ``count`` of a holder's holds, or all, and return how many it had."""
        with self._lock:
            held = self._holds.pop(holder, 0)
            if count is not None and held > count:
                self._holds[holder] = held - count
            if self._users and not self._holds.total():
                self._end(*self._users)
            return held

    def _begin(self) -> None:
        by_backend = [backend.fp32_precision for backend in _BACKENDS]
        # Torch has an overall setting and one for each backend, and refuses to report the first if they disagree.
        for backend in _BACKENDS:
            backend.fp32_precision = "ieee"
        self._users = torch.get_float32_matmul_precision(), by_backend
        torch.set_float32_matmul_precision("highest")

    def _end(self, overall: str, by_backend: list[str]) -> None:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(_BACKENDS, by_backend, strict=True):
            # A backend set to "none" reports what it inherits, and should go on inheriting.
            backend.fp32_precision = "none"
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
        self._users = None


_override = _Override()


@contextmanager
def float32_products() -> Iterator[None]:
    """Multiply float32 matrices in full precision, even if the user allowed TF32 or bfloat16 for that."""
    _override.hold(threading.get_ident())
    try:
        yield
    finally:
        _override.release(threading.get_ident(), 1)


@contextmanager
def float32_backward() -> Iterator[None]:
    """Do the same for a backward pass, until it reaches the outputs of ``with_users_precision``."""
    _override.hold(_BACKWARD)
    try:
        yield
    finally:
        _override.release(_BACKWARD)


def with_users_precision(backbone: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return ``backbone(x)``, computed and differentiated under the user's own setting even within a head's solve."""
    if torch.compiler.is_compiling() or not _override.needed:
        return backbone(x)
    held = _override.release(threading.get_ident())
    try:
        features = backbone(x)
    finally:
        _override.hold(threading.get_ident(), held)
    if features.requires_grad and features is not x:
        features.register_hook(_leave_head)
    return features


def _leave_head(gradient: Tensor) -> None:
    _override.release(_BACKWARD)


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Turn off autocast on the device of ``x``, and TF32. A compiled graph can only have the first turned off."""
    device = x.device.type
    casts = device != "meta" and torch.is_autocast_enabled(device)
    if torch.compiler.is_compiling() or not _override.needed:
        return torch.autocast(device, enabled=False) if casts else nullcontext()
    return _without_autocast(device) if casts else float32_products()


@contextmanager
def _without_autocast(device: str) -> Iterator[None]:
    with torch.autocast(device, enabled=False), float32_products():
        yield


def widened(x: Tensor) -> Tensor:
    """Return ``x`` in at least single precision."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def float64_capable(x: Tensor) -> Tensor:
    """Return ``x``, moved to the CPU if it is on an Apple GPU, which has no float64."""
    return x.cpu() if x.is_mps else x
