"""Shapley values: how much each of a table's columns adds to a prediction, or takes from it."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.sampling import balanced_sample
from nystrom.inference.predictor import FoldedScorer, Predictor
from nystrom.model.network import Network
from nystrom.tasks import Classification

#: A row takes about this many predictions, on at least so many background rows.
PREDICTIONS, LEAST_BACKGROUND = 1024, 4
#: The training rows whose contributions give the baseline and the importances, within a total of predictions.
LEAST_TRAINING_ROWS, MOST_TRAINING_ROWS, TRAINING_PREDICTIONS = 16, 256, 2**18
BLOCK_NUMBERS = 2**22


class _Training(NamedTuple):
    """The background rows; and other rows' positions in the kept sample, uncentred values and mean prediction."""

    background: Tensor
    positions: Tensor
    values: Tensor
    baseline: Tensor


#: What each model's training rows gave. A model that has changed has another predictor.
_KEPT: WeakKeyDictionary[Predictor, _Training] = WeakKeyDictionary()


class Contributions:
    """Interventional Shapley values of the predictive mean, against the training rows.

    Each background row is turned into the row to explain one column at a time, in one order and in its reverse. The
    steps add up exactly. True Shapley values average zero over the background, so each column's mean is taken out.

    A table with texts or images is explained by its features, so that each is encoded once.
    """

    def __init__(self, network: Network, what: str) -> None:
        schema = network.schema
        if schema.kind not in ("table", "mixed"):
            raise InputError(f"{what} needs a table, but the model takes {schema.kind}. Ask for similar rows instead.")
        network.evidence.require(what)
        self.scorer = FoldedScorer(network)
        self.network, self.task, self.by_features = self.scorer.network, network.task, bool(schema.blocks)
        owners = network.column_ids if self.by_features else torch.tensor(schema.column_of_each_input)
        assert owners is not None
        #: The columns that the model reads, as indices in the schema's ``input_names``.
        self.columns = schema.used_inputs
        self.names = schema.used_names
        # An ignored column may go with any other, since it changes nothing.
        self.owners = torch.searchsorted(torch.tensor(self.columns, dtype=torch.long), owners)
        self.owners = self.owners.clamp(max=max(0, len(self.columns) - 1))

    def __call__(self, x: Tensor, outputs: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the (n, k) baselines and (n, columns, k) contributions of rows that have these outputs.

        ``k`` is the number of regression targets, and otherwise 1: the positive class of two, or else the likeliest.
        """
        rows = (self.scorer.features(x) if features is None else features) if self.by_features else x
        means = self.task.predictive_mean(outputs.float().cpu())
        background, _, training, baseline = self._training
        parts = []
        for block in torch.arange(len(x)).split(256):
            values = self._shapley(rows[block].float().cpu(), means[block], background) - training.mean(0)
            parts.append(self._shown(values, means[block]))
        return self._shown(baseline.expand_as(means)[:, None], means)[:, 0], torch.cat(parts)

    def of_training_rows(self) -> tuple[Tensor, Tensor]:
        """Return the positions of representative rows in the kept sample, and their (m, columns, c) contributions."""
        _, positions, values, _ = self._training
        return positions, values - values.mean(0)

    def importances(self) -> dict[int, float]:
        """Return each column's share in the mean size of the contributions, the largest first."""
        sizes = self.of_training_rows()[1].abs().mean(0)
        # Targets in different units count alike.
        sizes = (sizes if self.task.classes else sizes / sizes.sum(0).clamp(min=1e-30)).sum(1)
        shares = (sizes / sizes.sum().clamp(min=1e-30)).tolist()
        return dict(sorted(zip(self.columns, shares, strict=True), key=lambda pair: -pair[1]))

    def sensitivities(self, columns: list[int]) -> list[float]:
        """Return how far shuffling each column moves predictions, as a share of shuffling all. It is rough."""
        rows = self._sample[torch.randperm(len(self._sample), generator=torch.Generator().manual_seed(0))[:64]]
        means = self._means(rows)
        masks = [self.owners == self.columns.index(column) for column in columns]
        changes = [(self._means(rows.roll(1, 0).where(mask, rows)) - means).abs().mean(0) for mask in masks]
        whole = (means.roll(1, 0) - means).abs().mean(0).clamp(min=1e-30)
        return [float((change / whole).max()) for change in changes]

    def _shown(self, values: Tensor, means: Tensor) -> Tensor:
        if not self.task.classes:
            return values
        if isinstance(self.task, Classification) and self.task.n_outputs == 2:
            return values[:, :, self.task.positive, None]
        return values.take_along_dim(means.argmax(1)[:, None, None], 2)

    @cached_property
    def _sample(self) -> Tensor:
        network = self.network
        return (network.exact_sample_features() if self.by_features else network.sample_inputs()).float().cpu()

    @property
    def _n_background(self) -> int:
        return max(LEAST_BACKGROUND, min(128, PREDICTIONS // (2 * max(1, len(self.columns) - 1))))

    @property
    def _training(self) -> _Training:
        if self.scorer.predictor not in _KEPT:
            affordable = TRAINING_PREDICTIONS // (2 * self._n_background * max(1, len(self.columns)))
            candidates, effects = self._effects()
            positions, background = (
                candidates[balanced_sample(effects, count)]
                for count in (max(LEAST_TRAINING_ROWS, min(MOST_TRAINING_ROWS, affordable)), self._n_background)
            )
            # Few training rows are each taken equally often, in other orders.
            others = self._sample[background.repeat(self._n_background // len(background))]
            means = self._means(self._sample[positions])
            values = self._shapley(self._sample[positions], means, others)
            _KEPT[self.scorer.predictor] = _Training(others, positions, values, means.mean(0))
        return _KEPT[self.scorer.predictor]

    def _effects(self) -> tuple[Tensor, Tensor]:
        """Return random rows of the kept sample, and what a choice among them should be balanced on.

        That is each row's prediction, and the effect of taking each column alone from another row, or giving it to one.
        """
        count = max(1, len(self.columns))
        most = max(LEAST_TRAINING_ROWS, min(TRAINING_PREDICTIONS // 4 // count, BLOCK_NUMBERS // count**2))
        positions = torch.randperm(len(self._sample), generator=torch.Generator().manual_seed(0))[:most]
        rows = self._sample[positions]
        effects = [means := self._means(rows)]
        for column in range(len(self.columns)):
            own, other = self.owners == column, rows[column % len(rows)]
            effects += [means - self._means(other.where(own, rows)), self._means(rows.where(own, other))]
        return positions, torch.cat(effects, 1)

    @torch.no_grad()
    def _means(self, rows: Tensor) -> Tensor:
        if self.by_features:
            outputs = torch.from_numpy(self.scorer.predictor.scores(rows.numpy()))
        else:
            outputs = self.scorer(rows.to(self.network.device))
        return self.task.predictive_mean(outputs.float().cpu())

    def _shapley(self, rows: Tensor, means: Tensor, background: Tensor) -> Tensor:
        """Return (n, columns, c) values that add up to ``means`` less the background's mean."""
        count, generator = len(self.columns), torch.Generator().manual_seed(0)
        values = means.new_zeros(len(rows), count, means.shape[1])
        if count < 2:
            return values + (means - self._means(background).mean(0))[:, None]
        turns = torch.rand(len(background), count, generator=generator).argsort(1)
        turns, background = torch.cat([turns, count - 1 - turns]), background.repeat(2, 1)
        starts, steps = self._means(background), torch.arange(1, count)[:, None]
        paths_at_once = max(1, BLOCK_NUMBERS // (count * max(rows.shape[1], means.shape[1])))
        for paths in torch.arange(len(background)).split(paths_at_once):
            taken = turns[paths][:, None, self.owners] < steps
            for block in torch.arange(len(rows)).split(paths_at_once // len(paths)):
                shape = len(block), len(paths), -1, means.shape[1]
                mixed = torch.where(taken, rows[block, None, None], background[paths, None])
                between = self._means(mixed.flatten(0, 2)).view(shape)
                ends = starts[paths, None].expand(shape), means[block, None, None].expand(shape)
                gains = between.diff(dim=2, prepend=ends[0], append=ends[1])
                values[block] += gains.take_along_dim(turns[paths][None, :, :, None], 2).sum(1)
        return values / len(background)
