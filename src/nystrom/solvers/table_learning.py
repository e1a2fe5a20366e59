"""Learning a ``TableKernel`` on batches of neighbours, for as long as their leave-one-out loss falls."""

import math
import time
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.core.clock import seconds_left
from nystrom.examples import Examples
from nystrom.kernels.table import LINEAR, MOST_ROTATED, TableKernel
from nystrom.ops.dispatch import without_compiling
from nystrom.ops.linalg import products
from nystrom.solvers.gaussian_process import marginal_likelihood_terms
from nystrom.tasks.likelihoods import Likelihood

# The constants of this file were chosen on validation rows of the benchmark's tables.
#: Batches are drawn from a sample of at most this many rows, and numbers.
POOL_ROWS, POOL_NUMBERS = 2**15, 2**23
#: Where each term's scales start, for numbers and for ramps; then the amplitudes, the powers and the noise.
FIRST_SCALES = ((1.0, 0.5), (1.65, 2.0), (1.0, 1.0))
FIRST_AMPLITUDES, FIRST_POWERS, FIRST_NOISE, LEAST_NOISE = (1.0, 0.37, 1.0), (0.82, 0.5), 0.1, 1e-4
PROJECTION_SCALE = 0.06
#: Leave-one-out overfits few rows. It has half of its share at this many rows, or rows a column if those are more.
HALF_ROWS, HALF_ROWS_A_COLUMN = 1000, 40
#: The peak rate, the steps in which it is reached, and the share of all steps over which it falls to zero.
LEARNING_RATE, WARM_UP_STEPS, FALLING_SHARE = 0.13, 8, 0.8
#: Neighbours are found anew, and the loss is checked, after this many steps.
ROUND_STEPS = 10
#: The check is on the batches of this many steps. After so many checks without this gain, the steps left are halved.
PROBED_STEPS, PATIENCE, LEAST_GAIN = 2, 3, 0.001
#: No row is drawn more often than this, on average.
MOST_PASSES = 40
#: More rows than this repay more steps, by the root of their ratio, up to this many times as many.
USUAL_ROWS, MOST_STRETCH = 2**14, 3


class _Parameters(NamedTuple):
    """What Adam moves. All are zero at the start, and scales, amplitudes and the noise are logarithms."""

    overall: Tensor
    families: Tensor
    ramps: Tensor
    rotation: Tensor
    projection: Tensor
    amplitudes: Tensor
    powers: Tensor
    noise: Tensor
    calibration: Tensor


#: The deviation of each parameter's Gaussian prior, and its learning rate relative to the others'.
_PRIORS = (3.0, 0.7, 0.4, 1.0, 1.0, 3.0, math.inf, 3.0, math.inf)
_RATES = (1.0, 1.0, 0.3, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True)
class TableLearning:
    """Adam on the loss that exact kernel regression has on small batches. ``GrowingHead`` describes the settings."""

    steps: int
    batches: int
    batch_size: int
    anchors: int
    left_out_share: float
    projections: int

    @without_compiling()
    def run(self, kernel: TableKernel, data: Examples, likelihood: Likelihood, usable: Tensor) -> Tensor:
        """Fill the kernel's slots from the rows at the positions ``usable``, and return the noise variance."""
        pool = _Pool(kernel, data, usable, self)
        objective = _Objective(kernel, data, likelihood, pool, self)
        passes = math.ceil(MOST_PASSES * len(pool.x) / (pool.batches * pool.batch_size))
        steps = self.steps * min(max(1, math.sqrt(len(usable) / USUAL_ROWS)), MOST_STRETCH)
        # Each rank draws batches of its own, and their mean gradient is worth more than one's.
        planned = math.ceil(min(steps, passes) / math.sqrt(data.world.size))
        point, adam = objective.start.clone(), _Adam(objective.rates)
        average, probe, losses = point.clone(), None, []
        began = time.perf_counter()
        for step in count():
            if step > 0 and math.isfinite(seconds_left()):
                affordable = data.world.broadcast(int(seconds_left() * step / (time.perf_counter() - began)))
                planned = min(planned, step + affordable)
            if step >= planned:
                break
            if step % ROUND_STEPS == 0:
                objective.load(point)
                drawn = pool.draw(ROUND_STEPS, neighbors=step > 0)
            if step % ROUND_STEPS == 0 and 0 < step < planned - ROUND_STEPS:
                probe = torch.cat(drawn[:PROBED_STEPS]) if probe is None else probe
                losses.append(float(data.world.sum(objective.loss(average, probe))) / data.world.size)
                if len(losses) > PATIENCE and min(losses[-PATIENCE:]) > min(losses[:-PATIENCE]) - LEAST_GAIN:
                    planned = (step + planned) // 2
            gradient = data.world.sum(objective.gradient(point, drawn[step % ROUND_STEPS]))
            rate = min((step + 1) / WARM_UP_STEPS, 1, (1 - step / planned) / FALLING_SHARE)
            point -= LEARNING_RATE * rate * adam.direction(gradient)
            # The loss is checked at the recent mean, which the steps' noise hardly moves.
            average.lerp_(point, 2 / ROUND_STEPS)
        return objective.load(point)


class _Adam:
    """Adam's direction for one flat vector. Importing ``torch.optim``'s own takes longer than a small fit does."""

    DECAYS = 0.9, 0.99

    def __init__(self, rates: Tensor) -> None:
        self.rates, self.steps = rates, 0
        self.mean, self.square = torch.zeros_like(rates), torch.zeros_like(rates)

    def direction(self, gradient: Tensor) -> Tensor:
        first, second = self.DECAYS
        self.steps += 1
        mean = self.mean.lerp_(gradient, 1 - first) / (1 - first**self.steps)
        square = self.square.lerp_(gradient.square(), 1 - second) / (1 - second**self.steps)
        return self.rates * mean / (square.sqrt() + 1e-8)


class _Pool:
    """A sample of the rows in the kernel's basis, from which batches are drawn.

    A batch has one row of a group at most. Otherwise the metric would learn to recognise the group.
    """

    def __init__(self, kernel: TableKernel, data: Examples, usable: Tensor, settings: TableLearning) -> None:
        order = torch.randperm(len(usable), generator=data.generator())
        self.positions = usable[order[: min(POOL_ROWS, max(1024, POOL_NUMBERS // kernel.basis.width))]]
        self.x = data.select(self.positions).apply(kernel.basis)
        self.groups = (self.positions if data.groups is None else data.groups[self.positions]).numpy()
        self.batch_size = min(settings.batch_size, len(np.unique(self.groups)))
        self.batches = min(settings.batches, math.ceil(len(self.x) / self.batch_size))
        self.kernel, self.anchors = kernel, settings.anchors
        self.generator = data.reseeded(f"rank {data.world.rank}").generator()

    def draw(self, steps: int, *, neighbors: bool) -> list[Tensor]:
        """Return (batches, batch_size) places for each step: the rows nearest to a few random ones, or any rows."""
        total = steps * self.batches
        spare = torch.randperm(len(self.x), generator=self.generator)
        if neighbors and self.batch_size < len(self.x):
            points = self.kernel.positions(self.x)
            anchors = points[torch.randint(len(points), (total * self.anchors,), generator=self.generator)]
            distances = products(anchors, points).mul_(-2).add_(points.square().sum(1))
            nearest = distances.topk(min(len(points), 3 * self.batch_size // self.anchors), largest=False).indices
            # The anchors of a batch take turns.
            wanted = nearest.view(total, self.anchors, -1).mT.flatten(1).cpu()
        else:
            wanted = torch.randint(len(self.x), (total, self.batch_size), generator=self.generator)
        batches = torch.stack([self._first_of_each_group(places, spare) for places in wanted])
        return list(batches.view(steps, self.batches, -1))

    def _first_of_each_group(self, wanted: Tensor, spare: Tensor) -> Tensor:
        firsts = np.unique(self.groups[wanted.numpy()], return_index=True)[1]
        if len(firsts) < self.batch_size:
            return self._first_of_each_group(torch.cat([wanted, spare]), spare)
        return wanted[np.sort(firsts)[: self.batch_size]]


class _Objective:
    """The loss of batches, as a function of one flat vector of parameters."""

    def __init__(
        self, kernel: TableKernel, data: Examples, likelihood: Likelihood, pool: _Pool, settings: TableLearning
    ) -> None:
        self.kernel, self.likelihood, self.pool = kernel, likelihood, pool
        self.families, is_ramp = kernel.families()
        self.kinds, self.is_ramp = is_ramp.long(), is_ramp.to(pool.x.dtype)
        width, numbers = len(self.families), len(kernel.basis.numbers)
        rotated = numbers if numbers <= MOST_ROTATED else 0
        sizes = [(3, 2), (3, int(self.families.max()) + 1), (3, width), (rotated, rotated)]
        self.shapes = [*sizes, (width, settings.projections), (3,), (2,), (), (data.n_outputs + 1,)]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.rates, priors = (
            torch.tensor(values).repeat_interleave(torch.tensor(self.sizes)).to(pool.x) for values in (_RATES, _PRIORS)
        )
        self.precisions = 2 / priors.square() / len(pool.x)
        self.start = torch.zeros_like(self.rates)
        # At zero the projection would have no gradient.
        projection = self._unpack(self.start).projection
        projection += 0.1 * torch.randn(projection.shape, generator=data.generator()).to(projection)
        self.first_scales, self.first_amplitudes = (
            pool.x.new_tensor(each) for each in (FIRST_SCALES, FIRST_AMPLITUDES)
        )
        self.first_logits = pool.x.new_tensor(FIRST_POWERS).logit()
        half = max(HALF_ROWS, HALF_ROWS_A_COLUMN * data.n_columns)
        self.share = settings.left_out_share / (1 + (half / len(data)) ** 2)

    def _unpack(self, point: Tensor) -> _Parameters:
        return _Parameters(
            *(part.view(shape) for part, shape in zip(point.split(self.sizes), self.shapes, strict=True))
        )

    def load(self, point: Tensor) -> Tensor:
        """Put the parameters into the kernel, and return the noise variance."""
        kernel, logs = self.kernel, self._unpack(point)
        own = logs.families.index_select(1, self.families) + logs.ramps * self.is_ramp
        scales = (self.first_scales * logs.overall.exp()).index_select(1, self.kinds) * own.exp()
        amplitudes = self.first_amplitudes * logs.amplitudes.exp()
        kernel.projection = logs.projection * (PROJECTION_SCALE * scales[LINEAR, :, None])
        kernel.scales = torch.cat([scales[:LINEAR], scales[LINEAR:] * amplitudes[LINEAR].sqrt()])
        kernel.amplitudes = amplitudes[:LINEAR].clone()
        kernel.powers = (self.first_logits + logs.powers).sigmoid()
        kernel.rotation = logs.rotation.clone()
        return FIRST_NOISE * (1.5 * logs.noise).exp() + LEAST_NOISE

    def loss(self, point: Tensor, places: Tensor) -> Tensor:
        """Return a mix of the leave-one-out loss and of the negative log marginal likelihood, for each row."""
        likelihood, noise = self.likelihood, self.load(point)
        rows = self.pool.positions[places].to(point.device)
        observed, gram = likelihood.observed[rows], self.kernel.gram(self.pool.x[places])
        duals, precisions, log_det = marginal_likelihood_terms(gram, noise / likelihood.weights[rows], observed)
        # The kernel's overall size is maximised out of the likelihood.
        marginal = 0.5 * (((duals * observed).mean() + 1e-8).log() + log_det / rows.numel())
        means = (observed - duals / precisions[..., None]).flatten(0, 1)
        return marginal.lerp(
            likelihood.left_out_loss(means, rows.flatten(), self._unpack(point).calibration), self.share
        )

    def gradient(self, point: Tensor, places: Tensor) -> Tensor:
        """Return the gradient of the loss and of the priors."""
        leaf = point.detach().requires_grad_()
        with torch.enable_grad():
            [gradient] = torch.autograd.grad(self.loss(leaf, places), leaf)
        return gradient + self.precisions * point
