import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.features import (
    Concat,
    Dense,
    Fastfood,
    FastNystrom,
    Nystrom,
    PseudoLandmarks,
    RandomFourier,
    Sequential,
    approximation_error,
)
from nystrom.kernels import ArcCosine, Chi2, Gaussian, Laplacian, Polynomial
from nystrom.landmarks import Given, RPCholesky
from tests import naive
from tests.samples import blobs

X = blobs(60)[0].double()


@pytest.mark.parametrize("kernel", [Gaussian, Laplacian, Chi2, Polynomial, ArcCosine])
@pytest.mark.parametrize("whitening", ["symmetric", "cholesky"])
def test_nystrom_is_exact_on_its_landmarks(kernel, whitening):
    layer = Nystrom(kernel(), 10, whitening=whitening).initialize(X)
    torch.testing.assert_close(layer(X) @ layer(layer.points).T, layer.kernel(X, layer.points), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("kernel", [Gaussian, Polynomial])
@pytest.mark.parametrize("transform", ["haar", "hadamard"])
@pytest.mark.parametrize("rows", [None, 3])
def test_fast_nystrom_equals_nystrom_on_the_explicit_landmarks(kernel, transform, rows):
    fast = FastNystrom(kernel(0.1), 2, transform, rows, whitening="symmetric").initialize(X)
    plain = Nystrom(kernel(0.1), landmarks=Given(fast.explicit_landmarks() + fast.origin)).initialize(X)
    assert fast.width == 2 * (rows or 8)
    torch.testing.assert_close(fast.columns(X), plain.columns(X))
    torch.testing.assert_close(fast(X) @ fast(X).T, plain(X) @ plain(X).T, atol=1e-4, rtol=1e-4)


def test_structure_and_pseudo_landmarks_add_to_the_real_ones():
    def error(layer):
        return approximation_error(layer.initialize(X), Gaussian(0.1), X)

    assert error(FastNystrom(Gaussian(0.1), 2, seeding="kmeans")) < error(FastNystrom(Gaussian(0.1), 2, rows=1))
    real = error(Nystrom(Gaussian(0.1), 4))
    assert error(PseudoLandmarks(Gaussian(0.1), 4, 10)) < real
    assert error(PseudoLandmarks(Gaussian(0.1), 4, 10, "triangle")) < real


@pytest.mark.parametrize("make", [lambda k, q: RandomFourier(k, q), lambda k, q: Fastfood(k, q // 8)])
@pytest.mark.parametrize("kernel", [Gaussian(0.1), ArcCosine()])
def test_random_features_converge_to_their_kernel(make, kernel):
    few, many = (approximation_error(make(kernel, count).initialize(X), kernel, X) for count in (64, 16_384))
    assert many < min(0.03, few / 3)


def test_approximation_error_equals_the_full_formula():
    layer, exact = Nystrom(Gaussian(0.2), 5).initialize(X), naive.gaussian(0.2)(X, X)
    expected = float((exact - layer(X) @ layer(X).T).norm() / exact.norm())
    assert approximation_error(layer, layer.kernel, X, block=7) == pytest.approx(expected)


def test_per_channel_is_one_layer_for_each_channel():
    maps = X.reshape(60, 3, 1, 2)
    layer = Nystrom(Gaussian(0.5), 4, per_channel=True).initialize(maps)
    for channel, features in enumerate(layer(maps).split(4, 1)):
        alone = Nystrom(Gaussian(0.5), landmarks=Given(layer.points[:, channel])).initialize(maps[:, channel])
        torch.testing.assert_close(features, alone(maps[:, channel]))


MAPS = {
    "fixed W, learned landmarks": lambda: Nystrom(Gaussian(learn_gamma=True), 4, learn_landmarks=True),
    "shared W": lambda: Nystrom(Laplacian(), 3, adaptive=True, per_channel=True, share_mixing=True),
    "indefinite": lambda: Nystrom(Chi2(form="negative"), 4, adaptive=True),
    "fast": lambda: FastNystrom(Gaussian(1.0), 1, "hadamard", 4, adaptive=True),
    "fried": lambda: Fastfood(stacks=2, adaptive=True),
    "pseudo": lambda: PseudoLandmarks(None, 3, 2),
    "concat": lambda: Concat([Nystrom(None, 3), RandomFourier(None, 2)]),
    "sequential": lambda: Sequential([Dense([5]), Nystrom(None, 3)]),
}


@pytest.mark.parametrize("make", MAPS.values(), ids=MAPS)
def test_gradcheck_in_inputs_and_parameters(make):
    layer = make().initialize(X)
    names, values = [name for name, _ in layer.named_parameters()], [p.detach().clone() for p in layer.parameters()]

    def run(x, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    assert torch.autograd.gradcheck(run, [tensor.requires_grad_() for tensor in (X[:2] + 0.013, *values)], atol=1e-4)


@pytest.mark.parametrize("make", MAPS.values(), ids=MAPS)
def test_pull_back_and_penalty_describe_the_same_w(make):
    layer = make().initialize(X).eval()
    identity = torch.eye(layer.width).double()
    mixing, penalty = layer.pull_back(identity), layer.penalty()
    torch.testing.assert_close(layer.columns(X) @ mixing, layer(X))
    torch.testing.assert_close(
        mixing.T @ (identity if penalty is None else penalty) @ mixing, identity, atol=1e-5, rtol=0
    )


def test_a_fixed_w_follows_a_trained_bandwidth_even_from_the_identity():
    layer = Nystrom(Gaussian(1e4, learn_gamma=True), 5).initialize(X)
    layer(X).sum().backward()
    assert layer.kernel.log_gamma.grad.isfinite()
    layer.kernel.log_gamma.data.fill_(-2.0)
    features = layer.eval()(layer.points)
    torch.testing.assert_close(features @ features.T, layer.kernel(layer.points, layer.points))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FastNystrom(Chi2()), "dot products"),
        (lambda: Nystrom(Chi2(form="negative")), "adaptive"),
        (lambda: Nystrom(Chi2(form="negative"), adaptive=True, landmarks=RPCholesky()), "positive definite"),
        (lambda: Nystrom(whitening="random"), "adaptive"),
        (lambda: RandomFourier(Laplacian()), "cannot approximate"),
        (lambda: PseudoLandmarks(Chi2(), rule="triangle"), "Euclidean"),
        (lambda: Nystrom(n_landmarks=61).initialize(X), "only 60"),
        (lambda: Nystrom(n_landmarks=10**6).initialize(torch.zeros(10**6, 1)), "GiB"),
    ],
)
def test_senseless_settings_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
