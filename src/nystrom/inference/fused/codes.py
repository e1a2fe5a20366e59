"""Products with rows in the space of a ``ColumnMetric``, without ever forming those rows.

A column's ramps are linear between their knots. So a row is a short list of entries, its code: each softly clipped
number, and for each column the weights of the two knots around its value. The metric is ``code @ basis``, and any
product with it takes one multiply-add an entry, however many ramps and categories there are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.inference.fused.elementary import power_exponential
from nystrom.inference.fused.plan import stacked
from nystrom.kernels import ColumnMetric
from nystrom.kernels.column_metric import SOFT_LIMIT
from nystrom.ops.cpu.runtime import allocate, as_array, inlined, kernel
from nystrom.ops.cpu.simd import WIDE, Pointer, Tile, at, at_least, load_wide, splat_wide, store

#: Matrices are stored as (entries, PANEL) blocks, whose sums stay in registers.
PANEL = 4 * WIDE


class Layout(NamedTuple):
    """The entries of a code: a constant, the numbers, the embedded features, and the knots.

    Attributes:
        ramped: The columns that have knots, which lie sorted from ``knots[firsts[k]]`` to before ``firsts[k + 1]``.
        slopes: For each knot, one over the distance to the next.
    """

    numbers: np.ndarray
    medians: np.ndarray
    inverse_spreads: np.ndarray
    embedded: np.ndarray
    ramped: np.ndarray
    firsts: np.ndarray
    knots: np.ndarray
    slopes: np.ndarray


class Codes(NamedTuple):
    """Row i has the entries ``indices[i, :counts[i]]``, with those ``values``."""

    counts: np.ndarray
    indices: np.ndarray
    values: np.ndarray


@kernel
def _encode(x: np.ndarray, layout: Layout, codes: Codes) -> None:
    numbers, medians, inverse_spreads, embedded, ramped, firsts, knots, slopes = layout
    dense, one = 1 + len(numbers) + len(embedded), x.dtype.type(1)
    for i in range(len(x)):
        row, indices, values = at(x, i * x.shape[1]), codes.indices[i], codes.values[i]
        for k in range(dense):
            indices[k] = k
        values[0] = 1
        for k in range(len(numbers)):
            values[1 + k] = (row[numbers[k]] - medians[k]) * inverse_spreads[k]
        for k in range(1, 1 + len(numbers)):
            values[k] /= math.sqrt(one + values[k] * values[k] * x.dtype.type(SOFT_LIMIT**-2))
        for k in range(len(embedded)):
            values[1 + len(numbers) + k] = row[embedded[k]]
        count = dense
        for k in range(len(ramped)):
            value, low, span = row[ramped[k]], firsts[k], firsts[k + 1] - firsts[k] - 1
            # Every ramp is zero at a column's first knot, where most indicators are.
            if value <= knots[low]:
                continue
            while span > 1:
                low, span = low + span // 2 * (value >= knots[low + span // 2]), span - span // 2
            weight = (value - knots[low]) * slopes[low]
            weight = one if weight > 1 else weight
            indices[count], values[count] = dense + low, one - weight
            count += weight != 1
            indices[count], values[count] = dense + low + 1, weight
            count += weight != 0
        codes.counts[i] = count


@inlined
def _products(codes: Codes, i: int, panel: Pointer) -> Tile:
    indices, values = at(codes.indices, i * codes.indices.shape[1]), at(codes.values, i * codes.values.shape[1])
    a = b = c = d = splat_wide(0, panel)
    for k in range(codes.counts[i]):
        z, x = at(panel, indices[k] * PANEL), splat_wide(values[k], panel)
        a, b = a + x * load_wide(z, 0), b + x * load_wide(z, WIDE)
        c, d = c + x * load_wide(z, 2 * WIDE), d + x * load_wide(z, 3 * WIDE)
    return a, b, c, d


@kernel
def _multiply(codes: Codes, panels: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(panels)):
        for i in range(len(out)):
            for index, total in enumerate(_products(codes, i, at(panels, j * panels[0].size))):
                store(at(out, i * out.shape[1] + j * PANEL), index * WIDE, total)


@kernel
def _expand(
    codes: Codes, squares: np.ndarray, panels: np.ndarray, power: float, duals: np.ndarray, sums: np.ndarray
) -> None:
    """Add to the (n, c, WIDE) ``sums`` the kernel values times the duals, given panels for ``‖z‖² - 2 x·z``."""
    outputs = sums.shape[1]
    for j in range(len(panels)):
        for i in range(len(sums)):
            (a, b, c, d), square = _products(codes, i, at(panels, j * panels[0].size)), squares[i]
            a, b = power_exponential(at_least(a + square, 0), power), power_exponential(at_least(b + square, 0), power)
            c, d = power_exponential(at_least(c + square, 0), power), power_exponential(at_least(d + square, 0), power)
            for output in range(outputs):
                w, total = at(duals, (j * outputs + output) * PANEL), at(sums, (i * outputs + output) * WIDE)
                first = a * load_wide(w, 0) + b * load_wide(w, WIDE) + load_wide(total, 0)
                store(total, 0, first + c * load_wide(w, 2 * WIDE) + d * load_wide(w, 3 * WIDE))


def panels_of(matrix: Tensor) -> np.ndarray:
    """``(k, m) -> (m / PANEL, k, PANEL)``, padded with zeros."""
    return stacked(list(matrix.split(PANEL, 1)), (len(matrix), PANEL), matrix)


def multiply(codes: Codes, panels: np.ndarray) -> np.ndarray:
    """Return the codes' products with a matrix, and with its padding."""
    out = allocate((len(codes.counts), len(panels) * PANEL), panels.dtype)
    _multiply(codes, panels, out)
    return out


def expand(codes: Codes, squares: np.ndarray, panels: np.ndarray, power: float, duals: np.ndarray) -> np.ndarray:
    """Return ``power_exponential(squares + codes @ panels, power) @ duals``, where the duals are panels too."""
    sums = np.zeros((len(squares), duals.shape[1], WIDE), panels.dtype)
    _expand(codes, squares, panels, power, duals, sums)
    return np.einsum("icl->ic", sums)


class Coder:
    """One code for several metrics. Their outputs, side by side, are ``code @ basis``."""

    def __init__(self, metrics: Sequence[ColumnMetric]) -> None:
        like = metrics[0].medians
        numbers = [torch.stack([each.numbers, each.medians, each.spreads], 1).double() for each in metrics]
        ends = [
            torch.stack([each.ramp_columns.repeat(2), torch.cat([each.starts, each.starts + each.widths])], 1).double()
            for each in metrics
        ]
        self._numbers, self._knots = _distinct(torch.cat(numbers)), _distinct(torch.cat(ends))
        self._embedded = torch.cat([each.embedded.long() for each in metrics]).unique()
        self.basis = torch.cat([self._basis(*pair) for pair in zip(metrics, numbers, strict=True)], 1)

        ramped, counts = self._knots[:, 0].long().unique_consecutive(return_counts=True)
        knots, firsts = self._knots[:, 1], torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        centring = self._numbers[:, 0].long(), self._numbers[:, 1].to(like), self._numbers[:, 2].reciprocal().to(like)
        ramps = ramped, firsts, knots.to(like), knots.diff().reciprocal().to(like)
        self._layout = Layout(*map(as_array, (*centring, self._embedded, *ramps)))
        self._least_width = max(torch.cat([centring[0], self._embedded, ramped]).tolist(), default=-1) + 1
        self.most_entries = 1 + len(self._numbers) + len(self._embedded) + 2 * len(ramped)

    def _basis(self, metric: ColumnMetric, numbers: Tensor) -> Tensor:
        """Return what each entry adds to the metric's output."""
        like = metric.medians
        columns, knots = self._knots.T
        clipped = (self._numbers[:, None] == numbers).all(2)
        embedded = self._embedded[:, None] == metric.embedded
        same_column = columns[:, None] == metric.ramp_columns
        rises = ((knots[:, None] - metric.starts) / metric.widths).clamp(0, 1) * same_column
        parts = torch.block_diag(like.new_zeros(1, 0), clipped.to(like), embedded.to(like), rises.to(like))
        clipped, embedded, rises = parts.split([len(numbers), len(metric.embedded), len(metric.starts)], 1)
        # The metric is affine in these, and the first row is all zeros.
        outputs = metric.scaled(clipped, rises, embedded)
        return torch.cat([outputs[:1], outputs[1:] - outputs[:1]])

    def __call__(self, x: np.ndarray) -> Codes:
        """Return the codes of contiguous rows in the metrics' dtype."""
        if x.shape[1] < self._least_width:
            raise InputError(f"The input has shape {x.shape}, but the model takes wider rows. Give such rows.")
        shape = len(x), self.most_entries
        codes = Codes(np.empty(len(x), np.int32), np.empty(shape, np.int32), np.empty(shape, x.dtype))
        _encode(x, self._layout, codes)
        return codes


def _distinct(rows: Tensor) -> Tensor:
    return rows.unique(dim=0) if len(rows) else rows
