"""Folding a trained model: ``W``, the read-out and the output's scale and shift become one matrix and one bias."""

import copy
import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from nystrom.backbones import ColumnWise, Identity
from nystrom.backbones.columns.stage import ColumnStage
from nystrom.core.errors import InputError
from nystrom.core.folding import frozen_copy
from nystrom.core.precision import full_precision
from nystrom.features import FastNystrom, Nystrom, Plain, PseudoLandmarks
from nystrom.features.random import RandomMap
from nystrom.heads import GaussianProcessHead, Head, LocalDeepKernel
from nystrom.heads.folded import Extrapolated, Logged, Readout, Routed
from nystrom.kernels import Projection
from nystrom.model.network import Network

_BLOCK_NUMBERS = 2**22


class Folded(nn.Module):
    """``scorer(backbone((columns(x) - shift) * scale))``, without the steps that are None.

    The scorer ignores autocast.
    """

    shift: Tensor | None
    scale: Tensor | None
    columns: ColumnStage | None

    def __init__(
        self, scorer: nn.Module, scale: Tensor | None, shift: Tensor | None, backbone: nn.Module | None
    ) -> None:
        super().__init__()
        self.columns, self.backbone, self.scorer = None, backbone, scorer
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)

    @property
    def like(self) -> Tensor:
        """A tensor with the dtype and device of the head."""
        return next(tensor for tensor in self.scorer.buffers() if tensor.is_floating_point())

    def input_width(self) -> int | None:
        """Return how many numbers a row has, if the module tells and has no backbone."""
        if self.backbone is not None or self.columns is not None:
            return len(self.columns.median) if self.backbone is None and self.columns is not None else None
        scorer = self.scorer.inner if isinstance(self.scorer, Logged) else self.scorer
        if isinstance(scorer, Extrapolated | Routed | LocalDeepKernel):
            return len(scorer.low if isinstance(scorer, Extrapolated) else scorer.origin)
        if isinstance(scorer, GaussianProcessHead):
            return scorer.expansion.rows.typical_inputs()[0].shape[1]
        features = scorer.features if isinstance(scorer, Readout) else None
        if isinstance(features, Plain):
            return len(scorer.get_buffer("weight"))
        if isinstance(features, Nystrom | PseudoLandmarks):
            if isinstance(metric := features.kernel.metric, Projection):
                return len(metric.origin)
            return None if metric else features.points[0].numel()
        return len(features.origin) if isinstance(features, FastNystrom | RandomMap) else None

    def features(self, x: Tensor) -> Tensor:
        """Return what the scorer sees."""
        blocks = None
        if self.columns is not None:
            if isinstance(self.backbone, ColumnWise):
                x, blocks = x.tensor_split([len(self.columns.median)], 1)
            x = self.columns(x)
        if self.shift is not None:
            x = x - self.shift
        if self.scale is not None:
            x = x * self.scale
        if self.backbone is not None:
            x = self.backbone(x if blocks is None else torch.cat([x, blocks], 1))
        return x.to(self.like.dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        with full_precision(x):
            return self.scorer(x)


def check_width(x: np.ndarray, width: int | None) -> None:
    if width is not None and (x.ndim < 2 or math.prod(x.shape[1:]) != width):
        raise InputError(f"The input has shape {x.shape}, but the model takes (n, {width}). Give such rows.")


def blocks_of(x: np.ndarray, rows: int, dtype: DTypeLike) -> Iterator[np.ndarray]:
    """Yield contiguous blocks of at most so many rows. No rows give one empty block, which shapes the result."""
    size = max(1, min(rows, _BLOCK_NUMBERS // max(math.prod(x.shape[1:]), 1)))
    for start in range(0, max(len(x), 1), size):
        block = np.ascontiguousarray(x[start : start + size], dtype)
        yield block if block.flags.aligned and block.flags.writeable else block.copy()


def fold(head: Head, scale: Tensor | None = None, shift: Tensor | None = None) -> Folded:
    """Return the smallest module that computes ``head((x - shift) * scale)`` as in evaluation mode.

    The result is a frozen copy in plain torch, and the head is left as it is.
    """
    return _assemble(head, scale, shift, None, absorb_scale=True)


def fold_network(network: Network) -> Folded:
    """Return the smallest module that computes ``network(x)`` as in evaluation mode, as a frozen copy."""
    return fold_around_features(network, absorb_scale=True)


def fold_around_features(network: Network, *, absorb_scale: bool = False) -> Folded:
    """Do the same so that ``features`` are those of the network's head, unless a linear one may absorb their scale."""
    network = in_evaluation_mode(network)
    backbone = None if type(network.backbone) is Identity else frozen_copy(network.backbone)
    folded = _assemble(network.head, network.input_scale, network.input_shift, backbone, absorb_scale)
    folded.columns = frozen_copy(network.columns) if network.columns.fitted else None
    return folded


def in_evaluation_mode(network: Network) -> Network:
    """Return the network or, if it is training, a copy. Leaving training brings the landmarks up to date."""
    return copy.deepcopy(network).eval() if network.training else network


def stored_numbers(head: Head) -> int:
    """Return how many numbers the folded head keeps."""
    return count_numbers(fold(head))


def count_numbers(module: nn.Module) -> int:
    return sum(tensor.numel() for tensor in chain(module.parameters(), module.buffers()))


@torch.no_grad()
def _assemble(
    head: Head, scale: Tensor | None, shift: Tensor | None, backbone: nn.Module | None, absorb_scale: bool
) -> Folded:
    like = head.output_scale
    # Folding multiplies in float64, which Apple's GPUs lack.
    scorer = copy.deepcopy(head).cpu().fold().to(like.device) if like.is_mps else head.fold()
    scale = None if scale is None or bool((scale == 1).all()) else scale.to(like, copy=True)
    shift = None if shift is None or not shift.any() else shift.to(like, copy=True)
    is_linear = isinstance(scorer, Readout) and scorer.features.is_identity and scorer.center is None
    if absorb_scale and is_linear and scale is not None and backbone is None:
        scorer.weight, scale = scorer.get_buffer("weight") * scale.reshape(-1, 1), None
    return Folded(scorer, scale, shift, backbone).eval()
