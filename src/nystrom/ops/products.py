"""All dot products of two sets of rows. On some CPUs oneDNN's is twice as fast as torch's default."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from nystrom.ops.dispatch import values_are_known

#: Below this many multiplications, oneDNN's set-up for a new shape costs more than it saves.
ONEDNN_MIN_PRODUCTS = 2**22
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, z: Tensor) -> Tensor:
        context.save_for_backward(x, z)
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), z.contiguous(), None, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, z), (by_x, by_z) = context.saved_tensors, context.needs_input_grad
        return products(gradient, z.T) if by_x else None, products(x.T, gradient.T).T if by_z else None


def products(x: Tensor, z: Tensor) -> Tensor:
    """Return ``x @ z.mT``."""
    plain = x.ndim == z.ndim == 2 and x.is_cpu and z.is_cpu and x.dtype == z.dtype == torch.float32
    if _HAS_ONEDNN and plain and values_are_known() and x.numel() * len(z) >= ONEDNN_MIN_PRODUCTS:
        return _Products.apply(x, z)
    return x @ z.mT


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS to one thread. Between torch's calls its idle threads spin, and take the cores from torch's."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
