"""Comparing new rows with the training rows that a model kept, column by column and without labels."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from nystrom.core.errors import InputError
from nystrom.core.messages import quoted, warn
from nystrom.core.tallies import tally
from nystrom.data import Rows, Schema
from nystrom.data.rows.mixed import plain_columns
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.table import Table
from nystrom.inference.contributions import Contributions
from nystrom.inference.predictor import FoldedScorer, Predictor
from nystrom.model.network import Network

if TYPE_CHECKING:
    import pandas as pd

#: The chance that any column of rows like the training rows is said to have drifted.
FALSE_ALARMS = 0.02
#: The most new rows that are compared, and of those the most whose texts and images are encoded.
COMPARED_ROWS, ENCODED_ROWS = 50_000, 2000
#: Categories are pooled until the smaller sample can expect this many of each.
LEAST_EXPECTED = 5

#: ``predict`` judges a column from this many rows, on a sample of at most so many.
LEAST_ROWS, SAMPLED_ROWS = 20, 512
#: A number is unusual beyond this share of the training values at either end.
TAIL = 0.01
#: A column is important if shuffling it moves predictions by this share of what shuffling all columns does.
IMPORTANT_SHARE = 0.1


@dataclass(frozen=True)
class Drift:
    """One column. ``score`` is the largest difference in the share of rows below a value, or in a set of categories."""

    column: str
    score: float
    p_value: float
    gaps: float = 0.0
    training_gaps: float = 0.0
    unseen: float = 0.0
    drifted: bool = False


def drift_frame(network: Network, rows: Rows, table: Table | None) -> "pd.DataFrame":
    import pandas as pd

    names = ["column", "score", "drifted", "p_value", "gaps", "training_gaps", "unseen"]
    return pd.DataFrame(map(asdict, measure_drift(network, rows, table)), columns=names).set_index("column")


def measure_drift(network: Network, rows: Rows, table: Table | None) -> list[Drift]:
    """Return each column's drift: first those that have drifted, and the largest scores first."""
    network.evidence.require("drift")
    schema = network.schema
    positions = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:COMPARED_ROWS]
    found = []
    if schema.kind == "table" or schema.columns:
        found += _of_plain_columns(network, rows, table, positions.sort().values)
    if schema.kind != "table":
        found += _of_features(network, rows, positions[:ENCODED_ROWS])
    # Holm's method: the smallest p-value must pass the strictest bar, and the first to fail ends the list.
    found.sort(key=lambda each: each.p_value)
    passed = np.cumprod([each.p_value * (len(found) - rank) <= FALSE_ALARMS for rank, each in enumerate(found)])
    found = [replace(each, drifted=bool(verdict)) for each, verdict in zip(found, passed, strict=True)]
    return sorted(found, key=lambda each: (not each.drifted, -each.score))


def _first_fields(schema: Schema) -> dict[int, int]:
    """Return for each plain column that is used the first of its inputs, from which any others follow."""
    firsts = {column: index for index, column in reversed(list(enumerate(schema.column_of_each_input)))}
    return {column: firsts[column] for column in schema.used_inputs if column in firsts}


def _of_plain_columns(network: Network, rows: Rows, table: Table | None, positions: torch.Tensor) -> list[Drift]:
    schema, old = network.schema, network.sample_inputs().float().cpu().numpy()
    if not old.size:
        raise InputError("drift needs the columns beside the texts, which an earlier release did not keep. Fit again.")
    new, names, found = plain_columns(rows)[positions].numpy(), schema.input_names, []
    for number, field in _first_fields(schema).items():
        column = schema.columns[number] if schema.columns else None
        if not isinstance(column, CategoryColumn):
            found.append(_of_numbers(names[number], old[:, field], new[:, field]))
            continue
        gaps = new[:, field] == column.code("")
        if table is not None and (index := table.find(column.name)) is not None:
            gaps = column.gaps(table, index)[positions.numpy()]
        found.append(_of_categories(column.name, old[:, field], new[:, field], old[:, field] == column.code(""), gaps))
    return found


def _of_numbers(name: str, old: np.ndarray, new: np.ndarray) -> Drift:
    old_gaps, gaps = np.isnan(old), np.isnan(new)
    tests = [_compare_values(old[~old_gaps], new[~gaps]), _compare_shares(old_gaps, gaps)]
    return _combined(name, tests, gaps.mean(), old_gaps.mean())


def _of_categories(name: str, old: np.ndarray, new: np.ndarray, old_gaps: np.ndarray, gaps: np.ndarray) -> Drift:
    unseen = np.isnan(new) & ~gaps
    # New rows bring unseen categories about as often as a training row is the only one of its own (Good-Turing).
    _, places, counts = np.unique(old, return_inverse=True, return_counts=True)
    tests = [
        # Unseen cells are rare categories each, and no one category that training lacked.
        _compare_categories(np.nan_to_num(old, nan=-1), np.where(np.isnan(new), -2 - np.arange(len(new)), new)),
        _compare_shares(old_gaps, gaps),
        _compare_shares(counts[places] == 1, unseen) if unseen.mean() > (counts[places] == 1).mean() else None,
    ]
    return _combined(name, tests, gaps.mean(), old_gaps.mean(), unseen.mean())


def _of_features(network: Network, rows: Rows, positions: torch.Tensor) -> list[Drift]:
    """Compare texts or images along the direction in which half of the rows differ, by the other half."""
    scorer, schema = FoldedScorer(network), network.schema
    with torch.no_grad():
        features = [scorer.features(rows[part].to(network.device)).flatten(1) for part in positions.split(64)]
    new, old = torch.cat(features).float().cpu(), network.sample_features().flatten(1).cpu()
    old = old[torch.randperm(len(old), generator=torch.Generator().manual_seed(0))]
    parts: dict[str, torch.Tensor] = {schema.kind: torch.ones(old.shape[1], dtype=torch.bool)}
    if schema.blocks and (owners := network.column_ids) is not None:
        parts = {block.name: owners == len(schema.columns) + number for number, block in enumerate(schema.blocks)}
    found = []
    for name, own in parts.items():
        direction = new[::2, own].mean(0) - old[::2, own].mean(0)
        along = [(each[1::2, own].bfloat16().float() @ direction).numpy() for each in (old, new)]
        found.append(_combined(name, [_compare_values(*along)]))
    return found


#: A score and its p-value; None where there is nothing to compare.
Test = tuple[float, float] | None


def _combined(name: str, tests: list[Test], *shares: Any) -> Drift:
    scores, p_values = zip(*([test for test in tests if test] or [(0.0, 1.0)]), strict=True)
    return Drift(name, float(max(scores)), min(1.0, float(min(p_values)) * len(p_values)), *map(float, shares))  # type: ignore[arg-type]


def _compare_values(old: np.ndarray, new: np.ndarray) -> Test:
    from scipy.stats import ks_2samp

    if min(len(old), len(new)) < 2:
        return None
    found = ks_2samp(old, new, method="asymp")
    return found.statistic, found.pvalue


def _compare_shares(old: np.ndarray, new: np.ndarray) -> Test:
    from scipy.stats import fisher_exact

    if not (old.any() or new.any()):
        return None
    return abs(new.mean() - old.mean()), fisher_exact([[each.sum(), (~each).sum()] for each in (old, new)]).pvalue


def _compare_categories(old: np.ndarray, new: np.ndarray) -> Test:
    from scipy.stats import chi2_contingency

    _, places, totals = np.unique(np.concatenate([old, new]), return_inverse=True, return_counts=True)
    least = LEAST_EXPECTED * len(places) / min(len(old), len(new))
    # Rare categories are pooled by their count in both samples together, which favours neither.
    order = totals.argsort(kind="stable")
    n_pooled = max((totals < least).sum(), np.searchsorted(totals[order].cumsum(), least) + 1)
    groups = np.maximum(order.argsort() - n_pooled + 1, 0)[places]
    if not groups.any():
        return None
    counts = np.array([np.bincount(part, minlength=groups.max() + 1) for part in np.split(groups, [len(old)])])
    return np.abs(counts[0] / len(old) - counts[1] / len(new)).sum() / 2, chi2_contingency(counts).pvalue


class _Usual:
    """The range of each plain column's training values, and the share of them that are empty or outside it."""

    def __init__(self, network: Network) -> None:
        fields, sample = network.schema.fields, network.sample_inputs().float().cpu()
        self.columns = _first_fields(network.schema)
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
