"""Backbones that a state dict rebuilds without the data or a download, and loading them from a library."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.backbones.base import Backbone
from nystrom.core.errors import InputError

Blueprint = dict[str, Any]


class BlueprintBackbone(Backbone):
    """A ``body`` whose architecture the state dict holds as JSON.

    A stored head was fitted on the features that its blueprint gave then. So whatever changes the features is a new key
    of the blueprint, and a blueprint that lacks the key behaves as before.
    """

    blueprint: Tensor
    body: nn.Module

    def __init__(self) -> None:
        super().__init__()
        #: The blueprint, decoded; empty until there is a body.
        self._blueprint: Blueprint = {}
        self.slot("blueprint")

    @abstractmethod
    def construct(self, blueprint: Blueprint) -> nn.Module:
        """Return the same architecture, with any weights, using no network and no file."""

    def _adopt(self, body: nn.Module, blueprint: Blueprint) -> None:
        self.body = body.requires_grad_(self.trainable).to(self.blueprint.device)
        self._record(blueprint)
        self.train(self.training)

    def _record(self, blueprint: Blueprint) -> None:
        text = json.dumps(blueprint)
        self._blueprint = json.loads(text)
        self.fill("blueprint", torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).to(self.blueprint.device))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        stored = state_dict.get(prefix + "blueprint")
        if stored is not None and not torch.equal(stored.cpu(), self.blueprint.cpu()):
            blueprint = json.loads(stored.cpu().numpy().tobytes())
            self._adopt(self.construct(blueprint), blueprint)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Published:
    """For a backbone that a library loads by its ``name``."""

    name: str

    @contextmanager
    def _explaining(self, action: str = "load") -> Iterator[None]:
        """Turn whatever the library raises into one line that gives its cause."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each library has its own errors for a wrong name, file or size.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".!:")
            raise InputError(
                f"Cannot {action} the {type(self).__name__} backbone {self.name!r}: {cause}. {self._advice(error)}"
            ) from error

    def _advice(self, error: Exception) -> str:
        if isinstance(error, OSError) and self._downloads():
            return "Check the name and the connection, or give a local folder."
        return "Check the name and any local files."

    def _downloads(self) -> bool:
        return not Path(self.name).exists()
