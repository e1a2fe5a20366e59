"""Distances between all pairs of rows: ``(..., n, d), (..., m, d) -> (..., n, m)``.

Batch dimensions broadcast. Sums are kept, and returned, in at least single precision, also under autocast.
"""

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.ops import reference
from nystrom.ops.dispatch import full_precision, is_traced, widened


def _check_shapes(x: Tensor, z: Tensor) -> None:
    if x.ndim < 2 or z.ndim < 2 or x.shape[-1] != z.shape[-1]:
        raise InputError(
            f"Cannot compare rows of shapes {tuple(x.shape)} and {tuple(z.shape)}. "
            "Give (..., n, d) and (..., m, d), with the same d."
        )


def check_non_negative(least: float) -> None:
    """Refuse input to chi2 whose smallest value is ``least``, if that is negative."""
    if least < 0:
        raise InputError(
            f"The chi2 kernel needs non-negative features, but found {least:.4g}. "
            "Cut the backbone after a ReLU, rescale the features to start at 0, or use the Gaussian kernel."
        )


def squared_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``‖x - z‖²`` for all pairs."""
    _check_shapes(x, z)
    x, z = widened(x, z)
    # Far from the origin the expanded square cancels to noise. Distances do not depend on the centre.
    centre = z.detach().mean(-2, keepdim=True)
    x, z = x - centre, z - centre
    with full_precision(x):
        x_norms, z_norms = (x * x).sum(-1, keepdim=True), (z * z).sum(-1, keepdim=True)
        # With the norms as two more columns, the product is the only pass over the result besides the clamp.
        left = torch.cat([x, x_norms, torch.ones_like(x_norms)], -1)
        right = torch.cat([-2 * z, torch.ones_like(z_norms), z_norms], -1)
        return (left @ right.mT).relu_()


def manhattan_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``Σ |x - z|`` for all pairs."""
    _check_shapes(x, z)
    return reference.manhattan(*widened(x, z))


def chi2_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ``Σ (x - z)² / (x + z)`` for all pairs of non-negative rows, with 0/0 = 0.

    >>> chi2_distances(torch.tensor([[1.0, 0.0]]), torch.tensor([[3.0, 0.0], [0.0, 2.0]]))
    tensor([[1., 3.]])
    """
    _check_shapes(x, z)
    x, z = widened(x, z)
    if not is_traced() and x.numel() and z.numel():
        check_non_negative(float(torch.minimum(x.detach().amin(), z.detach().amin())))
    return reference.chi2(x, z)
