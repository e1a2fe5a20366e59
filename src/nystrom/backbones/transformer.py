"""What the backbones from Hugging Face's transformers share: fetching a model, and rebuilding a stored one.

The library renames layers between versions, and converts older weights only in ``from_pretrained``.
"""

import json
from http import HTTPStatus
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from nystrom.backbones.blueprints import Blueprint, BlueprintBackbone
from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quiet_loggers, reason

#: Unless ``use_kernels`` is false, a model on a GPU fetches code from the Hub and runs it.
_LOADING = {"trust_remote_code": False, "use_kernels": False, "dtype": torch.float32, "output_loading_info": True}
_DROPPED_SETTINGS = ("auto_map", "quantization_config", "transformers_version")


class TransformerBackbone(BlueprintBackbone):
    """A backbone that holds a model of transformers, and loads the weights that an earlier version named."""

    #: The model's dotted name within the backbone.
    transformer_path: ClassVar[str] = "body"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        stored = state_dict.get(prefix + "blueprint")
        try:
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
            if stored is not None and stored.numel():
                self._convert_weights(state_dict, f"{prefix}{self.transformer_path}.")
        except Exception as error:  # The library has no one error for a config or weights that it cannot use.
            if stored is None or isinstance(error, MemoryError):
                raise
            version = json.loads(stored.cpu().numpy().tobytes()).get("transformers_version")
            wanted = f"transformers=={version}" if version else "the version of transformers"
            raise InputError(
                f"transformers {metadata.version('transformers')} cannot load the stored {type(self).__name__} "
                f"backbone: {reason(error)}. Install {wanted} that it was fitted with, or fit the model again."
            ) from error

    def _convert_weights(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Give the model's entries of a state dict the names and shapes that the installed version expects."""
        model: Any = self.get_submodule(self.transformer_path)
        weights = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        if _shapes(weights) == _shapes(model.state_dict()):
            return
        with quiet_loggers("transformers"):
            converted, report = type(model).from_pretrained(None, config=model.config, state_dict=weights, **_LOADING)
        # The library would leave a missing weight random, and drop one that it has no place for.
        if unmatched := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
            raise ValueError(f"the weights {listed(unmatched)} do not match its layers")
        for key in weights:
            del state_dict[prefix + key]
        state_dict.update(converted.state_dict(prefix=prefix))


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in weights.items()}


def renamed_layer(model: Any, layer: str) -> str:
    """Return the present name of a layer, given either that or the one that it has in published weights."""
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:  # Before version 5, no layer is renamed.
        return layer
    names = dict(model.named_modules())
    if layer in names:
        return layer
    key = f"{layer}."
    for conversion in get_model_conversion_mapping(model):
        # A layer that was split or merged has no successor with the same output.
        if not getattr(conversion, "operations", None):
            key, _ = conversion.rename_source_key(key)
    renamed = key.removesuffix(".")
    return renamed if renamed in names else layer


def fetch_transformer(name: str) -> tuple[Any, list[str]]:
    """Return a published model, and the names of the weights that its files lack."""
    import transformers

    model, report = transformers.AutoModel.from_pretrained(name, **_LOADING)
    return model, list(report["missing_keys"])


def fetch_file(name: str, path: str) -> Path | None:
    """Return a file of a published model, or None if the model is known to have no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name, path) if Path(name, path).is_file() else None
    try:
        return Path(hf_hub_download(name, path))
    except errors.LocalEntryNotFoundError as error:
        # A mirror's plain 404 arrives as this error too, and the cache remembers the files that the Hub itself lacks.
        cause = error.__cause__
        absent = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND
        if not absent and try_to_load_from_cache(name, path) is None:
            raise InputError(
                f"Cannot tell whether {name} has a file {path}, which would change its features: it is not cached, "
                "and the Hub cannot be reached. Fit once with a connection, or give a local folder."
            ) from error
        return None
    except errors.EntryNotFoundError:
        return None


def transformer_blueprint(model: Any) -> Blueprint:
    """Return the config that ``blank_transformer`` takes, and the version of the library."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    return {"config": _inert(config), "transformers_version": metadata.version("transformers")}


def blank_transformer(config: dict[str, Any]) -> Any:
    """Return transformers' model for a stored config, with random weights."""
    import transformers

    built = transformers.AutoConfig.for_model(**_inert(config))
    return transformers.AutoModel.from_config(built, trust_remote_code=False, dtype=torch.float32)


def _inert(config: Any) -> Any:
    """Drop the settings through which transformers loads code, and those that vary between downloads."""
    if not isinstance(config, dict):
        return config
    return {
        key: _inert(value)
        for key, value in config.items()
        if not key.startswith("_") and "implementation" not in key and key not in _DROPPED_SETTINGS
    }
