"""The maths of learning a metric, against naive formulas."""

import numpy as np
import pytest
import torch

from nystrom import Examples
from nystrom.kernels import ColumnMetric, Gaussian, Linear, PowerExponential, Projection, Sum
from nystrom.kernels.column_metric import quantile_ramps, step_ramps
from nystrom.kernels.distance import power_gram
from nystrom.solvers import gaussian_process
from nystrom.solvers.gaussian_process import marginal_likelihood_terms, solve_exactly

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(12, 3, generator=GENERATOR).double(), torch.randn(12, 2, generator=GENERATOR).double()
NOISE = torch.linspace(0.1, 0.5, 12).double()


@pytest.fixture
def without_jitter(monkeypatch):
    monkeypatch.setattr(gaussian_process, "JITTER", 0.0)


def naive_power(x, power):
    return (-(((x[:, None] - x).square().sum(2) + 1e-4) ** power)).exp()


@pytest.mark.parametrize("exponent", [0.5, 1.0, 2.0])
def test_the_power_kernel_is_euclidean(exponent):
    kernel = PowerExponential(0.3, exponent=exponent).initialize(X)
    torch.testing.assert_close(kernel(X, X), naive_power(X * 0.3**0.5, exponent / 2), atol=1e-6, rtol=0)
    torch.testing.assert_close(kernel.gram(X), kernel(X, X))


def test_an_exponent_above_two_is_refused():
    with pytest.raises(ValueError, match="exponent is 3"):
        PowerExponential(exponent=3)


def test_leave_one_out_equals_refitting(without_jitter):
    gram = naive_power(X, 0.7)
    duals, means, variances = solve_exactly(gram.triu(), NOISE, Y)
    torch.testing.assert_close(duals, torch.linalg.solve(gram + NOISE.diag(), Y))
    for row in range(12):
        others = torch.arange(12) != row
        reach = torch.linalg.solve((gram + NOISE.diag())[others][:, others], gram[others, row])
        torch.testing.assert_close(means[row], reach @ Y[others])
        torch.testing.assert_close(variances[row], gram[row, row] - reach @ gram[others, row])


def test_the_written_gradients_equal_autograd(without_jitter):
    def naive(x, power, noise):
        system = naive_power(x, power) + noise.diag()
        return system.inverse() @ Y, system.inverse().diagonal(), system.logdet()

    def gradients(function):
        inputs = X.clone().requires_grad_(), torch.tensor(0.7).double().requires_grad_(), NOISE.clone().requires_grad_()
        duals, diagonal, log_det = function(*inputs)
        return torch.autograd.grad((duals / diagonal[:, None]).square().sum() + log_det, inputs)

    torch.testing.assert_close(
        gradients(lambda x, power, noise: marginal_likelihood_terms(power_gram(x, power), noise, Y)), gradients(naive)
    )


def test_a_sum_adds_kernels_of_different_spaces():
    parts = [Gaussian(0.5, metric=Projection(2)), PowerExponential(0.2), Linear(metric=ColumnMetric())]
    total = Sum(parts, [2.0, 0.5, 1.0]).initialize(X)
    torch.testing.assert_close(total(X[:5], X), 2 * parts[0](X[:5], X) + 0.5 * parts[1](X[:5], X) + parts[2](X[:5], X))
    columns = total.linear_columns(total.transform(X))
    torch.testing.assert_close(columns @ columns.T, parts[2](X, X))


def test_distance_over_ramps_follows_rank():
    x = torch.randn(2000, 1, generator=GENERATOR).mul(3).exp().sort(0).values
    metric = ColumnMetric()
    metric.create(Examples.of(x))
    ramps = metric(x)[:, 1:-1]
    distances = (ramps[[500, 1000, 1999]] - ramps[0]).square().sum(1)
    assert (distances / distances[-1]).tolist() == pytest.approx([0.25, 0.5, 1], abs=0.05)


def test_a_column_that_is_mostly_zero_still_gets_ramps():
    values, counts = np.arange(101.0), np.r_[1900, np.ones(100, int)]
    assert len(quantile_ramps(values, counts, 16)) >= 3


def test_steps_are_found_where_the_target_jumps_and_not_in_noise():
    values, counts = np.arange(400.0), np.ones(400, int)
    noise = np.random.default_rng(0).normal(size=(400, 1))
    stepped = 0.3 * noise + 2 * (values > 136)[:, None]
    assert [ramp[:2] for ramp in step_ramps(values, counts, stepped - stepped.mean(), 8)] == [(136, 137)]
    assert step_ramps(values, counts, noise, 8) == []
