"""Sources: rows that are read by index, and so need not be in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

#: The most numbers that are read from a source at once.
CHUNK_NUMBERS = 2**24


class Source(Protocol):
    """Anything that gives a tensor of rows for a tensor of indices. A tensor is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Mapped:
    """A source with a function applied to whatever is read from it."""

    source: Source
    function: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Tensor) -> Tensor:
        with torch.no_grad():
            return self.function(self.source[index])


@dataclass(frozen=True)
class Stacked:
    """Sources end to end, without a copy."""

    sources: Sequence[Source]

    def __len__(self) -> int:
        return sum(map(len, self.sources))

    def __getitem__(self, index: Tensor) -> Tensor:
        parts, positions, start = [], [], 0
        for source in self.sources:
            inside = ((index >= start) & (index < start + len(source))).nonzero()[:, 0]
            if len(inside) == len(index):
                return source[index - start]
            if len(inside):
                parts.append(source[index[inside] - start])
                positions.append(inside)
            start += len(source)
        return torch.cat(parts)[torch.cat(positions).argsort()]


@dataclass(frozen=True)
class Picked:
    """Some ``positions`` of a source, in that order."""

    source: Source
    positions: Tensor

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.source[self.positions[index]]


@dataclass(frozen=True)
class SideBySide:
    """Sources of the same rows, as the columns of one."""

    sources: Sequence[Source]

    def __len__(self) -> int:
        return len(self.sources[0])

    def __getitem__(self, index: Tensor) -> Tensor:
        return torch.cat([source[index].flatten(1) for source in self.sources], 1)


@dataclass(frozen=True)
class Excerpt:
    """The ``values`` of some sorted ``rows`` of a longer source, under the same row numbers.

    ``positions`` says where each row is in ``values``, if not in the same order.
    """

    rows: Tensor
    values: Tensor
    positions: Tensor | None = None

    def __len__(self) -> int:
        return int(self.rows[-1]) + 1

    def __getitem__(self, index: Tensor) -> Tensor:
        found = torch.searchsorted(self.rows, index.contiguous())
        return self.values[found if self.positions is None else self.positions[found]]
