"""Choosing the unlabelled rows that are most worth labelling."""

import heapq
import math
from collections.abc import Callable

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.precision import float32_products
from nystrom.examples import Examples
from nystrom.few_labels.graph import Graph, embed
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.distances import squared_distances

#: Every pair of candidates has its similarity in memory.
CANDIDATES = 4096
#: A larger sample of the pool shows the same large groups.
POOL_ROWS = 16_384
#: The mean length of the random walk that smooths the points. A longer one would blur neighbouring groups.
SMOOTHING_STEPS = 2.5
#: ``γ`` of the similarity, over the mean squared distance.
SCALE = 3.0
#: Rounds of k-means. The greedy choice starts them near their end.
ROUNDS = 5


@float32_products()
def suggest(data: Examples, count: int, scores: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Return the positions in ``data.unlabeled`` of the ``count`` rows to label next, the most valuable first.

    Each is the most typical member of a large group that has no label yet.

    Args:
        data: The labelled rows, of which there may be none, and the unlabelled ones.
        count: How many to choose.
        scores: A trained head's outputs for features. With it, the rows that it is unsure of count for more.
    """
    check_count("count", count)
    if count > len(data.unlabeled):
        raise InputError(f"count is {count}, but there are only {len(data.unlabeled)} unlabelled rows. Ask for fewer.")
    order = torch.randperm(len(data.unlabeled), generator=data.generator())
    if len(order) == 1:
        return order
    given, drawn = data.at_most(CANDIDATES).rows, data.unlabeled[order[:POOL_ROWS]]
    points = embed(data, torch.cat([given, drawn]))
    labelled, pool = _smoothed(points).split([len(given), len(drawn)])
    uncertainty = torch.ones(len(drawn))
    if scores is not None:
        uncertainty = Examples(data.source, drawn).apply(lambda x: data.task.uncertainties(scores(x))).cpu()

    to_labelled = torch.full_like(uncertainty, math.inf)
    if len(labelled):
        to_labelled = squared_distances(pool, labelled).amin(1)
    starts = _facility_location(pool[:CANDIDATES], to_labelled[:CANDIDATES], uncertainty[:CANDIDATES], count)
    centres = _recentred(pool[starts], pool, to_labelled, uncertainty)
    # A typical row is near the centre itself, and so are its neighbours.
    distances = squared_distances(centres, points[len(given) :].cpu()).add_(squared_distances(centres, pool))
    chosen = _nearest_distinct(distances)
    # Whoever asks for more rows than there are candidates gets the rest at random.
    rest = torch.ones(len(order), dtype=torch.bool).index_fill_(0, chosen, False)
    return torch.cat([order[chosen], order[rest]])[:count]


def _smoothed(points: Tensor) -> Tensor:
    """Average over neighbours, which removes what is peculiar to a row and leaves the group that it belongs to."""
    graph = Graph(points)
    sums = graph.diffuse(points.cpu(), SMOOTHING_STEPS)
    if points.shape[1] >= NORMALIZE_MIN_WIDTH:
        return torch.nn.functional.normalize(sums)
    return sums / graph.diffuse(torch.ones(len(points), 1), SMOOTHING_STEPS)


def _facility_location(points: Tensor, to_labelled: Tensor, uncertainty: Tensor, count: int) -> Tensor:
    """Greedily maximise ``Σ_x uncertainty(x) · max_z similarity(x, z)`` over the labelled and chosen points ``z``."""
    gamma = SCALE / (2 * float(points.var(0, correction=0).sum()) or 1.0)
    similarities = squared_distances(points, points).mul_(-gamma).exp_().mul_(uncertainty)
    covered = (-gamma * to_labelled).exp() * uncertainty

    def entry(index: int) -> tuple[float, int]:
        return -float((similarities[index] - covered).clamp_(min=0).sum()), index

    # Gains only ever shrink, so a point that still leads after a second look is the best.
    queue = sorted(map(entry, range(len(points))))
    chosen: list[int] = []
    while queue and len(chosen) < count:
        fresh = entry(heapq.heappop(queue)[1])
        if queue and fresh > queue[0]:
            heapq.heappush(queue, fresh)
        else:
            chosen.append(fresh[1])
            covered = torch.maximum(covered, similarities[fresh[1]])
    return torch.tensor(chosen)


def _recentred(centres: Tensor, points: Tensor, to_labelled: Tensor, uncertainty: Tensor) -> Tensor:
    """Run rounds of k-means in which the labelled rows are centres that stay where they are."""
    for _ in range(ROUNDS):
        distances, nearest = squared_distances(points, centres).min(1)
        weights = (uncertainty * (distances < to_labelled))[:, None]
        totals = torch.zeros(len(centres), 1).index_add_(0, nearest, weights)
        means = torch.zeros_like(centres).index_add_(0, nearest, points * weights) / totals
        centres = torch.where(totals > 0, means, centres)
    return centres


def _nearest_distinct(distances: Tensor) -> Tensor:
    """Return each row's nearest column in turn, passing over those that are taken."""
    chosen = []
    for row in distances:
        chosen.append(int(row.argmin()))
        distances[:, chosen[-1]] = math.inf
    return torch.tensor(chosen)
