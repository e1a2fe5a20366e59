"""Networks from timm."""

import inspect
import json
from pathlib import Path
from typing import Any

from torch import nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.base import PretrainedBackbone
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat


class Timm(PretrainedBackbone):
    """A timm model, such as "resnet18.a1_in1k", without its classifier."""

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        timm = _import_timm()
        source = f"local-dir:{self.name}" if Path(self.name).is_dir() else self.name
        with self._explaining():
            body = timm.create_model(source, pretrained=True, num_classes=0)
            usual = timm.data.resolve_model_data_config(body)
            shape = self._shape(usual["input_size"])
            # The architecture's name alone does not say what input these weights were made for.
            inputs: dict[str, Any] = {"in_chans": shape[0]}
            if body.pretrained_cfg.get("fixed_input_size"):
                inputs["img_size"] = shape[1] if shape[1] == shape[2] else shape[1:]
                if shape != list(usual["input_size"]):
                    # timm resamples position embeddings while it loads them.
                    body = timm.create_model(source, pretrained=True, num_classes=0, **inputs)
            pooling = getattr(body, "global_pool", None)
            return body, {
                "shape": shape,
                "mean": usual["mean"],
                "std": usual["std"],
                "architecture": body.pretrained_cfg["architecture"],
                "pooling": pooling if isinstance(pooling, str) else None,
                "options": {**_saved_arguments(source), **inputs},
            }

    def construct(self, blueprint: Blueprint) -> nn.Module:
        timm = _import_timm()
        # The factory's own arguments, and names with a source, would let a checkpoint reach for other files.
        reserved = inspect.signature(timm.create_model).parameters
        options = {key: value for key, value in (blueprint["options"] or {}).items() if key not in reserved}
        if blueprint["pooling"]:
            options["global_pool"] = blueprint["pooling"]
        with self._explaining():
            return timm.create_model(blueprint["architecture"].rpartition(":")[2], **{**options, "num_classes": 0})


def _saved_arguments(source: str) -> dict[str, Any]:
    """Return the architecture's arguments that a folder or a repository on the Hub keeps beside its weights."""
    models = _import_timm().models
    kind, location = models.parse_model_name(source)
    if kind == "local-dir":
        return json.loads(Path(location, "config.json").read_bytes()).get("model_args") or {}
    if kind == "hf-hub":
        return models.load_model_config_from_hf(location)[2] or {}
    return {}


def _import_timm() -> Any:
    try:
        import timm.data
    except ImportError as error:
        raise InputError("The Timm backbone needs the timm package. Run `pip install timm`.") from error
    return timm
