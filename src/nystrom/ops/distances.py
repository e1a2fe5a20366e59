"""Distances between all pairs of rows: ``(..., n, d), (..., m, d) -> (..., n, m)``.

Batch dimensions broadcast. Sums are kept, and returned, in at least single precision, also under autocast.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from nystrom.core.errors import InputError
from nystrom.core.precision import full_precision
from nystrom.ops import reference
from nystrom.ops.dispatch import is_traced, promoted, tuned
from nystrom.ops.linalg import products
from nystrom.ops.reference import Distance

# Up to this width, summing squares directly beats a batch of thin matrix products.
_NARROW = 8
# Skipping zeros pays below this fraction of other values, and for products of at least this size.
_SPARSE = 0.25
_LARGE = 2**28
# Up to this γ‖z‖², the expanded square leaves a kernel value within about 1e-4, or 1e-9 in float64.
_LARGEST_EXPANDED_TERM = {torch.float32: 2.0**8, torch.float64: 2.0**20}


class Distances(Function):
    """``(b, n, d), (b, m, d) -> (b, n, m)``. The backward pass computes the terms again, so none is stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, z: Tensor, distance: Distance, kernels: ModuleType) -> Tensor:
        ctx.save_for_backward(x, z)
        ctx.distance, ctx.kernels = distance, kernels
        return kernels.forward(distance, x, z)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.kernels.backward(ctx.distance, upstream, *ctx.saved_tensors, *ctx.needs_input_grad[:2]), None, None


def _check_shapes(x: Tensor, z: Tensor) -> None:
    if x.ndim < 2 or z.ndim < 2 or x.shape[-1] != z.shape[-1]:
        raise InputError(
            f"Cannot compare rows of shapes {tuple(x.shape)} and {tuple(z.shape)}. "
            "Give (..., n, d) and (..., m, d), with the same d."
        )


def _check_non_negative(x: Tensor, z: Tensor) -> None:
    least = float(torch.minimum(x.detach().amin(), z.detach().amin()))
    if least < 0:
        raise InputError(
            f"The chi2 kernel needs non-negative features, but found {least:.4g}. "
            "Cut the backbone after a ReLU, rescale the features to start at 0, or use the Gaussian kernel."
        )


def _skips_zeros(x: Tensor, z: Tensor) -> bool:
    """Whether the rows are mostly zero, and near enough to the origin that nothing needs centring."""
    learns = torch.is_grad_enabled() and (x.requires_grad or z.requires_grad)
    if is_traced() or learns or not (x.is_cpu and x.ndim == z.ndim == 2 and x.dtype == torch.float32):
        return False
    if len(x) * z.numel() < _LARGE or min(len(x), len(z)) < 128 or tuned("distances", x, z) is None:
        return False
    rows = x[:: len(x) // 32]
    return bool(rows.count_nonzero() < _SPARSE * rows.numel() and rows.square().mean() < 4 * rows.var(0).mean())


def _distances(distance: Distance, x: Tensor, z: Tensor) -> Tensor:
    """Return the distance as a sum over each pair's differences."""
    _check_shapes(x, z)
    x, z = promoted(x, z)
    if distance == "chi2" and not is_traced() and x.numel() and z.numel():
        _check_non_negative(x, z)
    kernels = tuned("distances", x, z)
    if kernels is None:
        with full_precision(x):
            return reference.DISTANCES[distance](x, z)
    batch = torch.broadcast_shapes(x.shape[:-2], z.shape[:-2]) if x.shape[:-2] != z.shape[:-2] else x.shape[:-2]
    x, z = (rows.expand(*batch, -1, -1).reshape(-1, *rows.shape[-2:]) for rows in (x, z))
    return Distances.apply(x, z, distance, kernels).view(*batch, x.shape[1], z.shape[1])


def expansion_cancels(squares: Tensor, gamma: float) -> bool:
    """Return whether ``exp(-γ (‖x‖² - 2 x·z + ‖z‖²))`` is inaccurate near some landmark, given each ``‖z‖²``.

    The exponent's rounding error is about ``ε γ ‖z‖²``. Rows that are far from every landmark get 0 either way.
    """
    return squares.numel() > 0 and gamma * squares.max().item() > _LARGEST_EXPANDED_TERM[squares.dtype]


def exact_squared_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``Σ (x - z)²`` for all pairs, which is accurate however far apart groups of rows lie."""
    return _distances("squared", x, z)


def _expanded_squared(x: Tensor, z: Tensor, z_squares: Tensor) -> Tensor:
    """Return ``‖x‖² - 2 x·z + ‖z‖²`` by one matrix product, given ``‖z‖²`` as a column."""
    x_squares = (x * x).sum(-1, keepdim=True)
    if not is_traced() and x.shape[-1] > z.shape[-2]:
        return products(x, -2 * z).add_(x_squares).add_(z_squares.mT).relu_()
    # The result is larger than x. With the norms as two more columns, only the clamp passes over it again.
    left = torch.cat([x, x_squares, torch.ones_like(x_squares)], -1)
    right = torch.cat([-2 * z, torch.ones_like(z_squares), z_squares], -1)
    return products(left, right).relu_()


def squared_distances(x: Tensor, z: Tensor, gamma: float | None = None) -> Tensor:
    """Return ``‖x - z‖²`` for all pairs, by a matrix product unless that is too inaccurate for ``exp(-gamma · )``."""
    _check_shapes(x, z)
    x, z = promoted(x, z)
    if x.ndim > 2 and x.shape[-1] <= _NARROW and tuned("distances", x, z):
        return exact_squared_distances(x, z)
    if _skips_zeros(x, z) and (gamma is None or not expansion_cancels(z.norm(dim=1).square(), gamma)):
        from nystrom.ops.cpu import sparse

        return sparse.squared(x, z)
    # Far from the origin the expanded square cancels to noise. Distances do not depend on the centre.
    centre = z.detach().mean(-2, keepdim=True)
    centred = z - centre
    squares = (centred * centred).sum(-1, keepdim=True)
    if gamma is not None and expansion_cancels(squares, gamma):
        return exact_squared_distances(x, z)
    with full_precision(x):
        return _expanded_squared(x - centre, centred, squares)


def manhattan_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``Σ |x - z|`` for all pairs."""
    return _distances("manhattan", x, z)


def chi2_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``Σ (x - z)² / (x + z)`` for all pairs of non-negative rows, with 0/0 = 0.

    >>> chi2_distances(torch.tensor([[1.0, 0.0]]), torch.tensor([[3.0, 0.0], [0.0, 2.0]]))
    tensor([[1., 3.]])
    """
    return _distances("chi2", x, z)
