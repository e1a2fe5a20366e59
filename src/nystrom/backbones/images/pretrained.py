"""What the networks of torchvision, timm and Hugging Face share: a name, an image size, and a check of the features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nystrom.backbones.blueprints import Published
from nystrom.backbones.images.base import ImageBackbone
from nystrom.core.errors import InputError, check_count

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class PretrainedBackbone(Published, ImageBackbone):
    """A published network.

    Args:
        name: The model's name, or a folder that holds it.
        image_size: The side that images are resized to. Left out, the one it was trained with.
    """

    pretrained = True

    def __init__(
        self,
        name: str,
        trainable: bool = False,
        layer: str | None = None,
        pool: bool = True,
        image_size: int | None = None,
    ) -> None:
        super().__init__(trainable, layer, pool)
        check_count("image_size", image_size)
        self.name, self.image_size = name, image_size

    def _shape(self, usual: Sequence[int]) -> list[int]:
        """Return the shape of an input, given the one that the network was trained with."""
        channels, height, width = usual
        return [channels, self.image_size or height, self.image_size or width]

    def inspect_features(self) -> None:
        _, height, width = shape = self._blueprint["shape"]
        images, training = torch.ones(2, *shape), self.training
        with self._explaining(f"run {height}×{width} images through"), torch.no_grad():
            features = self.eval()._unpooled(images)
        self.train(training)
        if len(features) != len(images):
            raise InputError(
                f"Layer {self.layer!r} gives {len(features)} rows for {len(images)} images, as layers that work on "
                "windows do. Name the block that holds it."
            )
        self._record({**self._blueprint, "channels_last": _is_channels_last(features, height / width)})

    def _advice(self, error: Exception) -> str:
        if self.image_size and not isinstance(error, OSError):
            return f"Check the name and any local files, or change image_size from {self.image_size}."
        return super()._advice(error)


def _is_channels_last(features: Tensor, aspect: float) -> bool:
    """Return whether the features of blank images, ``aspect`` times as high as wide, are (n, H, W, C).

    No library says so for an inner layer, and one network may have both layouts. The two axes of positions have the
    image's proportions. Where both pairs do, the channels are the axis along which a blank image's features vary.
    """
    if features.ndim != 4:
        return False
    _, first, middle, last = features.shape
    leading, trailing = abs(first / middle - aspect), abs(middle / last - aspect)
    if leading != trailing:
        return leading < trailing
    return bool(features.mean((1, 2)).var(correction=0) > features.mean((2, 3)).var(correction=0))
