"""All dot products of two sets of rows. On some CPUs oneDNN's is twice as fast as torch's default."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nystrom.ops.dispatch import values_are_known

#: Below this many multiplications, oneDNN's set-up for a new shape costs more than it saves.
ONEDNN_MIN_PRODUCTS = 2**22
#: oneDNN gains by AVX-512, which the default leaves unused on AMD's CPUs. With AVX2 alone it is the slower.
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, z: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, z)
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), z.contiguous(), bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, z), (by_x, by_z, by_bias) = context.saved_tensors, context.needs_input_grad
        return (
            products(gradient, z.T) if by_x else None,
            products(x.T, gradient.T).T if by_z else None,
            gradient.sum(0) if by_bias else None,
        )


def suits_onednn(x: Tensor, z: Tensor) -> bool:
    """Return whether oneDNN can multiply the rows of ``x`` by those of a matrix ``z``, and is worth setting up."""
    plain = z.ndim == 2 and x.is_cpu and z.is_cpu and x.dtype == z.dtype == torch.float32
    return _ONEDNN_PAYS and plain and values_are_known() and x.numel() * len(z) >= ONEDNN_MIN_PRODUCTS


def products(x: Tensor, z: Tensor) -> Tensor:
    """Return ``x @ z.mT``."""
    return _Products.apply(x, z, None) if x.ndim == 2 and suits_onednn(x, z) else x @ z.mT


class _OneDnnLayers(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3 and suits_onednn(*args[:2]):
            x, weight, bias = args
            return _Products.apply(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], -1)
        return function(*args, **(kwargs or {}))


def fast_linear_layers(x: Tensor) -> AbstractContextManager[object]:
    """Send the linear layers of a network that is given ``x`` through oneDNN, as autocast would in bfloat16."""
    applies = values_are_known() and x.is_cpu and not torch.is_autocast_enabled("cpu")
    return _OneDnnLayers() if applies else nullcontext()


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS to one thread. Between torch's calls its idle threads spin, and take the cores from torch's."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
