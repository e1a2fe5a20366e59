"""What a sentence-transformers model says beside its weights: its pooling, prompt, length and further layers."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from nystrom.core.errors import InputError

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}
_POOLINGS |= {"cls": "cls", "mean": "mean", "max": "max"}
_ACTIVATIONS = ("Identity", "Tanh")


class SentenceFiles:
    """The files of a model on the hub or in a folder. A plain encoder has none, and gets mean pooling."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._modules = [(each["type"].rpartition(".")[2], each["path"]) for each in self._json("modules.json")]
        if unknown := {kind for kind, _ in self._modules} - {"Transformer", "Pooling", "Dense", "Normalize"}:
            raise InputError(f"{name} has a {min(unknown)} module, which is not supported. Choose another encoder.")
        self.settings = self._json("sentence_bert_config.json") if self._modules else {}
        pooling: Any = next(
            (self._json(f"{path}/config.json") for kind, path in self._modules if kind == "Pooling"), {}
        )
        self.pools_prompt, self._pooling = pooling.get("include_prompt", True), pooling

    def _file(self, path: str) -> str | None:
        from transformers.utils import cached_file

        return cached_file(self.name, path, _raise_exceptions_for_missing_entries=False)

    def _json(self, path: str) -> Any:
        return json.loads(Path(file).read_bytes()) if (file := self._file(path)) else {}

    @property
    def pooling(self) -> str:
        flags = [key.removeprefix("pooling_mode_") for key, on in self._pooling.items() if "mode_" in key and on]
        named = self._pooling.get("pooling_mode") or flags or "mean"
        modes = [named] if isinstance(named, str) else named
        if len(modes) > 1 or modes[0] not in _POOLINGS:
            raise InputError(
                f"{self.name} pools by {' and '.join(modes)}, which is not supported. "
                "Set --model.backbone.pooling to mean, cls, max or last."
            )
        return _POOLINGS[modes[0]]

    @property
    def prompt(self) -> str:
        """The model's default prompt, or else its prompt for classification."""
        about = self._json("config_sentence_transformers.json") if self._modules else {}
        prompts = {name.lower(): text for name, text in (about.get("prompts") or {}).items()}
        return prompts.get((about.get("default_prompt_name") or "classification").lower(), "")

    @property
    def normalizes(self) -> bool:
        return any(kind == "Normalize" for kind, _ in self._modules)

    def dense_layers(self) -> list[tuple[dict[str, Any], dict[str, Tensor]]]:
        """Return the description and the weights of each layer after the pooling."""
        from safetensors.torch import load_file

        layers = []
        for path in (path for kind, path in self._modules if kind == "Dense"):
            about, weights = self._json(f"{path}/config.json"), self._file(f"{path}/model.safetensors")
            activation = about["activation_function"].rpartition(".")[2]
            if weights is None or activation not in _ACTIVATIONS:
                raise InputError(f"{self.name} has a layer {path} that cannot be read. Choose another encoder.")
            sizes = [about["in_features"], about["out_features"], about["bias"]]
            state = {key.removeprefix("linear."): value for key, value in load_file(weights).items()}
            layers.append(({"sizes": sizes, "tanh": activation == "Tanh"}, state))
        return layers
