"""Unnormalised Hadamard and Haar transforms of the last dimension, in at least single precision."""

from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from nystrom.core.errors import InputError, check_choice
from nystrom.core.precision import full_precision
from nystrom.ops import reference
from nystrom.ops.dispatch import is_traced, promoted, tuned
from nystrom.ops.reference import Transform

# The tuned kernels start at this width. Below it one dense product is as fast.
_NARROWEST = 64


class Transformed(Function):
    """``(n, D) -> (n, D)``. A linear map's gradient is its transpose, so it has derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, transform: Transform, transposed: bool, kernels: ModuleType) -> Tensor:
        ctx.transpose = transform, not transposed, kernels
        return kernels.transform(transform, x, transposed)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return Transformed.apply(upstream, *ctx.transpose), None, None, None


class SeededProducts(Function):
    """``(n, d), (g, D) -> (n, g * rows)``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, seeds: Tensor, transform: Transform, rows: int, kernels: ModuleType) -> Tensor:
        ctx.save_for_backward(x, seeds)
        ctx.transform, ctx.kernels = transform, kernels
        return kernels.seeded_forward(transform, x, seeds, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.kernels.seeded_backward(ctx.transform, upstream, *ctx.saved_tensors, *ctx.needs_input_grad[:2])
        return *grads, None, None, None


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


def transform_matrix(transform: Transform, width: int, *, rows: int | None = None) -> Tensor:
    """Return the dense ``H`` for which the transform of ``x`` is ``x @ H.T``, or only its first ``rows``."""
    _check(transform, width)
    return reference.matrix(transform, width, torch.float32, None, rows)


@cache
def _small_matrix(transform: Transform, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    # A matrix that was first made during inference could not take part in training later.
    with torch.inference_mode(False):
        return reference.matrix(transform, width, dtype, device)


def _tuned_kernels(width: int, *tensors: Tensor) -> ModuleType | None:
    if width < _NARROWEST:
        return None
    kernels = tuned("transforms", *tensors)
    return kernels if kernels and width <= kernels.WIDEST else None


def _apply(transform: Transform, x: Tensor) -> Tensor:
    width = x.shape[-1]
    _check(transform, width)
    (x,) = promoted(x)
    if kernels := _tuned_kernels(width, x):
        return Transformed.apply(x.reshape(-1, width), transform, False, kernels).view(x.shape)
    with full_precision(x):
        if width < _NARROWEST and not is_traced():
            return x @ _small_matrix(transform, width, x.dtype, x.device).T
        return reference.TRANSFORMS[transform](x)


def hadamard(x: Tensor) -> Tensor:
    """Return ``H x`` along the last dimension, where ``H_2d = [H_d, H_d; H_d, -H_d]`` (Sylvester's order)."""
    return _apply("hadamard", x)


def haar(x: Tensor) -> Tensor:
    """Return ``H x`` along the last dimension, where ``H_2d = [H_d ⊗ (1, 1); I_d ⊗ (1, -1)]``."""
    return _apply("haar", x)


def seeded_products(x: Tensor, seeds: Tensor, transform: Transform, rows: int) -> Tensor:
    """Return the first ``rows`` entries of ``H (seed ⊙ x)`` for each seed: ``(n, d), (g, D) -> (n, g * rows)``."""
    width = seeds.shape[-1]
    _check(transform, width)
    if x.ndim != 2 or seeds.ndim != 2 or x.shape[1] > width or not 1 <= rows <= width:
        raise InputError(
            f"Cannot take {rows} products of rows {tuple(x.shape)} with seeds {tuple(seeds.shape)}. "
            "Give (n, d) and (g, D), with d and the number of products from 1 to D."
        )
    x, seeds = promoted(x, seeds)
    if kernels := _tuned_kernels(width, x, seeds):
        return SeededProducts.apply(x, seeds, transform, rows, kernels)
    with full_precision(x):
        if width < _NARROWEST and not is_traced():
            landmarks = _small_matrix(transform, width, x.dtype, x.device)[:rows] * seeds.unsqueeze(1)
            return x @ landmarks.flatten(0, 1)[:, : x.shape[1]].T
        return reference.seeded_products(x, seeds, transform, rows)
