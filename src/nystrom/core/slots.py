"""The base of modules whose tensors come from data."""

from typing import Any

import torch
from torch import Tensor, nn

from nystrom.core.spec import Configurable


class SlotModule(Configurable, nn.Module):
    """A module whose tensors start empty, and take their shape from ``fill`` or from a state dict."""

    def __init__(self) -> None:
        super().__init__()

    def slot(self, name: str, *, learned: bool = False) -> None:
        """Register an empty parameter or buffer."""
        if learned:
            self.register_parameter(name, nn.Parameter(torch.empty(0)))
        else:
            self.register_buffer(name, torch.empty(0))

    def fill(self, name: str, value: Tensor) -> None:
        """Put a copy of ``value`` in a slot. A parameter keeps its identity."""
        copy = value.detach().clone(memory_format=torch.contiguous_format)
        if name in self._parameters:
            getattr(self, name).data = copy
        else:
            setattr(self, name, copy)

    def step_sizes(self) -> dict[str, float]:
        """Return, for this module's own parameters, the factors on the learning rate that differ from 1."""
        return {}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, slot in {**self._parameters, **self._buffers}.items():
            stored = state_dict.get(prefix + name)
            if slot is not None and stored is not None and (slot.shape, slot.dtype) != (stored.shape, stored.dtype):
                self.fill(name, stored.to(slot.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def parameter_groups(module: nn.Module, learning_rate: float, *, scaled: bool = True) -> list[dict[str, Any]]:
    """Return optimiser groups for the trained parameters, each with its rate under ``"lr"`` and ``"peak"``."""
    groups = []
    for part in module.modules():
        factors = part.step_sizes() if scaled and isinstance(part, SlotModule) else {}
        for name, parameter in part.named_parameters(recurse=False):
            if parameter.requires_grad and parameter.numel():
                rate = learning_rate * factors.get(name, 1.0)
                groups.append({"params": [parameter], "lr": rate, "peak": rate})
    return groups
