"""The slopes along which predictions go on beyond each column's training range."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.heads.clocks import correlations, find_clocks
from nystrom.solvers.moments import gather_moments

#: The trend is fitted to at most this many rows and columns, and its pieces are placed on a sample.
MOST_ROWS, MOST_COLUMNS, SAMPLE_ROWS = 20_000, 3000, 2048
#: The share of a column's rows in each of its outer pieces, and the penalty on their slopes for each row.
TAIL_SHARE, PENALTY = 0.2, 0.001
#: Time is cut into this many periods. Each is one piece of evidence, however many rows it has.
PERIODS, RECENT_PERIODS = 24, 5
#: Forward validation starts after this share of the periods, and so can vouch for no longer a reach than the rest.
FIRST_SHARE = 0.25
REACHES = (0.75, 0.35, 0.15, 0.05)


class Trend(NamedTuple):
    """The (2d, c) slopes below and above each column's range, and (d,) how far from that range they hold."""

    slopes: Tensor
    reach: Tensor


def fit_trend(data: Examples, low: Tensor, high: Tensor) -> Trend:
    """Fit a linear model in three pieces a column. One slope would overshoot where targets level off along a tail."""
    data = data.at_most(MOST_ROWS)
    slopes, reach = low.new_zeros(2, data.width, data.n_outputs), torch.full_like(low, torch.finfo(torch.float32).max)
    sample = data.sample(SAMPLE_ROWS)
    varied = (sample.amax(0) > sample.amin(0)) & ~data.indexed.to(sample.device)
    # An indicator cannot go beyond its range, so only numbers have pieces.
    is_number = ((sample > low) & (sample < high)).any(0) & varied
    used = _affordable(data, varied, is_number)
    numbers = used[is_number[used]]
    if not len(numbers):
        return Trend(slopes.flatten(0, 1), reach)
    lower, upper = sample[:, numbers].quantile(sample.new_tensor([TAIL_SHARE, 1 - TAIL_SHARE]), 0)
    spreads = sample.std(0)

    def pieces(x: Tensor) -> Tensor:
        tails = (x[:, numbers] - x[:, numbers].clamp(lower, upper)) / spreads[numbers]
        return torch.cat([tails.clamp(max=0), tails.clamp(min=0), x[:, used] / spreads[used]], 1)

    def fitted(weights: Tensor, x: Tensor) -> Tensor:
        return pieces(x) @ weights

    moments = gather_moments(data.mapped(pieces))
    factor = moments.factor(moments.total * (PENALTY + 1 / len(data)), None)
    solution = torch.cholesky_solve(moments.cross, factor).to(slopes)
    below, above, common = solution.split([len(numbers), len(numbers), len(used)])
    slopes[:, numbers] = (torch.stack([below, above]) + common[is_number[used]]) / spreads[numbers, None]

    # Columns that count the same time move together, so the finest of them carries the trend of all.
    groups = [numbers[torch.isin(numbers, group.to(numbers.device))] for group in find_clocks(data)]
    for clocks in filter(len, groups):
        others = solution * ~torch.isin(torch.cat([numbers, numbers, used]), clocks)[:, None]
        rest = (data.dense_targets() - data.apply(partial(fitted, others))).cpu().double().numpy()
        clock = max(clocks.tolist(), key=lambda each: len(sample[:, each].unique()))
        times = data.apply(itemgetter((slice(None), clock))).cpu().double().numpy()
        weights = data.dense_weights().cpu().double().numpy()
        later = max(_forecasts(times, rest, weights, REACHES), key=attrgetter("saving"))
        earlier = max(_forecasts(-times, rest, weights, [later.reach]), key=attrgetter("saving"))
        slopes[:, clocks] = 0
        slopes[:, clock] = slopes.new_tensor(np.stack([-earlier.slopes, later.slopes]))
        reach[clock] = later.reach * (high[clock] - low[clock])
    return Trend(slopes.flatten(0, 1), reach)


def _affordable(data: Examples, varied: Tensor, is_number: Tensor) -> Tensor:
    """Return the features to fit. Where the rows cannot fix all their slopes, those that go most with the targets."""
    costs, most = varied * (1 + 2 * is_number), min(len(data), MOST_COLUMNS)
    if costs.sum() <= most:
        return varied.nonzero()[:, 0]
    rows = data.at_most(SAMPLE_ROWS)
    strengths = correlations(rows.read(rows.rows), rows.dense_targets()).abs().amax(1)
    order = strengths.argsort(descending=True, stable=True)
    order = order[varied[order]]
    return order[costs[order].cumsum(0) <= max(3, most // 2)].sort().values


class _Forecast(NamedTuple):
    """(c,) slopes that hold for a share of the span, and the squared error that such forecasts saved in the past."""

    saving: float
    slopes: np.ndarray
    reach: float


def _forecasts(
    times: np.ndarray, targets: np.ndarray, weights: np.ndarray, reaches: Sequence[float]
) -> list[_Forecast]:
    """Validate forward the slope of the latest periods, and that of all, for each reach.

    From each period on, the slope so far forecasts the change to every later one. It is then scaled by the share of
    those forecasts that came true.
    """
    span = np.ptp(times)
    periods = np.unique(
        ((times - times.min()) / span * PERIODS).astype(int).clip(max=PERIODS - 1), return_inverse=True
    )[1]
    totals = np.bincount(periods, weights)
    t, *columns = (np.bincount(periods, weights * values) / totals for values in (times, *targets.T))
    means = np.column_stack(columns)

    def slopes_until(end: int, window: int) -> np.ndarray:
        recent = slice(max(0, end - window), end)
        centred = t[recent] - t[recent].mean()
        return centred @ means[recent] / (centred @ centred)

    found = []
    for window, reach in product((PERIODS, RECENT_PERIODS), reaches):
        agreement = squares = np.zeros(targets.shape[1])
        for end in range(max(2, int(FIRST_SHARE * len(t))), len(t)):
            changes = (t[end:, None] - t[end - 1]).clip(max=reach * span) * slopes_until(end, window)
            agreement = agreement + (changes * (means[end:] - means[end - 1])).sum(0)
            squares = squares + (changes**2).sum(0)
        shares = (agreement / squares.clip(min=1e-300)).clip(0, 1)
        found.append(
            _Forecast(shares @ (2 * agreement - shares * squares), shares * slopes_until(len(t), window), reach)
        )
    return found
