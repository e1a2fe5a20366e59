"""A sum of kernels, each in a space of its own."""

from collections.abc import Sequence
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from nystrom.core.errors import InputError, check_positive
from nystrom.examples import Examples
from nystrom.kernels.base import Kernel
from nystrom.kernels.dot_product import Linear

#: The deviation of the Gaussian prior on each log amplitude.
AMPLITUDE_PRIOR = 3.0


class Sum(Kernel):
    """``Σ a_i k_i(x, z)``. Its ``transform`` gives the kernels' spaces side by side.

    Args:
        kernels: The terms.
        amplitudes: Their factors ``a_i``, which gradient steps train. Left out, 1 each.
    """

    log_amplitudes: Tensor

    def __init__(self, kernels: Sequence[Kernel], amplitudes: Sequence[float] | None = None) -> None:
        super().__init__()
        self.first_amplitudes = [1.0] * len(kernels) if amplitudes is None else list(amplitudes)
        if not kernels or len(self.first_amplitudes) != len(kernels):
            raise InputError(f"Sum has {len(kernels)} kernels and amplitudes {amplitudes}. Give one or more of each.")
        for amplitude in self.first_amplitudes:
            check_positive("An amplitude", amplitude)
        self.kernels = cast(list[Kernel], nn.ModuleList(kernels))
        self.positive_definite = all(kernel.positive_definite for kernel in kernels)
        self.nonnegative_inputs = any(kernel.nonnegative_inputs for kernel in kernels)
        self.slot("log_amplitudes", learned=True)

    def initialize(self, data: Examples | Tensor | DataLoader) -> Self:
        for kernel in self.kernels:
            kernel.initialize(data)
        self.fill("log_amplitudes", Examples.of(data).first.new_tensor(self.first_amplitudes).log())
        return self

    def adapt(self, sample: Tensor, *, guess: bool = False) -> None:
        for kernel in self.kernels:
            kernel.adapt(sample, guess=guess)
        self.fill("log_amplitudes", sample.new_tensor(self.first_amplitudes).log())

    def transform(self, x: Tensor) -> Tensor:
        return torch.cat([kernel.transform(x) for kernel in self.kernels], -1)

    def terms(self, x: Tensor) -> list[tuple[Kernel, Tensor, Tensor]]:
        """Return each kernel with its amplitude, and its own coordinates of the transformed rows."""
        learned = [kernel.metric.width for kernel in self.kernels if kernel.metric]
        plain = (x.shape[-1] - sum(learned)) // max(1, len(self.kernels) - len(learned))
        widths = [kernel.metric.width if kernel.metric else plain for kernel in self.kernels]
        return list(zip(self.kernels, self.log_amplitudes.exp(), x.split(widths, -1), strict=True))

    def evaluate(self, x: Tensor, z: Tensor) -> Tensor:
        pairs = zip(self.terms(x), self.terms(z), strict=True)
        values = (amplitude * kernel.evaluate(left, right) for (kernel, amplitude, left), (_, _, right) in pairs)
        return sum(values, next(values))

    def gram(self, x: Tensor) -> Tensor:
        values = (amplitude * kernel.gram(own) for kernel, amplitude, own in self.terms(x))
        return sum(values, next(values))

    def linear_columns(self, x: Tensor) -> Tensor:
        """Return the coordinates of transformed rows whose products are the linear terms; there may be none."""
        own = [amplitude.sqrt() * part for kernel, amplitude, part in self.terms(x) if isinstance(kernel, Linear)]
        return torch.cat(own, -1) if own else x[..., :0]

    def positions(self, x: Tensor) -> Tensor:
        """Return the coordinates of transformed rows in which the other terms measure nearness."""
        own = [part for kernel, _, part in self.terms(x) if not isinstance(kernel, Linear)]
        return torch.cat(own, -1) if own else x

    def prior_penalty(self) -> Tensor:
        return (self.log_amplitudes / AMPLITUDE_PRIOR).square().sum()
