"""Unnormalised Hadamard and Haar transforms of the last dimension, in at least single precision."""

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice
from nystrom.ops import reference
from nystrom.ops.dispatch import full_precision, widened
from nystrom.ops.reference import Transform


def next_power_of_two(width: int) -> int:
    """Return the smallest power of two that is at least ``width``."""
    return 1 << max(int(width) - 1, 0).bit_length()


def _check(transform: Transform, width: int) -> None:
    check_choice("transform", transform, reference.TRANSFORMS)
    if width != (padded := next_power_of_two(width)):
        raise InputError(
            f"The {transform} transform needs a width that is a power of two, but got {width}. "
            f"Pad with zeros to {padded}."
        )


def transform_matrix(
    transform: Transform, width: int, *, dtype: torch.dtype = torch.float32, device: torch.device | str | None = None
) -> Tensor:
    """Return the dense ``H`` for which the transform of ``x`` is ``x @ H.T``."""
    _check(transform, width)
    return reference.matrix(transform, width, dtype, device)


def _apply(transform: Transform, x: Tensor) -> Tensor:
    _check(transform, x.shape[-1])
    with full_precision(x):
        return reference.TRANSFORMS[transform](*widened(x))


def hadamard(x: Tensor) -> Tensor:
    """Return ``H x`` along the last dimension, where ``H_2d = [H_d, H_d; H_d, -H_d]`` (Sylvester's order)."""
    return _apply("hadamard", x)


def haar(x: Tensor) -> Tensor:
    """Return ``H x`` along the last dimension, where ``H_2d = [H_d ⊗ (1, 1); I_d ⊗ (1, -1)]``."""
    return _apply("haar", x)


def seeded_products(x: Tensor, seeds: Tensor, transform: Transform, rows: int) -> Tensor:
    """Return the first ``rows`` entries of ``H (seed ⊙ x)`` for each seed: ``(n, d), (g, D) -> (n, g * rows)``."""
    _check(transform, seeds.shape[-1])
    x, seeds = widened(x, seeds)
    with full_precision(x):
        return reference.seeded_products(x, seeds, transform, rows)
