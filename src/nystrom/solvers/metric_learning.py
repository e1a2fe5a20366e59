"""Learning a kernel's metric, by the loss that exact kernel regression has on small batches."""

from collections import defaultdict
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nystrom.core.clock import seconds_left
from nystrom.core.errors import check_choice, check_count, check_positive
from nystrom.core.progress import track
from nystrom.core.slots import SlotModule, parts_of
from nystrom.core.spec import Configurable
from nystrom.examples import Examples
from nystrom.kernels import Sum
from nystrom.ops.distances import squared_distances
from nystrom.solvers.gaussian_process import marginal_likelihood_terms
from nystrom.solvers.optimizers import one_cycle, parameter_groups
from nystrom.tasks.likelihoods import Likelihood

#: Batches are drawn from a sample of at most this many rows, and numbers.
POOL_ROWS, POOL_NUMBERS = 50_000, 2**25
#: The noise variance at which learning starts, its floor, and the deviation of the prior on its logarithm.
FIRST_NOISE, LEAST_NOISE, NOISE_PRIOR = 0.1, 1e-4, 4.5
#: Leave-one-out overfits a metric to few rows. At this many it has half the weight, and the likelihood the rest.
LEFT_OUT_HALF_ROWS = 1000
#: Batches of neighbours start at this share of the steps, gather round this many rows, and are placed anew this often.
NEIGHBORS_FROM, ANCHORS, REPLACE_EVERY = 0.25, 8, 10


class MetricLearning(Configurable):
    """One cycle of Adam on all of a kernel's parameters and on the noise. A step costs O(batch_size³).

    Args:
        loss: "likelihood" is the marginal likelihood of random batches, which is hard to overfit. "leave_one_out" is
            the task's own loss on batches of neighbours, which are as dense as the whole data.
        steps: The number of batches.
        batch_size: Rows in a batch.
        learning_rate: The peak rate.
    """

    def __init__(
        self,
        loss: Literal["likelihood", "leave_one_out"] = "likelihood",
        steps: int = 100,
        batch_size: int = 512,
        learning_rate: float = 0.13,
    ) -> None:
        check_choice("loss", loss, ["likelihood", "leave_one_out"])
        check_count("steps", steps)
        check_count("batch_size", batch_size, least=2)
        check_positive("learning_rate", learning_rate)
        self.loss, self.steps, self.batch_size, self.learning_rate = loss, steps, batch_size, learning_rate

    def among_neighbors(self) -> "MetricLearning":
        """Return the same settings with the loss "leave_one_out"."""
        return MetricLearning("leave_one_out", self.steps, self.batch_size, self.learning_rate)

    def run(self, kernel: Sum, data: Examples, likelihood: Likelihood) -> Tensor:
        """Train ``kernel`` in place, and return the noise variance that goes with it."""
        log_noise = data.first.new_zeros((), requires_grad=True)
        calibration = data.first.new_zeros(data.n_outputs + 1, requires_grad=True)
        by_rate = defaultdict(list, {self.learning_rate: [log_noise, calibration]})
        for group in parameter_groups(kernel.requires_grad_(), self.learning_rate):
            by_rate[group["peak"]] += group["params"]
        groups = [{"params": parameters, "lr": rate, "peak": rate} for rate, parameters in by_rate.items()]
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        schedule = one_cycle(optimizer, self.steps)
        pool = _Pool(data, self.batch_size)
        left_out_share = 1 - 1 / (1 + (len(data) / LEFT_OUT_HALF_ROWS) ** 2) if self.loss == "leave_one_out" else 0.0

        def noise() -> Tensor:
            return FIRST_NOISE * (1.5 * log_noise).exp() + LEAST_NOISE

        def loss(places: Tensor) -> Tensor:
            rows = pool.positions[places].to(pool.x.device)
            observed, gram = likelihood.observed[rows], kernel.gram(kernel.transform(pool.x[places]))
            duals, precisions, log_det = marginal_likelihood_terms(gram, noise() / likelihood.weights[rows], observed)
            # The kernel's overall size is maximised out of the likelihood.
            value = (1 - left_out_share) * 0.5 * (((duals * observed).mean() + 1e-8).log() + log_det / len(rows))
            if left_out_share:
                means = observed - duals / precisions[:, None]
                value = value + left_out_share * likelihood.left_out_loss(means, rows, calibration)
            priors = sum(part.prior_penalty() for part in parts_of(kernel, SlotModule))
            return value + (priors + (1.5 * log_noise / NOISE_PRIOR).square()) / len(pool.x)

        for step in track(range(self.steps), "Learning the metric"):
            local = left_out_share and step >= NEIGHBORS_FROM * self.steps and len(pool.x) > self.batch_size
            places = pool.neighbors(kernel, refresh=step % REPLACE_EVERY == 0) if local else pool.random()
            with torch.enable_grad():
                loss(places).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if data.world.broadcast(seconds_left() < 0):
                break
        kernel.requires_grad_(False)
        return noise().detach()


class _Pool:
    """A sample of the rows in memory, from which batches are drawn.

    A batch has one row of a group at most. Otherwise the metric would learn to recognise the group.
    """

    def __init__(self, data: Examples, batch_size: int) -> None:
        self.generator, self.batch_size = data.generator(), batch_size
        self.positions = torch.randperm(len(data), generator=self.generator)[
            : min(POOL_ROWS, POOL_NUMBERS // data.width)
        ]
        self.x = data.select(self.positions).apply(lambda x: x.flatten(1))
        self.groups = self.positions if data.groups is None else data.groups[self.positions]
        self._points: Tensor | None = None

    def random(self) -> Tensor:
        return self._first_of_each_group(torch.randperm(len(self.x), generator=self.generator))

    def neighbors(self, kernel: Sum, *, refresh: bool) -> Tensor:
        """Return the rows nearest to a few random ones in the kernel's present space, about as many for each."""
        if refresh or self._points is None:
            self._points = Examples.of(self.x).apply(lambda x: kernel.positions(kernel.transform(x)))
        anchors = self._points[torch.randint(len(self.x), (ANCHORS,), generator=self.generator)]
        nearest = squared_distances(self._points, anchors).topk(min(len(self.x), 2 * self.batch_size), 0, largest=False)
        return self._first_of_each_group(nearest.indices.flatten().cpu())

    def _first_of_each_group(self, places: Tensor) -> Tensor:
        firsts = np.unique(self.groups[places].numpy(), return_index=True)[1]
        return places[np.sort(firsts)[: self.batch_size]]
