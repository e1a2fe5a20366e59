"""A network's way from raw inputs to features, on one device and in one precision."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.errors import check_choice
from nystrom.core.process_group import ProcessGroup
from nystrom.core.sources import Mapped, Source, Stacked
from nystrom.data import Rows
from nystrom.examples import Examples
from nystrom.model.network import Network
from nystrom.training.cache import backbone_key, cached_features, images_in_batch

#: True half precision is left out: it would put kernel sums in 16 bits.
AUTOCAST = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass
class Encoder:
    """Calls ``network.embed`` without gradients. Make a new one whenever a frozen backbone's weights change."""

    network: Network
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "32-true"
    world: ProcessGroup = field(default_factory=ProcessGroup)
    #: Whether this is the first rank on its machine.
    writes: bool = True
    #: Threads that decode image files.
    workers: int = 0
    #: The cache entries that are open, by backbone and rows.
    opened: dict[tuple[str, str], Source] = field(default_factory=dict)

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

    def encode(self, data: Examples) -> Examples:
        """Return the examples as features: from the cache under a frozen backbone, and otherwise computed when read."""
        if self.network.backbone.trainable or isinstance(self.network.backbone, Identity):
            return data.mapped(self)
        source, validation = self._cached(data.source), data.validation and self.encode(data.validation)
        return replace(data, source=source, validation=validation, encode=self)

    @cached_property
    def _key(self) -> str:
        network = self.network
        scaling = [*network.columns.buffers(), network.input_shift, network.input_scale]
        return backbone_key(network.backbone, self.precision, scaling)

    def _cached(self, rows: Source) -> Source:
        if isinstance(rows, Stacked):
            return Stacked([self._cached(part) for part in rows.sources])
        assert isinstance(rows, Rows)
        key = self._key, rows.fingerprint()
        if key not in self.opened:
            workers = self.workers * rows.lazy
            self.opened[key] = cached_features(self._key, rows, self, self.world, writes=self.writes, workers=workers)
        return Mapped(self.opened[key], self.to_device)
