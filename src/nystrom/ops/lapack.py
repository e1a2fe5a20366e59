"""SciPy's LAPACK through ctypes. SciPy's own wrappers hold the GIL, and so would stop every other thread."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_PREFIXES = {torch.float32: "s", torch.float64: "d"}


@cache
def _routine(name: str) -> Callable[..., None]:
    from scipy import LowLevelCallable
    from scipy.linalg import cython_lapack

    found = LowLevelCallable.from_cython(cython_lapack, name)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(address_of(found.function, found.signature.encode()))


def in_place(name: str, matrix: Tensor, *flags: bytes) -> int:
    """Run "potrf" or "trtri" on a square matrix in column-major order. Return LAPACK's ``info``, which is 0 if well."""
    assert matrix.is_cpu and matrix.T.is_contiguous()
    size, info = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    _routine(_PREFIXES[matrix.dtype] + name)(*flags, size, ctypes.c_void_p(matrix.data_ptr()), size, ctypes.byref(info))
    return info.value
