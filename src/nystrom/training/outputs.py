"""Collecting a split's outputs, so that its metrics are exact over ranks with unequal or even no rows."""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.process_group import ProcessGroup
from nystrom.tasks import Scores, Task
from nystrom.training.batches import Batch


class Outputs:
    """One rank's outputs, with their targets and weights.

    Args:
        kept: The outputs of every row of the split from before the model was fitted to them, which then stand in.
    """

    def __init__(self, kept: Tensor | None = None) -> None:
        self.kept = kept
        self._batches: list[tuple[Tensor, ...]] = []

    def add(self, outputs: Tensor, batch: Batch) -> None:
        assert batch.targets is not None
        outputs = outputs if self.kept is None else self.kept[batch.positions]
        self._batches.append(
            tuple(each.cpu() for each in (outputs.detach(), batch.targets, batch.weights, batch.positions))
        )

    def score(self, task: Task, world: ProcessGroup) -> Scores:
        """Return the scores of every rank's rows together. All ranks must call it."""
        batches = [batch for share in world.gather(self._batches) for batch in share]
        outputs, targets, weights, positions = map(torch.cat, zip(*batches, strict=True))
        positions, order = positions.sort()
        # Counting on a CPU is deterministic anyway, and torchmetrics' deterministic way takes n·c² memory.
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("default")
        try:
            return replace(task.score(outputs, targets, weights), positions=positions, outputs=outputs[order])
        finally:
            torch.set_deterministic_debug_mode(mode)
