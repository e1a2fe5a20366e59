"""L2 normalisation of feature vectors."""

import torch
from torch import Tensor

from nystrom.core.slots import SlotModule

WIDE = 64


def suits_sphere(width: int, n_classes: int | None, moving: bool = False) -> bool:
    """Guess whether to normalise: a wide embedding tells its class by direction, a narrow table by length too."""
    return width >= WIDE and (n_classes is not None or moving)


class Sphere(SlotModule):
    """``(x - origin) / ‖x - origin‖`` on the last dimension. While ``origin`` is empty it changes nothing."""

    origin: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.slot("origin")

    @property
    def active(self) -> bool:
        return self.origin.numel() > 0

    def place(self, sample: Tensor, *, active: bool, center: bool = True) -> None:
        """Put the origin at the mean of the (..., n, d) ``sample`` or at zero, or switch normalisation off."""
        mean = sample.mean(-2, keepdim=True)
        self.fill("origin", mean * center if active else sample.new_empty(0))

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        x = x - self.origin
        squares = x.square().sum(-1, keepdim=True)
        # A row at the origin stays there, with an ordinary gradient.
        return x * torch.where(squares > 0, squares, 1.0).rsqrt()
