"""A pretend GPU, for machines that have none.

Tensors are computed on the CPU, but those that were sent to the device say that they are there, and are refused what a
real CUDA or Apple GPU would refuse them. While torch's settings allow TF32, the operands of float32 matrix products are
rounded as TF32 rounds them, in backward passes too. Autocast, streams, memory limits and Triton are not imitated.

A test asks for the fixture ``cuda`` (TF32 on) or ``mps`` from ``tests/conftest.py``. Trainers then use that device.
"""

from contextlib import contextmanager

import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nystrom.ops import dispatch, reference

CPU = torch.device("cpu")
aten = torch.ops.aten

#: Where each kind of matrix product has its two factors.
FACTORS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.addmm_: (1, 2), aten.baddbmm: (1, 2)}
#: Functions that take tensors on any mix of devices, and place no new result.
UNCHECKED = {
    "__set__",
    "__deepcopy__",
    "__reduce_ex__",
    "_has_compatible_shallow_copy_type",
    "backward",
    "copy_",
    "untyped_storage",
}


def is_on_device(tensor):
    """The mark is on the storage, so that views and ``.data`` share it."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_pretend_device", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def rounded_to_tf32(tensor):
    """Keep 11 of float32's 24 significant bits."""
    mantissa, exponent = torch.frexp(tensor)
    return torch.ldexp((mantissa * 2**11).round(), exponent - 11)


class Products(TorchDispatchMode):
    """Rounds the factors of float32 products while TF32 is allowed."""

    def __init__(self):
        super().__init__()
        #: For each rounded product, the sizes of its factors, which tell what layer it was.
        self.rounded = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        args, places = list(args), FACTORS.get(function.overloadpacket, ())
        if places and args[places[0]].dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            self.rounded.append({size for place in places for size in args[place].shape})
            for place in places:
                args[place] = rounded_to_tf32(args[place])
        return function(*args, **(kwargs or {}))


class PretendDevice(TorchFunctionMode):
    """Tracks which tensors are on the device, and raises where a real one would."""

    def __init__(self, kind):
        super().__init__()
        self.device, self.products = torch.device(kind, 0), Products()
        #: The number of calls that computed on the device.
        self.calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, *args, **kwargs)
        if name == "_parse_to" and args and isinstance(args[0], Tensor):
            return function(self._device_of(args[0]), args[0].dtype)
        if name == "__deepcopy__" and is_on_device(args[0]):
            return self._placed(function(*args))
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._created(function, args, kwargs)
        if not any(map(is_on_device, tensors_in(args, kwargs))):
            return function(*args, **kwargs)
        self._check(name, args, kwargs)
        self.calls += 1
        return self._placed(function(*args, **kwargs))

    def _device_of(self, tensor):
        return self.device if is_on_device(tensor) else CPU

    def _attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), self._device_of(tensor)
        if name == "device":
            return device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{device.type}"
        # A backward pass runs outside this mode, so its results are marked when they are fetched.
        return self._placed(getter(tensor)) if name == "grad" and device != CPU else getter(tensor)

    def _moved(self, name, tensor, *args, device=None, dtype=None, copy=False, **_):
        device = name if name in ("cpu", "cuda") else device
        for argument in args:
            if isinstance(argument, Tensor):
                device, dtype = self._device_of(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif isinstance(argument, str | torch.device):
                device = argument
        there = is_on_device(tensor) if device is None else torch.device(device).type != "cpu"
        result = tensor.to(dtype or tensor.dtype, copy=copy or there != is_on_device(tensor))
        return self._placed(result) if there else result

    def _created(self, function, args, kwargs):
        if torch.device(kwargs["device"]).type != self.device.type:
            return function(*args, **kwargs)
        self._check_generator(kwargs)
        # The copy keeps the mark off any CPU tensor whose memory the function handed back.
        return self._placed(function(*args, **{**kwargs, "device": CPU}).clone())

    def _placed(self, result):
        for tensor in tensors_in(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("An Apple GPU has no float64.")
            tensor.untyped_storage().on_pretend_device = True
        return result

    def _check(self, name, args, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on the device.")
        self._check_generator(kwargs)
        strays = [tensor for tensor in tensors_in(args, kwargs) if not is_on_device(tensor)]
        if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):
            # Indices may be on the CPU. So may assigned values, unless tensors index their places.
            strays = [tensor for tensor in tensors_in(args[2:]) if tensors_in(args[1]) and not is_on_device(tensor)]
        elif name == "__setitem__" and not tensors_in(args[1]):
            return
        # A single number on the CPU counts as a scalar, unless it is being written to.
        in_place = name.endswith("_") and not name.endswith("__")
        if any(tensor.ndim or (in_place and tensor is args[0]) for tensor in strays):
            raise RuntimeError(f"{name} got tensors on the device, and others of {strays[0].shape} on the CPU.")

    def _check_generator(self, kwargs):
        if kwargs.get("generator") is not None:
            raise RuntimeError("A generator on the CPU cannot draw on the device.")


@contextmanager
def pretend_device(kind, *, tf32=False):
    """Within the block, ``kind`` ("cuda" or "mps") is a device, and it is the one that every Trainer uses."""
    mode, before = PretendDevice(kind), torch.get_float32_matmul_precision()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SingleDeviceStrategy, "root_device", property(lambda _: mode.device))
        patch.setattr(CPUAccelerator, "setup_device", lambda *_: None)
        patch.setattr(dispatch, "_has_triton", lambda: False)
        # Recomputing in the backward pass would ask the real device for its random state.
        patch.setattr(reference, "checkpoint", lambda function, *args, **_: function(*args))
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        try:
            with mode, mode.products:
                yield mode
        finally:
            torch.set_float32_matmul_precision(before)
