"""Input transforms: the space in which a kernel compares rows."""

import torch
from torch import Tensor

from nystrom.core.slots import SlotModule
from nystrom.examples import Examples

#: Rows of this many numbers are taken for embeddings, and narrower ones for tables.
NORMALIZE_MIN_WIDTH = 64


def suits_unit_length(data: Examples) -> bool:
    """Guess whether to normalise: a wide embedding tells its class by direction, a narrow table by length too.

    A trained backbone can put what matters in the direction, whatever the task.
    """
    return data.width >= NORMALIZE_MIN_WIDTH and (data.task.prefers_unit_length or data.backbone_trainable)


class L2Normalize(SlotModule):
    """``(x - origin) / ‖x - origin‖`` on the last dimension. While ``origin`` is empty it changes nothing."""

    origin: Tensor
    input_like_slots = ("origin",)

    def __init__(self) -> None:
        super().__init__()
        self.slot("origin")

    @property
    def active(self) -> bool:
        return self.origin.numel() > 0

    def adapt(self, sample: Tensor, *, active: bool, center: bool = True) -> None:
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
