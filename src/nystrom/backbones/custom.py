"""A user's own ``nn.Module`` as a backbone."""

import ast
import importlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn

from nystrom.backbones.base import Backbone
from nystrom.core.errors import InputError
from nystrom.core.inputs import InputSpec
from nystrom.core.messages import reason
from nystrom.core.spec import find_class

#: Layers of these packages are rebuilt without the user's leave, since they are imported already.
TRUSTED = ("torch.nn", "torchvision.models", "torchvision.ops", "__main__")
#: What every module holds, and so is not part of its architecture.
_BOOKKEEPING = vars(nn.Module()).keys()

Architecture = dict[str, Any]


class Custom(Backbone):
    """Any ``nn.Module`` from a batch to features. It is trained if any of its parameters requires a gradient.

    ``KernelModule`` and ``nystrom.fit`` wrap a plain module in this themselves. The arguments are what a checkpoint
    stores of it.

    Args:
        architecture: Each layer's class and plain attributes. None if some attribute is no plain value.
        trainable: Whether it is trained.
        dtype: That of its inputs, such as "int64" for tokens.
    """

    body: nn.Module
    scratch_rate = 1e-3
    # The module's code may change while its weights do not.
    cacheable = False

    def __init__(
        self, architecture: Architecture | None = None, trainable: bool = False, dtype: str = "float32"
    ) -> None:
        super().__init__()
        self.architecture, self.trainable = architecture, trainable
        self.input_dtype: torch.dtype = getattr(torch, dtype)

    @classmethod
    def of(cls, body: nn.Module, dtype: str) -> Self:
        architecture = None
        with suppress(ValueError, SyntaxError):
            architecture = _describe(body)
        backbone = cls(architecture, any(parameter.requires_grad for parameter in body.parameters()), dtype)
        backbone.body = body
        return backbone

    def use(self, body: nn.Module | None) -> None:
        """Take the module that a state dict is about to fill. Without one, the ``architecture`` is rebuilt."""
        if body is not None:
            self.body = body

    def initialize(self, native: InputSpec | None) -> Self:
        return self

    @property
    def has_batch_statistics(self) -> bool:
        return any(name.endswith("num_batches_tracked") and bool(count) for name, count in self.named_buffers())

    def train(self, mode: bool = True) -> Self:
        """The frozen layers of a module that is trained in part stay in evaluation mode, as a frozen backbone does."""
        super().train(mode)
        for layer in self.modules():
            parameters = list(layer.parameters())
            if layer is not self and parameters and not any(each.requires_grad for each in parameters):
                layer.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        try:
            features = self.body(x.to(self.input_dtype))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"The backbone {type(self.body).__name__} failed on a {self.input_dtype} batch of shape "
                f"{tuple(x.shape)}: {reason(error)}. Give a module whose forward takes one such tensor."
            ) from error
        if not isinstance(features, Tensor) or features.shape[:1] != x.shape[:1]:
            found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            raise InputError(
                f"The backbone {type(self.body).__name__} returned {found} for {len(x)} rows. "
                "Make its forward return one tensor, with the features of each row."
            )
        return features if features.ndim > 1 else features[:, None]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if not hasattr(self, "body"):
            if self.architecture is None:
                raise InputError(
                    "The checkpoint holds the weights of your own backbone, but cannot describe its layers. "
                    "Pass a module of the same architecture as backbone= to nystrom.load or load_from_checkpoint."
                )
            self.body = _rebuild(self.architecture, state_dict, f"{prefix}body.", self._allow_import).eval()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _of_torch(named: Any) -> Any:
    """Return torch's layer class or activation of a name, or of the name of a class or function."""
    name = getattr(named, "__name__", str(named))
    return getattr(nn, name, None) or getattr(nn.functional, name, None)


def _describe(module: nn.Module) -> Architecture:
    """Return a module's layers as plain data. Raise ValueError or SyntaxError if that would not rebuild it."""
    own = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
    named = {name: value.__name__ for name, value in own.items() if callable(value) and _of_torch(value) is value}
    own = {name: value for name, value in own.items() if name not in named}
    kind = type(module)
    importable = getattr(importlib.import_module(kind.__module__), kind.__name__, None) is kind
    hooked = module._forward_hooks or module._forward_pre_hooks or module._non_persistent_buffers_set
    if hooked or not importable or ast.literal_eval(repr(own)) != own:
        raise ValueError(kind)
    return {
        "class": f"{kind.__module__}.{kind.__name__}",
        "attributes": repr(own),
        "named": named,
        "parameters": {name: each is not None and each.requires_grad for name, each in module._parameters.items()},
        "buffers": list(module._buffers),
        "children": {name: None if child is None else _describe(child) for name, child in module._modules.items()},
    }


def _rebuild(layer: Architecture, state: dict[str, Tensor], prefix: str, allow_import: Sequence[str]) -> nn.Module:
    """Return the described module with copies of its tensors in ``state``. No constructor runs but ``nn.Module``'s."""
    kind = find_class(layer["class"], [*TRUSTED, *allow_import])
    if not issubclass(kind, nn.Module):
        raise InputError(f"The checkpoint names {layer['class']} as a layer, which is no nn.Module. Copy it again.")
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update(ast.literal_eval(layer["attributes"]))
    vars(module).update({name: _of_torch(value) for name, value in layer["named"].items()})
    for name, trained in layer["parameters"].items():
        stored = state.get(prefix + name)
        module.register_parameter(name, None if stored is None else nn.Parameter(stored.clone(), trained))
    for name in layer["buffers"]:
        stored = state.get(prefix + name)
        module.register_buffer(name, None if stored is None else stored.clone())
    for name, child in layer["children"].items():
        module.add_module(name, child and _rebuild(child, state, f"{prefix}{name}.", allow_import))
    return module
