"""Dense linear algebra: products by the fastest library, and factorisations in float64."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nystrom.core.errors import InputError
from nystrom.core.messages import warn
from nystrom.core.threads import one_blas_thread
from nystrom.ops.dispatch import values_are_known

#: Narrower strips of a triangle waste less work, but make less efficient products.
STRIP_ROWS = 256
#: Below this many multiplications, oneDNN's set-up for a new shape costs more than it saves.
ONEDNN_MIN_PRODUCTS = 2**22
#: From this many rows a factorisation gains more from threads than they cost afterwards.
THREADED_ROWS = 2500
#: oneDNN gains by AVX-512, which the default leaves unused on AMD's CPUs. With AVX2 alone it is the slower.
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def thin_matmul(wide: Tensor, narrow: Tensor) -> Tensor:
    """Return ``wide @ narrow`` so that the backward avoids ``wideᵀ @ few columns``, which MKL can run 50× slower."""
    return torch.nn.functional.linear(wide, narrow.T.contiguous())


def large_zeros(like: Tensor, *shape: int) -> Tensor:
    """Return zeros from NumPy, which asks Linux for huge pages. Torch's page faults can outweigh a factorisation."""
    return torch.from_numpy(np.zeros(shape, like.new_empty(0).numpy().dtype)) if like.is_cpu else like.new_zeros(shape)


def add_to_diagonal(matrix: Tensor, amount: Tensor | float) -> Tensor:
    """Return ``matrix + amount · I`` for (..., m, m)."""
    return matrix.diagonal_scatter(matrix.diagonal(dim1=-2, dim2=-1) + amount, dim1=-2, dim2=-1)


def with_jitter(gram: Tensor, precision: torch.dtype, extra: float = 0.0) -> Tensor:
    """Return ``K + (ε + extra) I`` in float64. ε is the error that ``precision`` leaves in the top eigenvalue."""
    gram = gram.double()
    # The largest absolute row sum bounds the largest eigenvalue, and is close to it for kernel matrices.
    top = gram.detach().abs().sum(-1).amax(-1, keepdim=True)
    floor = torch.where(top > 0, top * max(torch.finfo(precision).eps, 1e-12), 1.0)
    return add_to_diagonal(gram, floor + extra)


def cholesky(matrix: Tensor, least_jitter: float = 0.0) -> tuple[Tensor, float]:
    """Return the Cholesky factor of ``matrix + jitter · I``, and that jitter.

    It is zero unless the factorisation fails. Then it grows tenfold from ``least_jitter``, and the user is told.
    """
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not failed.any():
        return factor, 0.0
    # With more than the largest absolute row sum on its diagonal, any symmetric matrix is positive definite.
    top = float(matrix.detach().abs().sum(-1).max()) or 1.0
    jitter = max(least_jitter, 1e-15 * top)
    while math.isfinite(top) and jitter < 100 * top:
        factor, failed = torch.linalg.cholesky_ex(add_to_diagonal(matrix, jitter))
        if not failed.any():
            warn(
                f"A Cholesky factorisation failed, and was retried with {jitter / top:.0e} of the matrix's norm added "
                "to its diagonal. If that is not tiny, check that the kernel is positive definite."
            )
            return factor, jitter
        jitter *= 10
    raise InputError("The features are not finite. Scale the inputs down, or choose a smaller gamma or degree.")


class _InverseRoot(torch.autograd.Function):
    """Autograd through ``eigh`` divides by eigenvalue gaps; the divided differences of ``λ^(-1/2)`` do not."""

    @staticmethod
    def forward(context: Any, matrix: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        roots = values.maximum(values[..., -1:] * 1e-15).sqrt()
        context.save_for_backward(roots, vectors)
        return (vectors / roots[..., None, :]) @ vectors.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        roots, vectors = context.saved_tensors
        left, right = roots[..., :, None], roots[..., None, :]
        rotated = vectors.mT @ ((gradient + gradient.mT) / 2) @ vectors
        return vectors @ (-rotated / (left * right * (left + right))) @ vectors.mT


def inverse_root(matrix: Tensor) -> Tensor:
    """Return the symmetric ``A^(-1/2)`` of positive definite matrices (..., m, m), differentiably."""
    return _InverseRoot.apply(matrix)


def inverse_factor(factor: Tensor) -> Tensor:
    """Return ``L⁻ᵀ`` for the Cholesky factor ``L`` of ``A``: ``A^(-1/2)`` up to a rotation, at a tenth of the cost."""
    if factor.ndim == 2 and factor.is_cpu and not factor.requires_grad:
        from scipy.linalg.lapack import dtrtri

        with one_blas_thread() if len(factor) < THREADED_ROWS else nullcontext():
            return torch.from_numpy(dtrtri(factor.numpy(), lower=1)[0]).T
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return torch.linalg.solve_triangular(factor.mT, identity, upper=True)


def rank(gram: Tensor) -> int:
    """Return the numerical rank of a positive semi-definite float64 matrix, by pivoted Cholesky."""
    from scipy.linalg.lapack import dpstrf

    return int(dpstrf(gram.cpu().numpy())[2])


class GramSum:
    """Accumulates ``Σ CᵀC`` over chunks, in strips of its lower triangle: little more than half a product's work.

    SciPy's symmetric update would do less, but its threads would compete with torch's.
    """

    def __init__(self, width: int, device: torch.device) -> None:
        self._sum = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, chunk: Tensor) -> None:
        """Add one chunk's product, computed in the chunk's own precision."""
        transposed = chunk.T.contiguous()
        for start in range(0, len(transposed), STRIP_ROWS):
            stop = start + STRIP_ROWS
            self._sum[start:stop, :stop] += products(transposed[start:stop], transposed[:stop])

    def result(self) -> Tensor:
        return self._sum.tril() + self._sum.tril(-1).T


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, z: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, z)
        # oneDNN reads its second factor in either order.
        z = z if z.T.is_contiguous() else z.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), z, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, z = context.saved_tensors
        by_x, by_z, by_bias = context.needs_input_grad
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
    """Return ``x @ z.mT``. On some CPUs oneDNN is twice as fast at it as torch's default."""
    if x.ndim == z.ndim == 3 and values_are_known() and len(x) == len(z) == 1:
        return products(x[0], z[0])[None]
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
