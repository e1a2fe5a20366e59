"""Random effects, which turn columns of many categories into a few numbers."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from nystrom.core.clock import seconds_left
from nystrom.core.inputs import INDEX_SCALE, least_common_count
from nystrom.core.process_group import ProcessGroup
from nystrom.core.slots import SlotModule
from nystrom.core.sources import Mapped, SideBySide
from nystrom.examples import Examples
from nystrom.kernels import ColumnMetric
from nystrom.ops.dispatch import is_traced
from nystrom.solvers.moments import gather_moments

FOLDS = 6
#: Sweeps of backfitting while the variances are estimated, and for each fold.
FIRST_SWEEPS, FOLD_SWEEPS = 10, 4
#: The effects follow at most this many principal directions of the targets.
MOST_DIRECTIONS = 8
#: Pairs of columns get effects while all of them together have at most this many cells.
MOST_PAIR_CELLS = 2**22
#: A pair is kept if its effects have this share of the noise's variance.
LEAST_PAIR_VARIANCE = 0.002
#: The curves of the other columns are fitted to at most this many rows.
CURVE_ROWS = 20_000


class RandomEffects(SlotModule):
    """Replaces each column of indices with its category's effect on the targets, and the logarithm of its count.

    The effects are those of one additive model, in which pairs of such columns have effects too. The sum over the pairs
    and the sum over all terms are further features. A category that training lacked has no effect and a count of zero.
    """

    #: The features that are indices, and the others.
    indexed: Tensor
    plain: Tensor
    #: (terms, 2): a term's key is ``start + first index · stride + second index``, and a single column has no stride.
    columns: Tensor
    strides: Tensor
    starts: Tensor
    #: The sorted keys that training had, after one that matches nothing. ``table`` has their effects and log counts.
    keys: Tensor
    table: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("indexed", "plain", "columns", "strides", "starts", "keys", "table", "shift", "scale"):
            self.slot(name)

    def cross_fit(self, data: Examples) -> Examples:
        """Fit to the rows, and return them with the features that they get from the folds that they are not in."""
        device = data.first.device
        self.fill("indexed", data.indexed.nonzero()[:, 0].to(device))
        self.fill("plain", (~data.indexed).nonzero()[:, 0].to(device))
        if not len(self.indexed):
            return data
        column_ids = data.column_of_each_feature[~data.indexed]
        plain = replace(data.mapped(lambda x: x.index_select(1, self.plain)), column_ids=column_ids)
        residuals, weights = _residuals(plain), data.dense_weights().cpu().double().numpy()
        model = self._fit(data, _Backfitting([], residuals, weights / weights.mean()))

        # A target that is held back must not reach its own prediction through the other rows' features.
        numbers, usable = data.fold_numbers(FOLDS).numpy(), data.usable.numpy()
        of_all_folds = model.tables(usable, FOLD_SWEEPS)
        common = [np.bincount(codes) >= least_common_count(len(data)) for codes in model.codes[: len(self.indexed)]]
        features = torch.zeros(len(data), len(self._features(self.table.new_zeros(1, *self._term_shape)).T))
        for fold in range(data.world.rank, numbers.max() + 1, data.world.size):
            tables = model.tables((numbers != fold) & usable, FOLD_SWEEPS if seconds_left() > 0 else 1)
            # Beside a category's indicator, an effect that differed by fold would give away the fold's own targets.
            for table, whole, has_indicator in zip(tables, of_all_folds, common, strict=False):
                table[has_indicator] = whole[has_indicator]
            for rows in torch.from_numpy(np.flatnonzero(numbers == fold)).split(2**16):
                found = np.stack([table[codes[rows]] for table, codes in zip(tables, model.codes, strict=True)], 1)
                features[rows] = self._features(torch.from_numpy(found).float())
        features = data.world.sum(features).to(data.first)
        spread = features.std(0, correction=0)
        self.fill("shift", features.mean(0))
        self.fill("scale", torch.where(spread > 0, 1 / spread, 0))

        # The source numbers its rows as the data's own does, so that predictions can be matched with them.
        by_row = features.new_zeros(int(data.rows.max()) + 1, features.shape[1])
        by_row[data.rows] = features.sub_(self.shift).mul_(self.scale)
        new_ids = data.column_of_each_feature.max() + 1 + torch.arange(features.shape[1])
        return replace(
            plain,
            source=SideBySide([plain.source, by_row]),
            validation=data.validation and replace(data.validation, source=Mapped(data.validation.source, self)),
            column_ids=torch.cat([column_ids, new_ids]),
        )

    def _fit(self, data: Examples, model: "_Backfitting") -> "_Backfitting":
        """Choose the terms, and fill their tables from all the rows."""
        indices = data.apply(lambda x: self._indices(x).int().cpu()).numpy()
        sizes, count = indices.max(0).astype(np.int64) + 1, len(self.indexed)
        pairs = list(combinations(range(count), 2))[: MOST_PAIR_CELLS // len(data)]
        terms = [(column, column) for column in range(count)] + pairs
        # Indices fit into 24 bits, so no key of a new row can pass for another.
        strides = np.array([0] * count + [2**24] * len(pairs))
        distinct = []
        for (first, second), stride in zip(terms, strides, strict=True):
            if stride:
                keys, codes = np.unique(
                    indices[:, first].astype(np.int64) * stride + indices[:, second], return_inverse=True
                )
            else:
                keys, codes = np.arange(sizes[first]), indices[:, first]
            distinct.append(keys)
            model.codes.append(np.ascontiguousarray(codes, np.int32))
        kept = model.estimate_variances(count, data.world)
        tables = model.tables(np.ones(len(data), bool), FOLD_SWEEPS)
        starts = np.arange(len(kept)) * 2**48
        keys = np.concatenate([[-1], *(start + distinct[term] for start, term in zip(starts, kept, strict=True))])
        found = {"columns": np.array(terms)[kept], "strides": strides[kept], "starts": starts, "keys": keys}
        for name, values in found.items():
            self.fill(name, torch.from_numpy(values).to(data.first.device))
        self.fill("table", torch.from_numpy(np.vstack([tables[0][:1] * 0, *tables])).to(data.first))
        return model

    @property
    def _term_shape(self) -> tuple[int, int]:
        return len(self.starts), self.table.shape[1]

    def _indices(self, x: Tensor) -> Tensor:
        return (x.index_select(1, self.indexed) / INDEX_SCALE).round().long()

    def _features(self, found: Tensor) -> Tensor:
        """Return the features for (n, terms, directions + 1) rows of the table."""
        count = len(self.indexed)
        parts = [found[:, :count].flatten(1)]
        if found.shape[1] > count:
            parts.append(found[:, count:].sum(1))
        if count > 1:
            parts.append(found[:, :, :-1].sum(1))
        return torch.cat(parts, 1)

    def forward(self, x: Tensor) -> Tensor:
        if not len(self.indexed):
            return x
        indices = self._indices(x)
        first, second = (indices.index_select(1, columns) for columns in self.columns.T)
        keys = self.starts + first * self.strides + second
        places = self._search(keys)
        found = self.table[torch.where(self.keys[places] == keys, places, 0)]
        return torch.cat([x.index_select(1, self.plain), (self._features(found) - self.shift) * self.scale], 1)

    def _search(self, keys: Tensor) -> Tensor:
        """Return the place of the last stored key that is not above each."""
        if not is_traced():
            return torch.searchsorted(self.keys, keys.clamp(min=0), right=True) - 1
        # ONNX has no search of its own.
        places = torch.zeros_like(keys)
        for bit in reversed(range(math.ceil(math.log2(len(self.keys))))):
            ahead = (places + 2**bit).clamp(max=len(self.keys) - 1)
            places = torch.where(self.keys[ahead] <= keys, ahead, places)
        return places


def _residuals(plain: Examples) -> np.ndarray:
    """Return the targets' principal components, less one curve for each of the plain columns."""
    targets = plain.dense_targets().cpu()
    targets = targets - targets.mean(0)
    variances, directions = torch.linalg.eigh((targets.T @ targets).double() / len(targets))
    count = min(MOST_DIRECTIONS, max(1, int((variances > 1e-4 * variances[-1]).sum())))
    directions = plain.world.broadcast(directions[:, -count:]).to(targets)
    if plain.first.shape[1]:
        sample, curves = plain.at_most(CURVE_ROWS), ColumnMetric(ramps=8).to(plain.first.device)
        curves.create(sample)
        moments = gather_moments(sample.mapped(curves), precision=plain.first.dtype)
        weights = torch.cholesky_solve(moments.cross, moments.factor(moments.total / len(sample), None)).to(plain.first)
        targets = targets - plain.apply_shared(lambda x: curves(x) @ weights).cpu()
    return ((targets - targets.mean(0)) @ directions).double().numpy()


class _Backfitting:
    """An additive model with an effect ``u = Σ residuals / (n + σ²/τ²)`` for each of each term's ``codes``."""

    def __init__(self, codes: list[np.ndarray], targets: np.ndarray, weights: np.ndarray) -> None:
        self.codes, self.targets, self.weights = codes, targets, weights

    def estimate_variances(self, singles: int, world: ProcessGroup) -> list[int]:
        """Set each term's ``σ²/τ²``, and drop the pairs that explain next to nothing. Return the terms that stay."""
        self.penalties = np.where(np.arange(len(self.codes)) < singles, 10.0, 30.0)
        counts = [np.bincount(codes, self.weights) for codes in self.codes]
        effects = [np.zeros((len(each), self.targets.shape[1])) for each in counts]
        residuals = self.targets.copy()
        for _ in range(FIRST_SWEEPS):
            self._sweep(self.codes, self.weights, counts, effects, residuals)
            noise = max(self.weights @ (residuals * self.targets).sum(1) / len(residuals), 1e-12)
            freedoms = [(each / (each + penalty)).sum() for each, penalty in zip(counts, self.penalties, strict=True)]
            variances = np.array([np.square(each).sum() for each in effects]) / freedoms
            self.penalties = (noise / np.maximum(variances, 1e-6 * noise)).clip(min=1e-3)
            if world.broadcast(seconds_left() < 0):
                break
        kept = [
            term for term, penalty in enumerate(self.penalties) if term < singles or penalty < 1 / LEAST_PAIR_VARIANCE
        ]
        self.codes, self.penalties = [self.codes[term] for term in kept], self.penalties[kept]
        return kept

    def tables(self, rows: np.ndarray, sweeps: int) -> list[np.ndarray]:
        """Return for each term the effects that some of the rows give its codes, and the logarithms of their counts."""
        codes, weights, residuals = [each[rows] for each in self.codes], self.weights[rows], self.targets[rows]
        counts = [np.bincount(own, weights, each.max() + 1) for own, each in zip(codes, self.codes, strict=True)]
        effects = [np.zeros((len(each), residuals.shape[1])) for each in counts]
        for _ in range(sweeps):
            self._sweep(codes, weights, counts, effects, residuals)
        # A count is scaled up to all the rows, so that it means the same in every fold.
        scale = len(rows) / max(1, rows.sum())
        return [np.column_stack([own, np.log1p(scale * each)]) for own, each in zip(effects, counts, strict=True)]

    def _sweep(
        self,
        codes: list[np.ndarray],
        weights: np.ndarray,
        counts: list[np.ndarray],
        effects: list[np.ndarray],
        residuals: np.ndarray,
    ) -> None:
        for own, count, effect, penalty in zip(codes, counts, effects, self.penalties, strict=True):
            for column, values in zip(residuals.T, effect.T, strict=True):
                change = (np.bincount(own, column * weights, len(count)) - penalty * values) / (count + penalty)
                values += change
                column -= change[own]
