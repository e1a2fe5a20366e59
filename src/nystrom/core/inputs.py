"""Input specs: what one row of a model's input is."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class NumberFormat:
    """Rows of float32 numbers."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class ImageFormat:
    """Images as float32 in [0, 1], of shape (channels, height, width); other sizes are resized bicubically."""

    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width


InputSpec = NumberFormat | ImageFormat


@dataclass(frozen=True)
class Field:
    """One number in a row of a table's input tensor.

    Attributes:
        column: The place of the table's column that it comes from.
        role: A "quantity"; a "time", which is a quantity without a natural zero; a "cycle", which lies in [0, 1] and
            is empty only together with an earlier field; the "code" of a category; or "ignored".
        n_categories: How many codes there are.
    """

    column: int
    role: Literal["quantity", "time", "cycle", "code", "ignored"] = "quantity"
    n_categories: int = 0
