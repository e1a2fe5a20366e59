"""Fitted modules as plain data and arrays, which skops can store and which ask its user to trust nothing of torch."""

from typing import Any

import numpy as np
import torch
from torch import nn

from nystrom.backbones import Identity
from nystrom.core.slots import Module
from nystrom.core.spec import build, describe
from nystrom.data import Schema
from nystrom.model.network import Network


def pack(module: nn.Module) -> dict[str, Any]:
    """Return a module's description and state. One with a user's own class in it is left to pickle."""
    if any(not type(part).__module__.startswith(("nystrom.", "torch.")) for part in module.modules()):
        return {"module": module}
    return {"description": _with_arrays(describe(module)), "state": _state(module)}


def unpack(packed: dict[str, Any]) -> Any:
    """Return the module that was packed, in evaluation mode."""
    return packed["module"] if "module" in packed else _loaded(build(packed["description"]), packed["state"])


def pack_network(network: Network) -> dict[str, Any]:
    """Return the description and state of a network that has no backbone."""
    return {"head": describe(network.head), "schema": network.schema.to_dict(), "state": _state(network)}


def unpack_network(packed: dict[str, Any]) -> Network:
    return _loaded(Network(Identity(), build(packed["head"]), Schema.from_dict(packed["schema"])), packed["state"])


def _state(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def _loaded(module: Module, state: dict[str, np.ndarray]) -> Module:
    module.eval().load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return module.eval()


def _with_arrays(description: Any) -> Any:
    """Turn given landmarks back into an array, because skops writes a record for each number of a list."""
    if not isinstance(description, dict):
        return description
    return {key: np.array(value) if key == "points" else _with_arrays(value) for key, value in description.items()}
