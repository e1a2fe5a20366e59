"""Divide and conquer: a tree of k-means splits with a head in each leaf."""

import copy
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from nystrom.core.errors import check_count, check_positive
from nystrom.core.progress import track
from nystrom.core.slots import parts_of
from nystrom.examples import Examples
from nystrom.features import FeatureMap
from nystrom.heads.base import Head
from nystrom.heads.folded import Routed
from nystrom.landmarks.clustering import centroids

TREE_ROWS = 20_000
LEAST_ROWS = 32


class PartitionedHead(Head):
    """Sends each row down a tree of hyperplanes to one expert.

    The fullest leaf is split by 2-means until there are ``parts``. An expert trains on the rows of its leaf and on
    the nearest rows beyond it, so it is sound at the border, and an empty leaf still has rows to learn from.

    Args:
        expert: The head that each leaf gets a copy of.
        parts: The number of leaves.
        overlap: Rows borrowed from beyond a leaf, as a share of its own. A leaf with fewer than 32 rows, or fewer
            than its expert has landmarks, borrows more.
    """

    origin: Tensor
    normals: Tensor
    offsets: Tensor
    #: For each split, where the rows below and above it go: another split, or ``~leaf``.
    branches: Tensor
    #: (splits, leaves): -1 or 1 for the side of each split that a leaf is on, and 0 off its path.
    sides: Tensor
    input_like_slots = ("origin",)

    def __init__(self, expert: Head, parts: int = 8, overlap: float = 0.25) -> None:
        super().__init__()
        check_count("parts", parts)
        check_positive("overlap", overlap, zero=True)
        self.parts, self.overlap = parts, overlap
        self.experts = cast(list[Head], nn.ModuleList(copy.deepcopy(expert) for _ in range(parts)))
        for name in ("origin", "normals", "offsets", "branches", "sides"):
            self.slot(name)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> None:
        self._grow(data.sample(TREE_ROWS).flatten(1), data.seed)
        data.world.broadcast_state(self)
        least = max([LEAST_ROWS, *(part.least_rows for part in parts_of(self, FeatureMap))])
        held_out = data.validation
        for leaf in track(range(self.parts), "Fitting leaves"):
            local = self._near(data, leaf, least)
            validation = self._near(held_out, leaf, 0) if held_out else None
            validation = validation if validation and len(validation) >= LEAST_ROWS else None
            self.experts[leaf].initialize(replace(local, validation=validation, unlabeled=data.unlabeled[:0]))

    def _grow(self, sample: Tensor, seed: int) -> None:
        self.fill("origin", sample.mean(0))
        sample, splits = sample - self.origin, self.parts - 1
        normals, offsets = sample.new_zeros(splits, sample.shape[1]), sample.new_zeros(splits)
        branches, sides = torch.zeros(splits, 2, dtype=torch.long), sample.new_zeros(splits, self.parts)
        leaves = torch.zeros(len(sample), dtype=torch.long, device=sample.device)
        for split in range(splits):
            leaf, new = int(leaves.bincount().argmax()), split + 1
            members = leaves == leaf
            if members.sum() > 1:
                low, high = centroids(sample[members], 2, seed)
                normals[split] = nn.functional.normalize(high - low, dim=0)
                offsets[split] = normals[split] @ (low + high) / 2
            leaves[members & (sample @ normals[split] > offsets[split])] = new
            branches[:split][branches[:split] == ~leaf] = split
            branches[split] = torch.tensor([~leaf, ~new])
            sides[:, new] = sides[:, leaf]
            sides[split, leaf], sides[split, new] = -1, 1
        for name, value in (("normals", normals), ("offsets", offsets), ("branches", branches), ("sides", sides)):
            self.fill(name, value.to(sample.device))

    def _heights(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.origin) @ self.normals.T - self.offsets

    def _near(self, data: Examples, leaf: int, least: int) -> Examples:
        """Return the examples in a leaf, and those that its walls miss by least."""
        if self.parts == 1:
            return data
        path = self.sides[:, leaf] != 0
        outside = data.apply(lambda x: (-self._heights(x) * self.sides[:, leaf])[:, path].amax(1)).cpu()
        count = max(round(int((outside <= 0).sum()) * (1 + self.overlap)), least)
        return data.select(data.world.broadcast(outside.argsort(stable=True)[:count].sort().values))

    def route(self, x: Tensor) -> Tensor:
        """Return each row's leaf."""
        turns = (self._heights(x) > 0).to(self.sides.dtype) * 2 - 1
        return (turns @ self.sides - self.sides.abs().sum(0)).argmax(1)

    def scores(self, x: Tensor) -> Tensor:
        leaves = self.route(x)
        scores = x.new_zeros(len(x), len(self.output_scale))
        for leaf in leaves.unique().tolist():
            members = leaves == leaf
            scores[members] = self.experts[leaf](x[members])
        return scores

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        experts = [expert.fold(factor, offset) for expert in self.experts]
        return Routed(self.origin, self.normals, self.offsets, self.branches, experts) if experts[1:] else experts[0]

    @property
    def solved(self) -> bool:
        return self.experts[0].solved

    @property
    def refinable(self) -> bool:
        return self.experts[0].refinable
