import math

import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.kernels import ArcCosine, Chi2, Gaussian, Laplacian, Linear, Polynomial
from tests import naive

FORMULAS = {
    "linear": (Linear, lambda a, b: float(a @ b)),
    "polynomial": (lambda: Polynomial(0.3), lambda a, b: float(0.3 * a @ b + 1) ** 3),
    "gaussian": (lambda: Gaussian(0.3), lambda a, b: math.exp(-0.3 * (a - b).square().sum())),
    "laplacian": (lambda: Laplacian(0.3), lambda a, b: math.exp(-0.3 * (a - b).abs().sum())),
    "arc_cosine": (ArcCosine, naive.arc_cosine),
    "chi2": (lambda: Chi2(0.3), lambda a, b: math.exp(-0.3 * naive.chi2(a, b))),
    "additive": (lambda: Chi2(form="additive"), naive.additive_chi2),
    "negative": (lambda: Chi2(form="negative"), lambda a, b: -naive.chi2(a, b)),
}
every_kernel = pytest.mark.parametrize(("make", "formula"), FORMULAS.values(), ids=FORMULAS)


def rows(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) + 0.05


@every_kernel
def test_equals_its_formula_in_every_batch(make, formula):
    x, z = rows(2, 5, 4), rows(2, 3, 4, seed=1)
    expected = torch.stack([naive.pairwise(formula)(a, b) for a, b in zip(x, z, strict=True)])
    torch.testing.assert_close(make()(x, z), expected, rtol=1e-6, atol=1e-6)


@every_kernel
def test_gradcheck(make, formula):
    assert torch.autograd.gradcheck(make(), (rows(4, 3).requires_grad_(), rows(3, 3, seed=1).requires_grad_()))


@every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_landmark_and_a_zero_row_in_the_batch(make, formula, dtype):
    z = torch.cat([rows(3, 4), torch.zeros(1, 4)]).to(dtype).requires_grad_()
    x = z.detach().clone().requires_grad_()
    values = make()(x, z)
    values.sum().backward()
    torch.testing.assert_close(values, naive.pairwise(formula)(x.detach(), z.detach()).float(), rtol=1e-4, atol=1e-5)
    assert x.grad.isfinite().all()
    assert z.grad.isfinite().all()


def test_gaussian_is_exact_far_from_the_origin():
    x = (rows(8, 5) + 10_000).float()
    torch.testing.assert_close(Gaussian(1.0)(x, x), naive.gaussian(1.0)(x, x).float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("kernel", "distance"),
    [
        (Gaussian(), lambda a, b: float((a - b).square().sum())),
        (Gaussian(spread="distance"), lambda a, b: float((a - b).norm())),
        (Gaussian(scale=2.0), lambda a, b: float((a - b).square().sum()) / 2),
        (Laplacian(), lambda a, b: float((a - b).abs().sum())),
        (Chi2(), naive.chi2),
    ],
)
def test_bandwidth_is_one_over_the_mean_distance(kernel, distance):
    x = rows(12, 4)
    mean = naive.pairwise(distance)(x, x).sum() / (12 * 11)
    assert float(kernel.initialize(x).gamma) == pytest.approx(1 / float(mean), rel=1e-5)


def test_normalisation_centres_except_for_chi2():
    x = rows(9, 4)
    unit, centred = torch.nn.functional.normalize(x), torch.nn.functional.normalize(x - x.mean(0))
    torch.testing.assert_close(Linear(normalize=True).initialize(x)(x, x), centred @ centred.T)
    torch.testing.assert_close(Chi2(0.5, normalize=True).initialize(x)(x, x), Chi2(0.5)(unit, unit))


def test_only_a_learned_bandwidth_is_a_parameter():
    x = rows(5, 3)
    kernel = Gaussian(learn_gamma=True).initialize(x)
    kernel(x, x).sum().backward()
    assert kernel.log_gamma.grad < 0
    assert not list(Gaussian().parameters())


@pytest.mark.parametrize("gamma", [-1.0, 0.0, math.nan, math.inf])
def test_a_bad_bandwidth_is_refused(gamma):
    with pytest.raises(InputError, match="gamma"):
        Gaussian(gamma)
