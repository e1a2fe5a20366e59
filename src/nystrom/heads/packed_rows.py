"""Training rows that a head keeps, stored compactly where most of their columns are indicators."""

import torch
from torch import Tensor

from nystrom.core.slots import SlotModule
from nystrom.examples import Examples

#: Rows are packed if each differs from the usual row in at most this share of the columns.
PACKED_SHARE = 0.2


class PackedRows(SlotModule):
    """Flat rows, kept whole or as the ``values`` in those ``columns`` where they differ from the ``usual`` row."""

    values: Tensor
    columns: Tensor
    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("values", "columns", "usual"):
            self.slot(name)

    def create(self, data: Examples) -> None:
        # The lower median, by sorting: CUDA has no deterministic median along an axis.
        ordered = data.sample(512).flatten(1).sort(0).values
        usual = ordered[(len(ordered) - 1) // 2]
        most = max(1, int(data.apply(lambda x: (x.flatten(1) != usual).sum(1)).max()))
        if most > PACKED_SHARE * len(usual):
            values, columns, usual = data.apply(lambda x: x.flatten(1)), usual[:0], usual[:0]
        else:
            columns = data.apply(lambda x: (x.flatten(1) != usual).float().topk(most).indices.int())
            values = torch.cat([x.flatten(1).gather(1, columns[at].long()) for at, x in data.chunks()])
        for name, value in (("values", values), ("columns", columns), ("usual", usual)):
            self.fill(name, value)

    @property
    def packed(self) -> bool:
        return len(self.usual) > 0

    def forward(self, index: Tensor) -> Tensor:
        """Return the rows at a one-dimensional ``index``."""
        values = self.values.index_select(0, index)
        if not self.packed:
            return values
        return self.usual.expand(index.shape[0], -1).scatter(1, self.columns.index_select(0, index).long(), values)

    def typical_inputs(self) -> list[Tensor]:
        return [self(torch.arange(min(len(self.values), 256), device=self.values.device))]
