"""Text encoders from Hugging Face."""

import copy
import json
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint, BlueprintBackbone, Published, blank_transformer, inert_config
from nystrom.core.errors import InputError, check_choice, check_count
from nystrom.core.inputs import PADDING, InputSpec, TextFormat
from nystrom.ops.dispatch import is_traced
from nystrom.ops.linalg import fast_linear_layers

#: For a model that states no length. Attention is quadratic, and longer rows cost memory even when they are empty.
USUAL_LENGTH = 512
#: One pass takes at most this many tokens, and texts no shorter than this fraction of its longest, bar a few
#: tokens: padding costs as much as text.
TOKENS_IN_PASS = 4096
LEAST_FILL = 0.75
SLACK_TOKENS = 4
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}
_POOLINGS |= {"cls": "cls", "mean": "mean", "max": "max"}
_ACTIVATIONS = ("Identity", "Tanh")


class Text(Published, BlueprintBackbone):
    """A text encoder, pooled as sentence-transformers would. Code from a model's repository is never run.

    Args:
        name: The model's name, or a folder that holds it.
        trainable: Fine-tune it through the landmarks, before the head is solved.
        pooling: Left out, the model's own, or else the mean.
        prompt: What goes before every text. Left out, the model's default or its prompt for classification.
        max_length: The tokens that a text is cut to. Left out, the model's own.
    """

    pretrained = True
    input_kinds = (TextFormat,)

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        trainable: bool = False,
        pooling: Literal["mean", "cls", "max", "last"] | None = None,
        prompt: str | None = None,
        max_length: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("pooling", pooling, [None, "mean", "cls", "max", "last"])
        check_count("max_length", max_length, least=4)
        self.name, self.trainable = name, trainable
        self.pooling, self.prompt, self.max_length = pooling, prompt, max_length

    def initialize(self, native: InputSpec | None) -> Self:
        if not isinstance(native, TextFormat):
            raise InputError(
                "The Text backbone takes texts, but the data has none. "
                "Name their column with --data.kinds '{COLUMN: text}', or leave the backbone out."
            )
        if not self._blueprint:
            with self._explaining():
                self._adopt(*self._fetch())
        return self

    def _fetch(self) -> tuple[nn.Module, Blueprint]:
        import transformers

        whole = transformers.AutoModel.from_pretrained(self.name, trust_remote_code=False, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        files, positions = SentenceFiles(self.name), getattr(whole.config, "max_position_embeddings", None)
        most = min(tokenizer.model_max_length, positions or tokenizer.model_max_length)
        if (self.max_length or 0) > most:
            raise InputError(f"max_length is {self.max_length}, but {self.name} takes at most {most} tokens. Lower it.")
        prompt = files.prompt if self.prompt is None else self.prompt
        layers = files.dense_layers()
        length = self.max_length or files.settings.get("max_seq_length") or min(most, USUAL_LENGTH)
        # An exported file hands this tokenizer on, so it must cut and pad as we do.
        backend = copy.deepcopy(tokenizer.backend_tokenizer)
        backend.no_padding()
        backend.enable_truncation(length)
        blueprint = {
            "config": inert_config(json.loads(whole.config.to_json_string(use_diff=False))),
            "tokenizer": backend.to_str(),
            "length": length,
            "prompt": prompt,
            "lowercase": bool(files.settings.get("do_lower_case")),
            "pooling": self.pooling or files.pooling,
            # The last of the prompt's own tokens is the one that ends a text.
            "unpooled": 0 if files.pools_prompt or not prompt else len(tokenizer(prompt)["input_ids"]) - 1,
            "layers": [config for config, _ in layers],
            "normalize": files.normalizes,
        }
        body = _assemble(whole, blueprint)
        for layer, (_, weights) in zip(body["layers"].children(), layers, strict=True):
            layer[0].load_state_dict(weights)  # type: ignore[index]
        return body, blueprint

    def construct(self, blueprint: Blueprint) -> nn.Module:
        with self._explaining():
            return _assemble(blank_transformer(blueprint["config"]), blueprint)

    @property
    def text_format(self) -> TextFormat:
        """The form that texts must be given in."""
        return TextFormat(*(self._blueprint[key] for key in ("tokenizer", "length", "prompt", "lowercase")))

    def forward(self, x: Tensor) -> Tensor:
        if is_traced():
            return self._encode(x)
        lengths, order = (x != PADDING).sum(1).clamp(min=1).cpu().sort(descending=True, stable=True)
        parts, start = [], 0
        while start < len(x):
            longest = int(lengths[start])
            alike = int((lengths >= min(LEAST_FILL * longest, longest - SLACK_TOKENS)).sum())
            stop = min(alike, start + max(1, TOKENS_IN_PASS // longest))
            parts.append(self._encode(x[order[start:stop], :longest]))
            start = stop
        return torch.cat(parts)[order.argsort()] if parts else self._encode(x.new_zeros(1, 1))[:0]

    def _encode(self, x: Tensor) -> Tensor:
        blueprint = self._blueprint
        mask = (x != PADDING).long()
        ids = torch.where(x != PADDING, x, blueprint["config"].get("pad_token_id") or 0).long()
        with fast_linear_layers(x):
            states = self.body.get_submodule("encoder")(input_ids=ids, attention_mask=mask).last_hidden_state
        features = self.body.get_submodule("layers")(_pool(states, mask, blueprint["pooling"], blueprint["unpooled"]))
        return nn.functional.normalize(features) if blueprint["normalize"] else features


def _assemble(whole: Any, blueprint: Blueprint) -> nn.ModuleDict:
    encoder = whole.get_encoder() if whole.config.is_encoder_decoder else whole
    # The pooler is never used, and is random where the weights lack one, which would change the cache's key.
    if getattr(encoder, "pooler", None) is not None:
        for parameter in encoder.pooler.parameters():
            nn.init.zeros_(parameter)
    layers = [
        nn.Sequential(nn.Linear(*layer["sizes"]), nn.Tanh() if layer["tanh"] else nn.Identity())
        for layer in blueprint["layers"]
    ]
    return nn.ModuleDict({"encoder": encoder, "layers": nn.Sequential(*layers)})


def _pool(states: Tensor, mask: Tensor, pooling: str, unpooled: int) -> Tensor:
    positions = mask.cumsum(1) * mask
    if pooling in ("cls", "last"):
        chosen = positions == (1 if pooling == "cls" else positions.amax(1, keepdim=True))
    else:
        chosen = positions > unpooled
    if pooling == "max":
        return states.masked_fill(~chosen[:, :, None], -1e9).amax(1)
    weights = chosen.to(states.dtype)[:, :, None]
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


class SentenceFiles:
    """What a sentence-transformers model says beside its weights. A plain encoder has none, and gets mean pooling."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._modules = [(each["type"].rpartition(".")[2], each["path"]) for each in self._json("modules.json")]
        if unknown := {kind for kind, _ in self._modules} - {"Transformer", "Pooling", "Dense", "Normalize"}:
            raise InputError(f"{name} has a {min(unknown)} module, which is not supported. Choose another encoder.")
        self.settings = self._json("sentence_bert_config.json") if self._modules else {}
        paths = [path for kind, path in self._modules if kind == "Pooling"]
        self._pooling = self._json(f"{paths[0]}/config.json") if paths else {}
        self.pools_prompt = self._pooling.get("include_prompt", True)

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
        config = self._json("config_sentence_transformers.json") if self._modules else {}
        prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
        return prompts.get((config.get("default_prompt_name") or "classification").lower(), "")

    @property
    def normalizes(self) -> bool:
        return any(kind == "Normalize" for kind, _ in self._modules)

    def dense_layers(self) -> list[tuple[dict[str, Any], dict[str, Tensor]]]:
        """Return the description and the weights of each layer after the pooling."""
        from safetensors.torch import load_file

        layers = []
        for path in (path for kind, path in self._modules if kind == "Dense"):
            config, weights = self._json(f"{path}/config.json"), self._file(f"{path}/model.safetensors")
            activation = config["activation_function"].rpartition(".")[2]
            if weights is None or activation not in _ACTIVATIONS:
                raise InputError(f"{self.name} has a layer {path} that cannot be read. Choose another encoder.")
            sizes = [config["in_features"], config["out_features"], config["bias"]]
            state = {key.removeprefix("linear."): value for key, value in load_file(weights).items()}
            layers.append(({"sizes": sizes, "tanh": activation == "Tanh"}, state))
        return layers
