"""What classes need to fold themselves into their smallest form."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from nystrom.core.slots import Module, SlotModule, parts_of


def frozen_copy(module: Module, *without: Tensor) -> Module:
    """Return a copy for prediction: in evaluation mode, with its training slots and the tensors ``without`` empty."""
    unused = [getattr(part, name) for part in parts_of(module, SlotModule) for name in part.training_slots]
    blanks = {
        id(old): nn.Parameter(old.new_empty(0)) if isinstance(old, nn.Parameter) else old.new_empty(0)
        for old in (*unused, *without)
    }
    return copy.deepcopy(module, blanks).eval().requires_grad_(False)


def own_method(instance: object, default: Callable[..., Any]) -> Callable[..., Any]:
    """Return the method named like ``default`` if the instance's very class defines it, and otherwise ``default``.

    A user's subclass may compute anything, so a shortcut that it merely inherits cannot be trusted.
    """
    return vars(type(instance)).get(default.__name__, default)
