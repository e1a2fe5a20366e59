"""The maps of ordinary networks: the input itself, and fully connected layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_count, check_positive
from nystrom.core.folding import frozen_copy
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.features.base import FeatureMap
from nystrom.kernels.base import SAMPLE_ROWS
from nystrom.kernels.transforms import L2Normalize, suits_unit_length


class Plain(FeatureMap):
    """The input, flattened: under a read-out, a linear probe.

    Args:
        normalize: Centre the rows and scale them to unit length. None does so for classes from 64 columns up.
    """

    size: Tensor

    def __init__(self, normalize: bool | None = False) -> None:
        super().__init__()
        self.normalize = normalize
        self.sphere = L2Normalize()
        self.slot("size")

    def create(self, data: Examples) -> None:
        active = self.normalize
        if active is None:
            active = suits_unit_length(replace(data, backbone_trainable=False))
        self.sphere.adapt(data.sample(4 * SAMPLE_ROWS).flatten(1), active=active)
        self.fill("size", torch.tensor(data.width))

    @property
    def width(self) -> int:
        return int(self.size.sum())

    def columns(self, x: Tensor) -> Tensor:
        return self.sphere(x.flatten(1))

    @property
    def is_identity(self) -> bool:
        return type(self) is Plain and not self.sphere.active

    def without_mixing(self) -> FeatureMap:
        return frozen_copy(self, self.size)


class Layer(SlotModule):
    """``relu((x - origin) @ weight + bias)``, started so that inputs of any offset and size give unit outputs."""

    origin: Tensor
    weight: Tensor
    bias: Tensor
    first_slot = "weight"
    input_like_slots = ("origin",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.slot("origin")
        self.slot("weight", learned=True)
        self.slot("bias", learned=True)

    def create(self, sample: Tensor, generator: torch.Generator) -> None:
        length = float(sample.var(0, correction=0).sum().sqrt()) or 1.0
        self.fill("origin", sample.mean(0))
        self.fill("weight", torch.randn(sample.shape[1], self.width, generator=generator).to(sample) / length)
        self.fill("bias", sample.new_zeros(self.width))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.origin) @ self.weight + self.bias).relu()

    def step_sizes(self) -> dict[str, float]:
        return {"weight": float(self.weight.detach().square().sum(0).mean().sqrt())}


class Dense(FeatureMap):
    """Fully connected ReLU layers.

    Args:
        widths: The number of units in each layer.
        dropout: The fraction of units dropped after each layer in training.
    """

    size_setting = "widths"

    def __init__(self, widths: Sequence[int] = (1024,), dropout: float = 0.0) -> None:
        super().__init__()
        check_positive("dropout", dropout, zero=True)
        if not widths or dropout >= 1:
            raise InputError(f"widths is {widths} and dropout {dropout}. Give at least one width, and dropout under 1.")
        for width in widths:
            check_count("A width", width)
        self.widths = list(widths)
        self.layers = cast(list[Layer], nn.ModuleList(Layer(width) for width in widths))
        self.dropout = dropout

    def create(self, data: Examples) -> None:
        sample = data.sample(SAMPLE_ROWS).flatten(1)
        generator = replace(data, seed=data.seed + 1).generator()
        for layer in self.layers:
            layer.create(sample, generator)
            sample = layer(sample)

    @property
    def width(self) -> int:
        return self.widths[-1]

    def columns(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self.layers:
            x = layer(x)
            if self.training and self.dropout:
                x = nn.functional.dropout(x, self.dropout)
        return x

    def absorb(self, before: FeatureMap) -> FeatureMap:
        merged = frozen_copy(self)
        layer = merged.layers[0]
        layer.bias.sub_(layer.origin @ layer.weight)
        layer.origin.zero_()
        layer.weight.copy_(before.pull_back(layer.weight.double()))
        return merged
