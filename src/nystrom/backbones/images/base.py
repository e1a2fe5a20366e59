"""What image backbones share: a blueprint, a cut and pooling."""

import json
from abc import abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.base import Backbone
from nystrom.core.errors import InputError, nearest
from nystrom.core.inputs import ImageFormat, InputSpec

Blueprint = dict[str, Any]


class _Reached(Exception):
    """Ends a forward pass at the cut, carrying that layer's output."""


class ImageBackbone(Backbone):
    """An image network, cut at a layer, that takes images in [0, 1].

    The state dict holds a blueprint of the architecture, so loading one needs neither the data nor a download.
    A stored head was fitted on the features that its blueprint gave then. So whatever changes the features is a new key
    of the blueprint, and a blueprint that lacks the key behaves as before.

    Args:
        trainable: Train it with the head.
        layer: The module whose output is the features, by its dotted name. Left out, the last before any classifier.
        pool: Average the features over positions or tokens.
    """

    blueprint: Tensor
    mean: Tensor
    std: Tensor
    body: nn.Module

    def __init__(self, trainable: bool = False, layer: str | None = None, pool: bool = True) -> None:
        super().__init__()
        self.trainable, self.layer, self.pool = trainable, layer, pool
        #: The blueprint, decoded; empty until there is a body.
        self._blueprint: Blueprint = {}
        for name in ("blueprint", "mean", "std"):
            self.slot(name)

    @abstractmethod
    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        """Return the network with its starting weights, and JSON data with at least "shape", "mean" and "std"."""

    @abstractmethod
    def construct(self, blueprint: Blueprint) -> nn.Module:
        """Return the same architecture, with any weights, using no network and no file."""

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
        self.body = body.requires_grad_(self.trainable).to(self.mean.device)
        self._record(blueprint)
        self.train(self.training)

    def _record(self, blueprint: Blueprint) -> None:
        text = json.dumps(blueprint)
        self._blueprint = json.loads(text)
        self.fill("blueprint", torch.tensor(list(text.encode()), dtype=torch.uint8, device=self.mean.device))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        stored = state_dict.get(prefix + "blueprint")
        if stored is not None and not torch.equal(stored.cpu(), self.blueprint.cpu()):
            blueprint = json.loads(bytes(stored.tolist()))
            self._adopt(self.construct(blueprint), blueprint)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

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
