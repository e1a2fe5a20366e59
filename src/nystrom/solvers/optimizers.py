"""What gradient training shares, in Lightning and outside it: the parameters' rates, and their schedule."""

from functools import partial
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

from nystrom.core.slots import SlotModule

#: Just under a tenth of the steps, because torch divides by zero on a warm-up of exactly one step.
WARMUP_SHARE = 0.099


def parameter_groups(module: nn.Module, learning_rate: float) -> list[dict[str, Any]]:
    """Return optimiser groups for the trained parameters, each with its rate under ``"lr"`` and ``"peak"``."""
    groups = []
    for part in module.modules():
        factors = part.step_sizes() if isinstance(part, SlotModule) else {}
        for name, parameter in part.named_parameters(recurse=False):
            if parameter.requires_grad and parameter.numel():
                rate = learning_rate * factors.get(name, 1.0)
                groups.append({"params": [parameter], "lr": rate, "peak": rate})
    return groups


def one_cycle(optimizer: Optimizer, steps: int, done: int = 0) -> OneCycleLR:
    """Return a schedule that rises to each group's peak and falls to zero over ``steps``, some being ``done``."""
    peaks = [group["peak"] for group in optimizer.param_groups]
    # The cycle ends one step after training does, so that no step is taken at a rate of zero.
    cycle = partial(OneCycleLR, optimizer, peaks, steps + 1, pct_start=WARMUP_SHARE, cycle_momentum=False)
    # A new schedule writes its bounds into the groups, where one that resumes expects them.
    fresh = cycle()
    return cycle(last_epoch=min(done, steps) - 1) if done else fresh
