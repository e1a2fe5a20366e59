"""A ``GrowingHead`` on the rows' codes, so that no row of its basis is ever formed."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.heads.growing import GrowingHead
from nystrom.inference.fused.codes import Coder, Codes, expand, multiply, panels_of
from nystrom.kernels.table import ROUGH, SMOOTH
from nystrom.ops.cpu.runtime import as_array, kernel
from nystrom.ops.linalg import products

#: The most numbers of leaves' panels that are kept between calls.
_KEPT_NUMBERS = 2**27
#: The codes and products of this many rows stay in the second-level cache.
_BLOCK_ROWS = 512


class _Leaf(NamedTuple):
    """A leaf's landmarks around their mean, where the expanded square cancels least.

    Attributes:
        centre: That mean, in the smooth term's space.
        lengths: What ``_squared_lengths`` needs for the rough term.
        panels: For each term, the panels of ``‖z‖² - 2 x·z``.
        duals: For each term, the panels of the weights times its amplitude.
    """

    centre: np.ndarray
    lengths: np.ndarray
    panels: list[np.ndarray]
    duals: list[np.ndarray]


@kernel
def _squared_lengths(codes: Codes, products: np.ndarray, out: np.ndarray) -> None:
    """Find ``‖code @ basis‖²`` from each entry's ``products`` with the constant one, with itself and with the next.

    The rough term scales each column by itself, so no other two entries of a code overlap.
    """
    for i in range(len(out)):
        total = np.float64(products[0, 1])
        for k in range(1, codes.counts[i]):
            index, value = codes.indices[i, k], codes.values[i, k]
            total += value * (2 * products[index, 0] + value * products[index, 1])
            if codes.indices[i, k - 1] == index - 1 and k > 1:
                total += 2 * value * codes.values[i, k - 1] * products[index - 1, 2]
        out[i] = total


class FusedGrowing:
    """A folded head, for contiguous rows of its own dtype."""

    def __init__(self, head: GrowingHead) -> None:
        self.head, self.coder = head, Coder([head.kernel.basis])
        self.spaces = head.kernel.split(head.kernel.positions(self.coder.basis))
        self.outputs, self.smooth_width = head.linear.shape[1], self.spaces[SMOOTH].shape[1]
        smooth = self.spaces[SMOOTH][:, : self.smooth_width * bool(head.members.shape[1])]
        self.panels = panels_of(torch.cat([self.coder.basis @ head.linear, smooth], 1))
        self.powers = head.kernel.powers.tolist()
        self.routes = None
        if len(head.centres):
            self.routes = panels_of(_partial_squares(head.kernel.positions(self.coder.basis), head.centres))
        # Without many indicators, the smooth term's own coordinates are fewer than a code's entries.
        self.dense = self.smooth_width < self.coder(as_array(head.rows.typical_inputs()[0])).counts.mean()
        numbers = 2 * max(1, head.members.shape[1]) * len(self.coder.basis)
        self._leaf = lru_cache(max(1, _KEPT_NUMBERS // numbers))(self._leaf_of)
        self.operations = (64 + head.members.shape[1]) * (self.coder.most_entries + 64) // 8
        self.gain, self.level, self.squared, self.offset, self.scale, self.shift = map(
            as_array, (head.gain, head.level, head.squared, head.offset, head.output_scale, head.output_shift)
        )

    @torch.no_grad()
    def _leaf_of(self, leaf: int) -> _Leaf:
        head = self.head
        landmarks = head.kernel.split(head.landmarks(leaf))
        centres = [each.mean(0) for each in landmarks]
        spaces = [
            torch.cat([space[:1] - centre, space[1:]]) for space, centre in zip(self.spaces, centres, strict=True)
        ]
        if self.dense:
            spaces[SMOOTH] = torch.eye(1 + self.smooth_width).to(head.duals)[:, 1:]
        panels = [_partial_squares(spaces[term], landmarks[term] - centres[term]) for term in (SMOOTH, ROUGH)]
        rough = spaces[ROUGH].double()
        lengths = torch.stack([(rough * other).sum(1) for other in (rough[:1], rough, rough.roll(-1, 0))], 1)
        duals = [panels_of(amplitude * head.duals[leaf].T) for amplitude in head.kernel.amplitudes]
        return _Leaf(as_array(centres[SMOOTH]), as_array(lengths), list(map(panels_of, panels)), duals)

    def route(self, x: np.ndarray) -> np.ndarray:
        """Return each row's leaf."""
        assert self.routes is not None
        return multiply(self.coder(x), self.routes)[:, : len(self.head.centres)].argmin(1)

    def __call__(self, x: np.ndarray, leaf: int = 0) -> np.ndarray:
        """Return the outputs of rows that all lie in one leaf."""
        if len(x) > _BLOCK_ROWS:
            return np.concatenate(
                [self(x[start : start + _BLOCK_ROWS], leaf) for start in range(0, len(x), _BLOCK_ROWS)]
            )
        codes = self.coder(x)
        linear = multiply(codes, self.panels)
        means = linear[:, : self.outputs]
        if self.head.members.shape[1]:
            means = means + self._stationary(codes, linear[:, self.outputs :][:, : self.smooth_width], self._leaf(leaf))
        values = means * self.gain + self.level
        if self.squared.any():
            values = np.where(self.squared, np.square(np.maximum(values, 0)) + self.offset, values)
        return values * self.scale + self.shift

    def _stationary(self, codes: Codes, smooth: np.ndarray, leaf: _Leaf) -> np.ndarray:
        lengths = np.empty(len(smooth), smooth.dtype)
        _squared_lengths(codes, leaf.lengths, lengths)
        rough = expand(codes, lengths, leaf.panels[ROUGH], self.powers[ROUGH], leaf.duals[ROUGH])
        values = np.ones((len(smooth), 1 + self.smooth_width), smooth.dtype)
        centred = np.subtract(smooth, leaf.centre, out=values[:, 1:])
        if self.dense:
            indices = np.empty(values.shape, np.int32)
            indices[:] = np.arange(values.shape[1])
            codes = Codes(np.full(len(values), values.shape[1], np.int32), indices, values)
        lengths = np.einsum("ij,ij->i", centred, centred)
        return rough + expand(codes, lengths, leaf.panels[SMOOTH], self.powers[SMOOTH], leaf.duals[SMOOTH])


def _partial_squares(basis: Tensor, points: Tensor) -> Tensor:
    """Return the matrix whose product with a code is ``‖z‖² - 2 x·z`` for each of the points."""
    partial = products(basis, -2 * points)
    partial[0] += points.square().sum(1)
    return partial
