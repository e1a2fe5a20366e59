"""A network's way from raw inputs to features, on one device and in one precision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from nystrom.backbones import Backbone, ColumnWise, Identity
from nystrom.core.errors import check_choice
from nystrom.core.process_group import ProcessGroup
from nystrom.core.sources import Mapped, SideBySide, Source, Stacked
from nystrom.data import Rows
from nystrom.examples import Examples
from nystrom.fitting.cache import backbone_key, cached_features, images_in_batch
from nystrom.model.network import Network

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
        self._keys: dict[Backbone, str] = {}

    def to_device(self, x: Tensor) -> Tensor:
        return x.to(self.device)

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.network.backbone, Identity):
            return self.network.embed(self.to_device(x))
        return self._through(self.network.embed, x)

    def _through(self, embed: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        dtype = AUTOCAST[self.precision]
        with torch.no_grad(), torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            return torch.cat([embed(self.to_device(part)).float() for part in x.split(images_in_batch(x[:1]))])

    def encode(self, data: Examples) -> Examples:
        """Return the examples as features: from the cache under a frozen backbone, and otherwise computed when read."""
        if self.network.backbone.trainable or isinstance(self.network.backbone, Identity):
            return data.mapped(self)
        source, validation = self._cached(data.source), data.validation and self.encode(data.validation)
        return replace(data, source=source, validation=validation, encode=self)

    def _cached(self, rows: Source) -> Source:
        if isinstance(rows, Stacked):
            return Stacked([self._cached(part) for part in rows.sources])
        assert isinstance(rows, Rows)
        network, backbone = self.network, self.network.backbone
        if not isinstance(backbone, ColumnWise):
            scaling = [*network.columns.buffers(), network.input_shift, network.input_scale]
            return self._open(backbone, rows, self, scaling)
        plain, *blocks = rows.blocks()
        features = [
            Mapped(self._open(part, block, partial(self._through, part)), backbone.at_length)
            for part, block in zip(backbone.parts, blocks, strict=True)
        ]
        return SideBySide([Mapped(plain, lambda x: network.scaled(self.to_device(x))), *features])

    def _open(
        self, backbone: Backbone, rows: Rows, encode: Callable[[Tensor], Tensor], scaling: Sequence[Tensor] = ()
    ) -> Source:
        if backbone not in self._keys:
            self._keys[backbone] = backbone_key(backbone, self.precision, scaling)
        key = self._keys[backbone], rows.fingerprint()
        if key not in self.opened and not backbone.cacheable:
            self.opened[key] = Examples.of(rows).apply(lambda x: encode(x).cpu())
        elif key not in self.opened:
            workers = self.workers * rows.lazy
            self.opened[key] = cached_features(key[0], rows, encode, self.world, writes=self.writes, workers=workers)
        return Mapped(self.opened[key], self.to_device)
