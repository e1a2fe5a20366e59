"""What a table's columns do to a model's outputs, found by changing one column at a time."""

from functools import cached_property

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.inference.predictor import FoldedScorer
from nystrom.model.network import Network
from nystrom.tasks import Classification

#: Importances shuffle each column within at most this many rows, and take about this many predictions in all.
SHUFFLED_ROWS, SHUFFLED_PREDICTIONS = 256, 8192
EFFECT_ROWS, EFFECT_POINTS = 64, 16
#: Each reason costs a prediction, so only this many columns, the most important, are tried.
MOST_REASONS = 32


class Influence:
    """A table's model, with the training rows that it kept."""

    def __init__(self, network: Network, what: str) -> None:
        schema = network.schema
        if schema.kind != "table":
            raise InputError(
                f"{what} needs a table of numbers, categories and dates, but the model takes other inputs."
            )
        network.evidence.require(what)
        self.task = network.task
        self.scorer = FoldedScorer(network)
        self.sample = network.sample_inputs().float().cpu()
        self.sample = self.sample[torch.randperm(len(self.sample), generator=torch.Generator().manual_seed(0))]
        self.names = [column.name for column in schema.columns] or [
            str(index + (schema.index_base or 0)) for index in range(schema.shape[0])
        ]
        self.fields = schema.fields
        self.owners = torch.tensor(schema.column_of_each_input)
        ignored = {field.column for field in self.fields if field.role == "ignored"}
        self.used = [column for column in range(len(self.names)) if column not in ignored]

    def _outputs(self, x: Tensor) -> Tensor:
        return self.scorer(x.to(self.scorer.network.device)).float().cpu()

    def _with_columns(self, x: Tensor, columns: list[int], donors: Tensor) -> Tensor:
        """Return (columns, n, c): the outputs with each column in turn taken from ``donors``."""
        blocks = (self.owners == torch.tensor(columns)[:, None]).split(max(1, 2**22 // x.numel()))
        outputs = [self._outputs(torch.where(block[:, None], donors, x).flatten(0, 1)) for block in blocks]
        return torch.cat(outputs).unflatten(0, (len(columns), len(x)))

    @cached_property
    def importances(self) -> dict[int, float]:
        """Each column's share in how far shuffling moves the predictive mean, the largest first."""
        x = self.sample[: min(SHUFFLED_ROWS, max(16, SHUFFLED_PREDICTIONS // max(1, len(self.used))))]
        before = self.task.predictive_mean(self._outputs(x))
        shuffled = self._with_columns(x, self.used, x.roll(1, 0)) if self.used else x[:0]
        changes = torch.tensor([(self.task.predictive_mean(after) - before).abs().mean() for after in shuffled])
        shares = (changes / changes.sum().clamp(min=1e-30)).tolist()
        return dict(sorted(zip(self.used, shares, strict=True), key=lambda pair: -pair[1]))

    def effect(self, column: int) -> tuple[Tensor, Tensor]:
        """Return k of a column's values, as first inputs, and the (k, c) mean prediction if all rows had each."""
        index = int((self.owners == column).nonzero()[0])
        known = self.sample[~self.sample[:, index].isnan()]
        known = known[known[:, index].argsort()] if len(known) else self.sample[:1]
        counts = known[:, index].unique_consecutive(return_counts=True)[1]
        starts = counts.cumsum(0) - counts
        if self.fields[index].role == "code" or len(counts) <= EFFECT_POINTS:
            chosen = starts[counts.argsort(descending=True, stable=True)[:EFFECT_POINTS].sort().values]
        else:
            ranks = torch.linspace(0.02, 0.98, EFFECT_POINTS) * (len(known) - 1)
            chosen = starts[torch.searchsorted(starts, ranks.long(), right=True) - 1].unique()
        x = self.sample[:EFFECT_ROWS]
        means = [
            self.task.predictive_mean(self._with_columns(x, [column], donor)[0]).mean(0) for donor in known[chosen]
        ]
        return known[chosen, index], torch.stack(means)

    @cached_property
    def typical_row(self) -> Tensor:
        """Each column's median or, where a value fills a quarter of it or it holds categories, its commonest."""
        row, filled = self.sample[0].clone(), self.sample.nan_to_num(torch.inf)
        for column in self.used:
            own = self.owners == column
            index = int(own.nonzero()[0])
            commonest, mode_row = filled[:, index].mode()
            common = self.fields[index].role == "code" or 4 * (filled[:, index] == commonest).sum() > len(filled)
            row[own] = self.sample[mode_row if common else self.sample[:, index].nanmedian(0).indices, own]
        return row

    def reasons(self, x: Tensor, outputs: Tensor, count: int) -> Tensor:
        """Return for each row the columns that would move its prediction most if they had their typical value."""
        columns = self.used if len(self.used) <= MOST_REASONS else list(self.importances)[: max(MOST_REASONS, count)]
        if not columns:
            return torch.empty(len(x), 0, dtype=torch.long)
        predicted = outputs.argmax(1, keepdim=True)
        before = self._margins(outputs, predicted)
        afters = self._with_columns(x, columns, self.typical_row)
        changes = torch.stack([(self._margins(after, predicted) - before).abs().sum(1) for after in afters], 1)
        return torch.tensor(columns)[changes.argsort(dim=1, descending=True, stable=True)[:, :count]]

    def _margins(self, outputs: Tensor, predicted: Tensor) -> Tensor:
        """Return the predicted class's log odds, because a probability near 1 hardly moves; else the mean."""
        if not isinstance(self.task, Classification):
            return self.task.predictive_mean(outputs)
        return outputs.gather(1, predicted) - outputs.scatter(1, predicted, -torch.inf).logsumexp(1, keepdim=True)
