"""A metric for tables, with a learned scale for each column and for each stretch of it."""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.errors import check_count, check_positive
from nystrom.examples import LEAST_EMBEDDED, Examples
from nystrom.kernels.metrics import Metric

#: Every column is sorted, so the sample is bounded in rows and in numbers.
SAMPLE_ROWS = 50_000
SAMPLE_NUMBERS = 2**25
#: Each ramp widens the metric, so wide tables divide this many among their columns.
MOST_RAMPS = 1024
#: A rotation has a parameter for each pair of numeric columns, so more than this many are not rotated.
MOST_ROTATED = 128
#: Standardised numbers level off towards this size, so that an outlier is not far from every row.
SOFT_LIMIT = 5.0
#: Two categories differ in two indicators, and so lie at distance 1.
INDICATOR_HEIGHT = 0.5**0.5
#: An embedding's scale starts as for this many numbers.
EMBEDDING_COLUMNS = 4
#: A ramp's own log scale moves at this fraction of its column's rate, since few rows inform it.
RAMP_RATE = 0.3
#: The deviations of the Gaussian priors on the log scales: loose for all columns together, tight for a single ramp.
OVERALL_PRIOR = 3.0
RAMP_PRIOR = 0.4
#: A step must explain this many times the variance of one target, and have this many rows on each side. The best of
#: many cuts explains something in pure noise too.
LEAST_STEP_GAIN = 12.0
LEAST_STEP_ROWS = 4


class ColumnMetric(Metric):
    """``[s ⊙ z, w ⊙ p, ½]``, for softly clipped numbers ``z`` and centred ramps ``p``, with learned scales.

    Ramps make distance follow rank, as a tree's splits do. A column of two values is a single ramp. The constant
    gives a linear kernel its intercept. The features of a text or an image share one scale, and have no ramps.

    Args:
        ramps: Ramps between the quantiles of each number.
        steps: The most further ramps of each number, placed where the targets jump.
        rotate: Also learn a full matrix on the numbers, which suits smooth targets.
        number_scale: Where the scales of the numbers start, relative to ``0.5 / √columns``.
        ramp_scale: The same for the ramps.
        prior: The deviation of the Gaussian prior on each column's log scale.
    """

    numbers: Tensor
    medians: Tensor
    spreads: Tensor
    relevance: Tensor
    ramp_columns: Tensor
    starts: Tensor
    widths: Tensor
    heights: Tensor
    means: Tensor
    #: The ramps of one kind and column are a family, which shares a log scale.
    families: Tensor
    first_scales: Tensor
    overall_logs: Tensor
    number_logs: Tensor
    family_logs: Tensor
    ramp_logs: Tensor
    rotation: Tensor
    #: The features of embeddings, and for each the number of its embedding, its mean and its first scale.
    embedded: Tensor
    embedding_of: Tensor
    embedded_means: Tensor
    embedded_scales: Tensor
    embedding_logs: Tensor

    def __init__(
        self,
        ramps: int = 16,
        steps: int = 8,
        rotate: bool = False,
        number_scale: float = 1.0,
        ramp_scale: float = 1.0,
        prior: float = 0.7,
    ) -> None:
        super().__init__()
        check_count("ramps", ramps, least=0)
        check_count("steps", steps, least=0)
        for name, value in (("number_scale", number_scale), ("ramp_scale", ramp_scale), ("prior", prior)):
            check_positive(name, value)
        self.ramps, self.steps, self.rotate, self.prior = ramps, steps, rotate, prior
        self.number_scale, self.ramp_scale = number_scale, ramp_scale
        for name in ("numbers", "medians", "spreads", "relevance", "first_scales"):
            self.slot(name)
        for name in ("ramp_columns", "starts", "widths", "heights", "means", "families"):
            self.slot(name)
        for name in ("overall_logs", "number_logs", "family_logs", "ramp_logs", "rotation"):
            self.slot(name, learned=True)
        for name in ("embedded", "embedding_of", "embedded_means", "embedded_scales"):
            self.slot(name, optional=True)
        self.slot("embedding_logs", learned=True, optional=True)

    def create(self, data: Examples) -> None:
        data = data.at_most(min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.width))
        x = data.read(data.rows).flatten(1)
        column_ids = data.column_of_each_feature
        distinct = 1 + (_sorted_columns(x).diff(dim=0) > 0).sum(0)
        in_embedding = (column_ids.bincount((distinct.cpu() > 2).double()) >= LEAST_EMBEDDED)[column_ids].to(x.device)
        self._create_embeddings(x, in_embedding.nonzero()[:, 0], column_ids.to(x.device))
        distinct[in_embedding] = 0
        self._create_numbers(x, (distinct > 2).nonzero()[:, 0])
        targets = _standardized_targets(data)
        self._create_ramps(x, distinct.tolist(), column_ids.tolist(), targets)
        relevance = x.new_ones(x.shape[1])
        relevance[~in_embedding] = _relevance(x[:, ~in_embedding], targets)
        self.fill("relevance", relevance[self.numbers])
        self.heights *= relevance[self.ramp_columns]

        columns = max(1, len(column_ids[distinct.cpu() > 1].unique()) + EMBEDDING_COLUMNS * len(self.embedding_logs))
        self.fill("first_scales", x.new_tensor([self.number_scale, self.ramp_scale]) * 0.5 / math.sqrt(columns))
        count = len(self.numbers)
        self.fill("overall_logs", x.new_zeros(2))
        self.fill("number_logs", x.new_zeros(count))
        self.fill("family_logs", x.new_zeros(len(self.families.unique())))
        self.fill("ramp_logs", x.new_zeros(len(self.families)))
        self.fill("rotation", x.new_zeros((count, count) if self.rotate and count <= MOST_ROTATED else 0))

    def _create_embeddings(self, x: Tensor, features: Tensor, column_ids: Tensor) -> None:
        owners, members = column_ids[features].unique(return_inverse=True)
        centred = x[:, features] - x[:, features].mean(0)
        variances = x.new_zeros(len(owners)).index_add_(0, members, centred.square().mean(0))
        self.fill("embedded", features)
        self.fill("embedding_of", members)
        self.fill("embedded_means", x[:, features].mean(0))
        self.fill("embedded_scales", (EMBEDDING_COLUMNS / variances[members]).sqrt())
        self.fill("embedding_logs", x.new_zeros(len(owners)))

    def _create_numbers(self, x: Tensor, numbers: Tensor) -> None:
        values = x[:, numbers]
        ordered = _sorted_columns(values)
        tail = len(x) // 100
        # Clipped, a few extreme rows do not shrink all the others. A column that is nearly constant needs them.
        clipped = values.clamp(ordered[tail], ordered[-1 - tail])
        spreads = torch.where(ordered[tail] < ordered[-1 - tail], clipped, values)
        self.fill("numbers", numbers)
        self.fill("medians", ordered[len(x) // 2])
        self.fill("spreads", (spreads - spreads.mean(0)).square().mean(0).sqrt())

    def _create_ramps(self, x: Tensor, distinct: list[int], column_ids: list[int], targets: np.ndarray) -> None:
        budget = MOST_RAMPS // max(1, len(self.numbers))
        ramps: list[tuple[int, tuple[str, int], Ramp]] = []
        for column, cells in enumerate(x.T.cpu().numpy()):
            if distinct[column] == 2:
                indicator = Ramp(cells.min(), cells.max(), INDICATOR_HEIGHT)
                ramps.append((column, ("indicator", column_ids[column]), indicator))
            elif distinct[column] > 2 and min(self.ramps, budget):
                values, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
                quantiles = quantile_ramps(values, counts, min(self.ramps, budget))
                ramps += [(column, ("quantile", column), ramp) for ramp in quantiles]
                if len(quantiles) + 1 < len(values) and targets.size:
                    sums = np.column_stack([np.bincount(inverse, target) for target in targets.T])
                    steps = step_ramps(values, counts, sums, min(self.steps, budget))
                    ramps += [(column, ("step", column), ramp) for ramp in steps]

        families = {family: number for number, family in enumerate(dict.fromkeys(family for _, family, _ in ramps))}
        starts, ends, heights = x.new_tensor([list(map(float, ramp)) for _, _, ramp in ramps]).reshape(-1, 3).T
        self.fill("ramp_columns", self.numbers.new_tensor([column for column, _, _ in ramps]))
        self.fill("families", self.numbers.new_tensor([families[family] for _, family, _ in ramps]))
        self.fill("starts", starts)
        self.fill("widths", ends - starts)
        self.fill("heights", heights)
        self.fill("means", self._rises(x).mean(0))

    def _rises(self, x: Tensor) -> Tensor:
        return ((x.index_select(1, self.ramp_columns) - self.starts) / self.widths).clamp(0, 1)

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.ramp_columns) + len(self.embedded) + 1

    def forward(self, x: Tensor) -> Tensor:
        # An exported graph is spared the parts that have no columns.
        clipped = rises = embedded = x[:, :1]
        if len(self.numbers):
            z = (x.index_select(1, self.numbers) - self.medians) / self.spreads
            clipped = z * (1 + (z / SOFT_LIMIT).square()).rsqrt()
        if len(self.ramp_columns):
            rises = self._rises(x)
        if len(self.embedded):
            embedded = x.index_select(1, self.embedded)
        return self.scaled(clipped, rises, embedded)

    def scaled(self, clipped: Tensor, rises: Tensor, embedded: Tensor) -> Tensor:
        """Return the output, which is affine in the softly clipped numbers, the ramps' rises and the embeddings."""
        number_unit, ramp_unit = self.first_scales * self.overall_logs.exp()
        parts = []
        if len(self.numbers):
            z = clipped * (number_unit * self.relevance * self.number_logs.exp())
            parts.append(z + z @ self.rotation.to(z.dtype) / math.sqrt(z.shape[1]) if self.rotation.numel() else z)
        if len(self.ramp_columns):
            scales = ramp_unit * (self.family_logs[self.families] + self.ramp_logs).exp()
            parts.append((rises - self.means) * (self.heights * scales))
        if len(self.embedded):
            scales = number_unit * self.embedded_scales * self.embedding_logs.exp()[self.embedding_of]
            parts.append((embedded - self.embedded_means) * scales)
        return torch.cat([*parts, clipped.new_full((clipped.shape[0], 1), 0.5)], 1)

    def chosen_settings(self) -> dict[str, float]:
        numbers, ramps = (self.first_scales * self.overall_logs.exp()).tolist()
        return {"number_scale": numbers, "ramp_scale": ramps}

    def step_sizes(self) -> dict[str, float]:
        return {"ramp_logs": RAMP_RATE}

    def prior_penalty(self) -> Tensor:
        scaled = (
            self.overall_logs / OVERALL_PRIOR,
            self.number_logs / self.prior,
            self.family_logs / self.prior,
            self.embedding_logs / OVERALL_PRIOR,
            self.ramp_logs / RAMP_PRIOR,
            self.rotation.flatten(),
        )
        return torch.cat(scaled).square().sum()


def _sorted_columns(x: Tensor) -> Tensor:
    # NumPy sorts with vector instructions, and finds no indices.
    return torch.from_numpy(np.sort(x.T.contiguous().cpu().numpy())).T.to(x.device)


def _relevance(x: Tensor, targets: np.ndarray) -> Tensor:
    """Return a factor on each column's first scale, of mean square 1.

    With more columns than rows, gradients cannot find the few that matter. A column then starts larger the better the
    odds that its correlation with the targets is real, from prior odds of one in all.
    """
    rows, columns = x.shape
    if columns <= rows or not targets.size:
        return x.new_ones(columns)
    correlations = normalize(x - x.mean(0), dim=0).T @ normalize(torch.from_numpy(targets).to(x), dim=0)
    unexplained = (1 - correlations.square().amax(1)).clamp(min=1e-6)
    log_odds = -0.5 * rows * unexplained.log() - math.log(columns * targets.shape[1] * rows**0.5)
    variances = 1 + columns * log_odds.sigmoid()
    return (variances / variances.mean()).sqrt()


def _standardized_targets(data: Examples) -> np.ndarray:
    """Return the dense targets, centred and with a mean variance of 1; no columns where there are no targets."""
    if data.targets is None:
        return np.empty((len(data), 0))
    targets = data.dense_targets().double().cpu()
    targets = targets - targets.mean(0)
    return (targets / (float(targets.square().mean().sqrt()) or 1.0)).numpy()


class Ramp(NamedTuple):
    """``height · clip((x - start) / (end - start), 0, 1)``."""

    start: float
    end: float
    height: float


def quantile_ramps(values: np.ndarray, counts: np.ndarray, most: int) -> list[Ramp]:
    """Return about ``most`` ramps end to end, over which squared distance is nearly the distance in rank.

    Args:
        values: A column's distinct values, sorted.
        counts: How many rows have each.
    """
    edges = values
    if len(values) > 1.5 * most + 1:
        # No value counts for more than one ramp, or a column that is mostly zero would get none elsewhere.
        mass = np.minimum(counts / counts.sum(), 1 / most)
        count = max(min(2, most), round(most * min(1, 2 * mass.sum())))
        ranks = mass.cumsum() - mass / 2
        chosen = np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], count + 1))
        edges = np.unique(values[chosen.clip(max=len(values) - 1)])
    height = 2 / max(most, len(edges) - 1) ** 0.5
    return [Ramp(start, end, height) for start, end in pairwise(edges)]


def step_ramps(values: np.ndarray, counts: np.ndarray, sums: np.ndarray, most: int) -> list[Ramp]:
    """Return ramps between neighbouring values where the targets' mean jumps, found by binary segmentation.

    Args:
        values: A column's distinct values, sorted.
        counts: How many rows have each.
        sums: (values, c), the sum of those rows' standardised targets.
    """
    outputs = sums.shape[1]
    threshold = LEAST_STEP_GAIN * outputs / max(1, outputs - 1) ** 0.5
    rows_before = np.r_[0, counts.cumsum()]
    sums_before = np.vstack([np.zeros(outputs), sums.cumsum(0)])
    queue: list[tuple[float, int, int, int]] = []

    def queue_best_cut(low: int, high: int) -> None:
        """Queue the best cut of ``values[low:high]``, by the squared error that it removes."""
        left, total = rows_before[low + 1 : high] - rows_before[low], rows_before[high] - rows_before[low]
        mean = (sums_before[high] - sums_before[low]) / total
        excess = sums_before[low + 1 : high] - sums_before[low] - left[:, None] * mean
        gains = (excess**2).sum(1) * total / (left * (total - left))
        gains[np.minimum(left, total - left) < LEAST_STEP_ROWS] = 0
        if gains.max(initial=0) >= threshold:
            heapq.heappush(queue, (-gains.max(), low, low + 1 + int(gains.argmax()), high))

    queue_best_cut(0, len(values))
    cuts: list[tuple[int, float]] = []
    while queue and len(cuts) < most:
        loss, low, cut, high = heapq.heappop(queue)
        cuts.append((cut, -loss))
        queue_best_cut(low, cut)
        queue_best_cut(cut, high)
    top = max((gain for _, gain in cuts), default=1.0)
    return [Ramp(values[cut - 1], values[cut], (gain / top) ** 0.25) for cut, gain in cuts]
