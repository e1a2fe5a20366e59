"""Tuned kernels as differentiable functions. ``kernels`` is a module of ``nystrom.ops.cpu`` or ``nystrom.ops.cuda``."""

from types import ModuleType
from typing import Any

from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from nystrom.ops.reference import Metric, Transform


class Distances(Function):
    """``(b, n, d), (b, m, d) -> (b, n, m)``. The backward pass computes the terms again, so none is stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, z: Tensor, metric: Metric, kernels: ModuleType) -> Tensor:
        ctx.save_for_backward(x, z)
        ctx.metric, ctx.kernels = metric, kernels
        return kernels.forward(metric, x, z)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.kernels.backward(ctx.metric, upstream, *ctx.saved_tensors, *ctx.needs_input_grad[:2]), None, None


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
