"""Maps made of maps."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError
from nystrom.core.folding import frozen_copy, own_method
from nystrom.core.slots import parts_of
from nystrom.core.spec import describe
from nystrom.examples import Examples
from nystrom.features.base import FeatureMap
from nystrom.features.nystrom import Nystrom
from nystrom.features.whitened import WhitenedMap
from nystrom.kernels import Kernel


class Composite(FeatureMap):
    """Holds other maps.

    Args:
        maps: The maps, in order.
    """

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        super().__init__()
        if not maps:
            raise InputError(f"{type(self).__name__} has no maps. Give at least one.")
        self.maps = cast(list[FeatureMap], nn.ModuleList(maps))

    def _before(self, index: int) -> list[FeatureMap]:
        """Return the maps before one, with all that they hold."""
        return [inner for part in list(self.maps)[:index] for inner in parts_of(part, FeatureMap)]

    def _seeded(self, data: Examples, index: int) -> Examples:
        """Return the examples with the seed of one map, so that no two maps, at any depth, make the same draws."""
        return data.reseeded(f"map {len(self._before(index))}") if index else data


class Concat(Composite):
    """The features of several maps side by side: multiple kernels, or a bank of bandwidths.

    Each map makes its own random draws, except that Nyström maps with different kernels share their landmarks.
    """

    def create(self, data: Examples) -> None:
        for index, part in enumerate(self.maps):
            own = self._seeded(data, index)
            if not isinstance(part, Nystrom) or describe(part.kernel) in self._kernels_before(index):
                part.create(own)
                continue
            # Shared landmarks pass a trained backbone only once. A random W is still the map's own.
            part.create(data)
            if part.whitening == "random":
                part.whiten(own)

    def _kernels_before(self, index: int) -> list[object]:
        return [describe(part.kernel) for part in self._before(index) if isinstance(part, Nystrom)]

    @property
    def width(self) -> int:
        return sum(self._widths)

    @property
    def _widths(self) -> list[int]:
        return [part.width for part in self.maps]

    def columns(self, x: Tensor) -> Tensor:
        return torch.cat([part.columns(x) for part in self.maps], 1)

    def project(self, columns: Tensor) -> Tensor:
        blocks = zip(self.maps, columns.split(self._widths, 1), strict=True)
        return torch.cat([part.project(block) for part, block in blocks], 1)

    def pull_back(self, weight: Tensor) -> Tensor:
        blocks = zip(self.maps, weight.split(self._widths), strict=True)
        return torch.cat([part.pull_back(block) for part, block in blocks])

    def penalty(self) -> Tensor | None:
        blocks = [part.penalty() for part in self.maps]
        like = next((block for block in blocks if block is not None), None)
        if like is None:
            return None
        pairs = zip(blocks, self._widths, strict=True)
        return torch.block_diag(*(torch.eye(width).to(like) if block is None else block for block, width in pairs))

    def kernels(self) -> list[Kernel]:
        return [kernel for part in self.maps for kernel in part.kernels()]

    def whiten(self, data: Examples) -> None:
        for index, part in enumerate(self.maps):
            part.whiten(self._seeded(data, index))

    def hold_mixing(self) -> None:
        for part in self.maps:
            part.hold_mixing()

    def without_mixing(self) -> FeatureMap:
        return Concat([part.fold() for part in self.maps]).eval()


class Sequential(Composite):
    """Each map on the features of the one before."""

    def create(self, data: Examples) -> None:
        for depth, part in enumerate(self.maps):
            part.create(self._seeded(data, depth))
            data = data.mapped(part)
            # Only the first map sees the backbone's features, so only its landmarks can follow them.
            for inner in parts_of(part, Nystrom) if depth else ():
                inner.fill("rows", inner.rows[:0])

    @property
    def width(self) -> int:
        return self.maps[-1].width

    def _before_last(self, x: Tensor) -> Tensor:
        for part in list(self.maps)[:-1]:
            x = part(x)
        return x

    def columns(self, x: Tensor) -> Tensor:
        return self.maps[-1].columns(self._before_last(x))

    def project(self, columns: Tensor) -> Tensor:
        return self.maps[-1].project(columns)

    def pull_back(self, weight: Tensor) -> Tensor:
        return self.maps[-1].pull_back(weight)

    def penalty(self) -> Tensor | None:
        return self.maps[-1].penalty()

    def without_mixing(self) -> FeatureMap:
        # A W can move into a linear layer that follows it. Before another kernel it has to stay.
        *earlier, last = self.maps
        folded = [last.fold()]
        for part in reversed(earlier):
            bare = part.fold()
            loses_mixing = isinstance(bare, WhitenedMap) and bare.whitening == "none"
            merged = own_method(folded[0], FeatureMap.absorb)(folded[0], part) if loses_mixing else None
            folded = [bare, merged, *folded[1:]] if merged else [frozen_copy(part), *folded]
        return Sequential(folded).eval()
