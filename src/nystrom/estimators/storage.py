"""Fitted modules as plain data and arrays, which skops can store and which ask its user to trust nothing of torch."""

from typing import Any

import numpy as np
import torch
from torch import nn

from nystrom.api import Model
from nystrom.backbones import Custom, Identity
from nystrom.core.checkpoints import FORMAT, KEY, NETWORK_PREFIX
from nystrom.core.spec import Configurable, build, describe


def pack(module: nn.Module) -> dict[str, Any]:
    """Return a module's description and state. One with a user's own class in it is left to pickle."""
    if _has_own_class(module):
        return {"module": module}
    return {"description": _with_arrays(describe(module)), "state": _as_arrays(module)}


def unpack(packed: dict[str, Any]) -> Any:
    """Return the module that was packed, in evaluation mode."""
    if "module" in packed:
        return packed["module"]
    module = build(packed["description"]).eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in packed["state"].items()})
    return module.eval()


def pack_model(model: Model) -> dict[str, Any]:
    """Return what a checkpoint says about a model, and its state."""
    if _has_own_class(model):
        return {"module": model}
    return {**model.about, "state": _as_arrays(model)}


def unpack_model(packed: dict[str, Any]) -> Model:
    if "module" in packed:
        return packed["module"]
    # Estimators were first stored with only their head, their schema and their state.
    about = {"format": FORMAT, "backbone": describe(Identity()), **packed}
    state = {NETWORK_PREFIX + name: torch.tensor(array) for name, array in about.pop("state").items()}
    return Model.from_checkpoint({KEY: about, "state_dict": state})


def _has_own_class(module: nn.Module) -> bool:
    parts = (part for part in module.modules() if isinstance(part, Configurable))
    return any(isinstance(part, Custom) or not type(part).__module__.startswith("nystrom.") for part in parts)


def _as_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    # NumPy has no bfloat16.
    widened = {
        name: each.float() if each.dtype == torch.bfloat16 else each for name, each in module.state_dict().items()
    }
    return {name: tensor.numpy(force=True) for name, tensor in widened.items()}


def _with_arrays(description: Any) -> Any:
    """Turn given landmarks back into an array, because skops writes a record for each number of a list."""
    if not isinstance(description, dict):
        return description
    return {key: np.array(value) if key == "points" else _with_arrays(value) for key, value in description.items()}
