"""Dense linear algebra on kernel matrices, always in float64 where conditioning matters."""

from typing import Any

import torch
from torch import Tensor


def thin_matmul(wide: Tensor, narrow: Tensor) -> Tensor:
    """Return ``wide @ narrow`` so that the backward avoids ``wideᵀ @ few columns``, which MKL can run 50× slower."""
    return torch.nn.functional.linear(wide, narrow.T.contiguous())


def with_jitter(gram: Tensor, precision: torch.dtype) -> Tensor:
    """Return ``K + εI`` in float64, with ε at the rounding error that ``precision`` leaves in the top eigenvalue."""
    gram = gram.double()
    # The largest absolute row sum bounds the largest eigenvalue, and is close to it for kernel matrices.
    top = gram.detach().abs().sum(-1).amax(-1, keepdim=True)
    floor = torch.where(top > 0, top * max(torch.finfo(precision).eps, 1e-12), 1.0)
    return gram.diagonal_scatter(gram.diagonal(dim1=-2, dim2=-1) + floor, dim1=-2, dim2=-1)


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


def inverse_factor(matrix: Tensor) -> Tensor:
    """Return the triangular ``W`` with ``W Wᵀ = A⁻¹``: ``A^(-1/2)`` up to a rotation, at a tenth of the cost."""
    factor = torch.linalg.cholesky(matrix)
    if factor.ndim == 2 and factor.is_cpu and not factor.requires_grad:
        from scipy.linalg.lapack import dtrtri

        return torch.from_numpy(dtrtri(factor.numpy(), lower=1, overwrite_c=1)[0]).T
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_triangular(factor.mT, identity, upper=True)


class GramSum:
    """Accumulates ``Σ CᵀC`` over chunks by symmetric rank-k updates, half the work of a product."""

    def __init__(self, width: int, device: torch.device) -> None:
        self._sum = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, chunk: Tensor) -> None:
        """Add one chunk's product, computed in the chunk's own precision."""
        if not chunk.is_cpu:
            self._sum += chunk.T @ chunk
            return
        from scipy.linalg.blas import dsyrk, ssyrk

        # BLAS is column-major, so transposed views pass without a copy; it fills our lower triangle.
        columns = chunk.contiguous().numpy().T
        if chunk.dtype == torch.float64:
            dsyrk(1.0, columns, beta=1.0, c=self._sum.numpy().T, overwrite_c=1)
        else:
            total = self._sum.numpy()
            total += ssyrk(1.0, columns).T

    def result(self) -> Tensor:
        return self._sum.tril() + self._sum.tril(-1).T
