"""Which implementation of an op runs, and in what precision."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, reduce
from types import ModuleType

import torch
from torch import Tensor

from nystrom.core.messages import warn

_compiles = ContextVar("compiles", default=True)


def is_traced() -> bool:
    """Return whether a compiler or an exporter is recording, which can see through plain torch only."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def values_are_known() -> bool:
    """Return whether code may read a tensor's values, which neither a tracer nor ``torch.func`` allows."""
    return not (is_traced() or torch._C._are_functorch_transforms_active())


def promoted(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors in one dtype of at least single precision."""
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]


@cache
def _has_triton() -> bool:
    """Return whether Triton can launch a kernel here. Being installed is not enough: it needs a C compiler too."""
    if importlib.util.find_spec("triton") is None:
        return False
    try:
        row = torch.ones(1, 1, 1, device="cuda")
        importlib.import_module("nystrom.ops.cuda.distances").forward("manhattan", row, row)
    except Exception as error:
        # A missing compiler, missing headers and an unsupported GPU each raise an error of another type.
        cause = " ".join(str(error).split())[:200]
        warn(f"Triton cannot run here, so slower plain torch takes its place. It said: {cause}")
        return False
    return True


@contextmanager
def without_compiling() -> Iterator[None]:
    """Within the block, run the references. A kernel takes seconds to compile, which little work never repays."""
    token = _compiles.set(False)
    try:
        yield
    finally:
        _compiles.reset(token)


def tuned(family: str, *tensors: Tensor) -> ModuleType | None:
    """Return the module of tuned kernels for these tensors, or None where the reference must run.

    The modules are imported here, on first use, because Numba and Triton are slow to import.
    """
    if not values_are_known() or not _compiles.get() or not all(tensor.numel() for tensor in tensors):
        return None
    if all(tensor.is_cpu for tensor in tensors):
        return importlib.import_module(f"nystrom.ops.cpu.{family}")
    if all(tensor.is_cuda and tensor.dtype == torch.float32 for tensor in tensors) and _has_triton():
        return importlib.import_module(f"nystrom.ops.cuda.{family}")
    return None
