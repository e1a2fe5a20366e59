"""The form in which a backbone wants its images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImageFormat:
    """Images as float32 in [0, 1], of shape (channels, height, width); other sizes are resized bicubically."""

    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width
