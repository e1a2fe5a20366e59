"""Keeping ridge from favouring a class where labels are few.

Ridge gives a class with three labels a longer read-out and a higher bias than a class with one. Among so few labels
the counts are mostly chance, and the larger class then takes the rows of the smaller. With equal counts, a class whose
labels are much alike gets the highest scores, and takes the rows of the scattered ones.
"""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.solvers.base import Solution

SIGNIFICANCE = 0.05
#: The inverse temperature, on scores of one-hot targets, under which the classes' shares are counted.
SHARES_SHARPNESS = 8.0


def uneven_by_chance(counts: Tensor) -> bool:
    """Whether the classes' label counts differ, but no more than draws from equally common classes would."""
    from scipy.stats import chisquare

    return len(counts[counts > 0].unique()) > 1 and chisquare(counts.cpu()).pvalue > SIGNIFICANCE


def even_shares(scores: Tensor) -> Tensor:
    """Return the shift (c,) after which the classes share these rows evenly, as a logistic intercept would."""
    shift = torch.zeros_like(scores[0])
    for _ in range(50):
        shares = ((scores + shift) * SHARES_SHARPNESS).softmax(1).mean(0)
        shift -= (shares * len(shares)).clamp(min=1e-3).log() / SHARES_SHARPNESS
    return shift - shift.mean()


def levelled(solution: Solution, mean: Tensor, penalty: Tensor | None, counts: Tensor) -> Solution:
    """Return ``solution`` with read-outs of one length, and scores of zero at ``mean``, the mean of the columns."""
    lengths = (solution.weight * _penalized(penalty, solution.weight)).sum(0).clamp(min=1e-30).sqrt()
    weight = solution.weight * torch.where(counts > 0, lengths.max() / lengths, 0.0)
    return replace(solution, weight=weight, bias=-mean @ weight)


def levelled_scores(
    weight: Tensor, penalty: Tensor | None, rows: Tensor, influences: Tensor, residuals: Tensor, counts: Tensor
) -> Tensor:
    """Return each row's levelled scores (n, c) under the fit that leaves it out.

    Args:
        weight: (m, c), fitted to all rows. Without row i it is ``weight - outer(influences[i], residuals[i])``.
        penalty: The matrix in which lengths are measured.
        rows: (n, m) columns, less the mean of the other rows.
        influences: (n, m), how far each row's residual moves the weights.
        residuals: (n, c), under the fit that leaves the row out.
        counts: (n, c) labels per class among the other rows.
    """
    stretched = _penalized(penalty, weight)
    own = (weight * stretched).sum(0)
    influence_squares = (influences * _penalized(penalty, influences.T).T).sum(1, keepdim=True)
    squares = own - 2 * residuals * (influences @ stretched) + residuals**2 * influence_squares
    scores = rows @ weight - residuals * (rows * influences).sum(1, True)
    return torch.where(counts > 0, scores * (own.max() / squares.clamp(min=1e-30)).sqrt(), 0.0)


def _penalized(penalty: Tensor | None, matrix: Tensor) -> Tensor:
    return matrix if penalty is None else penalty @ matrix
