"""The contract of a kernel, and of one that has a bandwidth."""

import math
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from nystrom.core.errors import InputError, check_positive
from nystrom.core.precision import float32_products, full_precision, widened
from nystrom.core.slots import SlotModule, parts_of
from nystrom.examples import Examples
from nystrom.kernels.metrics import Metric
from nystrom.kernels.transforms import L2Normalize, suits_unit_length

#: A bandwidth comes from all pairs of this many rows, which is ample for their mean distance.
SAMPLE_ROWS = 512


class Kernel(SlotModule, ABC):
    """``evaluate(transform(x), transform(z))``: a similarity between rows.

    Args:
        normalize: Centre the rows and scale them to unit length first (chi2 only scales). None lets the data decide.
        metric: A learned map, such as a Projection, that rows pass before anything else.
    """

    positive_definite = True
    nonnegative_inputs = False

    def __init__(self, normalize: bool | None = False, metric: Metric | None = None) -> None:
        super().__init__()
        # Landmarks are stored in a metric's space, so a search may not change that space afterwards.
        self.normalize = bool(normalize) if metric else normalize
        self.metric = metric
        self.sphere = L2Normalize()

    @float32_products()
    def initialize(self, data: Examples | Tensor | DataLoader) -> Self:
        """Create any metric, then take the origin and the bandwidth from a sample of the rows."""
        data = Examples.of(data)
        if self.metric:
            self.metric.create(data)
        # The search is off only for wide rows with guessed labels, where every kernel of the head should normalise.
        self.adapt(data.sample(SAMPLE_ROWS).flatten(1), guess=suits_unit_length(data) or not data.search_kernels)
        return self

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        """Adapt to a (..., n, d) sample; ``guess`` stands in for ``normalize=None``."""
        active = guess if self.normalize is None else self.normalize
        mapped = self.metric(sample) if self.metric else sample
        self.sphere.adapt(mapped, active=active, center=not self.nonnegative_inputs)

    @property
    def normalizes(self) -> bool:
        return self.sphere.active

    @property
    def transforms(self) -> list[nn.Module]:
        """The input transforms that are in use, in order."""
        steps: list[nn.Module] = [self.metric] if self.metric else []
        return [*steps, self.sphere] if self.normalizes else steps

    def transform(self, x: Tensor) -> Tensor:
        """Return rows in the space in which the kernel compares them. Every path to a kernel value starts here."""
        for step in self.transforms:
            x = step(x)
        return x

    def prepare_tracing(self, landmarks: Tensor, *, centred: bool = False) -> None:
        """Settle what depends on the transformed landmarks' values, because a traced graph cannot branch on them.

        ``centred`` says that their products are taken as they stand, and not around their mean.
        """

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        with full_precision(x):
            return self.evaluate(self.transform(widened(x)), self.transform(widened(z)))

    @abstractmethod
    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        """Return the kernel matrix of rows that are already transformed."""

    def gram(self, x: Tensor) -> Tensor:
        """Return ``evaluate(x, x)`` for a loss that treats the matrix as symmetric."""
        return self.evaluate(x, x)


class ScaledKernel(Kernel):
    """A kernel with a bandwidth ``γ``.

    Args:
        gamma: The bandwidth itself. Left out, it is ``scale`` over the data's own spread.
        scale: The bandwidth relative to the data. Left out, a closed-form head searches for it, and others use 1.
        learn_gamma: Train the bandwidth by gradient.
        normalize: Centre the rows and scale them to unit length first (chi2 only scales). None lets the data decide.
        metric: A learned map, such as a Projection, that rows pass before anything else.
    """

    log_gamma: Tensor

    def __init__(
        self,
        gamma: float | None = None,
        scale: float | None = None,
        learn_gamma: bool = False,
        normalize: bool | None = False,
        metric: Metric | None = None,
    ) -> None:
        super().__init__(normalize, metric)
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

    def chosen_settings(self) -> dict[str, float]:
        return {"gamma": self.gamma.item()} if self.log_gamma.numel() else {}

    @property
    def searchable(self) -> bool:
        return self.given_gamma is None and self.scale is None

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        super().adapt(sample, guess=guess)
        gamma = self.given_gamma
        if gamma is None:
            spread = float(self.spread(self.transform(sample)))
            gamma = (self.scale or 1.0) / (spread if spread > 0 else 1.0)
        self.fill("log_gamma", sample.new_tensor(math.log(gamma)))

    @abstractmethod
    def spread(self, sample: Tensor) -> Tensor:
        """Return the typical size of what ``γ`` multiplies."""


def needs_nonnegative_inputs(module: nn.Module) -> bool:
    """Return whether any kernel within ``module`` refuses negative inputs."""
    return any(kernel.nonnegative_inputs for kernel in parts_of(module, Kernel))
