import pickle

import numpy as np
import pytest
import torch

from nystrom.backbones import LeNet
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.slots import parts_of
from nystrom.features import Fastfood, FastNystrom, Nystrom, Plain, PseudoLandmarks, RandomFourier
from nystrom.heads import GaussianProcessHead, LinearHead, LocalDeepKernel, PartitionedHead
from nystrom.inference import Predictor
from nystrom.inference.fused import loop, plan
from nystrom.inference.predictor import FEW_CALLS
from nystrom.kernels import ArcCosine, Gaussian, Polynomial, PowerExponential, ScaledKernel
from nystrom.ops.cpu import runtime, transforms
from nystrom.solvers import Refinement, Ridge
from tests.samples import small_head


def solved(features):
    """The predictor must equal the head at any bandwidth, so none is searched for."""
    for kernel in parts_of(features, ScaledKernel) if features else ():
        kernel.scale = 1.0
    return LinearHead(features, Ridge(alpha=1.0))


FUSED = {
    "one landmark": lambda: solved(Nystrom(n_landmarks=1)),
    "a panel and a half": lambda: solved(Nystrom(n_landmarks=21)),
    "sparse": lambda: solved(Nystrom(n_landmarks=70)),
    "normalized": lambda: solved(Nystrom(Gaussian(normalize=True), 16)),
    "polynomial": lambda: solved(Nystrom(Polynomial(offset=0.5), 9)),
    "own bandwidths": lambda: LinearHead(
        Nystrom(n_landmarks=8, learn_landmarks=True, whitening="none"), refinement=Refinement(steps=5)
    ),
    "haar": lambda: solved(FastNystrom(seeds=2, rows=37, rounds=1)),
    "hadamard": lambda: solved(FastNystrom(Polynomial(degree=2), 1, "hadamard", rounds=1)),
    "few structured rows": lambda: solved(FastNystrom(seeds=3, rows=4, rounds=1)),
    "polyphase": lambda: solved(FastNystrom(seeds=9, transform="hadamard", rows=8, rounds=1)),
    "power": lambda: solved(Nystrom(PowerExponential(exponent=1.3), 20)),
    "pseudo": lambda: solved(PseudoLandmarks(max_landmarks=19, n_pseudo=40)),
    "waves": lambda: solved(RandomFourier(n_directions=21)),
    "relu": lambda: solved(RandomFourier(ArcCosine(normalize=True), 21)),
    "fastfood": lambda: solved(Fastfood(stacks=2)),
    "linear": lambda: solved(Plain(normalize=True)),
    "ldkl": lambda: LocalDeepKernel(3, 0.7, Refinement(steps=5)),
    "partitioned": lambda: PartitionedHead(solved(Nystrom(Gaussian(scale=1), max_landmarks=50)), 7),
    "partitioned haar": lambda: PartitionedHead(solved(FastNystrom(Gaussian(scale=1), 1, rounds=1)), 3),
}


def examples(width, classes=3, dtype=torch.float32):
    x = (torch.randn(203, width, dtype=dtype, generator=torch.Generator().manual_seed(0)) - 1).relu()
    return x, x[:, :classes].argmax(1)


def assert_close(found, wanted, tolerance=1e-4):
    wanted = wanted.detach().numpy()
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max(), rtol=0)


@pytest.mark.parametrize(
    ("name", "width", "dtype", "tolerance"),
    [(name, 67, torch.float32, 1e-4) for name in FUSED]
    + [(name, 6, torch.float32, 1e-4) for name in ("fastfood", "linear", "ldkl")]
    + [(name, 72, torch.float64, 1e-11) for name in ("normalized", "polynomial", "power", "waves", "partitioned")],
)
def test_fused_scores_equal_the_head(name, width, dtype, tolerance):
    x, y = examples(width, dtype=dtype)
    head = FUSED[name]().initialize(x, y).eval()
    predictor = Predictor(head).compile()
    leaves = predictor._fused.whole.plan.leaves
    assert (name != "sparse" or leaves.sparse) and (name != "polyphase" or leaves.phases == 8)
    for rows in (x, x[:1], x[:6]):
        assert_close(predictor.scores(rows.numpy()), head(rows), tolerance)
    assert predictor.scores(x[:0].numpy()).shape == (0, 3)


def test_every_shipped_head(network, table):
    predictor, x = pickle.loads(pickle.dumps(Predictor.of_network(network))), table[0]
    for _ in ("plain torch", "fused"):
        assert_close(predictor.scores(x.numpy()), network(x), 5e-3)
        assert np.array_equal(predictor.labels(x.numpy()), predictor.scores(x.numpy()).argmax(1))
        predictor.compile()


@pytest.mark.parametrize("name", ["table", "leaves", "table_compact", "projected"])
@pytest.mark.parametrize("categories", [3, 40])
def test_learned_metrics_are_fused(name, categories):
    x, y = examples(4)
    codes = torch.nn.functional.one_hot(torch.arange(len(x)) % categories)
    x = torch.cat([x, codes], 1)
    head = small_head(f"head/{name.replace('leaves', 'table')}")
    for part in parts_of(head, GaussianProcessHead) if name == "leaves" else ():
        part.max_exact_rows, part.leaf_rows = 100, 70
    predictor = Predictor(head.initialize(x, y if categories == 3 else x[:, :2].sin()).eval()).compile()
    assert predictor._fused.partly
    # Training rows lie on knots, and the others between and beyond them.
    rows = torch.cat([x, x * 1.3 - 0.1])
    assert_close(predictor.scores(rows.numpy()), head(rows), 2e-3)
    assert predictor.scores(x[:0].numpy()).shape == (0, len(head.output_scale))
    rows[0, 0] = torch.nan
    assert np.isnan(predictor.scores(rows.numpy())).any(1).nonzero()[0].tolist() == [0]


@pytest.mark.parametrize("name", ["pseudo", "ldkl", "linear"])
def test_labels_of_two_classes_come_from_their_margin(name):
    x, y = examples(16, classes=2)
    head = FUSED[name]().initialize(x, y).eval()
    assert_close(Predictor(head).compile()._fused.margins(x.numpy()), head(x).diff(), 1e-3)


def test_a_few_rows_wait_for_no_compiler(monkeypatch):
    x, y = examples(67)
    head = FUSED["haar"]().initialize(x, y).eval()
    wanted, predictor = head(x), Predictor(head)
    with monkeypatch.context() as patch:
        patch.setattr(transforms, "seeded_forward", None)
        for _ in range(FEW_CALLS):
            assert_close(predictor.scores(x.numpy()), wanted)
    assert predictor._fused is None
    predictor.scores(x.numpy())
    assert predictor._fused.whole


def test_blocks_threads_and_the_margin_of_two_classes(monkeypatch):
    x, y = examples(16, classes=2)
    head = FUSED["partitioned"]().initialize(x, y).eval()
    x = torch.cat([x + 0.01 * shift for shift in range(9)])
    monkeypatch.setattr(loop, "_BLOCK_NUMBERS", 1)
    monkeypatch.setattr(runtime, "_OPERATIONS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    predictor = Predictor(head).compile()
    assert_close(predictor.scores(x.numpy()), head(x))
    assert np.array_equal(predictor.labels(x.numpy()), head(x).argmax(1))


@pytest.mark.parametrize("name", ["a panel and a half", "partitioned"])
def test_features_near_ten_thousand(name):
    x, y = examples(16)
    head = FUSED[name]().initialize(x + 10_000, y).eval()
    assert_close(Predictor(head).compile().scores((x + 10_000).numpy()), head(x + 10_000))


@pytest.mark.parametrize("name", ["sparse", "normalized", "haar", "power", "waves", "ldkl", "partitioned haar"])
def test_nan_and_infinity_stay_in_their_rows(name):
    x, y = examples(67)
    predictor, rows = Predictor(FUSED[name]().initialize(x, y)).compile(), x.numpy()
    wanted = predictor.scores(rows)
    rows[0], rows[1, 3], rows[2, 5], rows[3], rows[4] = np.nan, np.nan, np.inf, -np.inf, 3e38
    found = predictor.scores(rows)
    assert np.isnan(found[:2]).all()
    np.testing.assert_array_equal(found[5:], wanted[5:])


@pytest.mark.parametrize("features", [Nystrom(n_landmarks=8), None])
def test_any_layout_and_dtype_of_input(features):
    x, y = examples(6)
    x = (4 * x).round()
    head = solved(features).initialize(x, y).eval()
    predictor, frozen = Predictor(head).compile(), x.numpy().copy()
    frozen.flags.writeable = False
    backwards = frozen[::-1].copy()[::-1]
    for rows in frozen, backwards, np.asfortranarray(frozen), frozen.astype(np.uint8), frozen.tolist():
        assert_close(predictor.scores(rows), head(x))


def test_large_products_go_to_blas(monkeypatch):
    x, y = examples(16)
    monkeypatch.setattr(plan, "_BLAS_NUMBERS", 1)
    head, x = solved(Nystrom(n_landmarks=8)).initialize(x, y).eval(), x.repeat(6, 1)
    predictor = Predictor(head).compile()
    assert [predictor._fused.whole.plan.beats_blas(rows) for rows in (1, len(x))] == [True, False]
    assert_close(predictor.scores(x.numpy()), head(x))


def test_the_wrong_width_is_refused():
    head = solved(Nystrom(n_landmarks=8)).initialize(*examples(6))
    for predictor in Predictor(head), Predictor(head).compile():
        with pytest.raises(InputError, match=r"takes \(n, 6\)"):
            predictor.scores(np.ones((3, 7)))


def test_a_network_with_a_backbone(fit):
    x, y = torch.rand(12, 1, 28, 28), torch.arange(12) % 3
    network = fit(solved(Nystrom(n_landmarks=4)), LeNet().initialize(ImageFormat(1, 28, 28)), x, y)
    assert_close(Predictor.of_network(network).scores(x.numpy()), network(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_head("head/projected"),
        lambda: small_head("head/ldkl"),
        lambda: small_head("head/table").head.members[0],
    ],
)
def test_heads_with_a_metric_or_a_tree_refuse_the_wrong_width(make):
    x, y = examples(6)
    with pytest.raises(InputError, match=r"takes \(n, 6\)"):
        Predictor(make().initialize(x, y)).scores(x[:, :1].numpy())
