"""Comparing new rows with the training rows that a model kept, column by column and without labels."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from nystrom.core.errors import InputError
from nystrom.data import Rows
from nystrom.data.rows.mixed import plain_columns
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.table import Table
from nystrom.inference.predictor import FoldedScorer
from nystrom.model.network import Network

if TYPE_CHECKING:
    import pandas as pd

#: The chance that any column of rows like the training rows is said to have drifted.
FALSE_ALARMS = 0.02
#: The most new rows that are compared, and of those the most whose texts and images are encoded.
COMPARED_ROWS, ENCODED_ROWS = 50_000, 2000
#: Categories are pooled until the smaller sample can expect this many of each.
LEAST_EXPECTED = 5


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


def _of_plain_columns(network: Network, rows: Rows, table: Table | None, positions: torch.Tensor) -> list[Drift]:
    schema, old = network.schema, network.sample_inputs().float().cpu().numpy()
    if not old.size:
        raise InputError("drift needs the columns beside the texts, which an earlier release did not keep. Fit again.")
    new, names, found = plain_columns(rows)[positions].numpy(), schema.input_names, []
    for number, field in schema.first_fields.items():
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
