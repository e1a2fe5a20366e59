"""Folding a trained head: ``W``, the read-out and the output's scale and shift become one matrix and one bias."""

import copy
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from nystrom.backbones import Identity
from nystrom.features import Concat, Dense, FastNystrom, FeatureMap, Nystrom, Plain, PseudoLandmarks, Sequential
from nystrom.heads import DistilledHead, Head, LinearHead, PartitionedHead
from nystrom.inference.folded import Folded, Readout, Routed
from nystrom.network import Network

Module = TypeVar("Module", bound=nn.Module)

# Types are matched exactly, here and below: a user's subclass may compute anything, so it is copied whole.
_MIXED = (Nystrom, FastNystrom, PseudoLandmarks)
# A bias this many times the scores would cancel them away in float32, so raw inputs that far out stay centred.
_FAR = 100


def fold(head: Head, scale: Tensor | None = None, shift: Tensor | None = None) -> Folded:
    """Return the smallest module that computes ``head((x - shift) * scale)`` as in evaluation mode.

    The result is a frozen copy in plain torch, and the head is left as it is.
    """
    return _assemble(head, scale, shift, None)


def fold_network(network: Network) -> Folded:
    """Return the smallest module that computes ``network(x)`` as in evaluation mode, as a frozen copy."""
    if network.training:
        # Leaving training brings the landmarks up to date with the backbone.
        network = copy.deepcopy(network).eval()
    backbone = None if type(network.backbone) is Identity else _frozen_copy(network.backbone)
    return _assemble(network.head, network.input_scale, network.input_shift, backbone)


def stored_numbers(head: Head) -> int:
    """Return how many numbers the folded head keeps."""
    folded = fold(head)
    return sum(tensor.numel() for tensor in chain(folded.parameters(), folded.buffers()))


@torch.no_grad()
def _assemble(head: Head, scale: Tensor | None, shift: Tensor | None, backbone: nn.Module | None) -> Folded:
    like = head.output_scale
    if not like.numel():
        raise RuntimeError(f"{type(head).__name__} has nothing to fold yet. Call initialize(features, targets).")
    scale = None if scale is None or bool((scale == 1).all()) else scale.to(like, copy=True)
    shift = None if shift is None or not shift.any() else shift.to(like, copy=True)
    scorer = _fold(head, torch.ones_like(like), torch.zeros_like(like))
    is_linear = isinstance(scorer, Readout) and _is_identity(scorer.features) and scorer.center is None
    if is_linear and scale is not None and backbone is None:
        scorer.weight, scale = scorer.get_buffer("weight") * scale.reshape(-1, 1), None
    return Folded(scorer, scale, shift, backbone).eval()


def _fold(head: Head, factor: Tensor, offset: Tensor) -> nn.Module:
    """Return a module for ``head(x) * factor + offset``."""
    factor, offset = head.output_scale * factor, head.output_shift * factor + offset
    if type(head) is LinearHead:
        features, weight = _without_mixing(head.features), head.features.pull_back(head.weight) * factor
        level = head.level * factor + offset
        if _is_identity(features) and (head.center.abs() @ weight.abs() > _FAR * factor.abs()).any():
            return Readout(features, weight, level, head.center.clone())
        return Readout(features, weight, (level - head.center.double() @ weight.double()).to(level))
    if type(head) is DistilledHead:
        return _fold(head.student, factor, offset)
    if type(head) is PartitionedHead:
        experts = [_fold(expert, factor, offset) for expert in head.experts]
        return Routed(head.origin, head.normals, head.offsets, head.branches, experts) if experts[1:] else experts[0]
    rest = _frozen_copy(head)
    rest.output_scale, rest.output_shift = factor, offset
    return rest


def _frozen_copy(module: Module, without: tuple[Tensor, ...] = ()) -> Module:
    """Return a copy in evaluation mode, in which the tensors ``without`` are empty."""
    blanks = {
        id(old): nn.Parameter(old.new_empty(0)) if isinstance(old, nn.Parameter) else old.new_empty(0)
        for old in without
    }
    return copy.deepcopy(module, blanks).eval().requires_grad_(False)


def _is_identity(features: FeatureMap) -> bool:
    return type(features) is Plain and not features.sphere.active


def _last_mixings(features: FeatureMap) -> Iterator[Tensor]:
    """Yield the matrices that ``pull_back`` applies, and so ``columns`` does not."""
    if type(features) is Concat:
        for part in features.maps:
            yield from _last_mixings(part)
    elif type(features) is Sequential:
        yield from _last_mixings(features.maps[-1])
    elif isinstance(features, _MIXED) and type(features) in _MIXED:
        yield features.mixing


def _without_mixing(features: FeatureMap) -> FeatureMap:
    """Return a copy with the same ``columns``, and only the tensors that they need."""
    provenance = [part.rows for part in features.modules() if type(part) is Nystrom]
    sizes = [features.size] if type(features) is Plain else []
    result = _frozen_copy(features, (*_last_mixings(features), *provenance, *sizes))
    for maps in [part.maps for part in result.modules() if type(part) is Sequential]:
        for before, after in pairwise(maps):
            if type(after) is Dense and isinstance(before, Nystrom | FastNystrom) and type(before) in _MIXED:
                _merge(before, after)
    return result


def _merge(before: Nystrom | FastNystrom, after: Dense) -> None:
    """Move ``W`` into the dense layer that follows it. Before another kernel it has to stay."""
    layer = after.get_submodule("layers.0")
    weight, origin = layer.get_parameter("weight"), layer.get_buffer("origin")
    layer.get_parameter("bias").sub_(origin @ weight)
    origin.zero_()
    weight.copy_(before.pull_back(weight.double()))
    before.whitening = "none"
    before.fill("mixing", weight.new_empty(0))
