"""The shift and the scale that standardise a table's features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nystrom.backbones.columns.stage import ColumnStage, with_role
from nystrom.core.inputs import Field
from nystrom.examples import Examples

_LEAST_STD = 1e-30


class Scaling(NamedTuple):
    """Features become ``(x - shift) * scale``."""

    shift: Tensor
    scale: Tensor


def plain_scaling(data: Examples, *, centred: bool) -> Scaling:
    """Standardise a table without a column stage. Columns of 0 and 1 keep their size, and so do constant ones."""
    mean, std, binary = _moments(data)
    return Scaling(mean * centred, torch.where(binary | (std < _LEAST_STD), 1.0, 1 / std))


def stage_scaling(data: Examples, stage: ColumnStage, fields: Sequence[Field], *, centred: bool) -> Scaling:
    """Standardise a fitted stage's features. Flags, categories and cycles keep their size, and constants get none.

    Args:
        centred: Without it no feature becomes negative that was not, as chi2 needs.
    """
    device = stage.median.device
    mean, std, binary = _moments(data.mapped(lambda x: stage.without_categories(x.to(device))))
    if stage.coded.numel():
        frequencies = sum(stage.count_categories(x.to(device)) for _, x in data.chunks()) / mean.new_tensor([len(data)])
        mean, std = torch.cat([mean, frequencies]), torch.cat([std, (frequencies * (1 - frequencies)).sqrt()])
        binary = torch.cat([binary, torch.ones_like(frequencies).bool()])
    cycle, ignored, time = (with_role(fields, role).to(device)[stage.sources] for role in ("cycle", "ignored", "time"))
    scale = torch.where(binary | cycle, 1.0, 1 / std).masked_fill(ignored | (std < _LEAST_STD), 0)
    floor = torch.where(time & ~binary & (scale > 0), stage.low_fence[stage.sources], 0)
    return Scaling(mean if centred else floor, scale)


def _moments(data: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's mean and standard deviation, and whether it holds only 0 and 1."""
    origin = data.first[0].double()
    total, squares, binary = torch.zeros_like(origin), torch.zeros_like(origin), torch.ones_like(origin).bool()
    for positions in data.chunk_positions() if data.width else ():
        x = data.read(data.rows[positions])
        total += (x - origin).sum(0)
        squares += (x - origin).square().sum(0)
        binary &= ((x == 0) | (x == 1)).all(0)
    std = (squares / len(data) - (total / len(data)).square()).clamp(min=0).sqrt()
    return origin + total / len(data), std, binary
