"""Kernels that fall with a distance."""

import math
from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.kernels.base import ScaledKernel
from nystrom.kernels.dot_product import DotProductKernel
from nystrom.kernels.metrics import Metric
from nystrom.ops.dispatch import values_are_known
from nystrom.ops.distances import (
    chi2_distances,
    exact_squared_distances,
    expansion_cancels,
    manhattan_distances,
    squared_distances,
)
from nystrom.ops.linalg import products

#: ``D^q`` has no gradient at zero, and below this a float32 distance is rounding noise.
DISTANCE_FLOOR = 1e-4
# Base 2 is used throughout, because MKL's exp2 can be three times as fast as its exp.
_LOG2E = math.log2(math.e)


class DistanceKernel(ScaledKernel):
    """``exp(-γ D(x, z))``. A subclass gives ``D``, and gets a bandwidth that follows the data."""

    #: Whether the kernel has that form, so that each landmark may have a bandwidth of its own.
    exponential = True

    @abstractmethod
    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        """Return ``D`` for all pairs of transformed rows."""

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        return (self.distances(x, z) * -self.gamma).exp_()

    def with_bandwidths(self, x: Tensor, z: Tensor, log_factors: Tensor) -> Tensor:
        """Return ``evaluate`` with ``γ`` multiplied by one factor for each row of ``z``."""
        return (self.distances(x, z) * -(self.log_gamma + log_factors).exp()).exp_()

    def spread(self, sample: Tensor) -> Tensor:
        return _mean_over_pairs(self.distances(sample, sample))


def _mean_over_pairs(distances: Tensor) -> Tensor:
    count = distances.shape[-1]
    return distances.mean() * count / max(count - 1, 1)


class Gaussian(DistanceKernel, DotProductKernel):
    """``exp(-γ ‖x - z‖²)``.

    Args:
        spread: What ``γ`` is the inverse of: the mean squared distance between rows, or, as Giffon et al. have it,
            the mean distance.
    """

    _traces_exactly = False

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        spread: Literal["squared_distance", "distance"] = "squared_distance",
        metric: Metric | None = None,
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize, metric)
        check_choice("spread", spread, ["squared_distance", "distance"])
        self._power = 1.0 if spread == "squared_distance" else 0.5

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        if values_are_known():
            # There is no bandwidth yet while the data's spread is measured.
            log_gamma = self.log_gamma
            return squared_distances(x, z, math.exp(log_gamma.item()) if log_gamma.numel() else None)
        return exact_squared_distances(x, z) if self._traces_exactly else squared_distances(x, z)

    def needs_differences(self, squares: Tensor) -> bool:
        """Return whether ``from_products`` would be inaccurate for landmarks of these squared lengths."""
        return expansion_cancels(squares, self.gamma.item()) if values_are_known() else self._traces_exactly

    def prepare_tracing(self, landmarks: Tensor, *, centred: bool = False) -> None:
        offsets = landmarks if centred else landmarks - landmarks.mean(-2, keepdim=True)
        self._traces_exactly = self.needs_differences(offsets.square().sum(-1))

    def from_products(self, products: Tensor, x_squares: Tensor, z_squares: Tensor) -> Tensor:
        return ((2 * products - x_squares - z_squares).clamp(max=0) * self.gamma).exp_()

    def spread(self, sample: Tensor) -> Tensor:
        return _mean_over_pairs(self.distances(sample, sample) ** self._power)


class Laplacian(DistanceKernel):
    """``exp(-γ ‖x - z‖₁)``."""

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        return manhattan_distances(x, z)


class PowerExponential(ScaledKernel):
    """``exp(-(√γ ‖x - z‖)^exponent)``, with the Euclidean norm. It is rougher than the Gaussian, whose exponent is 2.

    Args:
        exponent: Above 0 and at most 2.
        learn_exponent: Train it by gradient.
    """

    logit_power: Tensor

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        exponent: float = 1.0,
        learn_exponent: bool = False,
        metric: Metric | None = None,
    ) -> None:
        super().__init__(gamma, scale, learn_gamma, normalize, metric)
        check_positive("exponent", exponent)
        if exponent > 2:
            raise InputError(
                f"exponent is {exponent}, and above 2 the kernel is not positive definite. Give 2 or less."
            )
        self.first_exponent = exponent
        self.slot("logit_power", learned=learn_exponent)
        self.fill("logit_power", torch.tensor(exponent / 2).logit(eps=1e-7))

    @property
    def exponent(self) -> Tensor:
        return 2 * self.logit_power.sigmoid()

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        super().adapt(sample, guess=guess)
        self.fill("logit_power", sample.new_tensor(self.first_exponent / 2).logit(eps=1e-7))

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        root = self.gamma.sqrt()
        # A learned metric sets the rows' scale. Without one, groups of them may lie far apart.
        gamma = 1.0 if self.metric is None and values_are_known() else None
        return power_exponential(squared_distances(x * root, z * root, gamma), self.exponent / 2)

    def gram(self, x: Tensor) -> Tensor:
        return power_gram(x * self.gamma.sqrt(), self.exponent / 2)

    def spread(self, sample: Tensor) -> Tensor:
        return _mean_over_pairs(squared_distances(sample, sample))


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
        self.exponential = form == "exponential"
        self.positive_definite = form != "negative"

    @property
    def searchable(self) -> bool:
        return self.exponential and super().searchable

    def distances(self, x: Tensor, z: Tensor) -> Tensor:
        return chi2_distances(x, z)

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        if self.exponential:
            return super().evaluate(x, z)
        if self.form == "negative":
            return -self.distances(x, z)
        # (x + z)² - (x - z)² = 4xz, so the additive form needs no loop of its own.
        return (x.sum(-1)[..., :, None] + z.sum(-1)[..., None, :] - self.distances(x, z)) / 2


def power_exponential(squares: Tensor, power: Tensor) -> Tensor:
    """Return ``exp(-(squares + ε)^power)``. ``squares`` is overwritten unless gradients are needed."""
    if squares.requires_grad or (power.requires_grad and torch.is_grad_enabled()):
        return ((squares + DISTANCE_FLOOR) ** power).neg().exp()
    return squares.add_(DISTANCE_FLOOR).log_().mul_(power * _LOG2E).exp2_().mul_(-_LOG2E).exp2_()


class _PowerGram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, power: Tensor) -> Tensor:
        squares = squared_distances(x, x).add_(DISTANCE_FLOOR)
        squares.diagonal(0, -2, -1).fill_(DISTANCE_FLOOR)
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
        slopes.div_(squares).diagonal(0, -2, -1).zero_()
        return products(slopes, x.mT).addcmul_(slopes.sum(-1, keepdim=True), x, value=-1).mul_(
            4 * power
        ), power_gradient


def power_gram(x: Tensor, power: Tensor) -> Tensor:
    """Return the kernel matrix of (..., n, d) rows with themselves. Its gradient must be symmetric."""
    return _PowerGram.apply(x, power)
