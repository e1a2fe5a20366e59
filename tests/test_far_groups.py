"""Groups of rows that lie thousands of bandwidths apart, where ``‖x‖² - 2 x·z + ‖z‖²`` is all rounding error."""

import copy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.kernel_approximation import Nystroem

from nystrom.backbones import Identity
from nystrom.data import Schema
from nystrom.estimators import NystromFeatures, NystromRegressor
from nystrom.features import FastNystrom, Nystrom, PseudoLandmarks
from nystrom.few_labels.graph import nearest_neighbors
from nystrom.heads import LinearHead, PartitionedHead
from nystrom.inference import Predictor, export
from nystrom.kernels import Gaussian, PowerExponential
from nystrom.landmarks.clustering import centroids
from nystrom.model.network import Network, restore_network
from nystrom.ops import distances
from nystrom.solvers import Ridge


def groups(gap=5000.0, width=3, dtype=torch.float32):
    """Return rows of which every third is ``gap`` away from the others, and a smooth target."""
    near = torch.rand(150, width, dtype=dtype, generator=torch.Generator().manual_seed(0)) * 3 / width**0.5
    x = near.clone()
    x[::3, 0] += gap
    return x, near[:, 1:2].sin()


def gaussian(x, z):
    return (-(x.double()[:, None] - z.double()).square().sum(-1)).exp()


HEADS = {
    "nystrom": lambda: LinearHead(Nystrom(Gaussian(1.0), 43), Ridge(0.01)),
    "partitions": lambda: PartitionedHead(LinearHead(Nystrom(Gaussian(1.0), 43), Ridge(0.01)), 3),
    "fast": lambda: LinearHead(FastNystrom(Gaussian(1.0), 40, rows=2, seeding="random"), Ridge(0.01)),
    "pseudo": lambda: LinearHead(PseudoLandmarks(Gaussian(1.0), 40, 8), Ridge(0.01)),
}


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize(
    ("dtype", "gap", "tolerance"),
    [(torch.float32, gap, 1e-4) for gap in (20, 100, 1e4, 1e9)] + [(torch.float64, 1e9, 1e-9)],
)
def test_kernel_values_equal_the_formula(dtype, gap, tolerance, width):
    x, _ = groups(gap, width, dtype)
    torch.testing.assert_close(Gaussian(1.0)(x, x[:50]).double(), gaussian(x, x[:50]), atol=tolerance, rtol=0)


def test_gradients_equal_the_formula():
    x = groups()[0].requires_grad_()
    found, wanted = (torch.autograd.grad(kernel(x, x[:20]).sum(), x) for kernel in (Gaussian(1.0), gaussian))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_rows_that_are_mostly_zero(monkeypatch):
    monkeypatch.setattr(distances, "_LARGE", 0)
    x = torch.nn.functional.pad(groups()[0], (0, 30))
    assert distances._skips_zeros(x, x)
    torch.testing.assert_close(Gaussian(1.0)(x, x).double(), gaussian(x, x), atol=1e-5, rtol=0)


def test_ordinary_rows_keep_the_matrix_product(monkeypatch):
    monkeypatch.setattr(distances, "exact_squared_distances", None)
    x = 1000 + torch.randn(300, 20, generator=torch.Generator().manual_seed(0))
    head = LinearHead(Nystrom(Gaussian(scale=16.0), 50), Ridge()).initialize(x, x[:, :1]).eval()
    assert Predictor(head).compile()._fused.whole.plan.exact is None
    assert not head.features.kernel._traces_exactly


@pytest.mark.parametrize("name", HEADS)
def test_float32_fits_and_predicts_as_float64_does(name):
    x, y = groups()
    head = HEADS[name]().initialize(x, y).eval()
    predictor = Predictor(head).compile()
    assert predictor._fused.whole.plan.exact.any()
    with torch.no_grad():
        found, wanted = head(x), head.double()(x.double()).float()
    assert (wanted - y).square().mean() < 0.15 * y.var()
    torch.testing.assert_close(found, wanted, atol=3e-3, rtol=0)
    np.testing.assert_allclose(predictor.scores(x.numpy()), wanted, atol=3e-3)


@pytest.mark.parametrize(("name", "suffix"), [("nystrom", "onnx"), ("fast", "pt2"), ("pseudo", "pt2")])
def test_a_restored_model_exports_its_exact_distances(name, suffix, tmp_path):
    x, y = groups()
    network = Network(Identity(), HEADS[name]().initialize(x, y), Schema("features", "regression", [], (3,)))
    state = {f"network.{key}": value for key, value in network.state_dict().items()}
    path = export(restore_network({"nystrom": network.description(), "state_dict": state}), tmp_path / f"m.{suffix}")
    if suffix == "onnx":
        found = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"input": x.numpy()})[0]
    else:
        found = torch.export.load(path).module()(x)
    np.testing.assert_allclose(found, network.double()(x.double()).detach(), atol=3e-3)


@pytest.mark.parametrize("landmarks", ["uniform", "kmeans", "rpcholesky"])
def test_the_regressor(landmarks):
    x, y = (tensor.numpy() for tensor in groups(1e5))
    assert NystromRegressor(60, gamma=1.0, landmarks=landmarks, random_state=0).fit(x, y).score(x, y) > 0.95


@pytest.mark.parametrize("count", [50, 569])
def test_features_of_unscaled_columns_match_scikit_learn(count):
    x = load_breast_cancer().data.astype(np.float32)
    ours, theirs = (kind(n_components=count, random_state=0).fit_transform(x) for kind in (NystromFeatures, Nystroem))
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_k_means_finds_the_clusters_within_each_group():
    centres = torch.tensor([0.0, 1, 2, 20_000, 20_001, 20_002])[:, None]
    points = centres.repeat(20, 1) + 0.02 * torch.randn(120, 1, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(centroids(points, 6, seed=0).sort(0).values, centres, atol=0.05, rtol=0)


def test_neighbours_are_the_nearest_rows():
    x, _ = groups()
    wanted = gaussian(x, x).fill_diagonal_(0).topk(5)
    found, neighbors = nearest_neighbors(x, 5)
    assert torch.equal(neighbors[::3], wanted.indices[::3])
    torch.testing.assert_close(found.double(), -wanted.values.log(), atol=1e-4, rtol=0)


def test_a_power_kernel_is_accurate_before_and_after_compiling():
    x, y = groups()
    head, new = LinearHead(Nystrom(PowerExponential(1.0), 43), Ridge(0.01)).initialize(x, y), x + 0.1
    wanted = copy.deepcopy(head).double()(new.double()).detach()
    for predictor in (Predictor(head), Predictor(head).compile()):
        np.testing.assert_allclose(predictor.scores(new.numpy()), wanted, atol=5e-3)
