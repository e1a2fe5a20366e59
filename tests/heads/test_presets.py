"""The parts of the presets for tables, against naive formulas and on tables whose structure is known."""

import copy
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score

from nystrom import Examples
from nystrom.core.clock import time_limit
from nystrom.core.inputs import INDEX_SCALE
from nystrom.features import Nystrom
from nystrom.heads import BoostedTreesHead, GrowingHead, LinearHead, RobustHead, TableHead, growing, trees
from nystrom.heads.effects import RandomEffects, _Backfitting
from nystrom.inference import Predictor, fold
from nystrom.kernels import Gaussian
from nystrom.landmarks import ResidualCholesky, Uniform
from nystrom.landmarks.residual import NestedRidge
from nystrom.solvers import Ridge, table_learning


def draw(n, d, seed=0):
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed))


def wave(x):
    return (2 * x[:, 0]).sin() * x[:, 1]


def r2(head, x, truth):
    return r2_score(truth, head.eval()(x).detach())


def quick(**options):
    return GrowingHead(**{"steps": 25, "batch_size": 96, "anchors": 2} | options)


def gaussian(x, z):
    return (-0.5 * torch.cdist(x, z).square()).exp()


def test_nested_blocks_equal_one_ridge_fit_and_its_leave_one_out():
    x, precisions = draw(60, 3).double(), 1 + draw(60, 1, 1).abs().double()[:, 0]
    y = wave(x)[:, None]
    ridge = NestedRidge(replace(Examples.of(x, y), weights=precisions), gaussian, x.new_ones(60), lambda x: (x, x))
    assert [ridge.grow(count, torch.ones(60)) for count in (5, 7)] == [5, 7]
    linear, duals, means = ridge.solve(60)

    landmarks = x[ridge.pivots]
    values = gaussian(x, landmarks)
    kernel = values @ torch.linalg.solve(gaussian(landmarks, landmarks), values.T)
    noise = (1 + ((1 - kernel.diagonal()) * precisions).mean()) / precisions
    system = kernel + x @ x.T + noise.diag()
    fitted = (kernel + x @ x.T) @ torch.linalg.solve(system, y)
    torch.testing.assert_close(x @ linear + values @ duals, fitted, atol=1e-4, rtol=0)
    for row in (0, 31):
        others = torch.arange(60) != row
        left_out = system[row, others] @ torch.linalg.solve(system[others][:, others], y[others])
        torch.testing.assert_close(means[row], left_out, atol=1e-4, rtol=0)


def test_residual_landmarks_go_where_the_target_is_hard():
    x, new = (4 * torch.rand(n, 2, generator=torch.Generator().manual_seed(n)) for n in (1500, 1000))

    def corner(x):
        return (8 * x[:, 0]).sin() * (8 * x[:, 1]).sin() * (x < 1.5).all(1)

    def score(landmarks):
        features = Nystrom(Gaussian(10.0), n_landmarks=64, landmarks=landmarks)
        return r2(LinearHead(features, Ridge()).initialize(x, corner(x)), new, corner(new))

    assert score(ResidualCholesky(block=16)) > max(0.8, score(Uniform()) + 0.2)


def test_noise_gets_few_landmarks_and_fine_structure_many():
    x, new = draw(3000, 3), draw(500, 3, 1)
    noisy = quick().initialize(x, x[:, 0] + draw(3000, 1, 2)[:, 0])
    clean = quick().initialize(x, wave(x))
    assert noisy.chosen_settings()["landmarks"] == 0
    assert clean.chosen_settings()["landmarks"] >= 128
    assert r2(noisy, new, new[:, 0]) > 0.97
    assert r2(clean, new, wave(new)) > 0.95


def test_steps_end_early_where_they_gain_nothing(monkeypatch):
    steps, direction = [], table_learning._Adam.direction
    monkeypatch.setattr(table_learning._Adam, "direction", lambda *given: steps.append(1) or direction(*given))
    quick(steps=400, batch_size=64).initialize(draw(1500, 2), draw(1500, 1, 1))
    assert 0 < len(steps) < 200


def test_rows_beyond_the_sample_count_in_the_solve(monkeypatch):
    monkeypatch.setattr(growing, "GROWTH_ROWS", 300)
    x, new = draw(4000, 8), draw(500, 8, 1)
    head = quick(max_landmarks=0, all_rows=False).initialize(x, x[:, 0] + 3 * draw(4000, 1, 2)[:, 0])
    assert r2(head, new, new[:, 0]) > 0.9


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_stored_trees_give_lightgbms_outputs(classes, monkeypatch):
    models, boost = [], trees._Booster._boost
    monkeypatch.setattr(trees._Booster, "_boost", lambda *given: models.append(boost(*given)) or models[-1])
    x, new = draw(400, 3), draw(100, 3, 1)
    head = BoostedTreesHead(rounds=10, folds=2).initialize(x, x[:, :classes].argmax(1) if classes else wave(x))
    assert all(isinstance(model, lightgbm.Booster) for model, _ in models)
    wanted = np.mean([model.predict(new.numpy(), num_iteration=rounds, raw_score=True) for model, rounds in models], 0)
    scores = head.scores(new).detach()
    np.testing.assert_allclose(scores.diff() if classes == 2 else scores, wanted.reshape(100, -1), atol=1e-5)


def test_the_blend_leans_on_the_member_that_suits_the_table():
    x = draw(1500, 4)
    shares = {}
    for name, y in {"smooth": wave(x), "steps": ((x[:, :3] > 0.3).sum(1) % 2).float()}.items():
        head = TableHead([BoostedTreesHead(60, learning_rate=0.3), quick(all_rows=False)]).initialize(x, y)
        shares[name] = float(head.shares[0])
    assert shares["smooth"] < 0.2 < 0.5 < shares["steps"]


def coded(n, levels, seed=0):
    """A number and two columns of indices, each of whose levels has an effect."""
    generator = torch.Generator().manual_seed(seed)
    codes, effects = torch.randint(levels, (n, 2), generator=generator), draw(levels, 2, 99)
    x = torch.cat([draw(n, 1, seed), codes * INDEX_SCALE], 1)
    truth = x[:, 0] + effects[codes[:, 0], 0] + 0.5 * effects[codes[:, 1], 1]
    data = Examples.of(x, truth + 0.5 * torch.randn(n, generator=generator))
    return replace(data, index_features=torch.tensor([False, True, True])), truth


def test_backfitting_solves_the_penalised_least_squares():
    random = np.random.default_rng(0)
    codes, targets, weights = list(random.integers(8, size=(2, 200))), random.normal(size=(200, 1)), random.random(200)
    model = _Backfitting(codes, targets, weights)
    model.penalties = np.array([2.0, 5.0])
    design = np.hstack([np.eye(8)[each] for each in codes])
    system = design.T @ (design * weights[:, None]) + np.diag(model.penalties.repeat(8))
    found = np.concatenate([table[:, 0] for table in model.tables(np.ones(200, bool), 100)])
    np.testing.assert_allclose(found, np.linalg.solve(system, design.T @ (targets[:, 0] * weights)), atol=1e-8)


def test_a_rows_own_target_does_not_reach_its_effect():
    x = torch.cat([draw(2000, 1), (torch.arange(2000)[:, None] // 2) * INDEX_SCALE], 1)
    data = replace(Examples.of(x, draw(2000, 1, 1)), index_features=torch.tensor([False, True]))
    effects = RandomEffects()
    crossed = effects.cross_fit(data)

    def correlation(features):
        return float(torch.corrcoef(torch.stack([features[:, 1], data.targets[:, 0]]))[0, 1])

    assert abs(correlation(crossed.read(crossed.rows))) < 0.1 < 0.5 < correlation(effects(x))


@pytest.fixture(scope="module")
def with_everything():
    """A head with effects, trees and leaves, and new rows, of which some are far out or of unseen levels."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("EXACT_ROWS", 500), ("LEAF_ROWS", 300), ("FIRST_LANDMARKS", 8)):
            patch.setattr(growing, name, value)
        data = coded(3000, 100)[0]
        data = data.with_targets(lambda y: y + 3 * (6 * data.source[:, :1]).sin())
        members = [BoostedTreesHead(40, learning_rate=0.3), quick(max_landmarks=8, tolerance=0.0)]
        patch.setattr("nystrom.heads.table._blend", lambda judged: dict.fromkeys(judged, 0.5))
        patch.setattr(GrowingHead, "_gain", lambda *_: 1.0)
        head = RobustHead(TableHead(members)).initialize(data).eval()
    assert len(head.head.members[1].centres) > 1
    new = coded(2500, 100, seed=1)[0].source
    new[:5, 0], new[5:10, 1] = 9.0, 500 * INDEX_SCALE
    return head, new


def test_effects_learn_many_levels_and_give_unseen_ones_none():
    (data, _), (new, truth) = coded(5000, 300), coded(1000, 300, seed=1)
    head = TableHead([quick()]).initialize(data)
    assert r2(head, new.source, truth) > 0.95
    unseen = head.effects(torch.tensor([[0.0, 700 * INDEX_SCALE, 800 * INDEX_SCALE]]))[0, 1:]
    torch.testing.assert_close(unseen, -head.effects.shift * head.effects.scale)


def test_the_fused_pass_is_the_head(with_everything):
    head, new = with_everything
    predictor = Predictor(head).compile()
    assert predictor._fused.table is not None
    wanted = copy.deepcopy(head).double()(new.double()).detach().numpy()
    for count in (1, 20, len(new)):
        np.testing.assert_allclose(predictor.scores(new[:count].numpy()), wanted[:count], atol=0.01)


def test_effects_and_leaves_trace(with_everything):
    head, new = with_everything
    program = torch.export.export(fold(head), (new[:3].clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(new[:40]), head(new[:40]), atol=0.01, rtol=0)


def test_when_time_is_up_every_stage_still_gives_a_model():
    (data, _), (new, truth) = coded(3000, 50), coded(500, 50, seed=1)
    with time_limit(-1):
        head = TableHead([BoostedTreesHead(), quick(steps=10_000), quick()]).initialize(data)
    assert head.used == [1]
    assert head.members[1].chosen_settings()["landmarks"] == 0
    assert r2(head, new.source, truth) > 0.9


def test_members_side_by_side_give_the_model_of_one_thread():
    x, before, outputs = draw(300, 3), torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        head = TableHead([BoostedTreesHead(20), quick(steps=5)], [quick(steps=5)])
        outputs.append(head.initialize(x, wave(x))(x))
    torch.set_num_threads(before)
    torch.testing.assert_close(*outputs)
