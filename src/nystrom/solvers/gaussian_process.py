"""The solves of a Gaussian process: kernel ridge regression in which every row has a noise of its own."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.threads import one_blas_thread
from nystrom.ops import lapack
from nystrom.ops.linalg import THREADED_ROWS, large_zeros, products

#: The share by which the diagonal is raised, so that a float32 factorisation succeeds. A failure multiplies it by 10.
JITTER = 1e-4


def _inverse_root(gram: Tensor, noise: Tensor) -> Tensor:
    """Return the triangular ``R`` with ``Rᵀ R = (gram + diag(noise))⁻¹``. It reads ``gram``'s upper triangle."""
    for retry in range(4):
        system = large_zeros(gram, *gram.shape).copy_(gram)
        system.diagonal().mul_(1 + JITTER * 10**retry).add_(noise)
        if (root := _invert_in_place(system)) is not None:
            return root
    raise InputError("The kernel matrix is not positive definite. Choose another kernel, or scale the inputs down.")


def _invert_in_place(system: Tensor) -> Tensor | None:
    if system.is_cpu:
        # LAPACK inverts a triangle in a third of the work of a triangular solve, and needs no copy.
        with one_blas_thread() if len(system) < THREADED_ROWS else nullcontext():
            failed = lapack.in_place("potrf", system.T, b"L") or lapack.in_place("trtri", system.T, b"L", b"N")
        return None if failed else system.triu_().T
    factor, failed = torch.linalg.cholesky_ex(system.mT)
    return None if failed else torch.linalg.solve_triangular(factor, torch.eye(len(factor)).to(factor), upper=False)


def solve_exactly(gram: Tensor, noise: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the dual weights, and each row's leave-one-out mean and variance, the latter without its noise."""
    root = _inverse_root(gram, noise)
    duals = root.T @ (root @ targets)
    precisions = root.square_().sum(0)
    return duals, targets - duals / precisions[:, None], (1 / precisions - noise).clamp(min=0)


class _MarginalLikelihoodTerms(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gram: Tensor, noise: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        size = gram.shape[-1]
        pairs = zip(gram.view(-1, size, size), noise.view(-1, size), strict=True)
        roots = torch.stack([_inverse_root(*pair).T for pair in pairs]).view(gram.shape)
        inverse = products(roots, roots)
        duals = inverse @ targets
        context.save_for_backward(inverse, duals)
        return duals, inverse.diagonal(0, -2, -1).clone(), -2 * roots.diagonal(0, -2, -1).log().sum()

    @staticmethod
    def backward(
        context: Any, by_duals: Tensor, by_diagonal: Tensor, by_log_det: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        inverse, duals = context.saved_tensors
        pulled = inverse @ by_duals
        gradient = torch.cat([pulled, duals], -1).mul_(-0.5) @ torch.cat([duals, pulled], -1).mT
        gradient.addcmul_(inverse, by_log_det)
        if by_diagonal.any():
            gradient -= products(inverse * by_diagonal[..., None, :], inverse)
        return gradient, gradient.diagonal(0, -2, -1).clone(), None


def marginal_likelihood_terms(gram: Tensor, noise: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return ``A⁻¹ targets``, ``diag(A⁻¹)`` and ``log det A`` for ``A = gram + diag(noise)``, with their gradients.

    Leading dimensions are batches, whose log determinants are summed.
    """
    return _MarginalLikelihoodTerms.apply(gram, noise, targets)
