"""The slopes along which predictions go on beyond each column's training range."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.solvers.moments import gather_moments

#: The trend is fitted to at most this many rows and columns, and its pieces are placed on a sample.
MOST_ROWS, MOST_COLUMNS, SAMPLE_ROWS = 20_000, 3000, 2048
#: The share of a column's rows in each of its outer pieces, and the penalty on their slopes for each row.
TAIL_SHARE, PENALTY = 0.2, 0.001
#: A column whose correlation with the rows' times is above this counts time too, such as the year beside a date.
TIME_CORRELATION = 0.95
#: Time is cut into this many periods. Each is one piece of evidence, however many rows it has.
PERIODS = 24
#: Forward validation starts after this share of the periods.
FIRST_SHARE = 0.25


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

    moments = gather_moments(data.mapped(pieces))
    factor = moments.factor(moments.total * (PENALTY + 1 / len(data)), None)
    solution = torch.cholesky_solve(moments.cross, factor).to(slopes)
    below, above, common = solution.split([len(numbers), len(numbers), len(used)])
    slopes[:, numbers] = (torch.stack([below, above]) + common[is_number[used]]) / spreads[numbers, None]

    # Columns that count time move together, so one of them carries the trend of all.
    clocks = _clocks(data, numbers)
    if len(clocks):
        others = solution * ~torch.isin(torch.cat([numbers, numbers, used]), clocks)[:, None]
        rest = (data.dense_targets() - data.apply(lambda x: pieces(x) @ others)).cpu().double().numpy()
        clock = max(clocks.tolist(), key=lambda each: len(sample[:, each].unique()))
        times = data.apply(lambda x: x[:, clock]).cpu().double().numpy()
        weights = data.dense_weights().cpu().double().numpy()
        slopes[:, clocks] = 0
        for side, direction in enumerate((-1, 1)):
            slopes[side, clock] = direction * slopes.new_tensor(_validated_slopes(direction * times, rest, weights))
        reach[clock] = (1 - FIRST_SHARE) * (high[clock] - low[clock])
    return Trend(slopes.flatten(0, 1), reach)


def _affordable(data: Examples, varied: Tensor, is_number: Tensor) -> Tensor:
    """Return the features to fit. Where the rows cannot fix all their slopes, those that go most with the targets."""
    costs, most = varied * (1 + 2 * is_number), min(len(data), MOST_COLUMNS)
    if costs.sum() <= most:
        return varied.nonzero()[:, 0]
    rows = data.at_most(SAMPLE_ROWS)
    strengths = _correlations(rows.read(rows.rows), rows.dense_targets()).abs().amax(1)
    order = strengths.argsort(descending=True, stable=True)
    order = order[varied[order]]
    return order[costs[order].cumsum(0) <= max(3, most // 2)].sort().values


def _correlations(x: Tensor, y: Tensor) -> Tensor:
    first, second = (torch.nn.functional.normalize(each.double() - each.double().mean(0), dim=0) for each in (x, y))
    return first.T @ second


def _clocks(data: Examples, numbers: Tensor) -> Tensor:
    """Return those of the numbers that count time: by the rows' own times if they have any, and else each date."""
    marked = numbers[:0] if data.time_features is None else numbers[data.time_features.to(numbers.device)[numbers]]
    if data.times is None:
        return marked
    rows = data.select(data.times.isfinite()).at_most(SAMPLE_ROWS)
    assert rows.times is not None
    x = rows.read(rows.rows)[:, numbers]
    return numbers[_correlations(x, rows.times[:, None].to(x.device))[:, 0].abs() > TIME_CORRELATION]


def _validated_slopes(times: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (c,) slopes over the periods' means, times the share of such slopes that later periods bore out.

    From each period on, the slope of the periods so far forecasts the change to every later one.
    """
    periods = np.unique(
        np.minimum((times - times.min()) / np.ptp(times) * PERIODS, PERIODS - 1).astype(int), return_inverse=True
    )[1]
    totals = np.bincount(periods, weights)
    t, *columns = (np.bincount(periods, weights * values) / totals for values in (times, *targets.T))
    means = np.column_stack(columns)

    def slopes_until(end: int) -> np.ndarray:
        centred = t[:end] - t[:end].mean()
        return centred @ means[:end] / (centred @ centred)

    agreement = squares = np.zeros(targets.shape[1])
    for end in range(max(2, int(FIRST_SHARE * len(t))), len(t)):
        forecasts = (t[end:, None] - t[end - 1]) * slopes_until(end)
        agreement = agreement + (forecasts * (means[end:] - means[end - 1])).sum(0)
        squares = squares + (forecasts**2).sum(0)
    return slopes_until(len(t)) * (agreement / squares.clip(min=1e-300)).clip(0, 1)
