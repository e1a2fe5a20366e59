"""Prediction from NumPy arrays, by the fastest way that the head allows."""

from __future__ import annotations

import zlib
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.slots import parts_of
from nystrom.data.formats.frames import as_array
from nystrom.heads import Head, TableHead
from nystrom.inference.folding import blocks_of, check_width, count_numbers, fold, fold_network, in_evaluation_mode
from nystrom.model.network import Network
from nystrom.ops.dispatch import without_compiling

if TYPE_CHECKING:
    from nystrom.inference.fused.paths import FusedPaths

# Rows go through torch in blocks, so that memory does not grow with their number.
_BLOCK_ROWS = 1024
#: Compiling takes seconds. Plain torch serves until this many calls, rows, or rows times stored numbers have come.
FEW_CALLS, FEW_ROWS, FEW_PRODUCTS = 8, 2**15, 2**31
#: The same for ``model.predict``, whose other costs hide a small head's. A table's default takes milliseconds in torch.
FEW_RAW_CALLS, FEW_TABLE_CALLS = 1000, 2


class Predictor:
    """A frozen copy of a trained head that scores arrays. It can be pickled, and shared among threads.

    On a CPU, most heads run in a compiled, fused pass. The first few small calls take plain torch instead, so that
    they wait for no compiler; the two agree up to rounding.

    Args:
        head: A trained head, which sees ``(x - shift) * scale``.
        scale: One factor for each input.
        shift: One offset for each input.
    """

    _fused: FusedPaths | None = None
    _calls = _rows = 0
    _few_calls = FEW_CALLS

    def __init__(self, head: Head, scale: ArrayLike | None = None, shift: ArrayLike | None = None) -> None:
        self.module = fold(head, _tensor(scale), _tensor(shift))

    @classmethod
    def of_network(cls, network: Network) -> Self:
        """Return a predictor of the network's own inputs: unscaled rows, or resized images."""
        predictor = cls.__new__(cls)
        predictor.module = fold_network(network)
        return predictor

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module}

    def compile(self) -> Self:
        """Take the fused pass from now on, as a server should before its first request."""
        # Numba is slow to import, and a process that scores a few rows should not wait for it.
        from nystrom.inference.fused.paths import FusedPaths

        self._fused = self._fused or FusedPaths(self.module)
        return self

    def scores(self, x: ArrayLike) -> np.ndarray:
        """Return (n, c) calibrated logits or regression targets, in float32 unless the head is float64."""
        x = _plain(x)
        fused = self._paths(x)
        if fused is None:
            check_width(x, self._width)
            with without_compiling():
                return self._blocked(x)
        scores = fused.scores(x)
        return self._blocked(x) if scores is None else scores

    def labels(self, x: ArrayLike) -> np.ndarray:
        """Return the (n,) indices of the likeliest classes."""
        x = _plain(x)
        fused = self._fused or (self._paths(x) if len(x) > FEW_ROWS else None)
        margins = fused.margins(x) if fused else None
        return self.scores(x).argmax(1) if margins is None else (margins[:, 0] > 0).astype(np.intp)

    def _paths(self, x: np.ndarray) -> FusedPaths | None:
        if self._fused is None:
            self._calls, self._rows = self._calls + 1, self._rows + len(x)
            if self._calls > self._few_calls or self._rows > self._few_rows:
                self.compile()
        return self._fused

    def are_near(self, x: np.ndarray) -> bool:
        """Return whether no cell of a table's rows lies far outside the training range."""
        low, high = self._near_range
        return not ((x < low) | (x > high)).any()

    @cached_property
    def _near_range(self) -> list[np.ndarray]:
        assert self.module.columns is not None
        return [bound.cpu().numpy() for bound in self.module.columns.near_range()]

    @cached_property
    def _width(self) -> int | None:
        return self.module.input_width()

    @cached_property
    def _few_rows(self) -> int:
        return min(FEW_ROWS, FEW_PRODUCTS // count_numbers(self.module.scorer))

    @torch.no_grad()
    def _blocked(self, x: np.ndarray) -> np.ndarray:
        like = self.module.like
        dtype = np.float64 if like.dtype == torch.float64 else np.float32
        tensors = (torch.from_numpy(block).to(like.device) for block in blocks_of(x, _BLOCK_ROWS, dtype))
        return np.concatenate([self.module(tensor).cpu().numpy() for tensor in tensors])


class _Snapshot:
    """Tells within microseconds whether a network's head or scaling has changed.

    Torch counts the writes to a tensor, but not those through ``tensor.data``, which only a checksum shows. A
    ``TableHead`` is too large to sum for each row, so of its tensors only the trainable ones are summed.
    """

    def __init__(self, network: Network) -> None:
        parts = [*network.columns.modules(), *network.head.modules()]
        registries = [each for part in (network, *parts) for each in (part._modules, part._parameters, part._buffers)]
        self._registries: list[dict[str, Any]] = [each for each in registries if each]
        # Holding the members keeps their ids from being used again.
        self._members = [member for registry in self._registries for member in registry.values()]
        tensors = [each for each in self._members if isinstance(each, Tensor) and each.numel()]
        self._counted = [each for each in tensors if not each.is_inference()]
        blends = parts_of(network.head, TableHead)
        large = {id(each) for blend in blends for each in chain(blend.parameters(), blend.buffers())}
        self._summed = [each for each in tensors if each.requires_grad or each.is_inference() or id(each) not in large]
        self._state = self._current()

    def _current(self) -> tuple[list[int], ...]:
        ids = [*map(id, chain.from_iterable(map(dict.values, self._registries)))]
        return ids, [each._version for each in self._counted], [*map(_checksum, self._summed)]

    def holds(self) -> bool:
        return self._current() == self._state


def _checksum(tensor: Tensor) -> int:
    values = tensor.detach().cpu()
    return zlib.crc32((values if values.dtype != torch.bfloat16 else values.float()).numpy().tobytes())


_KEPT: WeakKeyDictionary[Network, tuple[_Snapshot, Predictor]] = WeakKeyDictionary()


def kept_predictor(network: Network) -> Predictor:
    """Return the predictor of a network's inputs or, behind a backbone, of its features. A backbone is not copied.

    It is folded once, and again only if the network has changed.
    """
    kept = _KEPT.get(network)
    if kept is None or not kept[0].holds():
        plain = type(network.backbone) is Identity
        predictor = Predictor.of_network(network) if plain else Predictor(network.head)
        predictor._few_calls = FEW_TABLE_CALLS if parts_of(network.head, TableHead) else FEW_RAW_CALLS
        kept = _KEPT[network] = _Snapshot(network), predictor
    return kept[1]


class FoldedScorer:
    """A network's outputs in evaluation mode, by its ``kept_predictor``."""

    def __init__(self, network: Network) -> None:
        self.network = in_evaluation_mode(network)
        self.predictor = kept_predictor(self.network)

    def features(self, x: Tensor) -> Tensor:
        """Return what the head sees."""
        return self.network.embed(x).to(self.predictor.module.like.dtype)

    @torch.no_grad()
    def __call__(self, x: Tensor, features: Tensor | None = None) -> Tensor:
        if type(self.network.backbone) is not Identity:
            return self.predictor.module(self.features(x) if features is None else features)
        return torch.from_numpy(self.predictor.scores(x.numpy())) if x.is_cpu else self.predictor.module(x)


def _tensor(values: ArrayLike | None) -> Tensor | None:
    return values if values is None or isinstance(values, Tensor) else torch.from_numpy(as_array(values).copy())


def _plain(x: ArrayLike) -> np.ndarray:
    """Return an array in native byte order, in which a masked value is NaN. The usual one costs no call."""
    return x if type(x) is np.ndarray and x.dtype.isnative else as_array(x)
