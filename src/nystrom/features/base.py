"""The contract of a feature map, and how well one reproduces its kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nystrom.core.folding import frozen_copy, own_method
from nystrom.core.precision import float32_products, full_precision, widened
from nystrom.core.slots import SlotModule, parts_of
from nystrom.examples import Examples
from nystrom.kernels import Kernel

#: The widest map that gets a closed-form start unless the user asked for that many landmarks.
SOLVABLE_WIDTH = 8192


class FeatureMap(SlotModule, ABC):
    """``φ(x) = columns(x) W``, where the square ``W`` is the identity unless a subclass has one.

    The two parts stand apart so that a linear read-out never has to multiply a batch by ``W``.
    """

    def initialize(self, data: Examples | Tensor | DataLoader) -> Self:
        """Create every tensor from the training rows, and return the ready module."""
        data = Examples.of(data)
        if data.first.is_mps:
            return self.cpu().initialize(data.on_cpu()).to(data.first.device)
        with torch.no_grad(), float32_products():
            self.create(data)
        return self

    @abstractmethod
    def create(self, data: Examples) -> None:
        """Fill the slots."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns, and of features."""

    @abstractmethod
    def columns(self, x: Tensor) -> Tensor:
        """Return the (n, q) values that ``W`` mixes."""

    def forward(self, x: Tensor) -> Tensor:
        for part in parts_of(self, SlotModule):
            part.require_initialized()
        with full_precision(x):
            return self.project(self.columns(widened(x)))

    def project(self, columns: Tensor) -> Tensor:
        """Return ``columns @ W``."""
        return columns

    def pull_back(self, weight: Tensor) -> Tensor:
        """Return ``W @ weight``: the read-out of the columns that equals ``weight`` on the features."""
        return weight

    def penalty(self) -> Tensor | None:
        """Return ``(W Wᵀ)⁻¹`` in float64, which measures a read-out of the columns; None is the identity."""
        return None

    def kernels(self) -> list[Kernel]:
        """Return the kernels that a search may change, provided that it calls ``whiten`` afterwards."""
        return []

    def whiten(self, data: Examples) -> None:
        """Compute ``W`` afresh."""

    def hold_mixing(self) -> None:
        """Neither train nor store a large ``W``. The solved read-out that follows can make any change that it could."""

    def train(self, mode: bool = True) -> Self:
        # Every model passes here between its last change and its export.
        if not mode:
            with torch.no_grad():
                self.prepare_tracing()
        return super().train(mode)

    def prepare_tracing(self) -> None:
        """Show any landmarks to their kernel's ``prepare_tracing``."""

    def fold(self) -> "FeatureMap":
        """Return a frozen copy with the same ``columns``, and only the tensors that they need."""
        return own_method(self, FeatureMap.without_mixing)(self)

    def without_mixing(self) -> "FeatureMap":
        """Return what ``fold`` does. A class that can leave tensors out overrides this."""
        return frozen_copy(self)

    def absorb(self, before: "FeatureMap") -> "FeatureMap | None":
        """Return a frozen copy that takes the columns of ``before`` in place of its features, if there is one."""
        return None

    @property
    def is_identity(self) -> bool:
        """Whether the columns are the flattened input itself."""
        return False

    @property
    def least_rows(self) -> int:
        """The number of training rows that ``create`` needs."""
        return 0

    @property
    def solvable(self) -> bool:
        """Whether a closed-form read-out is affordable."""
        return self.width <= SOLVABLE_WIDTH


@torch.no_grad()
def approximation_error(
    features: Callable[[Tensor], Tensor], kernel: Callable[[Tensor, Tensor], Tensor], x: Tensor, block: int = 1024
) -> float:
    """Return ``‖G - Φ Φᵀ‖_F / ‖G‖_F`` on the rows ``x``, holding one ``block``×``block`` tile of ``G`` at a time."""
    rows = x.split(block)
    mapped = [features(chunk) for chunk in rows]
    error = total = 0.0
    for i in range(len(rows)):
        for j in range(i + 1):
            exact = kernel(rows[i].flatten(1), rows[j].flatten(1))
            copies = 1 if i == j else 2
            error += copies * float((exact - mapped[i] @ mapped[j].T).double().square().sum())
            total += copies * float(exact.double().square().sum())
    return (error / total) ** 0.5 if total else 0.0
