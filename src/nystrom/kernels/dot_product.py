"""Kernels that are functions of products and norms."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from nystrom.core.errors import check_count, check_positive
from nystrom.kernels.base import Kernel, ScaledKernel
from nystrom.kernels.metrics import Metric
from nystrom.ops.linalg import products as all_products


class DotProductKernel(Kernel):
    """A kernel that needs only ``x·z``, ``‖x‖²`` and ``‖z‖²``, and so can use fast transforms."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return self.from_products(x @ z.mT, x.square().sum(-1)[..., :, None], z.square().sum(-1)[..., None, :])

    @abstractmethod
    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        """Return the kernel from (n, m) products and squared norms that broadcast against them."""


class Linear(DotProductKernel):
    """``x·z``."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return all_products(x, z)

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        return products


class Polynomial(ScaledKernel, DotProductKernel):
    """``(γ x·z + offset)^degree``, where the data's spread is the mean of ``‖x‖²``.

    Args:
        degree: The power.
        offset: The constant added to the product.
    """

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        degree: int = 3,
        offset: float = 1.0,
        metric: Metric | None = None,
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize, metric)
        check_count("degree", degree)
        check_positive("offset", offset, zero=True)
        self.degree, self.offset = degree, offset

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        return (self.gamma * products + self.offset) ** self.degree

    def spread(self, sample: Tensor) -> Tensor:
        return sample.square().sum(-1).mean()


class ArcCosine(DotProductKernel):
    """``‖x‖ ‖z‖ (sin θ + (π - θ) cos θ) / π``: order 1, the kernel of an infinitely wide ReLU layer."""

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        nonzero = (x_squares > 0) & (z_squares > 0)
        lengths = torch.where(x_squares > 0, x_squares, 1.0).sqrt() * torch.where(z_squares > 0, z_squares, 1.0).sqrt()
        # The derivative in θ vanishes at the true angle. Holding θ fixed is therefore exact to first order,
        # and avoids the infinite slope of acos where a row meets itself.
        angle = (products / lengths).detach().clamp(-1, 1).acos()
        return nonzero * (lengths * angle.sin() + (math.pi - angle) * products) / math.pi
