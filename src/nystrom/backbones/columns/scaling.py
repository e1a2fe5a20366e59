"""The shift and the scale that standardise a table's features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from nystrom.backbones.columns.stage import ColumnStage, count_categories, with_role
from nystrom.core.inputs import INDEX_SCALE, Field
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
        counts = count_categories(data, fields)
        starts = torch.tensor([0, *map(len, counts)]).cumsum(0)
        frequencies = torch.cat(counts)[starts[stage.coded.cpu()] + stage.codes.long().cpu()].to(mean) / len(data)
        mean, std = torch.cat([mean, frequencies]), torch.cat([std, (frequencies * (1 - frequencies)).sqrt()])
        binary = torch.cat([binary, torch.ones_like(frequencies).bool()])
    sources = stage.sources[: len(mean)]
    roles = ("cycle", "ignored", "time", "exposure")
    cycle, ignored, time, exposure = (with_role(fields, role).to(device)[sources] for role in roles)
    scale = torch.where(binary | cycle, 1.0, 1 / std).masked_fill(ignored | (std < _LEAST_STD), 0)
    floor = torch.where(time & ~binary & (scale > 0), stage.low_fence[sources], 0)
    mean, scale = mean.masked_fill(exposure, 0), scale.masked_fill(exposure, INDEX_SCALE)
    indices = (0, len(stage.indexed))
    return Scaling(pad(mean if centred else floor.to(mean), indices), pad(scale, indices, value=INDEX_SCALE))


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
