"""What image backbones share: normalisation, a cut and pooling, and for published ones a name and an image size."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint, BlueprintBackbone, Published
from nystrom.core.errors import InputError, check_count, nearest
from nystrom.core.inputs import ImageFormat, InputSpec
from nystrom.ops.linalg import fast_linear_layers

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class _Reached(Exception):
    """Ends a forward pass at the cut, carrying that layer's output."""


class ImageBackbone(BlueprintBackbone):
    """An image network, cut at a layer, that takes images in [0, 1].

    Args:
        trainable: Train it with the head.
        layer: The module whose output is the features, by its dotted name. Left out, the last before any classifier.
        pool: Average the features over positions or tokens.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, trainable: bool = False, layer: str | None = None, pool: bool = True) -> None:
        super().__init__()
        self.trainable, self.layer, self.pool = trainable, layer, pool
        self.slot("mean")
        self.slot("std")

    @abstractmethod
    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        """Return the network with its starting weights, and JSON data with at least "shape", "mean" and "std"."""

    def initialize(self, native: InputSpec | None) -> Self:
        if not isinstance(native, ImageFormat):
            raise InputError(f"{type(self).__name__} takes images, but the data has none. Use --config backbone/none.")
        if self._blueprint:
            return self
        body, blueprint = self.fetch(native)
        self.fill("mean", torch.tensor(blueprint["mean"], dtype=torch.float32).reshape(-1, 1, 1))
        self.fill("std", torch.tensor(blueprint["std"], dtype=torch.float32).reshape(-1, 1, 1))
        self._adopt(body, blueprint)
        self.inspect_features()
        return self

    def inspect_features(self) -> None:
        """Check the features that a new head will be fitted on, and record how they are laid out."""

    def _adopt(self, body: nn.Module, blueprint: Blueprint) -> None:
        names = [name for name, _ in body.named_modules() if name]
        if self.layer is not None and self.layer not in names:
            outer = [name for name in names if name.count(".") <= self.layer.count(".")]
            raise InputError(f"{type(self).__name__} has no layer {self.layer!r}. {nearest(self.layer, outer)}")
        super()._adopt(body, blueprint)

    @property
    def image_format(self) -> ImageFormat | None:
        return ImageFormat(*self._blueprint["shape"]) if self._blueprint else None

    def run(self, x: Tensor) -> Tensor:
        """Return the uncut network's features of normalised images."""
        return self.body(x)

    def forward(self, x: Tensor) -> Tensor:
        features = self._unpooled(x)
        if self._blueprint.get("channels_last"):
            features = features.movedim(-1, 1)
        if self.pool and features.ndim > 2:
            return features.mean(1 if features.ndim == 3 else (2, 3))
        return features

    def _unpooled(self, x: Tensor) -> Tensor:
        """Return the output at the cut, laid out as the network has it."""
        if self._blueprint.get("bgr"):
            x = x.flip(1)
        x = (x - self.mean) / self.std
        with fast_linear_layers(x):
            return self.run(x) if self.layer is None else self._run_until(self.layer, x)

    def _run_until(self, layer: str, x: Tensor) -> Tensor:
        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            raise _Reached(output if isinstance(output, Tensor) else output[0])

        with self.body.get_submodule(layer).register_forward_hook(stop):
            try:
                self.run(x)
            except _Reached as reached:
                return reached.args[0]
        raise InputError(f"Layer {layer!r} only holds other layers, or is never run. Name one inside it.")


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
