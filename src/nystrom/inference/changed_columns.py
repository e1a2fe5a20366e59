"""The warning that ``predict`` gives of an important column which is no longer filled as it was in training."""

import math
from collections import Counter
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from nystrom.core.messages import quoted, warn
from nystrom.core.tallies import tally
from nystrom.data import Rows
from nystrom.data.rows.mixed import plain_columns
from nystrom.inference.contributions import Contributions
from nystrom.inference.predictor import FoldedScorer, Predictor
from nystrom.model.network import Network

#: ``predict`` judges a column from this many rows, on a sample of at most so many.
LEAST_ROWS, SAMPLED_ROWS = 20, 512
#: A number is unusual beyond this share of the training values at either end.
TAIL = 0.01
#: A column is important if shuffling it moves predictions by this share of what shuffling all columns does.
IMPORTANT_SHARE = 0.1


class _Usual:
    """The range of each plain column's training values, and the share of them that are empty or outside it."""

    def __init__(self, network: Network) -> None:
        fields, sample = network.schema.fields, network.sample_inputs().float().cpu()
        self.columns = network.schema.first_fields
        self.fields = list(self.columns.values())
        # Later rows are expected to lie beyond the training period, and may ask about any exposure.
        ranged = [fields[index].role not in ("code", "time", "exposure") for index in self.fields]
        ends = np.nan_to_num(_ends(sample[:, self.fields].numpy()))
        self.low, self.high = np.where(ranged, ends[0], -math.inf), np.where(ranged, ends[1], math.inf)
        self.shares = self.shares_in(sample.numpy())

    def shares_in(self, x: np.ndarray) -> np.ndarray:
        values = x[:, self.fields]
        return 1 - ((values >= self.low) & (values <= self.high)).mean(0)


def _ends(x: np.ndarray) -> np.ndarray:
    """Return the values at the two ``TAIL`` ends of each column's known ones."""
    ordered, last = np.sort(x, 0), (~np.isnan(x)).sum(0) - 1
    margin = (TAIL * last).astype(int)
    return np.take_along_axis(ordered, np.stack([margin, last - margin]), 0)


_USUAL: WeakKeyDictionary[Predictor, _Usual] = WeakKeyDictionary()


def report_changed_columns(scorer: FoldedScorer, rows: Rows) -> None:
    """Warn of important columns in which most rows have a gap, an unseen category or an unusual number."""
    network = scorer.network
    if not (network.schema.kind == "table" or network.schema.columns) or not (
        network.evidence.sample.count and len(rows)
    ):
        return
    if scorer.predictor not in _USUAL:
        if not network.sample_inputs().numel():
            return
        _USUAL[scorer.predictor] = _Usual(network)
    usual = _USUAL[scorer.predictor]
    sampled = plain_columns(rows)[torch.arange(0, len(rows), math.ceil(len(rows) / SAMPLED_ROWS))]
    counts = dict(zip(usual.columns, (usual.shares_in(sampled.numpy()) * len(rows)).round().tolist(), strict=True))
    tally("changed columns", {None: len(rows)} | counts, partial(_warn_of_columns, network, usual))


def _warn_of_columns(network: Network, usual: _Usual, counts: Counter[Any]) -> None:
    rows = counts[None]
    # Most of the rows that would have been usual are not.
    changed = [
        each for each, share in zip(usual.columns, usual.shares, strict=True) if counts[each] > rows * (1 + share) / 2
    ]
    if rows < LEAST_ROWS or not changed:
        return
    for column, sensitivity in zip(changed, Contributions(network, "predict").sensitivities(changed), strict=True):
        if sensitivity >= IMPORTANT_SHARE:
            warn(
                f"{quoted(network.schema.input_names[column])} matters to the model, and is empty, unseen or far off "
                f"in {counts[column] / rows:.0%} of the rows. Check how it is filled."
            )
