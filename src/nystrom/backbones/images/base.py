"""What image backbones share: normalisation, a cut and pooling."""

from abc import abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint as Blueprint
from nystrom.backbones.blueprints import BlueprintBackbone
from nystrom.core.errors import InputError, nearest
from nystrom.core.inputs import ImageFormat, InputSpec
from nystrom.ops.linalg import fast_linear_layers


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
