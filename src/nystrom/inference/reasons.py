"""A row's main columns, found by giving one column at a time its typical value."""

from functools import cached_property

import torch
from torch import Tensor

from nystrom.inference.contributions import Contributions
from nystrom.inference.predictor import FoldedScorer
from nystrom.model.network import Network
from nystrom.tasks import Classification

#: Each reason costs a prediction, so only this many columns, the most important, are tried.
MOST_REASONS = 32


class Reasons:
    """A table's model, with the training rows that it kept."""

    def __init__(self, network: Network) -> None:
        self.task, self.scorer = network.task, FoldedScorer(network)
        self.sample = network.sample_inputs().float().cpu()
        self.sample = self.sample[torch.randperm(len(self.sample), generator=torch.Generator().manual_seed(0))]
        self.fields, self.used = network.schema.fields, network.schema.used_inputs
        self.owners = torch.tensor(network.schema.column_of_each_input)

    def _outputs(self, x: Tensor) -> Tensor:
        return self.scorer(x.to(self.scorer.network.device)).float().cpu()

    def _with_columns(self, x: Tensor, columns: list[int], donors: Tensor) -> Tensor:
        """Return (columns, n, c): the outputs with each column in turn taken from ``donors``."""
        blocks = (self.owners == torch.tensor(columns)[:, None]).split(max(1, 2**22 // x.numel()))
        outputs = [self._outputs(torch.where(block[:, None], donors, x).flatten(0, 1)) for block in blocks]
        return torch.cat(outputs).unflatten(0, (len(columns), len(x)))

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

    def __call__(self, x: Tensor, outputs: Tensor, count: int) -> Tensor:
        """Return for each row the columns that would move its prediction most if they had their typical value."""
        columns = self.used
        if len(columns) > MOST_REASONS:
            columns = list(Contributions(self.scorer.network, "explain").importances())[: max(MOST_REASONS, count)]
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
