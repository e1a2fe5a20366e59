"""The features that count time, and whether a head predicts later rows better without them."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.examples import Examples
from nystrom.heads.base import fit_head
from nystrom.heads.trees import BoostedTreesHead

#: A column whose correlation with a time is above this counts that time too.
TIME_CORRELATION = 0.95
SAMPLE_ROWS, JUDGED_ROWS = 2048, 6000
#: A quarter of fewer rows than this could not tell two models apart.
LEAST_ROWS = 200
#: Time is hidden if that lowers later rows' squared error by the first share, and raises no quarter's by the second.
LEAST_GAIN, MOST_LOSS = 0.02, 0.1


def correlations(x: Tensor, y: Tensor) -> Tensor:
    first, second = (normalize(each.double() - each.double().mean(0), dim=0) for each in (x, y))
    return first.T @ second


def find_clocks(data: Examples) -> list[Tensor]:
    """Return the features that count time, in groups: those that follow the rows' own times, and then each date."""
    if data.times is None and not (data.time_features is not None and data.time_features.any()):
        return []
    data = data.at_most(SAMPLE_ROWS)
    x = data.read(data.rows).cpu().double()
    leaders = [] if data.times is None else [data.times]
    if data.time_features is not None:
        leaders += x.T[data.time_features].unbind()
    # An indicator marks an event, such as a launch, and counts nothing.
    groups, free = [], ((x > x.amin(0)) & (x < x.amax(0))).any(0) & ~data.indexed
    for times in leaders:
        known = times.isfinite()
        steps = x[known][times[known].argsort()].diff(dim=0)
        # A year is too coarse to correlate that well with its dates, but never steps back.
        follows = (steps >= 0).all(0) | (correlations(x[known], times[known, None])[:, 0].abs() > TIME_CORRELATION)
        groups.append((follows & free).nonzero()[:, 0])
        free &= ~follows
    return groups


def misleading_clocks(data: Examples) -> Tensor:
    """Return the features that follow the rows' times, if later rows are predicted better without them; else none.

    Time can take the credit for what another column explains, such as a season. Beyond the training period it then
    tells nothing, while that column still would. Small boosted trees try both ways on the last two quarters.
    """
    none = torch.empty(0, dtype=torch.long)
    if data.times is None or len(data) < LEAST_ROWS or not BoostedTreesHead.suits(data.task):
        return none
    clocks, rows = find_clocks(data)[0], replace(data.at_most(JUDGED_ROWS), validation=None, groups=None)
    quarters = rows.splitter.last_quarters()
    if not len(clocks) or quarters.bincount(minlength=3).min() < LEAST_ROWS // 8:
        return none

    def errors_without(hidden: Tensor) -> Tensor:
        # Trees cannot read an index.
        seen = (~data.indexed).index_fill(0, hidden, False).to(data.first.device)
        masked, errors = replace(rows.mapped_by_feature(lambda x: x * seen), times=None), []
        for later in (1, 2):
            trees, held = BoostedTreesHead(60, 16, 0.25, folds=2), masked.select(quarters == later)
            fit_head(trees, masked.select(quarters < later))
            errors.append(held.dense_weights() @ data.task.held_out_errors(held.apply(trees), held.dense_targets()))
        return torch.stack(errors)

    without, with_time = errors_without(clocks), errors_without(none)
    # After a boom, any model that ignores time wins for a while. So no quarter may clearly need it.
    misleads = without.sum() < (1 - LEAST_GAIN) * with_time.sum() and (without < (1 + MOST_LOSS) * with_time).all()
    return clocks if data.world.broadcast(bool(misleads)) else none
