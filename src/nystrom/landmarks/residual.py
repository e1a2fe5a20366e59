"""Landmarks that are drawn where a ridge fit on the earlier ones is worst."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.clock import seconds_left
from nystrom.core.errors import check_count, check_positive
from nystrom.core.messages import hushed
from nystrom.core.threads import one_blas_thread
from nystrom.examples import Examples
from nystrom.landmarks.base import Choice, Landmarks, Similarity
from nystrom.ops.linalg import GramSum, cholesky, inverse_factor, products
from nystrom.tasks import Regression

#: A row whose residual diagonal is below this share of the kernel's own adds only rounding error in float32.
LEAST_DIAGONAL = 2e-4


class NestedRidge:
    """Ridge regression on plain ``columns`` and on Nyström features, whose landmarks are added in blocks.

    The features are the columns of a pivoted Cholesky factor. More landmarks leave the earlier features and their sums
    as they are, so each size costs only its own block. The ranks divide the rows.

    Args:
        data: The rows, whose (n, c) ``targets`` have the precisions ``weights`` under a prior of unit variance.
        diagonal: Each row's kernel value with itself.
        parts: Splits rows into what the ``kernel`` takes, and the plain columns.
    """

    def __init__(
        self, data: Examples, kernel: Similarity, diagonal: Tensor, parts: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        self.data, self.kernel, self.parts = data, kernel, parts
        self.targets, self.precisions = data.dense_targets(), data.dense_weights()
        self.diagonal, self.floor = diagonal.clone(), LEAST_DIAGONAL * float(diagonal.max())
        self.generator = data.generator()
        #: The landmarks' positions in the data, the landmarks, and the ``W`` that makes features of kernel values.
        self.pivots, self.landmarks = data.rows[:0], parts(data.first)[0][:0]
        self.mixing = diagonal.new_zeros(0, 0, dtype=torch.float64)
        self.n_plain = parts(data.first)[1].shape[1]

        # The chunks take turns, so that every rank has its share of the checked rows.
        self.chunks = data.chunk_positions()[data.world.rank :: data.world.size]
        split = [parts(data.read(data.rows[positions])) for positions in self.chunks]
        self.points = [points for points, _ in split]
        self.features = [columns[:, :0] for _, columns in split]
        self.gram = self.mixing.clone()
        self.cross = self.mixing.new_zeros(0, self.targets.shape[1])
        self._append([columns for _, columns in split], self.n_plain)

    def _append(self, blocks: list[Tensor], width: int) -> None:
        """Add ``width`` features to each of this rank's chunks, and extend the sums."""
        before = len(self.gram)
        sums = self.gram.new_zeros(width, before + width + self.targets.shape[1])
        for index, (positions, block) in enumerate(zip(self.chunks, blocks, strict=True)):
            self.features[index] = torch.cat([self.features[index], block], 1)
            weighted = (block * self.precisions[positions, None]).T
            sums[:, : before + width] += products(weighted, self.features[index].T)
            sums[:, before + width :] += weighted @ self.targets[positions]
        rows, cross = self.data.world.sum(sums).split([before + width, self.targets.shape[1]], 1)
        self.gram = torch.cat([torch.cat([self.gram, rows[:, :before].T], 1), rows])
        self.cross = torch.cat([self.cross, cross])

    def grow(self, count: int, priorities: Tensor) -> int:
        """Draw up to ``count`` rows by their residual diagonal times their priority. Return how many were new."""
        odds = (self.diagonal * (self.diagonal > self.floor) * priorities).cpu()
        count = min(count, int(odds.count_nonzero()))
        if not count:
            return 0
        drawn = self.data.world.broadcast(torch.multinomial(odds, count, generator=self.generator))
        points = self.parts(self.data.read(self.data.rows[drawn]))[0]
        known = self._kernel_values(points, self.landmarks).double() @ self.mixing
        kept, factor = _pivoted_cholesky(self.kernel(points, points).double() - known @ known.T, self.floor)
        kept, factor = self.data.world.broadcast((kept, factor))
        if not len(kept):
            return 0
        points, known, own = points[kept], known[kept], inverse_factor(factor).to(known)
        self.pivots, self.landmarks = torch.cat([self.pivots, drawn[kept]]), torch.cat([self.landmarks, points])
        earlier = torch.cat([self.mixing, -self.mixing @ known.T @ own], 1)
        self.mixing = torch.cat([earlier, torch.cat([torch.zeros_like(known), own], 1)])

        known, own = known.to(points), own.T.to(points).contiguous()
        blocks, explained = [], torch.zeros_like(self.diagonal)
        for positions, chunk, features in zip(self.chunks, self.points, self.features, strict=True):
            blocks.append(products(self.kernel(chunk, points) - products(features[:, self.n_plain :], known), own))
            explained[positions] = blocks[-1].square().sum(1)
        self.diagonal = (self.diagonal - self.data.world.sum(explained)).clamp(min=0)
        self._append(blocks, len(kept))
        return len(kept)

    def _kernel_values(self, points: Tensor, landmarks: Tensor) -> Tensor:
        return self.kernel(points, landmarks) if len(landmarks) else points.new_zeros(len(points), 0)

    def add_rows(self, others: Examples) -> None:
        """Add further rows to the sums, in one pass or until time is up. No landmark can be added after that."""
        gram, cross = GramSum(len(self.gram), self.gram.device), torch.zeros_like(self.cross)
        mixing = self.mixing.T.to(self.diagonal).contiguous()
        for positions, x in others.chunks(sharded=True):
            if seconds_left() < 0:
                break
            points, columns = self.parts(x)
            roots = others.dense_weights(positions).sqrt()[:, None]
            features = torch.cat([columns, products(self._kernel_values(points, self.landmarks), mixing)], 1) * roots
            gram.add(features)
            cross += ((others.dense_targets(positions) * roots).T @ features).T
        self.gram += others.world.sum(gram.result())
        self.cross += others.world.sum(cross)

    @property
    def unexplained(self) -> float:
        """The variance that the landmarks leave of the kernel, over that of the noise."""
        return float((self.diagonal * self.precisions).mean())

    def solve(self, exact_rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights of the plain columns, those of the kernel values, and each row's leave-one-out mean.

        The rows after the first ``exact_rows`` get the mean leverage of their chunk's predecessor.
        """
        if not len(self.gram):
            return self.targets[:0], self.targets[:0], torch.zeros_like(self.targets)
        # What the landmarks leave of the kernel acts as more noise.
        penalty = 1 + self.unexplained
        system = self.gram.clone()
        system.diagonal().mul_(1 + 2e-6).add_(penalty)
        # Only rounding can make this fail, where the targets have next to no noise, so a retry is no news.
        with hushed():
            root = inverse_factor(cholesky(system)[0])
        weights = root @ (root.T @ self.cross)
        single, root = weights.to(self.targets), root.T.to(self.targets).contiguous()
        means = torch.zeros_like(self.targets)
        for number, (positions, features) in enumerate(zip(self.chunks, self.features, strict=True)):
            if not number or positions[0] < exact_rows:
                variances = products(features, root).square_().sum(1)
            else:
                variances = variances.mean()
            leverages = (variances * self.precisions[positions]).clamp(max=0.999)
            targets = self.targets[positions]
            means[positions] = targets - (targets - features @ single) / (1 - leverages[:, None])
        duals = self.mixing @ weights[self.n_plain :]
        return single[: self.n_plain], duals.to(single), self.data.world.sum(means)

    def squared_residuals(self, means: Tensor) -> Tensor:
        return (self.targets - means).square().sum(1) * self.precisions


def _pivoted_cholesky(matrix: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Return the rows that each add more than ``floor`` to those before them, and the factor of their block."""
    from scipy.linalg.lapack import dpstrf

    with one_blas_thread():
        factor, order, rank, _ = dpstrf(matrix.cpu().numpy(), tol=floor, lower=1)
    return torch.from_numpy(order[:rank] - 1).long(), torch.from_numpy(factor[:rank, :rank]).tril()


class ResidualCholesky(Landmarks):
    """Pivoted Cholesky that follows the targets.

    Each row is drawn in proportion to what the landmarks so far leave of its kernel value, times its squared
    leave-one-out residual under ridge regression on them. Without targets the first factor alone counts.

    Args:
        block: How many landmarks are drawn between two fits.
        noise: The fits' penalty, relative to the kernel's diagonal.
        max_rows: The size of the pool that is drawn from; it grows to twice the landmarks.
    """

    def __init__(self, block: int = 128, noise: float = 0.1, max_rows: int = 16_384) -> None:
        check_count("block", block)
        check_positive("noise", noise)
        check_count("max_rows", max_rows)
        self.block, self.noise, self.max_rows = block, noise, max_rows

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        pool = data.at_most(max(self.max_rows, 2 * count))
        diagonal = pool.apply(lambda x: torch.cat([kernel(part, part).diagonal() for part in x.split(self.block)]))
        dense = torch.zeros(len(pool), 1) if pool.targets is None else pool.dense_targets().cpu()
        precisions = (pool.dense_weights() / (self.noise * diagonal.mean().clamp(min=1e-30))).cpu()
        centred = replace(pool, targets=dense - dense.mean(0), task=Regression(dense.shape[1]), weights=precisions)
        ridge = NestedRidge(centred, kernel, diagonal, lambda x: (x, x.flatten(1)[:, :0]))
        while missing := count - len(ridge.pivots):
            residuals = ridge.squared_residuals(ridge.solve(len(pool))[2])
            if not ridge.grow(min(self.block, missing), residuals if residuals.any() else torch.ones_like(residuals)):
                break
        # Once the pool is explained, any other rows keep the count that was asked for.
        chosen, others = pool.rows[ridge.pivots], data.candidates()
        rows = torch.cat([chosen, others[~torch.isin(others, chosen)]])[:count]
        return Choice(data.read(rows), rows)
