"""Learned metrics: input transforms that decide which differences between rows count."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nystrom.core.errors import check_count, check_positive
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.ops.linalg import thin_matmul

#: The principal directions are only a start for training, so a sample of this many rows serves.
PCA_ROWS = 4096


class Metric(SlotModule, ABC):
    """A map ``(n, d) -> (n, r)`` that comes from the data. A kernel that has one compares rows after it."""

    @abstractmethod
    def create(self, data: Examples) -> None:
        """Fill the slots."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The width ``r`` of the learned space."""

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Return the rows in the learned space, in their own dtype."""


class Projection(Metric):
    """``(x - origin) @ matrix``, started on the principal directions, and trained by gradient with the head.

    Args:
        dimensions: The width ``r`` of the learned space, if the rows are that wide.
        rate: The matrix's learning rate, relative to the head's. Left out, the size of an entry: ``1 / √d``.
    """

    origin: Tensor
    matrix: Tensor
    input_like_slots = ("origin",)

    def __init__(self, dimensions: int = 22, rate: float | None = None) -> None:
        super().__init__()
        check_count("dimensions", dimensions)
        check_positive("rate", rate)
        self.dimensions, self.rate = dimensions, rate
        self.slot("origin")
        self.slot("matrix", learned=True)

    def create(self, data: Examples) -> None:
        sample = data.sample(PCA_ROWS).flatten(1)
        self.fill("origin", sample.mean(0))
        directions = torch.linalg.svd(sample - self.origin, full_matrices=False).Vh
        self.fill("matrix", directions[: self.dimensions].T)

    @property
    def width(self) -> int:
        return self.matrix.shape[-1]

    def forward(self, x: Tensor) -> Tensor:
        return thin_matmul(x - self.origin, self.matrix.to(x.dtype))

    def step_sizes(self) -> dict[str, float]:
        return {"matrix": self.rate or len(self.matrix) ** -0.5}
