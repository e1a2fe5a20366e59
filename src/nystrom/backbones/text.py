"""Text encoders from Hugging Face."""

import copy
import inspect
import json
import math
from itertools import pairwise
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint, Published
from nystrom.backbones.transformer import (
    TransformerBackbone,
    blank_transformer,
    fetch_file,
    fetch_transformer,
    transformer_blueprint,
)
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
#: sentence-transformers' name for the pooled features. A layer that reads or writes any other works on tokens.
_POOLED = "sentence_embedding"


class Text(Published, TransformerBackbone):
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
    transformer_path = "body.encoder"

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

        whole, _ = fetch_transformer(self.name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        files = SentenceFiles(self.name)
        # A tokenizer's own length is no limit: sentence-transformers saves its default there.
        most = _position_limit(whole)
        if (self.max_length or 0) > most:
            raise InputError(f"max_length is {self.max_length}, but {self.name} takes at most {most} tokens. Lower it.")
        prompt = files.prompt if self.prompt is None else self.prompt
        layers = files.dense_layers()
        pooling = self.pooling or files.pooling
        unpooled = 0 if files.pools_prompt else _prompt_length(tokenizer, prompt)
        usual_length = min(most, tokenizer.model_max_length, USUAL_LENGTH)
        length = self.max_length or files.settings.get("max_seq_length") or usual_length
        # An exported file hands this tokenizer on, so it must cut and pad as we do.
        backend = copy.deepcopy(tokenizer.backend_tokenizer)
        backend.no_padding()
        backend.enable_truncation(length)
        blueprint = {
            **transformer_blueprint(whole),
            "tokenizer": backend.to_str(),
            "length": length,
            "prompt": prompt,
            "lowercase": bool(files.settings.get("do_lower_case")),
            "pooling": pooling,
            "unpooled": unpooled,
            "cls_index": unpooled,
            "layers": [config for config, _ in layers],
            "normalize": files.normalizes,
            "truncate_dim": files.config.get("truncate_dim"),
        }
        body = _assemble(whole, blueprint)
        for layer, (_, weights) in zip(body["layers"].children(), layers, strict=True):
            layer.load_state_dict(weights)
        return body, blueprint

    def construct(self, blueprint: Blueprint) -> nn.Module:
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
        features = self.body.get_submodule("layers")(_pool(states, mask, blueprint))
        if blueprint["normalize"]:
            features = nn.functional.normalize(features)
        return features[:, : blueprint.get("truncate_dim")]


def _position_limit(model: Any) -> float:
    """Return how many tokens a model has positions for. Relative positions set no limit."""
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    if positions <= 0:
        return math.inf
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and MPNet count positions from after the padding's index.
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1


def _prompt_length(tokenizer: Any, prompt: str) -> int:
    """Return how many of a text's first tokens are the prompt's. A closing token comes after the text."""
    if not prompt:
        return 0
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - 1 if ids and ids[-1] in tokenizer.all_special_ids else len(ids)


class _Dense(nn.Sequential):
    """A linear map, its activation and any residual's projection, in that order, as stored weights number them."""

    def __init__(self, sizes: list[Any], tanh: bool, residual: bool = False, normalize_input: bool = False) -> None:
        inputs, outputs, bias = sizes
        super().__init__(nn.Linear(inputs, outputs, bias), nn.Tanh() if tanh else nn.Identity())
        self.residual = residual
        self.normalize_input = normalize_input
        if residual:
            self.append(nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        linear, activation, *projection = self
        if self.normalize_input:
            x = nn.functional.normalize(x)
        output = activation(linear(x))
        return output + projection[0](x) if self.residual else output


def _assemble(whole: Any, blueprint: Blueprint) -> nn.ModuleDict:
    # The config of a T5 that was saved without its decoder denies having one, yet the library builds both halves.
    has_decoder = whole.config.is_encoder_decoder or "decoder_input_ids" in inspect.signature(whole.forward).parameters
    encoder = whole.get_encoder() if has_decoder else whole
    # The pooler is never used, and is random where the weights lack one, which would change the cache's key.
    if getattr(encoder, "pooler", None) is not None:
        for parameter in encoder.pooler.parameters():
            nn.init.zeros_(parameter)
    layers = [_Dense(**layer) for layer in blueprint["layers"]]
    return nn.ModuleDict({"encoder": encoder, "layers": nn.Sequential(*layers)})


def _pool(states: Tensor, mask: Tensor, blueprint: Blueprint) -> Tensor:
    pooling = blueprint["pooling"]
    positions = mask.cumsum(1) * mask
    if pooling == "cls":
        chosen = positions == 1 + blueprint.get("cls_index", 0)
    elif pooling == "last":
        chosen = positions == positions.amax(1, keepdim=True)
    else:
        chosen = positions > blueprint["unpooled"]
    if pooling == "max":
        return states.masked_fill(~chosen[:, :, None], -1e9).amax(1)
    weights = chosen.to(states.dtype)[:, :, None]
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


class SentenceFiles:
    """What a sentence-transformers model says beside its weights. A plain encoder has none, and gets mean pooling."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._modules = [(each["type"].rpartition(".")[2], each["path"]) for each in self._json("modules.json")]
        self.settings = self._json("sentence_bert_config.json") if self._modules else {}
        self.config = self._json("config_sentence_transformers.json") if self._modules else {}
        self._check_supported()
        paths = [path for kind, path in self._modules if kind == "Pooling"]
        self._pooling = self._json(f"{paths[0]}/config.json") if paths else {}
        self.pools_prompt = self._pooling.get("include_prompt", True)

    def _check_supported(self) -> None:
        """Refuse whatever would make our features differ from sentence-transformers'."""
        opening = (["Transformer"], ["Pooling"])
        for index, (kind, _) in enumerate(self._modules):
            if kind not in (opening[index] if index < len(opening) else ["Dense", "Normalize"]):
                raise self._unsupported(f"a {kind} module as step {index + 1}")
        if self.settings.get("transformer_task", "feature-extraction") != "feature-extraction":
            raise self._unsupported(f"the task {self.settings['transformer_task']}")
        if self.settings.get("processing_kwargs"):
            raise self._unsupported("the setting processing_kwargs")
        if "message" in self.settings.get("modality_config", {}):
            raise self._unsupported("a chat template")

    def _unsupported(self, part: str) -> InputError:
        return InputError(f"{self.name} has {part}, which is not supported. Choose another encoder.")

    def _json(self, path: str) -> Any:
        file = fetch_file(self.name, path)
        return json.loads(file.read_bytes()) if file else {}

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
        prompts = {name.lower(): text for name, text in (self.config.get("prompts") or {}).items()}
        return prompts.get((self.config.get("default_prompt_name") or "classification").lower(), "")

    @property
    def normalizes(self) -> bool:
        """Whether the last step gives the features unit length."""
        return bool(self._modules) and self._modules[-1][0] == "Normalize"

    def dense_layers(self) -> list[tuple[dict[str, Any], dict[str, Tensor]]]:
        """Return the arguments and the weights of each ``_Dense`` after the pooling."""
        return [
            self._dense_layer(path, normalize_input=previous == "Normalize")
            for (previous, _), (kind, path) in pairwise(self._modules)
            if kind == "Dense"
        ]

    def _dense_layer(self, path: str, normalize_input: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
        from safetensors.torch import load_file

        config = self._json(f"{path}/config.json")
        file = fetch_file(self.name, f"{path}/model.safetensors")
        activation = config["activation_function"].rpartition(".")[2]
        if file is None:
            raise self._unsupported(f"a layer {path} without a model.safetensors")
        if activation not in _ACTIVATIONS:
            raise self._unsupported(f"the activation {activation} in {path}")
        if {config.get("module_input_name"), config.get("module_output_name")} - {None, _POOLED}:
            raise self._unsupported(f"a layer {path} on other features than the pooled ones")
        arguments = {
            "sizes": [config["in_features"], config["out_features"], config["bias"]],
            "tanh": activation == "Tanh",
            "residual": config.get("use_residual", False),
            "normalize_input": normalize_input,
        }
        weights = load_file(file)
        return arguments, {key.replace("linear", "0").replace("residual", "2"): weights[key] for key in weights}
