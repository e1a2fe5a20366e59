"""Kernels: ``(..., n, d), (..., m, d) -> (..., n, m)``."""

import math
from abc import ABC, abstractmethod
from typing import Literal, Self

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_count, check_positive
from nystrom.core.examples import Examples
from nystrom.core.precision import full_precision, widened
from nystrom.core.slots import SlotModule
from nystrom.core.sphere import Sphere, suits_sphere
from nystrom.ops.distances import chi2_distances, manhattan_distances, squared_distances

__all__ = ["ArcCosine", "Chi2", "Gaussian", "Kernel", "Laplacian", "Linear", "Polynomial"]

SAMPLE_ROWS = 512


class Kernel(SlotModule, ABC):
    """A similarity between rows.

    Args:
        normalize: Centre the rows and scale them to unit length first (chi2 only scales). None lets the data decide.
    """

    positive_definite = True
    nonnegative_inputs = False

    def __init__(self, normalize: bool | None = False) -> None:
        super().__init__()
        self.normalize = normalize
        self.sphere = Sphere()

    def initialize(self, data: Examples | Tensor) -> Self:
        """Take the origin and the bandwidth from a sample of the rows."""
        data = Examples.of(data)
        self.adapt(data.sample(SAMPLE_ROWS).flatten(1), guess=suits_sphere(data.width, data.n_classes, data.moving))
        return self

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        """Adapt to a (..., n, d) sample; ``guess`` stands in for ``normalize=None``."""
        active = guess if self.normalize is None else self.normalize
        self.sphere.place(sample, active=active, center=not self.nonnegative_inputs)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        with full_precision(x):
            return self.evaluate(self.sphere(widened(x)), self.sphere(widened(z)))

    @abstractmethod
    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        """Return the kernel matrix of rows that are already normalised."""


class DotProductKernel(Kernel):
    """A kernel that needs only ``x·z``, ``‖x‖²`` and ``‖z‖²``, and so can use fast transforms."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return self.from_products(x @ z.mT, x.square().sum(-1)[..., :, None], z.square().sum(-1)[..., None, :])

    @abstractmethod
    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        """Return the kernel from (n, m) products and squared norms that broadcast against them."""


class ScaledKernel(Kernel):
    """A kernel with a bandwidth ``γ``.

    Args:
        gamma: The bandwidth itself. Left out, it is ``scale`` over the data's own spread.
        scale: The bandwidth relative to the data. Left out, a closed-form head searches for it, and others use 1.
        learn_gamma: Train the bandwidth by gradient.
        normalize: Centre the rows and scale them to unit length first (chi2 only scales). None lets the data decide.
    """

    log_gamma: Tensor

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
    ) -> None:
        super().__init__(normalize)
        check_positive("gamma", gamma)
        check_positive("scale", scale)
        if gamma is not None and scale is not None:
            raise InputError(f"gamma is {gamma} and scale is {scale}, but each sets the bandwidth. Give only one.")
        self.given_gamma, self.scale = gamma, scale
        self.slot("log_gamma", learned=learn_gamma)
        if gamma is not None:
            self.fill("log_gamma", torch.tensor(math.log(gamma)))

    @property
    def gamma(self) -> Tensor:
        if not self.log_gamma.numel():
            raise RuntimeError(f"{type(self).__name__} has no bandwidth yet. Give gamma, or call initialize(features).")
        return self.log_gamma.exp()

    @property
    def searchable(self) -> bool:
        return self.given_gamma is None and self.scale is None

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        super().adapt(sample, guess=guess)
        gamma = self.given_gamma
        if gamma is None:
            spread = float(self.spread(self.sphere(sample)))
            gamma = (self.scale or 1.0) / (spread if spread > 0 else 1.0)
        self.fill("log_gamma", sample.new_tensor(math.log(gamma)))

    @abstractmethod
    def spread(self, sample: Tensor) -> Tensor:
        """Return the typical size of what ``γ`` multiplies."""


class DistanceKernel(ScaledKernel):
    """``exp(-γ D(x, z))``."""

    @abstractmethod
    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        """Return ``D``."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return (self.distances(x, z) * -self.gamma).exp_()

    def with_bandwidths(self, x: Tensor, z: Tensor, log_factors: Tensor) -> Tensor:
        """Return the kernel matrix with ``γ`` multiplied by one factor for each row of ``z``."""
        return (self.distances(self.sphere(x), self.sphere(z)) * -(self.log_gamma + log_factors).exp()).exp_()

    def spread(self, sample: Tensor) -> Tensor:
        return _mean_over_pairs(self.distances(sample, sample))


def _mean_over_pairs(distances: Tensor) -> Tensor:
    count = distances.shape[-1]
    return distances.mean() * count / max(count - 1, 1)


class Linear(DotProductKernel):
    """``x·z``."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return x @ z.mT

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
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize)
        check_count("degree", degree)
        check_positive("offset", offset, zero=True)
        self.degree, self.offset = degree, offset

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        return (self.gamma * products + self.offset) ** self.degree

    def spread(self, sample: Tensor) -> Tensor:
        return sample.square().sum(-1).mean()


class Gaussian(DistanceKernel, DotProductKernel):
    """``exp(-γ ‖x - z‖²)``.

    Args:
        spread: What ``γ`` is the inverse of: the mean squared distance between rows, or, as Giffon et al. have it,
            the mean distance.
    """

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        spread: Literal["squared_distance", "distance"] = "squared_distance",
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize)
        check_choice("spread", spread, ["squared_distance", "distance"])
        self._power = 1.0 if spread == "squared_distance" else 0.5

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        return squared_distances(x, z)

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        return ((2 * products - x_squares - z_squares).clamp(max=0) * self.gamma).exp_()

    def spread(self, sample: Tensor) -> Tensor:
        return _mean_over_pairs(self.distances(sample, sample) ** self._power)


class Laplacian(DistanceKernel):
    """``exp(-γ ‖x - z‖₁)``."""

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        return manhattan_distances(x, z)


class ArcCosine(DotProductKernel):
    """``‖x‖ ‖z‖ (sin θ + (π - θ) cos θ) / π``: order 1, the kernel of an infinitely wide ReLU layer."""

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        nonzero = (x_squares > 0) & (z_squares > 0)
        lengths = torch.where(x_squares > 0, x_squares, 1.0).sqrt() * torch.where(z_squares > 0, z_squares, 1.0).sqrt()
        # The derivative in θ vanishes at the true angle. Holding θ fixed is therefore exact to first order,
        # and avoids the infinite slope of acos where a row meets itself.
        angle = (products / lengths).detach().clamp(-1, 1).acos()
        return nonzero * (lengths * angle.sin() + (math.pi - angle) * products) / math.pi


class Chi2(DistanceKernel):
    """Kernels on non-negative rows, from ``D = Σ (x - z)² / (x + z)``.

    Args:
        form: "exponential" is ``exp(-γD)``, "additive" is ``Σ 2xz / (x + z)``, and "negative" is ``-D``, which is
            indefinite and so needs an adaptive ``W``. Only the first has a bandwidth.
    """

    nonnegative_inputs = True

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        form: Literal["exponential", "additive", "negative"] = "exponential",
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize)
        check_choice("form", form, ["exponential", "additive", "negative"])
        if form != "exponential" and (gamma or scale or learn_gamma):
            raise InputError(f"The {form} chi2 kernel has no bandwidth. Drop gamma, scale and learn_gamma.")
        self.form = form
        self.positive_definite = form != "negative"

    @property
    def searchable(self) -> bool:
        return self.form == "exponential" and super().searchable

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        return chi2_distances(x, z)

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        if self.form == "exponential":
            return super().evaluate(x, z)
        if self.form == "negative":
            return -self.distances(x, z)
        # (x + z)² - (x - z)² = 4xz, so the additive form needs no loop of its own.
        return (x.sum(-1)[..., :, None] + z.sum(-1)[..., None, :] - self.distances(x, z)) / 2
