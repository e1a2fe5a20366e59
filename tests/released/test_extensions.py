"""Users' subclasses, written against the first release, still fit and reload."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.inference import Predictor
from tests.released import extensions


def own(name, **arguments):
    return {"class_path": f"{extensions.__name__}.{name}", "init_args": arguments}


def ridge_on(features):
    solver = {"class_path": "nystrom.solvers.Ridge"}
    return {"class_path": "nystrom.heads.LinearHead", "init_args": {"features": features, "solver": solver}}


def nystrom_head(**arguments):
    return ridge_on({"class_path": "nystrom.features.Nystrom", "init_args": {"n_landmarks": 20, **arguments}})


def ring(x):
    """Classes that no linear model tells apart."""
    return np.where(np.hypot(x.a, x.b) < 0.8, "inside", "outside")


@pytest.fixture
def reloaded(cli):
    """Fits a model and loads it, and returns it with its scores and the targets of the validation rows."""

    def fit(config, target):
        table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 2)), columns=["a", "b"])
        table["target"] = target(table)
        Path("data").mkdir()
        table[:140].to_csv("data/train.csv", index=False)
        table[140:].to_csv("data/val.csv", index=False)
        Path("own.yaml").write_text(json.dumps({"model": {**config, "assess": False}, "trainer": {"max_epochs": 1}}))
        fitted = cli("fit", "--config", "own.yaml", "--data.path", "data", "--allow_import", extensions.__name__)
        model = nystrom.load(fitted["checkpoint"], allow_import=[extensions.__name__])
        x = model.preprocess(table[140:])
        scores = model(x).detach()
        torch.testing.assert_close(torch.from_numpy(Predictor.of_network(model).scores(x)), scores, atol=0.01, rtol=0)
        return model, scores.numpy(), table.target[140:].to_numpy()

    return fit


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (extensions.Squares, {"head": ridge_on(own("Squares"))}),
        (extensions.Cauchy, {"head": nystrom_head(kernel=own("Cauchy", width=4.0))}),
        (extensions.Waves, {"backbone": own("Waves"), "head": ridge_on({"class_path": "nystrom.features.Plain"})}),
    ],
    ids=["feature map", "kernel", "backbone"],
)
def test_a_nonlinear_part_learns_a_ring(kind, config, reloaded):
    model, scores, truth = reloaded(config, ring)
    assert any(isinstance(part, kind) for part in model.modules())
    assert np.mean(np.array(model.classes)[scores.argmax(1)] == truth) > 0.85


def test_landmarks_are_the_chosen_rows(reloaded):
    model, _, _ = reloaded({"head": nystrom_head(landmarks=own("FirstRows"))}, ring)
    state = model.state_dict()
    first = model.preprocess(pd.read_csv("data/train.csv")[:20])
    torch.testing.assert_close(state["head.features.points"], (first - state["input_shift"]) * state["input_scale"])


def test_a_head_classifies_with_its_own_loss_and_is_calibrated(reloaded):
    extensions.LeastSquares.calls.clear()
    head = own("LeastSquares", smoothing=0.2)
    model, scores, truth = reloaded({"head": head}, lambda x: np.where(x.a > x.b, "below", "above"))
    assert set(extensions.LeastSquares.calls) == {True}
    assert model.head.smoothing == 0.2
    assert np.mean(np.array(model.classes)[scores.argmax(1)] == truth) > 0.9
    # Least-squares scores lie near 0 and 1, which without a temperature gives a confidence near 0.7.
    assert torch.from_numpy(scores).softmax(1).amax(1).mean() > 0.85


def test_a_head_regresses_in_the_units_of_the_target(reloaded):
    extensions.LeastSquares.calls.clear()
    _, scores, truth = reloaded({"head": own("LeastSquares")}, lambda x: 100 + 30 * x.a - 10 * x.b)
    assert set(extensions.LeastSquares.calls) == {False}
    np.testing.assert_allclose(scores[:, 0], truth, atol=0.01)
