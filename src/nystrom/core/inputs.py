"""Input specs: what one row of a model's input is."""

from dataclasses import dataclass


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
