from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from nystrom import examples
from nystrom.core.sources import Mapped
from nystrom.examples import Examples
from nystrom.solvers import SVM, Logistic, Ridge, ridge
from nystrom.tasks import Classification
from tests import naive


def problem(n=400, d=12):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(n, d, generator=generator) * torch.logspace(0, -1, d) + 3
    y = x @ torch.randn(d, 3, generator=generator) + 0.5 * torch.randn(n, 3, generator=generator)
    return x, y, torch.rand(n, generator=generator) + 0.5


@pytest.mark.parametrize(("method", "large"), [("direct", 1e11), ("direct", 0), ("cg", 1e11)])
def test_ridge_equals_the_normal_equations(method, large, monkeypatch):
    monkeypatch.setattr(examples, "CHUNK_ROWS", 64)
    monkeypatch.setattr(ridge, "FLOAT32_MIN_PRODUCTS", large)
    x, y, weights = problem()
    penalty = (x[:30].T @ x[:30] / 30).double()
    solution = Ridge(0.7, method=method).solve(replace(Examples.of(x, y), weights=weights), penalty)
    weight, bias = naive.ridge(x, y, 0.7, weights, penalty)
    torch.testing.assert_close(
        x.double() @ solution.weight + solution.bias, x.double() @ weight + bias, atol=0.01, rtol=0
    )


def test_single_precision_sums_are_redone_where_they_blur(monkeypatch):
    monkeypatch.setattr(ridge, "FLOAT32_MIN_PRODUCTS", 0)
    x = torch.linspace(0, 1, 500)[:, None]
    columns, y = (-20 * (x - x[::20].T).square()).exp(), (14 * x).sin()
    weight, bias = naive.ridge(columns, y, 1e-7)

    def error():
        solution = Ridge(1e-7).solve(Examples.of(columns, y))
        return (columns.double() @ (solution.weight - weight) + solution.bias - bias).abs().max()

    redone = error()
    monkeypatch.setattr(ridge, "MAX_BLURRED_SHARE", 2)
    assert redone < 5e-3 < error()


def test_leave_one_out_is_exact():
    x, y, _ = problem(25, 4)
    expected = []
    for row in range(25):
        others = torch.arange(25) != row
        weight, bias = naive.ridge(x[others], y[others], 0.3)
        expected.append((x[row].double() @ weight + bias - y[row]).square().sum())
    torch.testing.assert_close(Ridge(0.3).solve(Examples.of(x, y)).errors, torch.stack(expected), rtol=1e-4, atol=1e-6)


def test_the_penalty_follows_the_noise():
    x, _, _ = problem(60, 40)
    noise = torch.randn(60, 3, generator=torch.Generator().manual_seed(1))
    assert Ridge().solve(Examples.of(x, x[:, :3])).alpha < Ridge().solve(Examples.of(x, noise)).alpha / 100


def test_ridge_reads_one_chunk_at_a_time():
    x, y, _ = problem(20_000, 4)
    sizes = []
    Ridge().solve(Examples.of(Mapped(x, lambda rows: sizes.append(len(rows)) or rows), y))
    assert max(sizes) <= examples.CHUNK_ROWS


@pytest.mark.parametrize(
    ("solver", "peer"),
    [
        (Logistic(0.5, steps=200), LogisticRegression(C=1.0, tol=1e-8, max_iter=2000)),
        (SVM(0.5, steps=200), LinearSVC(C=1.0, intercept_scaling=100, tol=1e-8, max_iter=20_000)),
    ],
)
def test_margin_solvers_match_scikit_learn(solver, peer):
    x, y, _ = problem()
    x, labels = x.double() - 3, (y - y.mean(0)).argmax(1)
    solution = solver.solve(Examples.of(x, labels))
    expected = torch.from_numpy(peer.fit(x, labels).decision_function(x))
    torch.testing.assert_close(x @ solution.weight + solution.bias, expected, atol=0.05, rtol=0.02)


def test_calibration_recovers_the_temperature():
    logits = 2 * torch.randn(5000, 4, generator=torch.Generator().manual_seed(0))
    assert Classification((0, 1, 2, 3)).inverse_temperature(logits / 7, logits.softmax(1)) == pytest.approx(7, rel=0.01)
