"""The base of modules whose tensors come from data."""

from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from nystrom.core.spec import Configurable

Module = TypeVar("Module", bound=nn.Module)


class SlotModule(Configurable, nn.Module):
    """A module whose tensors start empty, and take their shape from ``fill`` or from a state dict."""

    #: A slot that initialising always fills.
    first_slot: ClassVar[str | None] = None
    #: The slots that hold rows like the module's training inputs, or their mean.
    input_like_slots: ClassVar[tuple[str, ...]] = ()
    #: The slots that prediction does not need.
    training_slots: ClassVar[tuple[str, ...]] = ()
    #: The constructor's argument that a comparison varies as the size.
    size_setting: ClassVar[str | None] = None

    def __init__(self) -> None:
        super().__init__()

    def slot(self, name: str, *, learned: bool = False, optional: bool = False) -> None:
        """Register an empty parameter or buffer.

        A state dict may lack an ``optional`` slot, which is then left empty. So a slot that is added to a released
        class must be optional, and the class must behave as before while it is empty.
        """
        if learned:
            self.register_parameter(name, nn.Parameter(torch.empty(0)))
        else:
            self.register_buffer(name, torch.empty(0))
        if optional:
            self._optional_slots = (*self._optional_slots, name)

    _optional_slots: tuple[str, ...] = ()

    def fill(self, name: str, value: Tensor) -> None:
        """Put a copy of ``value`` in a slot. A parameter keeps its identity."""
        own = value.detach().clone(memory_format=torch.contiguous_format)
        if name in self._parameters:
            getattr(self, name).data = own
        else:
            setattr(self, name, own)

    def require_initialized(self, call: str = "initialize(features)") -> None:
        """Refuse to go on while the ``first_slot`` is empty, naming the ``call`` that fills it."""
        if self.first_slot and not getattr(self, self.first_slot).numel():
            raise RuntimeError(f"{type(self).__name__} is not initialised. Call {call} first, or load a state dict.")

    def chosen_settings(self) -> dict[str, float]:
        """Return what this module itself took from the data and a user may want to see, such as a bandwidth."""
        return {}

    def typical_inputs(self) -> list[Tensor]:
        """Return stored tensors that are rows like the training inputs, or their mean."""
        return [getattr(self, name) for name in self.input_like_slots]

    def step_sizes(self) -> dict[str, float]:
        """Return, for this module's own parameters, the factors on the learning rate that differ from 1."""
        return {}

    def prior_penalty(self) -> Tensor | float:
        """Return twice the negative log prior of this module's own parameters, which metric learning adds."""
        return 0.0

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self._optional_slots:
            state_dict.setdefault(prefix + name, torch.empty(0))
        for name, slot in {**self._parameters, **self._buffers}.items():
            stored = state_dict.get(prefix + name)
            if slot is not None and stored is not None and (slot.shape, slot.dtype) != (stored.shape, stored.dtype):
                self.fill(name, stored.to(slot.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def parts_of(module: nn.Module, kind: type[Module]) -> list[Module]:
    """Return the modules of one kind within ``module``, itself included."""
    return [part for part in module.modules() if isinstance(part, kind)]
