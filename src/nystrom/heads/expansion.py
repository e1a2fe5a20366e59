"""A kernel expansion on the training rows: whole where they are few, and in leaves where they are many."""

from functools import partial

import torch
from torch import Tensor

from nystrom.core.progress import track
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples
from nystrom.heads.leaves import grow_leaves
from nystrom.heads.packed_rows import PackedRows
from nystrom.kernels import Sum
from nystrom.ops.dispatch import is_traced
from nystrom.ops.distances import squared_distances
from nystrom.solvers.gaussian_process import JITTER, solve_exactly
from nystrom.tasks.likelihoods import Solve

#: Kernel values are computed for this many rows at a time, so that their several passes stay in the cache.
BLOCK_ROWS = 256


class Expansion(SlotModule):
    """``l(x) @ shared + k(x, L) @ duals``, where ``L`` and the duals are those of the row's leaf.

    Leaves are k-means clusters in the kernel's space. Where most columns are indicators, any one is rare in a leaf. The
    kernel's linear columns ``l`` are then fitted to all rows first; otherwise that term is left out.
    """

    #: (leaves, r)
    centres: Tensor
    #: (leaves, m): which of the ``rows`` are each leaf's landmarks.
    members: Tensor
    #: (leaves, m, c)
    duals: Tensor
    shared: Tensor

    def __init__(self, kernel: Sum) -> None:
        super().__init__()
        self.kernel, self.rows = kernel, PackedRows()
        for name in ("centres", "members", "duals", "shared"):
            self.slot(name)

    def create(self, data: Examples, leaf_rows: int) -> Solve:
        """Keep the rows, divide them into leaves of ``leaf_rows`` landmarks, and return what fits the weights."""
        self.rows.create(data)
        if len(data) <= leaf_rows:
            self.fill("members", torch.arange(len(data), dtype=torch.int32, device=data.first.device)[None])
            self.fill("centres", data.first.new_empty(0))
            self.fill("shared", data.first.new_empty(0))
            return partial(self._solve_whole, self._gram(0))
        centres, members = grow_leaves(data, self.positions, leaf_rows)
        self.fill("centres", centres)
        self.fill("members", members)
        data.world.broadcast_state(self)
        return partial(self._solve_in_leaves, data, data.apply(lambda x: self._route(self._transformed(x))))

    def _transformed(self, x: Tensor) -> Tensor:
        return self.kernel.transform(x.flatten(1))

    def positions(self, x: Tensor) -> Tensor:
        return self.kernel.positions(self._transformed(x))

    def _route(self, transformed: Tensor) -> Tensor:
        return squared_distances(self.kernel.positions(transformed), self.centres).argmin(1)

    def landmarks(self, leaf: int) -> Tensor:
        """Return a leaf's landmarks, transformed."""
        return self._transformed(self.rows(self.members[leaf]))

    def _gram(self, leaf: int) -> Tensor:
        """Return the upper triangle of a leaf's kernel matrix."""
        landmarks = self.landmarks(leaf)
        gram = landmarks.new_zeros(len(landmarks), len(landmarks))
        for start in range(0, len(landmarks), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            gram[block, start:] = self.kernel.evaluate(landmarks[block], landmarks[start:])
        return gram

    def _solve_whole(self, gram: Tensor, targets: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        duals, means, variances = solve_exactly(gram, noise, targets)
        self.fill("duals", duals[None])
        return means, variances

    def _solve_in_leaves(self, data: Examples, owners: Tensor, targets: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        linear = data.mapped(lambda x: self.kernel.linear_columns(self._transformed(x)))
        shares = self.rows.packed and linear.width > 0
        self.fill("shared", _solve_linear(linear, targets, noise) if shares else targets[:0])
        trend = linear.apply(lambda columns: columns @ self.shared) if shares else torch.zeros_like(targets)
        means, variances = torch.zeros_like(targets), torch.zeros_like(noise)
        duals = targets.new_zeros(*self.members.shape, targets.shape[1])
        for leaf in track(range(data.world.rank, len(self.members), data.world.size), "Fitting leaves"):
            rows = self.members[leaf].long()
            duals[leaf], mean, variance = solve_exactly(self._gram(leaf), noise[rows], targets[rows] - trend[rows])
            own = owners[rows] == leaf
            means[rows[own]], variances[rows[own]] = mean[own], variance[own]
        self.fill("duals", data.world.sum(duals))
        return trend + data.world.sum(means), data.world.sum(variances)

    def forward(self, x: Tensor) -> Tensor:
        x = self._transformed(x)
        if len(self.members) == 1:
            return self._expand(x, 0)
        leaves = self._route(x)
        if is_traced():
            local = self._expand_each(x, leaves)
        else:
            local = x.new_zeros(len(x), self.duals.shape[2])
            for leaf in leaves.unique().tolist():
                local[leaves == leaf] = self._expand(x[leaves == leaf], leaf)
        return local + self._trend(x) if len(self.shared) else local

    def _trend(self, transformed: Tensor) -> Tensor:
        return self.kernel.linear_columns(transformed) @ self.shared

    def leaves_and_trend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's leaf, and the part of its output that all leaves share."""
        x = self._transformed(x)
        return self._route(x), self._trend(x) if len(self.shared) else x.new_zeros(len(x), self.duals.shape[2])

    def _expand(self, x: Tensor, leaf: int) -> Tensor:
        landmarks, blocks = self.landmarks(leaf), [x] if is_traced() else x.split(2 * BLOCK_ROWS)
        return torch.cat([self.kernel.evaluate(block, landmarks) @ self.duals[leaf] for block in blocks])

    def _expand_each(self, x: Tensor, leaves: Tensor) -> Tensor:
        """Give each row a copy of its leaf, so that an exported graph does not grow with the number of leaves."""
        members = self.members.index_select(0, leaves)
        landmarks = self._transformed(self.rows(members.flatten())).unflatten(0, members.shape)
        return (self.kernel.evaluate(x[:, None], landmarks) @ self.duals.index_select(0, leaves))[:, 0]


def _solve_linear(data: Examples, targets: Tensor, noise: Tensor) -> Tensor:
    """Return the weights of the columns under a standard normal prior, from sums that stream."""
    sums = targets.new_zeros(data.width, data.width + targets.shape[1], dtype=torch.float64)
    for positions, columns in data.chunks(sharded=True):
        sums += columns.T @ (torch.cat([columns, targets[positions]], 1) / noise[positions, None])
    system, cross = data.world.sum(sums).split([data.width, targets.shape[1]], 1)
    system.diagonal().mul_(1 + JITTER).add_(1)
    return torch.linalg.solve(system, cross).to(targets)
