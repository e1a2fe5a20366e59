"""What the default for tables promises."""

from dataclasses import replace

import pytest
import torch
from sklearn.metrics import r2_score

from nystrom import Examples
from nystrom.features import Nystrom
from nystrom.heads import EnsembleHead, GaussianProcessHead, LinearHead, PartitionedHead, Prototypes, RobustHead
from nystrom.heads.packed_rows import PackedRows
from nystrom.inference import fold
from nystrom.kernels import ColumnMetric, Linear, PowerExponential, Sum
from nystrom.solvers import MetricLearning, Ridge
from tests.samples import accuracy, overlapping, rings, small_head


def draw(n, d, seed=0):
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed))


def process(steps=25, loss="likelihood", **options):
    kernel = Sum([PowerExponential(1.0, exponent=1.6, metric=ColumnMetric(ramps=0)), Linear(metric=ColumnMetric())])
    return GaussianProcessHead(kernel, MetricLearning(loss, steps, 128, 0.25), **options)


def r2(head, x, truth):
    return r2_score(truth, head.eval()(x).detach())


def wave(x):
    return (2 * x[:, 0]).sin() * x[:, 1]


@pytest.mark.parametrize("loss", ["likelihood", "leave_one_out"])
def test_the_metric_finds_the_columns_that_matter(loss):
    x, new = draw(600, 12), draw(300, 12, 1)
    assert r2(process(40, loss).initialize(x, wave(x)), new, wave(new)) > 0.85
    assert r2(LinearHead(Nystrom(), Ridge()).initialize(x, wave(x)), new, wave(new)) < 0.3


def test_a_wide_table_does_not_overfit_the_metric():
    x, new, labels = draw(60, 2000), draw(200, 2000, 1), torch.arange(60) % 2
    head = small_head("head/table").initialize(x, labels).eval()
    assert head(new).softmax(1).amax(1).mean() < 0.65


@pytest.mark.parametrize("rounds", [0, 2])
def test_leaves_do_as_well_as_one_solve_and_trace(rounds):
    (x, labels), unseen = rings(900), rings(600, seed=1)
    whole = process(10, logistic_rounds=rounds).initialize(x, labels)
    leaves = process(10, logistic_rounds=rounds, max_exact_rows=200, leaf_rows=200).initialize(x, labels).eval()
    assert leaves.expansion.members.shape == (10, 200)
    assert accuracy(leaves, *unseen) > accuracy(whole, *unseen) - 0.02 > 0.88
    program = torch.export.export(fold(leaves), (x[:3].clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(x[:50]), leaves(x[:50]), atol=0.02, rtol=0.01)


def test_one_wild_target_does_no_harm():
    x, new = draw(300, 2), draw(200, 2, 1)
    targets = wave(x).index_fill(0, torch.tensor([7]), 1e12)
    assert r2(RobustHead(process()).initialize(x, targets), new, wave(new)) > 0.9


def test_roots_of_skewed_targets_keep_the_mean():
    x, new = draw(500, 1), draw(2000, 1, 1).clamp(-2, 2)
    head = process(square_root=True).initialize(x, (2 + x + 0.5 * draw(500, 1, 2)).relu() ** 4)
    truth = (2 + new + 0.5 * draw(2000, 1, 3)).relu() ** 4
    assert head.squared.all()
    assert float(head(new).detach().mean()) == pytest.approx(float(truth.mean()), rel=0.1)


def test_a_trend_goes_on_beyond_the_data():
    x = torch.rand(200, 2, generator=torch.Generator().manual_seed(0))
    head = RobustHead(process(10)).initialize(x, 100 + 30 * x[:, 0]).eval()
    far = torch.tensor([[3.0, 0.5], [-2.0, 0.5]])
    for model in (head, fold(head)):
        assert model(far)[:, 0].tolist() == pytest.approx([190, 40], abs=2)


def test_copies_do_not_make_noise_look_learnable():
    x, labels = draw(100, 3).repeat(4, 1), (torch.arange(100) % 2).repeat(4)
    head = RobustHead(process(15, "leave_one_out")).initialize(x, labels).eval()
    assert head(draw(300, 3, 1)).softmax(1).amax(1).mean() < 0.65


def test_a_weight_of_two_is_a_repeated_row():
    x, labels = overlapping(60)
    weighted = replace(Examples.of(x, labels), weights=1.0 + (torch.arange(60) < 20))
    repeated = Examples.of(torch.cat([x, x[:20]]), torch.cat([labels, labels[:20]]))
    first, second = (RobustHead(process(3)).initialize(data).eval()(x) for data in (weighted, repeated))
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)


def test_rows_of_one_group_do_not_vouch_for_each_other():
    groups = torch.arange(600) // 6
    x, labels = draw(100, 3)[groups] + 0.01 * draw(600, 3, 1), (draw(100, 1, 2)[groups, 0] > 0).long()
    data = replace(Examples.of(x, labels), groups=groups)
    data = replace(data.select(groups < 70), validation=data.select(groups >= 70))
    head = RobustHead(process(15, "leave_one_out")).initialize(data).eval()
    assert head(draw(300, 3, 3)).softmax(1).amax(1).mean() < 0.7


def test_indicator_rows_are_packed_without_loss():
    x = torch.cat([torch.eye(200)[torch.arange(500) % 200] - 0.005, draw(500, 2)], 1)
    rows = PackedRows()
    rows.create(Examples.of(x))
    assert rows.values.shape == (500, 3)
    assert torch.equal(rows(torch.arange(500)), x)


def test_an_ensemble_is_the_weighted_mean_of_probabilities():
    x, labels = overlapping()
    head = EnsembleHead([Prototypes(), LinearHead(Nystrom(), Ridge())], [3.0, 1.0]).initialize(x, labels).eval()
    first, second = (member(x).softmax(1) for member in head.members)
    torch.testing.assert_close(head(x).softmax(1), 0.75 * first + 0.25 * second)


def test_validation_rows_can_weigh_the_members():
    data = replace(Examples.of(*rings(300)), validation=Examples.of(*rings(300, seed=1)))
    head = EnsembleHead([Prototypes(), LinearHead(Nystrom(n_landmarks=40), Ridge())], "validation").initialize(data)
    assert head.shares[1] > 0.9


def test_learned_metrics_serve_landmarks_and_partitions():
    kernel = PowerExponential(metric=ColumnMetric())
    for expert in (LinearHead(Nystrom(kernel, 40), Ridge()), process(5)):
        assert accuracy(PartitionedHead(expert, 2).initialize(*rings(400)), *rings(500, seed=1)) > 0.85
