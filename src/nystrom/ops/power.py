"""The kernel ``exp(-(D + ε)^q)`` of squared distances ``D``."""

import math
from typing import Any

import torch
from torch import Tensor

from nystrom.ops.distances import squared_distances
from nystrom.ops.linalg import products

#: ``D^q`` has no gradient at zero, and below this a float32 distance is rounding noise.
DISTANCE_FLOOR = 1e-4
# Base 2 is used throughout, because MKL's exp2 can be three times as fast as its exp.
_LOG2E = math.log2(math.e)


def power_exponential(squares: Tensor, power: Tensor) -> Tensor:
    """Return the kernel values. ``squares`` is overwritten unless gradients are needed."""
    if squares.requires_grad or (power.requires_grad and torch.is_grad_enabled()):
        return ((squares + DISTANCE_FLOOR) ** power).neg().exp()
    return squares.add_(DISTANCE_FLOOR).log_().mul_(power * _LOG2E).exp2_().mul_(-_LOG2E).exp2_()


class _PowerGram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, power: Tensor) -> Tensor:
        squares = squared_distances(x, x).fill_diagonal_(0).add_(DISTANCE_FLOOR)
        logs = squares.log()
        powers = (logs * (power * _LOG2E)).exp2_()
        gram = (powers * -_LOG2E).exp2_()
        context.save_for_backward(x, power, squares, logs, powers, gram)
        return gram

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, power, squares, logs, powers, gram = context.saved_tensors
        slopes = (gradient * gram).mul_(powers)
        power_gradient = -torch.dot(slopes.flatten(), logs.flatten())
        slopes.div_(squares).fill_diagonal_(0)
        return -4 * power * (slopes.sum(1, keepdim=True) * x - products(slopes, x.T)), power_gradient


def power_gram(x: Tensor, power: Tensor) -> Tensor:
    """Return the kernel matrix of (n, d) rows with themselves. Its gradient must be symmetric."""
    return _PowerGram.apply(x, power)
