"""Gradient training in a plain loop, for heads that have no closed form worth keeping."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from nystrom.core.errors import check_count, check_positive
from nystrom.core.progress import track
from nystrom.core.spec import Configurable
from nystrom.examples import Examples
from nystrom.kernels.base import needs_nonnegative_inputs
from nystrom.solvers.optimizers import one_cycle, parameter_groups

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class Refinement(Configurable):
    """One cycle of Adam, run inside ``initialize``.

    Args:
        steps: The number of batches. Left out, 150 passes over the rows, but between 300 and 6,000 steps.
        learning_rate: The peak rate; for landmarks it is relative to the spread of the data.
        batch_size: Rows in a batch.
        noise: The deviation of noise added to the inputs, relative to their own. Left out, it follows the distance
            between neighbouring rows of different classes, and regression has none.
        weight_decay: Decoupled decay of the read-out.
        noise_factor: Multiplies the noise that follows the data.
    """

    def __init__(
        self,
        steps: int | None = None,
        learning_rate: float = 0.03,
        batch_size: int = 256,
        noise: float | None = None,
        weight_decay: float = 0.0,
        noise_factor: float = 1.0,
    ) -> None:
        check_count("steps", steps)
        check_count("batch_size", batch_size, least=2)
        check_positive("learning_rate", learning_rate)
        check_positive("noise", noise, zero=True)
        check_positive("noise_factor", noise_factor, zero=True)
        check_positive("weight_decay", weight_decay, zero=True)
        self.steps, self.learning_rate, self.batch_size = steps, learning_rate, batch_size
        self.noise, self.weight_decay, self.noise_factor = noise, weight_decay, noise_factor

    def run(
        self, model: nn.Module, data: Examples, loss: Loss, before_step: Callable[[float], None] | None = None
    ) -> None:
        """Train ``model`` in place. ``before_step`` is told the progress, from 0 to 1."""
        data, generator = data.in_memory(), data.generator()
        steps = self.steps or min(max(150 * len(data) // self.batch_size, 300), 6000)
        size = min(self.batch_size, len(data))
        groups = parameter_groups(model, self.learning_rate)
        decayed = {id(parameter) for name, parameter in model.named_parameters() if name.endswith("weight")}
        for group in groups:
            group["weight_decay"] = self.weight_decay * (id(group["params"][0]) in decayed)
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        schedule = one_cycle(optimizer, steps)
        targets, weights = data.require_targets().to(data.first.device), data.dense_weights()
        # Drawing fresh noise would cost as much as the step itself, so windows of one draw are reused.
        noise = torch.randn(16 * size, *data.first.shape[1:], generator=generator).to(data.first) * self._noise(data)
        nonnegative = needs_nonnegative_inputs(model)
        order = torch.empty(0, dtype=torch.long)

        model.train()
        for step in track(range(steps), "Refining"):
            if len(order) < size:
                order = torch.randperm(len(data), generator=generator)
            batch, order = order[:size], order[size:]
            start = int(torch.randint(15 * size, (), generator=generator))
            inputs = data.read(data.rows[batch]) + noise[start : start + size]
            if before_step:
                before_step(step / steps)
            with torch.enable_grad():
                loss(model(inputs.relu() if nonnegative else inputs), targets[batch], weights[batch]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        model.eval()

    def _noise(self, data: Examples) -> float:
        sample = data.at_most(2048)
        points, labels = sample.read(sample.rows).flatten(1), sample.strata
        if self.noise is not None:
            return self.noise * float(points.var(0, correction=0).mean().sqrt())
        if len(labels.unique()) < 2:
            return 0.0
        points, labels = points - points.mean(0), labels.to(points.device)
        gaps = torch.cdist(points, points).masked_fill(labels[:, None] == labels, math.inf).amin(1)
        return 0.1 * self.noise_factor * float(gaps.median()) / data.width**0.25
