"""Networks from torchvision."""

import math
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.base import IMAGENET, PretrainedBackbone
from nystrom.core.errors import InputError, check_choice
from nystrom.core.inputs import ImageFormat

State = dict[str, Tensor]

_CLASSIFIERS = ("fc", "classifier", "heads", "head")
_AUXILIARY_CLASSIFIERS = ("aux1", "aux2", "AuxLogits")
_INCEPTIONS = ("googlenet", "inception_v3")
#: The builder's arguments that a blueprint may give. Others would let a checkpoint start a download.
_OPTIONS = ("aux_logits", "transform_input", "image_size", "input_size")


class Torchvision(PretrainedBackbone):
    """A torchvision classifier, such as "resnet18", without its classifier.

    Args:
        weights: The name of published weights, a state dict file or a folder with one, or None for random ones.
    """

    def __init__(
        self,
        name: str = "resnet18",
        trainable: bool = False,
        layer: str | None = None,
        pool: bool = True,
        image_size: int | None = None,
        weights: str | None = "DEFAULT",
    ) -> None:
        super().__init__(name, trainable, layer, pool, image_size)
        self.weights, self.pretrained = weights, weights is not None

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        with self._explaining():
            state, published = self._read_weights()
            side, statistics = _usual_input(state, published)
            shape = self._shape([3, side, side])
            blueprint = {"shape": shape, **statistics, "options": self._options(shape[-1], published is not None)}
            body = self.construct(blueprint)
            if state is not None:
                body.load_state_dict(_adapted(state, shape[-1]))
        return body, blueprint

    def construct(self, blueprint: Blueprint) -> nn.Module:
        from torchvision import models

        options = {key: value for key, value in blueprint.get("options", {}).items() if key in _OPTIONS}
        if self.name.lower() in _INCEPTIONS:
            options["init_weights"] = not self.pretrained
        with self._explaining():
            return _headless(models.get_model(self.name, **options))

    def _read_weights(self) -> tuple[State | None, Any]:
        """Return the starting weights, and torchvision's record of them if they are published ones."""
        from torchvision import models

        if not self.weights:
            return None, None
        known = models.get_model_weights(self.name).__members__
        if self._downloads():
            check_choice("weights, which names no file,", self.weights, known)
            return known[self.weights].get_state_dict(check_hash=True), known[self.weights]
        file = _weights_file(Path(self.weights))
        published = next((entry for entry in known.values() if Path(entry.url).name == file.name), None)
        return torch.load(file, map_location="cpu", weights_only=True), published

    def _options(self, side: int, published: bool) -> dict[str, Any]:
        """Return the builder's arguments that the weights and the image size call for."""
        name = self.name.lower()
        if name in _INCEPTIONS:
            return {"aux_logits": False, "transform_input": published}
        if name.startswith("vit_"):
            return {"image_size": side}
        return {"input_size": [side, side]} if name.startswith("maxvit_") else {}

    def _downloads(self) -> bool:
        return self.weights is not None and not Path(self.weights).exists()


def _weights_file(path: Path) -> Path:
    files = sorted(path.glob("[!.]*.pt*")) if path.is_dir() else [path]
    if len(files) != 1:
        raise InputError(f"weights is the folder {path}, which holds {len(files)} .pt or .pth files. Name one file.")
    return files[0]


def _usual_input(state: State | None, published: Any) -> tuple[int, dict[str, list[float]]]:
    """Return the side of the images that the weights were trained on, and their mean and std."""
    if published is not None:
        steps = published.transforms()
        return steps.crop_size[0], {"mean": steps.mean, "std": steps.std}
    if state is not None and "encoder.pos_embedding" in state:
        patches = state["encoder.pos_embedding"].shape[1] - 1
        return math.isqrt(patches) * state["conv_proj.weight"].shape[-1], IMAGENET
    return 224, IMAGENET


def _adapted(state: State, side: int) -> State:
    """Return the weights for the network without its classifiers, on images of this side."""
    from torchvision.models.vision_transformer import interpolate_embeddings

    # DenseNet's published files write "norm.1" for the module "norm1".
    kept = {
        re.sub(r"(denselayer\d+\.[a-z]+)\.(\d)", r"\1\2", key): value
        for key, value in state.items()
        if key.partition(".")[0] not in _CLASSIFIERS + _AUXILIARY_CLASSIFIERS
    }
    if "encoder.pos_embedding" in kept:
        return interpolate_embeddings(side, kept["conv_proj.weight"].shape[-1], kept)
    return kept


def _headless(body: nn.Module) -> nn.Module:
    from torchvision.models import MNASNet

    if isinstance(body, MNASNet):
        # MNASNet refuses a state dict without its `_metadata`, which any copy loses. Its layers have no such check.
        return nn.Sequential(OrderedDict(layers=body.layers, pool=nn.AdaptiveAvgPool2d(1), classifier=nn.Flatten()))
    for name in _CLASSIFIERS:
        if hasattr(body, name):
            setattr(body, name, nn.Identity())
    return body
