"""The processes that share one fit."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    """One rank's view of the process group. With the defaults it is a lone process, and nothing is sent."""

    rank: int = 0
    size: int = 1

    def sum(self, tensor: Tensor) -> Tensor:
        """Return the sum of ``tensor`` over all ranks."""
        if self.size == 1:
            return tensor
        total = tensor.to("cuda" if dist.get_backend() == "nccl" else tensor.device, copy=True).contiguous()
        dist.all_reduce(total)
        return total.to(tensor.device)

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's ``value``, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: Value) -> Value:
        """Return rank 0's ``value``."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def broadcast_state(self, module: nn.Module) -> None:
        """Give ``module`` the state that it has on rank 0."""
        if self.size == 1:
            return
        own = module.state_dict() if self.rank == 0 else {}
        state = self.broadcast({key: value.cpu() for key, value in own.items()})
        if self.rank:
            with torch.no_grad():
                module.load_state_dict(state)

    # Users' own classes reach these names through ``Examples.world``.
    agree = broadcast
    share = broadcast_state
