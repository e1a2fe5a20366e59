import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import nystrom
from nystrom.data import read_dataset
from nystrom.estimators import NystromRegressor, TableRegressor
from nystrom.examples import Examples
from nystrom.heads import LinearHead
from nystrom.inference import Predictor
from nystrom.solvers import Ridge
from nystrom.tasks import make_task
from nystrom.workflows.compare.peers import TREES, Peers
from nystrom.workflows.runner import FitRunner
from tests.data.checks import refused, said
from tests.samples import small_head

pytestmark = pytest.mark.usefixtures("operator_table")
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(count, seed=0, objective="poisson"):
    """Return rows whose target has the mean ``years · rate``, and that mean."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"town": random.choice(["a", "b"], count), "age": random.uniform(-1, 1, count)})
    rows["years"] = random.uniform(0.1, 3, count).round(2)
    mean = rows.years * np.exp(1 + rows.age + 0.5 * (rows.town == "a"))
    drawn = {
        "poisson": random.poisson(mean),
        "gamma": random.gamma(3, mean / 3),
        "tweedie": random.gamma(random.poisson(mean / 2), 2),
    }
    return rows.assign(y=drawn[objective]), mean


@pytest.fixture(scope="module")
def claims():
    return nystrom.fit(policies(900)[0], objective="poisson", exposure="years", preset="fast", val_fraction=0.25)


@pytest.mark.parametrize(("objective", "power"), POWERS.items())
def test_the_deviance_is_scikit_learns(objective, power):
    rows, mean = policies(50, objective=objective)
    outputs, targets = torch.tensor(np.log(mean.to_numpy()))[:, None], torch.tensor(rows[["y"]].to_numpy(float))
    found = make_task((), 1, None, objective).measure("deviance", outputs, targets)
    assert found == pytest.approx(mean_tweedie_deviance(rows.y, mean, power=power))


@pytest.mark.parametrize(("objective", "power"), POWERS.items())
def test_ridge_reaches_the_optimum_of_the_penalised_deviance(objective, power):
    rows = policies(300, objective=objective)[0]
    x, y = rows[["age", "years"]].to_numpy(), (rows.y / rows.y.mean()).to_numpy()
    data = Examples(torch.tensor(x), torch.arange(300), torch.tensor(y)[:, None], make_task((), 1, None, objective))
    head = LinearHead(solver=Ridge(30.0)).initialize(data)
    peer = TweedieRegressor(power=power, alpha=30 / 300, link="log", tol=1e-9).fit(x, y)
    np.testing.assert_allclose(head(torch.tensor(x)).exp().detach()[:, 0], peer.predict(x), rtol=2e-3)


@pytest.mark.parametrize(
    ("objective", "head"),
    [
        *((objective, "head/table_fast") for objective in POWERS),
        *(("poisson", f"head/{name}") for name in ("table", "linear", "nystrom", "adaptive_nystrom")),
    ],
)
def test_a_head_finds_the_rate_under_an_exposure(objective, head):
    settings = {"objective": objective, "exposure": "years", "assess": False, "head": small_head(head)}
    model, (new, mean) = nystrom.fit(policies(800, 0, objective)[0], **settings), policies(200, 1, objective)
    found = model.predict(new).prediction
    assert np.abs(np.log(found / mean)).mean() < 0.16
    np.testing.assert_allclose(model.predict(new.assign(years=new.years / 2)).prediction, found / 2, rtol=1e-4)
    assert model.score(new)["deviance"] == pytest.approx(mean_tweedie_deviance(new.y, found, power=POWERS[objective]))


def test_every_form_of_the_model_gives_the_same_counts(claims, tmp_path):
    rows = policies(40, 1)[0]
    wanted, x = claims.predict(rows, quantiles=[0.1, 0.9]), claims.preprocess(rows)
    assert claims.estimate.metric == "deviance" and claims.estimate.value < claims.estimate.baseline
    assert (wanted.filter(like="quantile") % 1 == 0).all(axis=None)
    assert nystrom.load(claims.save(tmp_path / "m.ckpt")).predict(rows).prediction.tolist() == pytest.approx(
        wanted.prediction.tolist(), rel=1e-4
    )
    fused = Predictor.of_network(claims).compile().scores(x.numpy())
    np.testing.assert_allclose(np.exp(fused[:, 0]), wanted.prediction, rtol=1e-3)
    session = onnxruntime.InferenceSession(claims.export(tmp_path / "m.onnx", raw=True))
    inputs = {name: rows[name].to_numpy(object if name == "town" else np.float32) for name in ("town", "age", "years")}
    np.testing.assert_allclose(session.run(["scores"], inputs)[0][:, 0], wanted.prediction, rtol=1e-3)
    with pytest.raises(Exception, match="Give an exposure above 0 in 'years'"):
        session.run(None, inputs | {"years": 0 * inputs["years"]})


@pytest.mark.parametrize(
    ("column", "value", "settings", "message"),
    [
        ("y", -1, {"objective": "poisson"}, "row 7.* -1, but `objective='poisson'` takes none below 0"),
        ("y", 0, {"objective": "gamma"}, "row 7.*only targets above 0"),
        ("years", 0, {"objective": "poisson", "exposure": "years"}, "row 7.*an exposure is a number above 0"),
        ("years", np.nan, {"objective": "poisson", "exposure": "years"}, "row 7.*an exposure is a number above 0"),
        ("y", 1, {"exposure": "years"}, "needs a log link"),
        ("y", 1, {"objective": "poisson", "exposure": "years", "weight": "years"}, "has another use"),
        ("y", 1, {"objective": "poisson", "task": "classification"}, "is for numbers"),
        ("y", 1, {"objective": "poison"}, "Did you mean 'poisson'"),
    ],
)
def test_bad_targets_and_exposures_are_refused(column, value, settings, message):
    rows = policies(30, objective="gamma")[0]
    rows.loc[7, column] = value
    with refused(message):
        nystrom.fit(rows, **settings)


def test_new_rows_need_their_exposure(claims):
    with refused("an exposure is a number above 0"):
        claims.predict({"town": "a", "age": 0.5, "years": -1})


@pytest.mark.parametrize(
    ("targets", "objective"),
    [
        (np.random.default_rng(0).poisson(0.1, 2000), "poisson"),
        (np.random.default_rng(0).poisson(2, 300), "poisson"),
        (np.random.default_rng(0).poisson(9, 1000), "poisson"),
        ([0] * 200 + [120, 5400, 77.5, 310, 980, 64], "tweedie"),
        (np.random.default_rng(0).lognormal(5, 1, 300), "gamma"),
    ],
)
def test_counts_and_amounts_are_no_classes(targets, objective, notices):
    assert read_dataset(pd.DataFrame({"x": np.cos(range(len(targets))), "y": targets})).schema.task == "regression"
    assert said(notices, f"--model.objective {objective} suits")


@pytest.mark.parametrize("sizes", [(800, 150, 50), (50, 10, 2), (236, 61, 3), (30,) * 6, (90, 3, 80, 1)])
def test_uneven_classes_stay_classes(sizes):
    rows = pd.DataFrame({"x": np.cos(range(sum(sizes))), "y": np.repeat(range(len(sizes)), sizes)})
    assert read_dataset(rows).schema.task == "classification"


def test_the_estimators_take_an_objective_and_an_exposure():
    (rows, _), (new, mean) = policies(600), policies(100, 1)
    table = TableRegressor(objective="poisson", exposure="years", preset="fast", assess=False, random_state=0)
    found = pickle.loads(pickle.dumps(table.fit(rows.drop(columns="y"), rows.y))).predict(new.drop(columns="y"))
    assert np.abs(np.log(found / mean)).mean() < 0.15
    x, x_new = (np.column_stack([each.age, each.town == "a"]) for each in (rows, new))
    kernel = NystromRegressor(30, objective="poisson", random_state=0).fit(x, rows.y, exposure=rows.years)
    assert np.abs(np.log(pickle.loads(pickle.dumps(kernel)).predict(x_new, exposure=new.years) / mean)).mean() < 0.1
    with refused("row 0 is -1.0"):
        kernel.predict(x_new[:1], exposure=[-1])


def test_several_targets_have_their_own_scores_and_floors():
    x = np.random.default_rng(0).normal(size=200)
    rows = pd.DataFrame({"x": x, "cost €": 100 * x.clip(0), "change": x})
    model = nystrom.fit(rows, ["cost €", "change"], "head/linear", assess=False)
    found, scores = np.array(model.predict(rows).prediction.tolist()), model.score(rows)
    assert found[:, 0].min() == 0 > found[:, 1].min()
    for name, values in zip(("cost €", "change"), found.T, strict=True):
        assert scores[f"rmse/{name}"] == pytest.approx(np.sqrt(((values - rows[name]) ** 2).mean()), abs=1e-4)


def test_intervals_widen_with_an_exposure_beyond_training(claims):
    rows, mean = policies(300, 1)
    truth = np.random.default_rng(0).poisson(8 * mean)
    with pytest.warns(UserWarning, match="Far outside"):
        found = claims.predict(rows.assign(years=8 * rows.years), coverage=0.9)
    assert ((found.lower <= truth) & (truth <= found.upper)).mean() > 0.7


def test_the_median_of_mostly_zero_amounts_is_zero():
    rows = policies(1200, objective="gamma")[0]
    rows["y"] *= rows.index % 5 == 0
    found = nystrom.fit(rows, config="head/linear", objective="tweedie").predict(rows, quantiles=[0.5, 0.95])
    assert (found["quantile:0.5"] == 0).all() and (found["quantile:0.95"] > 0).all()


def test_the_peers_of_a_comparison_learn_rates(project):
    (rows := policies(600)[0]).to_csv("rows.csv", index=False)
    config = {"model": {"objective": "poisson"}, "data": {"path": "rows.csv", "exposure": "years", "val_fraction": 0.3}}
    runner = FitRunner(config)
    held = runner.data.selections["val"].index.numpy()
    mean, trees = (Peers(runner, config).fit(name, runner.data)[0]("val").exp()[:, 0] for name in ("the mean", TREES))
    np.testing.assert_allclose(mean / rows.years.to_numpy()[held], rows.y.sum() / rows.years.sum(), rtol=0.05)
    assert np.abs(np.log(trees.numpy() / policies(600)[1].to_numpy()[held])).mean() < 0.25


def test_a_study_that_took_counts_for_classes_goes_on(cli):
    rows = policies(300)[0].assign(y=np.repeat(range(5), [170, 80, 35, 13, 2]))
    rows.to_csv("rows.csv", index=False)
    flags = ["tune", "--data.path", "rows.csv", "--config", "head/nystrom", "--study", "s", "--model.assess", "false"]
    cli(*flags, "--trials", 1, "--data.task", "classification")
    assert "val/accuracy" in cli(*flags, "--trials", 2)["metrics"]
