"""The column stage in one pass over an array. ``ColumnStage.forward`` is its reference."""

import math
from typing import NamedTuple

import numpy as np
import torch

from nystrom.backbones.columns.stage import ColumnStage
from nystrom.ops.cpu.runtime import kernel


class _Slots(NamedTuple):
    """The stage's tensors as arrays, and for each field that has indicators its index and where its ``places`` start.

    ``places`` has for each code the feature that is its indicator, or -1.
    """

    median: np.ndarray
    low_fence: np.ndarray
    high_fence: np.ndarray
    low_knee: np.ndarray
    high_knee: np.ndarray
    tail_scale: np.ndarray
    numbers: np.ndarray
    flagged: np.ndarray
    indexed: np.ndarray
    code_fields: np.ndarray
    code_starts: np.ndarray
    places: np.ndarray


@kernel
def _count_outside(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
    count = 0
    for start in range(0, len(x), len(low)):
        values = x[start : start + len(low)]
        for k in range(len(values)):
            count += (values[k] < low[k]) | (values[k] > high[k]) | (values[k] != values[k])
    return count


@kernel
def _write_features(x: np.ndarray, slots: _Slots, out: np.ndarray) -> None:
    """Fill ``out``, which holds zeros."""
    median, low, high, low_knee, high_knee, tail_scale, numbers, flagged, indexed, fields, starts, places = slots
    for i in range(len(x)):
        for j, k in enumerate(numbers):
            value = x[i, k] if low[k] <= x[i, k] <= high[k] else median[k]
            if len(tail_scale) and value > high_knee[k]:
                value = high_knee[k] + tail_scale[k] * math.log1p((value - high_knee[k]) / tail_scale[k])
            elif len(tail_scale) and value < low_knee[k]:
                value = low_knee[k] - tail_scale[k] * math.log1p((low_knee[k] - value) / tail_scale[k])
            out[i, j] = value
        for j, k in enumerate(flagged):
            out[i, len(numbers) + j] = not low[k] <= x[i, k] <= high[k]
        for j, k in enumerate(fields):
            if 0 <= x[i, k] < starts[j + 1] - starts[j] and x[i, k] == int(x[i, k]):
                place = places[starts[j] + int(x[i, k])]
                if place >= 0:
                    out[i, place] = 1
        for j, k in enumerate(indexed):
            out[i, out.shape[1] - len(indexed) + j] = x[i, k] + 1 if x[i, k] >= 0 else 0


class FusedColumns:
    """A fitted stage, for contiguous rows of its own dtype."""

    def __init__(self, stage: ColumnStage) -> None:
        tensors = [getattr(stage, name) for name in _Slots._fields[:-4]]
        fields, owners = stage.coded.unique_consecutive(return_inverse=True)
        sizes = torch.zeros_like(fields).scatter_reduce(0, owners, stage.codes.long() + 1, "amax")
        starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        places = torch.full((int(starts[-1]),), -1)
        places[starts[owners] + stage.codes.long()] = (
            len(stage.numbers) + len(stage.flagged) + torch.arange(len(owners))
        )
        tensors += [stage.indexed.long(), fields, starts, places]
        self._slots, self._expands = _Slots(*(tensor.numpy() for tensor in tensors)), stage.expands
        self.width, self._n_features = len(stage.median), len(stage.sources)
        # Several rows are compared at once, so that narrow ones fill the vector registers too.
        repeats = max(1, 1024 // self.width)
        self._low, self._high = (np.tile(bound.numpy(), repeats) for bound in stage.linear_range())

    def changes(self, x: np.ndarray) -> bool:
        """Return whether the features differ from the rows. If not, the fused pass can read those where they lie."""
        return self._expands or _count_outside(_read_only(x, -1), self._low, self._high) > 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(x), self._n_features), x.dtype)
        _write_features(_read_only(x, len(x), self.width), self._slots, out)
        return out


def _read_only(x: np.ndarray, *shape: int) -> np.ndarray:
    """Numba compiles afresh for read-only arrays, such as memory maps, unless all look alike."""
    view = x.reshape(shape).view()
    view.flags.writeable = False
    return view
