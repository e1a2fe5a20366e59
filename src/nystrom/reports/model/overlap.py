"""Recognising training rows among the rows that are scored, by the sample that a model kept of them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nystrom.data import Rows
from nystrom.examples import Examples
from nystrom.inference.predictor import FoldedScorer
from nystrom.model.network import Network

#: The most rows of a table that are checked, and the most of other rows, which must be encoded again.
CHECKED_ROWS, ENCODED_ROWS = 200_000, 1000
#: Kept features are rounded to bfloat16, within this share of their size and, near zero, this share of their spread.
RELATIVE_TOLERANCE, SPREAD_TOLERANCE = 2**-7, 0.02
STANDARD_ERRORS = 3
FLATTERING = "These are the rows that the model was fitted on, so the scores flatter it."


@dataclass(frozen=True)
class Overlap:
    """``found`` of the ``checked`` rows are training rows. More may be, since a model keeps only a sample."""

    found: int
    checked: int
    total: int

    def describe(self) -> str:
        if self.found == self.total:
            return FLATTERING
        among = (
            f"these {self.total:,} rows" if self.checked == self.total else f"{self.checked:,} rows that were checked"
        )
        return f"The model was fitted on at least {self.found:,} of {among}, or on copies, so the scores flatter it."


@torch.no_grad()
def find_overlap(network: Network, rows: Rows) -> Overlap | None:
    """Count the training rows among ``rows``, unless there are no more than chance gives.

    Inputs that take few values repeat in new rows about as often as they do within the training rows.
    """
    kept = network.evidence.sample.count
    if not kept:
        return None
    is_table = network.schema.kind == "table"
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    checked = rows.subset(order[: CHECKED_ROWS if is_table else ENCODED_ROWS].sort().values)
    copies, chance = _by_inputs(network, checked) if is_table else _by_features(network, checked)
    standard_error = math.sqrt(chance * (1 - chance) * (1 / kept + 1 / len(checked)))
    if copies.double().mean() <= chance + STANDARD_ERRORS * standard_error:
        return None
    if network.validation_hashes.numel():
        # A head that was solved again has learned from the validation rows too.
        copies |= torch.isin(Examples.of(checked).hashes(), network.validation_hashes.cpu())
    return Overlap(int(copies.sum()), len(checked), len(rows))


def _by_inputs(network: Network, rows: Rows) -> tuple[Tensor, float]:
    """Return which rows have a copy in the sample, and the share of the sample that has one."""
    schema = network.schema
    used = torch.isin(torch.tensor(schema.column_of_each_input), torch.tensor(schema.used_inputs))

    def hashes(source: Rows | Tensor) -> Tensor:
        return Examples.of(source).mapped(lambda x: x.flatten(1).cpu().where(used, 0).nan_to_num(math.pi)).hashes()

    old = hashes(network.sample_inputs().float().cpu())
    counts = old.unique(return_counts=True)[1]
    return torch.isin(hashes(rows), old), float(counts[counts > 1].sum() / len(old))


def _by_features(network: Network, rows: Rows) -> tuple[Tensor, float]:
    """Do the same for texts, images and embeddings, of which a model keeps rounded features."""
    scorer = FoldedScorer(network)
    batches = torch.arange(len(rows)).split(64)
    new = torch.cat([scorer.features(rows[batch].to(network.device)).flatten(1).cpu() for batch in batches]).double()
    old = network.sample_features().flatten(1).cpu().double()
    slack = SPREAD_TOLERANCE * old.std(0, correction=0)

    def match(features: Tensor, distances: Tensor) -> Tensor:
        least, nearest = distances.min(1)
        is_close = (features - old[nearest]).abs() <= RELATIVE_TOLERANCE * features.abs() + slack
        return is_close.all(1) & least.isfinite()

    some = old[:ENCODED_ROWS]
    to_others = torch.cdist(some, old).fill_diagonal_(math.inf)
    return match(new, torch.cdist(new, old)), float(match(some, to_others).double().mean())
