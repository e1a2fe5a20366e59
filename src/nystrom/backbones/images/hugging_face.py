"""Networks from Hugging Face's transformers."""

import inspect
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.base import IMAGENET, PretrainedBackbone
from nystrom.backbones.transformer import (
    TransformerBackbone,
    blank_transformer,
    fetch_file,
    fetch_transformer,
    renamed_layer,
    transformer_blueprint,
)
from nystrom.core.inputs import ImageFormat
from nystrom.core.messages import warn

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


class HuggingFace(PretrainedBackbone, TransformerBackbone):
    """The pooled output of a vision model that transformers knows. Code from a model's repository is never run."""

    def __init__(
        self,
        name: str = "facebook/dinov2-small",
        trainable: bool = False,
        layer: str | None = None,
        pool: bool = True,
        image_size: int | None = None,
    ) -> None:
        super().__init__(name, trainable, layer, pool, image_size)

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        with self._explaining():
            whole, missing = fetch_transformer(self.name)
            configured = configured_shape(getattr(whole.config, "vision_config", whole.config))
            steps = self._preprocessing(whole.config.model_type, configured)
        body, shape = getattr(whole, "vision_model", whole), self._shape(steps["shape"])
        if unmasked := whole.config.model_type == "vit_mae":
            # ViT-MAE drops patches at random, in evaluation too.
            whole.config.mask_ratio = 0.0
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(body.forward).parameters
        return body, {
            **steps,
            "shape": shape,
            **transformer_blueprint(whole),
            # A classifier's weights have no pooler, and a random one would only blur the class token.
            "pooled": not any("pooler" in key for key in missing),
            "interpolated": can_interpolate and shape != configured,
            "unmasked": unmasked,
        }

    def _preprocessing(self, model_type: str, configured: list[int]) -> Blueprint:
        """Return the shape, mean, std and channel order that the model's image processor gives to images."""
        import transformers

        files = (fetch_file(self.name, name) for name in _PROCESSOR_FILES)
        # A timm model keeps these settings in its config.
        if model_type == "timm_wrapper" or any(files):
            processor = transformers.AutoImageProcessor.from_pretrained(self.name, trust_remote_code=False)
            return _measured(processor, configured)
        warn(f"{self.name} has no image processor, so images get ImageNet's mean and std. Save one beside it.")
        return {"shape": configured, **{key: values[: configured[0]] for key, values in IMAGENET.items()}}

    def construct(self, blueprint: Blueprint) -> nn.Module:
        whole = blank_transformer(blueprint["config"])
        return getattr(whole, "vision_model", whole)

    def _adopt(self, body: nn.Module, blueprint: Blueprint) -> None:
        if self.layer is not None:
            self.layer = renamed_layer(body, self.layer)
        super()._adopt(body, blueprint)

    def run(self, x: Tensor) -> Tensor:
        options: dict[str, Any] = {}
        if self._blueprint.get("interpolated"):
            options["interpolate_pos_encoding"] = True
        if self._blueprint.get("unmasked"):
            # ViT-MAE sorts its patches by this noise, so rising noise keeps them in place.
            side = self._blueprint["config"]["patch_size"]
            patches = (x.shape[2] // side) * (x.shape[3] // side)
            options["noise"] = torch.arange(patches, dtype=torch.float32, device=x.device).expand(x.shape[0], -1)
        output = self.body(pixel_values=x, **options)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            return output.last_hidden_state
        return pooled.flatten(1) if self._blueprint["pooled"] else output.last_hidden_state[:, 0]


def configured_shape(config: Any) -> list[int]:
    size = getattr(config, "image_size", None) or 224
    height, width = (size, size) if isinstance(size, int) else size
    return [getattr(config, "num_channels", 3), height, width]


def _measured(processor: Any, configured: list[int]) -> Blueprint:
    """Return what an image processor does, found by running it on plain colours.

    Each has its own switches to rescale, shift and reorder, but together they are one linear map a channel.
    """
    channels, height, width = configured
    images = [Image.new("L" if channels == 1 else "RGB", (width, height), name) for name in ("black", "white", "red")]
    # Before version 5, a processor takes a grey image only as an array with an axis for its one channel.
    inputs = [np.atleast_3d(np.array(image)) for image in images] if channels == 1 else images
    pixels = processor(images=inputs, return_tensors="pt")["pixel_values"]
    *_, rows, columns = pixels.shape
    black, white, red = pixels[:, :, rows // 2, columns // 2].double()
    return {
        "shape": list(pixels.shape[1:]),
        "mean": (black / (black - white)).tolist(),
        "std": (1 / (white - black)).tolist(),
        "bgr": int((red - black).abs().argmax()) == 2,
    }
