"""A Nyström head under a learned kernel, with as few landmarks as the data need."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nystrom.core.clock import seconds_left, share_of_time
from nystrom.core.errors import InputError, check_count, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.heads.leaves import grow_leaves
from nystrom.heads.packed_rows import PackedRows
from nystrom.kernels.table import TableKernel
from nystrom.landmarks.residual import NestedRidge
from nystrom.ops.dispatch import is_traced
from nystrom.ops.distances import squared_distances
from nystrom.ops.linalg import large_zeros, products
from nystrom.solvers.gaussian_process import solve_exactly
from nystrom.solvers.out_of_fold import SCORED_ROWS, OutOfFold
from nystrom.solvers.table_learning import TableLearning
from nystrom.tasks import Regression
from nystrom.tasks.likelihoods import OutputMap

FIRST_LANDMARKS = 128
#: The landmarks are chosen on a sample of at most this many rows and features, which stay in memory.
GROWTH_ROWS, GROWTH_NUMBERS = 2**16, 2**27
#: Growing to more than this share of the rows would cost more than the exact solve that it may save.
GROWN_SHARE = 0.1
#: More rows than the first number are solved in leaves of the second. Leaves store every row, and so have a limit.
EXACT_ROWS, LEAF_ROWS, MOST_ROWS_IN_LEAVES = 8000, 1024, 500_000
#: About how many times as long as the last doubling those two solves take.
EXACT_COST, LEAVES_COST = 16, 6
#: Kernel values are computed for this many rows at a time, so that their several passes stay in the cache.
BLOCK_ROWS = 256


class _Solution(NamedTuple):
    """The landmarks as positions in the data, the head's slots of the same names, and the rows' left-out means."""

    landmarks: Tensor
    members: Tensor
    centres: Tensor
    duals: Tensor
    linear: Tensor
    means: Tensor


class GrowingHead(Head):
    """Learns a kernel for a table, then doubles its landmarks for as long as the leave-one-out error falls.

    It starts from the additive model that the kernel's linear term is, and draws landmarks as ``ResidualCholesky``
    does. If the error is still falling after that, it tries every row as a landmark: in one solve, or in leaves.

    Args:
        steps: The most steps of metric learning, which end sooner once the leave-one-out loss stops falling.
            A table of more than 16,384 rows may take up to three times as many.
        batches: The batches in a step.
        batch_size: The rows in a batch, which costs the cube of that.
        anchors: A batch holds the nearest neighbours of this many random rows.
        left_out_share: The weight of the leave-one-out loss, where rows are many. The marginal likelihood has the rest.
        projections: How many learned sums of the columns' curves the smooth term sees.
        max_landmarks: The most landmarks that are drawn.
        all_rows: Whether every row may become a landmark after that.
        tolerance: The share by which a doubling must lower the root of the squared error.
    """

    #: (leaves, m): which of the ``rows`` are each leaf's landmarks. There is one leaf unless there are ``centres``.
    members: Tensor
    centres: Tensor
    #: (leaves, m, c), the weights of the stationary terms' values, and (width, c), those of the kernel's basis.
    duals: Tensor
    linear: Tensor
    gain: Tensor
    level: Tensor
    squared: Tensor
    offset: Tensor
    size_setting = "max_landmarks"

    def __init__(
        self,
        steps: int = 100,
        batches: int = 1,
        batch_size: int = 384,
        anchors: int = 6,
        left_out_share: float = 1.0,
        projections: int = 4,
        max_landmarks: int = 1024,
        all_rows: bool = True,
        tolerance: float = 0.004,
    ) -> None:
        super().__init__()
        for name, value in (("steps", steps), ("batches", batches), ("anchors", anchors)):
            check_count(name, value)
        check_count("batch_size", batch_size, least=2)
        check_count("projections", projections, least=0)
        check_count("max_landmarks", max_landmarks, least=0)
        check_positive("tolerance", tolerance, zero=True)
        if not 0 <= left_out_share <= 1:
            raise InputError(f"left_out_share is {left_out_share}. Give a share from 0 to 1.")
        self.learning = TableLearning(steps, batches, batch_size, anchors, left_out_share, projections)
        self.max_landmarks, self.all_rows, self.tolerance = max_landmarks, all_rows, tolerance
        self.kernel, self.rows = TableKernel(), PackedRows()
        for name in ("members", "centres", "duals", "linear", "gain", "squared", "offset"):
            self.slot(name)
        self.slot("level", learned=True)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        data = data.shuffled()
        weights = data.dense_weights()
        likelihood = data.task.likelihood(data.dense_targets(), weights / weights.mean(), square_root=True)
        observed = replace(data, targets=likelihood.observed.cpu(), task=Regression(data.n_outputs))
        usable = data.usable.nonzero()[:, 0]
        with share_of_time(0.5):
            self.kernel.create_basis(observed.select(usable))
            noise = self.learning.run(self.kernel, data, likelihood, usable)
        data.world.broadcast_state(self.kernel)
        means, output_map = likelihood.fit(partial(self._solve, observed, likelihood.reweights), noise, 0)
        for name, value in output_map._asdict().items():
            self.fill(name, value)
        scored = torch.arange(min(len(means), SCORED_ROWS))
        return OutOfFold(data.select(scored), output_map(means[scored]).cpu(), "leave_one_out")

    def _solve(self, data: Examples, all_means: bool, targets: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Fill the slots, and return the leave-one-out means of at least the first rows. The variances stay zero.

        Args:
            all_means: Add the other rows' means in sample. Among so many rows, leaving one out changes little.
        """
        data = replace(data, targets=targets.cpu(), weights=noise.reciprocal().cpu())
        few = len(data) <= max(FIRST_LANDMARKS / GROWN_SHARE, self.kernel.basis.width)
        solution = self._solve_whole(data) if few and self.all_rows else self._grow(data)
        for name in ("members", "centres", "duals", "linear"):
            self.fill(name, getattr(solution, name))
        # A head without landmarks keeps one row, which tells its inputs' shape.
        self.rows.create(data.select(solution.landmarks if len(solution.landmarks) else torch.arange(1)))
        others = data.select(torch.arange(len(solution.means), len(data)))
        means = (
            torch.cat([solution.means, others.apply_shared(self._means)]) if all_means and others else solution.means
        )
        return means, torch.zeros_like(noise)

    def _grow(self, data: Examples) -> _Solution:
        """Double the landmarks while that pays, and then try all the rows if it still does."""
        kernel, world = self.kernel, data.world
        most = min(self.max_landmarks, int(GROWN_SHARE * len(data))) if self.all_rows else self.max_landmarks
        size = min(len(data), GROWTH_ROWS, max(SCORED_ROWS, GROWTH_NUMBERS // (kernel.basis.width + most)))
        sample, others = data.select(torch.arange(size)), data.select(torch.arange(size, len(data)))
        ridge = NestedRidge(sample, kernel.stationary, kernel.amplitudes.sum().expand(size), self._parts)
        additive, duals, means = ridge.solve(SCORED_ROWS)
        best = last = self._of_ridge(ridge, additive, duals, means)
        falling, cost, last_gain = True, 0.0, self.tolerance
        while falling and 1.5 * len(ridge.pivots) < most:
            # A doubling costs four times the last, and the other rows cost as much again for each sample of them.
            if world.broadcast(4 * cost * len(data) / size > seconds_left() or seconds_left() < 0):
                break
            began = time.perf_counter()
            count = min(max(FIRST_LANDMARKS, len(ridge.pivots)), most - len(ridge.pivots))
            priorities = ridge.squared_residuals(last.means) * sample.usable.to(means.device)
            added = ridge.grow(count, priorities)
            larger = self._of_ridge(ridge, *ridge.solve(SCORED_ROWS))
            gain, last = self._gain(sample, last, larger), larger
            best = larger if others or self._gain(sample, best, larger) > self.tolerance / 2 else best
            # One doubling may gain little by chance, so the last two decide.
            # Fewer new landmarks than were drawn mean that the kernel has hardly any directions left.
            falling = gain + last_gain > 2 * self.tolerance and 2 * added > count
            last_gain = gain
            cost = time.perf_counter() - began
        if others:
            ridge.add_rows(others)
            best = self._of_ridge(ridge, *ridge.solve(SCORED_ROWS))
        doublings = EXACT_COST if len(data) <= EXACT_ROWS else LEAVES_COST
        affordable = world.broadcast(doublings * cost * len(data) / size < seconds_left())
        # Under a very local kernel each doubling gains little, and yet all the rows gain much.
        promising = falling or world.broadcast(last_gain > 0 and ridge.unexplained > 1)
        if not (promising and affordable and self.all_rows and len(data) <= MOST_ROWS_IN_LEAVES):
            return best
        del ridge
        whole = self._solve_whole(data) if len(data) <= EXACT_ROWS else self._solve_in_leaves(data, additive)
        return whole if self._gain(sample, best, whole) > self.tolerance / 2 else best

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        basis = self.kernel.basis(x.flatten(1))
        return self.kernel.positions(basis), self.kernel.linear_columns(basis)

    def _of_ridge(self, ridge: NestedRidge, linear: Tensor, duals: Tensor, means: Tensor) -> _Solution:
        members = torch.arange(len(duals), dtype=torch.int32, device=duals.device)[None]
        return _Solution(ridge.pivots, members, duals.new_empty(0), duals[None], self._on_basis(linear), means)

    def _on_basis(self, weights: Tensor) -> Tensor:
        return self.kernel.linear_columns(weights.T).T

    def _gain(self, sample: Examples, before: _Solution, after: _Solution) -> float:
        """Return the share by which the root of the squared leave-one-out error has fallen."""
        sample = sample.select(torch.arange(min(len(sample), SCORED_ROWS)))
        weights, targets = sample.dense_weights() * sample.usable.to(before.means.device), sample.dense_targets()
        first, second = (
            float(weights @ (each.means[: len(sample)] - targets).square().sum(1)) for each in (before, after)
        )
        return sample.world.broadcast(1 - math.sqrt(second / first) if first > 0 else 0.0)

    def _gram(self, points: Tensor, columns: Tensor | None = None) -> Tensor:
        """Return the upper triangle of the stationary terms' matrix, plus the products of any linear ``columns``."""
        gram = large_zeros(points, len(points), len(points))
        for start in range(0, len(points), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            values = self.kernel.stationary(points[block], points[start:])
            gram[block, start:] = values if columns is None else values.add_(products(columns[block], columns[start:]))
        return gram

    def _solve_whole(self, data: Examples) -> _Solution:
        points, columns = self._parts(data.read(data.rows))
        gram = self._gram(points, columns)
        duals, means, _ = solve_exactly(gram, data.dense_weights().reciprocal(), data.dense_targets())
        linear = self._on_basis((columns.T.double() @ duals.double()).to(duals))
        rows = torch.arange(len(data))
        return _Solution(rows, rows.int().to(duals.device)[None], duals.new_empty(0), duals[None], linear, means)

    def _solve_in_leaves(self, data: Examples, additive: Tensor) -> _Solution:
        """Solve each leaf exactly, for what the additive model leaves of the targets."""
        world, linear = data.world, self._on_basis(additive)
        centres, members = (
            each.to(linear.device) for each in world.broadcast(grow_leaves(data, self.space, LEAF_ROWS))
        )
        owners = data.apply_shared(lambda x: squared_distances(self.space(x), centres).argmin(1))
        trend = data.apply_shared(lambda x: self.kernel.basis(x.flatten(1)) @ linear)
        targets, noise = data.dense_targets() - trend, data.dense_weights().reciprocal()
        means, duals = torch.zeros_like(targets), targets.new_zeros(*members.shape, targets.shape[1])
        for leaf in range(world.rank, len(members), world.size):
            rows = members[leaf].long()
            points = self.space(data.read(data.rows[rows.cpu()]))
            duals[leaf], left_out, _ = solve_exactly(self._gram(points), noise[rows], targets[rows])
            own = owners[rows] == leaf
            means[rows[own]] = left_out[own]
            # A crowded leaf does not hold all its own rows.
            beyond = (owners == leaf).index_fill(0, rows, False).nonzero()[:, 0]
            if len(beyond):
                outside = data.select(beyond.cpu()).mapped(self.space)
                means[beyond] = outside.apply(partial(self.kernel.stationary, second=points)) @ duals[leaf]
        return _Solution(torch.arange(len(data)), members, centres, world.sum(duals), linear, trend + world.sum(means))

    def space(self, x: Tensor) -> Tensor:
        return self.kernel.positions(self.kernel.basis(x.flatten(1)))

    def landmarks(self, leaf: int) -> Tensor:
        """Return the positions of a leaf's landmarks."""
        return self.space(self.rows(self.members[leaf]))

    def _means(self, x: Tensor) -> Tensor:
        basis = self.kernel.basis(x.flatten(1))
        additive = basis @ self.linear
        if not self.members.shape[1]:
            return additive
        points = self.kernel.positions(basis)
        if not len(self.centres):
            return additive + self._expand(points, 0)
        leaves = squared_distances(points, self.centres).argmin(1)
        if is_traced():
            # Each row gets a copy of its leaf, so that an exported graph does not grow with the number of leaves.
            members = self.members.index_select(0, leaves)
            landmarks = self.space(self.rows(members.flatten())).unflatten(0, members.shape)
            values = self.kernel.stationary(points[:, None], landmarks)
            return additive + (values @ self.duals.index_select(0, leaves))[:, 0]
        local = torch.zeros_like(additive)
        for leaf in leaves.unique().tolist():
            local[leaves == leaf] = self._expand(points[leaves == leaf], leaf)
        return additive + local

    def _expand(self, points: Tensor, leaf: int) -> Tensor:
        landmarks, blocks = self.landmarks(leaf), [points] if is_traced() else points.split(2 * BLOCK_ROWS)
        return torch.cat([self.kernel.stationary(block, landmarks) @ self.duals[leaf] for block in blocks])

    def scores(self, x: Tensor) -> Tensor:
        return OutputMap(self.gain, self.level, self.squared, self.offset)(self._means(x))

    def chosen_settings(self) -> dict[str, float]:
        return {"landmarks": self.members.shape[1], "leaves": len(self.members)} if self.members.ndim == 2 else {}
