"""Choosing the unlabelled rows that are most worth labelling."""

import heapq
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.examples import Examples
from nystrom.ops.distances import squared_distances
from nystrom.solvers.neighbors import GRAPH_ROWS, Graph, embed

#: Every pair of candidates has its similarity in memory.
CANDIDATES = 8192
SMOOTHING_STEPS = 3.0


def suggest(data: Examples, count: int, scores: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Return the positions in ``data.unlabeled`` of the ``count`` rows to label next, the most valuable first.

    Each is the row that adds most to ``Σ_x need(x) · max_z similarity(x, z)`` over the labelled and chosen rows
    ``z``: a typical member of a large group that has no label yet.

    Args:
        data: The labelled rows, of which there may be none, and the unlabelled ones.
        count: How many to choose.
        scores: A trained head's logits for features. With it, the rows that it is unsure of have more need.
    """
    check_count("count", count)
    if count > len(data.unlabeled):
        raise InputError(f"count is {count}, but there are only {len(data.unlabeled)} unlabelled rows. Ask for fewer.")
    order = torch.randperm(len(data.unlabeled), generator=data.generator())
    if len(order) == 1:
        return order
    labelled, drawn = data.at_most(CANDIDATES).rows, order[: GRAPH_ROWS // 2]
    points = embed(data, torch.cat([labelled, data.unlabeled[drawn]]))
    # Averaging over neighbours removes what is peculiar to a row, and leaves the group that it belongs to.
    graph, points = Graph(points), points.cpu()
    points = graph.diffuse(points, SMOOTHING_STEPS) / graph.diffuse(torch.ones(len(points), 1), SMOOTHING_STEPS)

    positions = drawn[:CANDIDATES]
    candidates = points[len(labelled) :][:CANDIDATES]
    need = torch.ones(len(positions))
    if scores is not None:
        pool = replace(data, rows=data.unlabeled[positions], targets=None, weights=None, importance=None)
        need = pool.apply(lambda x: _doubt(scores(x))).cpu()
    chosen = _cover(candidates, points[: len(labelled)], need, min(count, len(positions)))
    # Whoever asks for more rows than there are candidates gets the rest at random.
    return torch.cat([positions[chosen], order[len(positions) : count]])


def _doubt(logits: Tensor) -> Tensor:
    """Return one less the margin between the two likeliest classes, but never zero: a sure head may be wrong."""
    if logits.shape[1] < 2:
        return logits.new_ones(len(logits), dtype=torch.float32)
    best = logits.float().softmax(1).topk(2).values
    return 1.05 - (best[:, 0] - best[:, 1])


def _cover(candidates: Tensor, labelled: Tensor, need: Tensor, count: int) -> Tensor:
    """Solve facility location greedily. Gains only ever shrink, so most need no second look."""
    spread = 2 * float(candidates.var(0, correction=0).sum()) or 1.0

    def served(points: Tensor) -> Tensor:
        return squared_distances(points, candidates).mul_(-2 / spread).exp_().mul_(need)

    covered = served(labelled).amax(0) if len(labelled) else torch.zeros_like(need)
    offers = served(candidates)

    def entry(index: int) -> tuple[float, int]:
        return -float((offers[index] - covered).clamp_(min=0).sum()), index

    queue = sorted(map(entry, range(len(candidates))))
    chosen: list[int] = []
    while len(chosen) < count:
        fresh = entry(heapq.heappop(queue)[1])
        if queue and fresh > queue[0]:
            heapq.heappush(queue, fresh)
        else:
            chosen.append(fresh[1])
            covered = torch.maximum(covered, offers[fresh[1]])
    return torch.tensor(chosen)
