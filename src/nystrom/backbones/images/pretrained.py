"""Pretrained networks from torchvision, timm and Hugging Face, by name or from a local folder."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.backbones.images.base import Blueprint, ImageBackbone
from nystrom.core.errors import InputError, check_count
from nystrom.core.inputs import ImageFormat

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class PretrainedBackbone(ImageBackbone):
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

    def _shape(self, usual: int, channels: int = 3) -> list[int]:
        return [channels, self.image_size or usual, self.image_size or usual]

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each library has its own errors for a wrong name or a lost connection.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
            raise InputError(
                f"Cannot load the {type(self).__name__} backbone {self.name!r}: {cause}. "
                "Check the name and the connection, or give a local folder."
            ) from error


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
        from torchvision import models

        with self._loading():
            blueprint: Blueprint = {"shape": self._shape(224), **IMAGENET}
            body = models.get_model(self.name)
            if self.weights and (local := Path(self.weights)).exists():
                file = next(local.glob("*.pt*"), local) if local.is_dir() else local
                body.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
            elif self.weights:
                published = models.get_model_weights(self.name)[self.weights]
                body.load_state_dict(published.get_state_dict(check_hash=True))
                steps = published.transforms()
                blueprint = {"shape": self._shape(steps.crop_size[0]), "mean": steps.mean, "std": steps.std}
        return _headless(body), blueprint

    def construct(self, blueprint: Blueprint) -> nn.Module:
        from torchvision import models

        return _headless(models.get_model(self.name))


def _headless(body: nn.Module) -> nn.Module:
    for name in ("fc", "classifier", "heads", "head"):
        if hasattr(body, name):
            setattr(body, name, nn.Identity())
    return body


class Timm(PretrainedBackbone):
    """A timm model, such as "resnet18.a1_in1k", without its classifier."""

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        timm, folder = _import_timm(), Path(self.name)
        with self._loading():
            body = timm.create_model(f"local-dir:{folder}" if folder.is_dir() else self.name, True, num_classes=0)
            usual = body.pretrained_cfg
            return body, {
                "shape": self._shape(usual["input_size"][-1], usual["input_size"][0]),
                "mean": usual["mean"],
                "std": usual["std"],
                "architecture": usual["architecture"],
                "pooling": getattr(body, "global_pool", None) if isinstance(body.global_pool, str) else None,
                "options": json.loads((folder / "config.json").read_text()).get("model_args")
                if folder.is_dir()
                else {},
            }

    def construct(self, blueprint: Blueprint) -> nn.Module:
        timm = _import_timm()
        # The factory's own arguments, and names with a source, would let a checkpoint reach for other files.
        reserved = inspect.signature(timm.create_model).parameters
        options = {key: value for key, value in (blueprint["options"] or {}).items() if key not in reserved}
        if blueprint["pooling"]:
            options["global_pool"] = blueprint["pooling"]
        with self._loading():
            return timm.create_model(blueprint["architecture"].rpartition(":")[2], **{**options, "num_classes": 0})


def _import_timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise InputError("The Timm backbone needs the timm package. Run `pip install timm`.") from error
    return timm


class HuggingFace(PretrainedBackbone):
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
        import transformers

        with self._loading():
            body, report = transformers.AutoModel.from_pretrained(
                self.name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
            )
            file = transformers.utils.cached_file(
                self.name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
            )
        steps = json.loads(Path(file).read_text()) if file else {}
        size = steps.get("crop_size") or steps.get("size") or getattr(body.config, "image_size", 224)
        side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        config = getattr(body.config, "vision_config", body.config)
        # A classifier's weights have no pooler, and a random one would only blur the class token.
        self._pooled = not any("pooler" in key for key in report["missing_keys"])
        return getattr(body, "vision_model", body), {
            "shape": self._shape(side, getattr(config, "num_channels", 3)),
            "mean": steps.get("image_mean", IMAGENET["mean"]),
            "std": steps.get("image_std", IMAGENET["std"]),
            "config": _inert(json.loads(body.config.to_json_string(use_diff=False))),
            "pooled": self._pooled,
        }

    def construct(self, blueprint: Blueprint) -> nn.Module:
        import transformers

        self._pooled = blueprint["pooled"]
        with self._loading():
            config = transformers.AutoConfig.for_model(**_inert(blueprint["config"]))
            body = transformers.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
        return getattr(body, "vision_model", body)

    def run(self, x: Tensor) -> Tensor:
        output = self.body(pixel_values=x)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            return output.last_hidden_state
        return pooled.flatten(1) if self._pooled else output.last_hidden_state[:, 0]


def _inert(config: Any) -> Any:
    """Drop the settings through which transformers loads code, and those that vary between downloads."""
    if not isinstance(config, dict):
        return config
    return {
        key: _inert(value)
        for key, value in config.items()
        if not key.startswith("_") and "implementation" not in key and key not in ("auto_map", "transformers_version")
    }
