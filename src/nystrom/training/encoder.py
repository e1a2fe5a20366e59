"""A network's way from raw inputs to features, on one device and in one precision."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.errors import check_choice
from nystrom.core.examples import Source
from nystrom.core.world import World
from nystrom.data import Rows
from nystrom.network import Network
from nystrom.training.cache import backbone_key, cached_features, images_in_batch

#: True half precision is left out: it would put kernel sums in 16 bits.
AUTOCAST = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass
class Encoder:
    """Calls ``network.embed`` without gradients. Make a new one whenever a frozen backbone's weights change."""

    network: Network
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "32-true"
    world: World = field(default_factory=World)
    #: Whether this is the first rank on its machine.
    writes: bool = True

    def __post_init__(self) -> None:
        check_choice("trainer.precision", self.precision, AUTOCAST)

    def to_device(self, x: Tensor) -> Tensor:
        return x.to(self.device)

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.network.backbone, Identity):
            return self.network.embed(self.to_device(x))
        dtype = AUTOCAST[self.precision]
        with torch.no_grad(), torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            parts = x.split(images_in_batch(x[:1]))
            return torch.cat([self.network.embed(self.to_device(part)).float() for part in parts])

    @property
    def caches(self) -> bool:
        return not (self.network.backbone.trainable or isinstance(self.network.backbone, Identity))

    @cached_property
    def key(self) -> str:
        return backbone_key(self.network.backbone, self.precision)

    def cached(self, rows: Rows, workers: int) -> Source:
        """Return the features of ``rows`` from the cache, filling it first if need be."""
        return cached_features(self.key, rows, self, self.world, writes=self.writes, workers=workers)
