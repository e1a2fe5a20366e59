"""Which implementation of an op runs, and in what precision."""

import importlib
import importlib.util
from functools import cache, reduce
from types import ModuleType

import torch
from torch import Tensor


def is_traced() -> bool:
    """Return whether a compiler or an exporter is recording, which can see through plain torch only."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def promoted(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors in one dtype of at least single precision."""
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]


@cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def tuned(family: str, *tensors: Tensor) -> ModuleType | None:
    """Return the module of tuned kernels for these tensors, or None where the reference must run.

    The modules are imported here, on first use, because Numba and Triton are slow to import.
    """
    # The wrapped tensors of torch.func have no memory that a kernel could read.
    if is_traced() or torch._C._are_functorch_transforms_active() or not all(t.numel() for t in tensors):
        return None
    if all(tensor.is_cpu for tensor in tensors):
        return importlib.import_module(f"nystrom.ops.cpu.{family}")
    if all(tensor.is_cuda and tensor.dtype == torch.float32 for tensor in tensors) and _has_triton():
        return importlib.import_module(f"nystrom.ops.cuda.{family}")
    return None
