"""Inputs on which to compare two forms of a network, when its data is gone."""

import math

import torch
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.inputs import Block, TextFormat
from nystrom.core.slots import SlotModule, parts_of
from nystrom.data.rows.texts import tokenize
from nystrom.kernels.base import needs_nonnegative_inputs
from nystrom.model.network import Network

_WORDS = "this is a good day to ask where my new card is and why it was so late".split()  # noqa: SIM905


@torch.no_grad()
def probes(network: Network, count: int) -> Tensor:
    """Return rows like the training rows. Far from those every kernel value is 0, and any two models agree."""
    blocks = [_block(block, count) for block in network.schema.blocks]
    if not network.input_scale.numel():
        return torch.cat(blocks, 1) if blocks else _features(network, count, tuple(network.schema.shape))
    scale = network.input_scale
    rows = (
        _features(network, count, tuple(scale.shape)) / scale.masked_fill(scale == 0, torch.inf) + network.input_shift
    )
    return torch.cat([network.columns.inputs_like(rows) if network.columns.fitted else rows, *blocks], 1)


def _block(block: Block, count: int) -> Tensor:
    if isinstance(block.format, TextFormat):
        return tokenize([" ".join(_WORDS[start:]) for start in range(count)], block.format)
    return torch.rand(count, block.width, generator=torch.Generator().manual_seed(0))


def _features(network: Network, count: int, shape: tuple[int, ...]) -> Tensor:
    """Return rows like those that the backbone was given."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(count, *shape, generator=generator)
    if type(network.backbone) is not Identity:
        return noise
    width = math.prod(shape)
    stored = [tensor for part in parts_of(network.head, SlotModule) for tensor in part.typical_inputs()]
    known = [
        tensor.reshape(-1, *shape).float()
        for tensor in stored
        if tensor.numel() and width in (tensor.numel(), tensor[0].numel())
    ]
    rows = noise
    if known:
        anchors = torch.cat(known)
        spread = float(anchors.var(0, correction=0).mean().sqrt()) or float(anchors.abs().mean()) or 1.0
        rows = anchors[torch.randint(len(anchors), (count,), generator=generator)] + spread * (noise - 0.5)
    return rows.abs() if needs_nonnegative_inputs(network.head) else rows
