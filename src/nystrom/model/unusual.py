"""Warnings of the cells and rows of a table that a network cannot take at face value."""

from collections.abc import Callable

import torch
from torch import Tensor

from nystrom.core.messages import counted, listed, warn
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.model.network import Network

CHUNK_CELLS = 2**18


def report_outlying_cells(network: Network, inputs: Examples) -> None:
    """Warn of how many of the training cells count as empty for being outliers."""
    cells, _, names = _count(network, inputs, network.columns.outlier_mask)
    if cells:
        warn(f"{counted(cells, 'outlier')} in {names}, far from all the others, will count as empty.")


def report_far_rows(network: Network, inputs: Examples) -> None:
    """Warn of how many rows lie far outside the training range."""
    _, rows, names = _count(network, inputs, network.columns.far)
    if rows:
        warn(
            f"Far outside the training range: {rows:,} of {counted(len(inputs), 'row')}, in {names}. "
            "Outliers count as empty, and the others are extrapolated."
        )


def _count(network: Network, inputs: Examples, test: Callable[[Tensor], Tensor]) -> tuple[int, int, str]:
    """Return how many cells and how many rows meet a test, and the names of their columns."""
    if not network.columns.fitted or not len(inputs):
        return 0, 0, ""
    inputs = Examples(plain_columns(inputs.source), inputs.rows)
    cells = torch.zeros(inputs.width, dtype=torch.long)
    rows = 0
    for chunk in inputs.rows.split(max(1, CHUNK_CELLS // inputs.width)):
        found = test(inputs.read(chunk).to(network.device)).cpu().numpy()
        if found.any():
            cells += torch.from_numpy(found.sum(0))
            rows += int(found.any(1).sum())
    schema, fields = network.schema, network.schema.fields
    columns = dict.fromkeys(fields[index].column for index in cells.nonzero()[:, 0].tolist())
    if schema.columns:
        return int(cells.sum()), rows, listed(schema.columns[column].name for column in columns)
    return int(cells.sum()), rows, f"index {listed(column + (schema.index_base or 0) for column in columns)}"
