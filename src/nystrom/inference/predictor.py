"""Prediction from NumPy arrays, by the fastest way that the head allows."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.data.frames import as_array
from nystrom.heads import Head
from nystrom.heads.folded import Logged
from nystrom.inference.folding import fold, fold_network
from nystrom.model.network import Network

if TYPE_CHECKING:
    from nystrom.inference.fused.columns import FusedColumns
    from nystrom.inference.fused.plan import FusedPlan

# Rows go through torch in blocks, so that memory does not grow with their number.
_BLOCK_ROWS = 1024
_BLOCK_NUMBERS = 2**22


class Predictor:
    """A frozen copy of a trained head that scores arrays. It can be pickled, and shared among threads.

    Gaussian and polynomial Nyström and Fast-Nys heads, alone or in partitions, run in one fused pass on a CPU.
    Other heads, backbones, other devices and products large enough for BLAS run the folded module.

    Args:
        head: A trained head, which sees ``(x - shift) * scale``.
        scale: One factor for each input.
        shift: One offset for each input.
    """

    def __init__(self, head: Head, scale: Tensor | None = None, shift: Tensor | None = None) -> None:
        self.module = fold(head, scale, shift)

    @classmethod
    def of_network(cls, network: Network) -> Self:
        """Return a predictor of the network's own inputs: unscaled rows, or resized images."""
        predictor = cls.__new__(cls)
        predictor.module = fold_network(network)
        return predictor

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module}

    @cached_property
    def _plan(self) -> FusedPlan | None:
        if self.module.backbone is not None or not self.module.like.is_cpu:
            return None
        # Numba is slow to import, and a process that only loads a model should not wait for it.
        from nystrom.inference.fused.plan import plan

        return plan(self.module)

    @cached_property
    def _margin(self) -> FusedPlan | None:
        is_linear = not isinstance(self.module.scorer, Logged)
        return self._plan.margin() if self._plan and is_linear and self._plan.leaves.biases.shape[1] == 2 else None

    def scores(self, x: ArrayLike) -> np.ndarray:
        """Return (n, c) calibrated logits or regression targets, in float32 unless the head is float64."""
        x = _plain(x)
        if not (self._plan and self._fuses(self._plan, x)):
            return self._blocked(x)
        scores, scorer = self._fused(self._plan, x), self.module.scorer
        return scorer.link(torch.from_numpy(scores)).numpy() if isinstance(scorer, Logged) else scores

    def labels(self, x: ArrayLike) -> np.ndarray:
        """Return the (n,) indices of the likeliest classes."""
        x = _plain(x)
        if self._margin and self._fuses(self._margin, x):
            return (self._fused(self._margin, x)[:, 0] > 0).astype(np.intp)
        return self.scores(x).argmax(1)

    @cached_property
    def _columns(self) -> FusedColumns | None:
        from nystrom.inference.fused.columns import FusedColumns

        return None if self.module.columns is None else FusedColumns(self.module.columns)

    def _fuses(self, plan: FusedPlan, x: np.ndarray) -> bool:
        width = (self._columns or plan).width
        if x.ndim < 2 or math.prod(x.shape[1:]) != width:
            raise InputError(f"The input has shape {x.shape}, but the model takes (n, {width}). Give such rows.")
        return plan.beats_blas(len(x))

    def _fused(self, plan: FusedPlan, x: np.ndarray) -> np.ndarray:
        from nystrom.inference.fused.loop import scores

        dtype, columns = plan.leaves.gains.dtype, self._columns
        if x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned and not (columns and columns.changes(x)):
            return scores(plan, x.reshape(-1, plan.width))
        blocks = (np.require(block, dtype, ["C", "A"]) for block in _blocks(x, _BLOCK_NUMBERS // plan.width))
        features = (columns(block) if columns else block.reshape(-1, plan.width) for block in blocks)
        return np.concatenate([scores(plan, block) for block in features])

    @torch.no_grad()
    def _blocked(self, x: np.ndarray) -> np.ndarray:
        like = self.module.like
        dtype = np.float64 if like.dtype == torch.float64 else np.float32
        blocks = _blocks(x, min(_BLOCK_ROWS, _BLOCK_NUMBERS // max(math.prod(x.shape[1:]), 1)))
        tensors = (torch.from_numpy(np.require(block, dtype, ["C", "A", "W"])).to(like.device) for block in blocks)
        return np.concatenate([self.module(tensor).cpu().numpy() for tensor in tensors])


def _plain(x: ArrayLike) -> np.ndarray:
    """Return an array in which a masked value is NaN."""
    return as_array(x) if isinstance(x, np.ma.MaskedArray) else np.asarray(x)


def _blocks(x: np.ndarray, size: int) -> list[np.ndarray]:
    """Return views of at most ``size`` rows. No rows give one empty view, from which the result takes its shape."""
    size = max(size, 1)
    return [x[start : start + size] for start in range(0, max(len(x), 1), size)]
