"""Warnings of the cells and rows of a table that a network cannot take at face value."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from nystrom.core.messages import counted, listed, warn
from nystrom.core.tallies import tally
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.model.network import Network

CHUNK_CELLS = 2**18


def report_outlying_cells(network: Network, inputs: Examples) -> None:
    """Warn of how many of the training cells count as empty for being outliers."""
    if cells := _count(network, inputs, network.columns.outlier_mask)[0]:
        names = _names(network, cells)
        warn(f"{counted(sum(cells.values()), 'outlier')} in {names}, far from all the others, will count as empty.")


def report_far_rows(network: Network, inputs: Examples) -> None:
    """Warn of how many rows lie far outside the training range."""

    def say(counts: Counter[Any]) -> None:
        far, rows = counts.pop("far"), counts.pop("rows")
        if far:
            warn(
                f"Far outside the training range: {far:,} of {counted(rows, 'row')}, in {_names(network, counts)}. "
                "Outliers count as empty, and the others are extrapolated."
            )

    cells, far = _count(network, inputs, network.columns.far)
    tally("far rows", {"far": far, "rows": len(inputs)} | cells, say)


def _count(network: Network, inputs: Examples, test: Callable[[Tensor], Tensor]) -> tuple[dict[int, int], int]:
    """Return how many cells meet a test, for each input that has any, and how many rows do."""
    if not network.columns.fitted or not len(inputs):
        return {}, 0
    inputs = Examples(plain_columns(inputs.source), inputs.rows)
    cells = torch.zeros(inputs.width, dtype=torch.long)
    rows = 0
    for chunk in inputs.rows.split(max(1, CHUNK_CELLS // inputs.width)):
        found = test(inputs.read(chunk).to(network.device)).cpu().numpy()
        if found.any():
            cells += torch.from_numpy(found.sum(0))
            rows += int(found.any(1).sum())
    return {index: count for index, count in enumerate(cells.tolist()) if count}, rows


def _names(network: Network, inputs: Iterable[int]) -> str:
    schema, fields = network.schema, network.schema.fields
    columns = dict.fromkeys(fields[index].column for index in sorted(inputs))
    if schema.columns:
        return listed(schema.columns[column].name for column in columns)
    return f"index {listed(column + (schema.index_base or 0) for column in columns)}"
