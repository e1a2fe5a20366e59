"""Fitted modules as plain data and arrays, which skops can store and which ask its user to trust nothing of torch."""

from typing import Any

import numpy as np
import torch
from torch import nn

from nystrom.core.spec import build, describe


def pack(module: nn.Module) -> dict[str, Any]:
    """Return a module's description and state."""
    state = {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}
    return {"description": _with_arrays(describe(module)), "state": state}


def unpack(packed: dict[str, Any]) -> Any:
    """Return the module that was packed, in evaluation mode."""
    module = build(packed["description"]).eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in packed["state"].items()})
    return module.eval()


def _with_arrays(description: Any) -> Any:
    """Turn given landmarks back into an array, because skops writes a record for each number of a list."""
    if not isinstance(description, dict):
        return description
    return {key: np.array(value) if key == "points" else _with_arrays(value) for key, value in description.items()}
