import pytest
import torch

from nystrom.examples import Examples
from nystrom.heads import default_head
from nystrom.solvers import Ridge
from nystrom.solvers.base import Solution
from nystrom.solvers.levelling import SHARES_SHARPNESS, even_shares, levelled, levelled_scores, uneven_by_chance
from nystrom.tasks import Classification
from tests import naive


def clusters(labels, seed):
    centres = torch.randn(20, 64, generator=torch.Generator().manual_seed(0))
    return centres[labels] + 1.6 * torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("counts", "expected"), [([5, 5, 0], False), ([3, 7, 5], True), ([36, 4], False)])
def test_only_chance_is_levelled(counts, expected):
    assert uneven_by_chance(torch.tensor(counts).double()) == expected


def test_left_out_scores_equal_a_refit(monkeypatch):
    labels = torch.tensor([0] * 6 + [1] * 3 + [2] * 4)
    x, targets = clusters(labels, 1)[:, :8].double(), torch.eye(3).double()[labels]
    weights, penalty, found = torch.linspace(0.5, 1.5, 13).double(), torch.linspace(1, 2, 8).diag().double(), []

    def watched(*arguments, **named):
        found.append(levelled_scores(*arguments, **named))
        return found[-1]

    monkeypatch.setattr("nystrom.solvers.ridge_scoring.levelled_scores", watched)
    alpha = (
        Ridge().solve(Examples(x, torch.arange(13), labels, Classification((0, 1, 2)), weights=weights), penalty).alpha
    )
    for row, scores in enumerate(found[0]):
        others = torch.arange(13) != row
        refit = Solution(*naive.ridge(x[others], targets[others], alpha, weights[others], penalty), alpha)
        refit = levelled(refit, weights[others] @ x[others] / weights[others].sum(), penalty, targets[others].sum(0))
        expected = x[row] @ refit.weight + refit.bias
        torch.testing.assert_close(scores / scores.norm(), expected / expected.norm(), atol=1e-5, rtol=0)


def test_levelling_helps_the_default_head_on_uneven_labels(monkeypatch):
    labels, test = torch.arange(20).repeat_interleave(torch.tensor([1, 2, 3, 5] * 5)), torch.arange(2000) % 20

    def accuracy():
        head = default_head().initialize(clusters(labels, 1), labels)
        return (head(clusters(test, 2)).argmax(1) == test).float().mean()

    with_levelling = accuracy()
    monkeypatch.setattr("nystrom.solvers.ridge_scoring.uneven_by_chance", lambda counts: False)
    assert with_levelling > accuracy() + 0.05


def test_a_tight_class_does_not_take_the_rows_of_scattered_ones():
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(30, 3, generator=generator, dtype=torch.float64) + torch.tensor([0.4, 0, 0])
    shares = ((scores + even_shares(scores)) * SHARES_SHARPNESS).softmax(1).mean(0)
    assert shares.tolist() == pytest.approx([1 / 3] * 3, abs=1e-3)
