"""Quantiles, trends, contributions and drift."""

import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest

import nystrom
from nystrom.core.messages import NystromWarning
from nystrom.inference import Predictor
from tests.data.checks import refused
from tests.samples import customers, small_head

pytestmark = pytest.mark.usefixtures("operator_table")
LINEAR = {"config": "head/linear", "trainer": {"max_epochs": 0}}


def delays(count, seed):
    """Return rows with an exponential noise that grows with x, and the level of each row's target in its own noise."""
    random = np.random.default_rng(seed)
    x, levels = random.uniform(1, 3, count), random.random(count)
    return pd.DataFrame({"x": x, "idle": random.normal(size=count), "y": 2 * x - x * np.log1p(-levels)})


@pytest.fixture(scope="module")
def skewed():
    return nystrom.fit(delays(4000, 0), val_fraction=0.5, **LINEAR)


def test_quantiles_are_those_of_the_noise(skewed):
    rows, levels = delays(4000, 1), [0.9, 0.05, 0.5, 0.501]
    found = skewed.predict(rows, quantiles=levels).filter(like="quantile")
    assert list(found) == ["quantile:0.05", "quantile:0.5", "quantile:0.501", "quantile:0.9"]
    assert (np.diff(found) >= 0).all()
    for level in levels:
        assert np.abs(found[f"quantile:{level}"] / (2 * rows.x - rows.x * math.log1p(-level)) - 1).mean() < 0.06


def test_an_interval_misses_as_often_below_as_above(skewed):
    rows = delays(4000, 1)
    found = skewed.predict(rows, coverage=0.9)
    assert [(rows.y < found.lower).mean(), (rows.y > found.upper).mean()] == pytest.approx([0.05, 0.05], abs=0.02)


@pytest.mark.parametrize("levels", [[0, 0.5], [50], "0.1", [float("nan")]])
def test_a_level_is_a_probability(skewed, levels):
    with refused("Give probabilities between 0 and 1"):
        skewed.predict(delays(3, 1), quantiles=levels)


def test_quantiles_need_numbers_and_enough_rows(skewed, churn):
    with refused("needs numbers"):
        churn.predict(customers(3), quantiles=0.5)
    with refused("needs 49,999 held-out"):
        skewed.predict(delays(3, 1), quantiles=0.99999)


def fit_in_time(curve, as_time):
    random = np.random.default_rng(0)
    days, x = random.integers(0, 270, 400), random.normal(size=400)
    rows = pd.DataFrame({"t": as_time(days), "x": x, "y": curve(days) + x + random.normal(size=400)})
    model = nystrom.fit(rows, time="t", preset="fast", assess=False)
    later = pd.DataFrame({"t": as_time(np.array([269, 360, 470, 1000, 20_000])), "x": 0.0})
    with warnings.catch_warnings(action="ignore"):
        found = model.predict(later).prediction.to_numpy()
    fused = Predictor.of_network(model).compile().scores(model.preprocess(later).numpy())
    np.testing.assert_allclose(fused[:, 0], found, atol=0.05)
    return found


@pytest.mark.parametrize("as_time", [lambda days: days, lambda days: np.datetime64("2023-01-01") + 7 * (days // 7)])
def test_a_steady_trend_carries_on_and_then_stays(as_time):
    found = fit_in_time(lambda days: days / 10 - 5, as_time)
    assert found[1] == pytest.approx(31, abs=3)
    assert found[2] > found[1] and found[3:] == pytest.approx([found[2]] * 2, abs=2)


def test_a_peak_is_no_trend():
    found = fit_in_time(lambda days: 15 * np.exp(-(((days - 200) / 35) ** 2)), lambda days: days)
    assert np.abs(found).max() < 5


def test_a_slope_is_found_among_more_columns_than_rows_can_fix():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 40))).add_prefix("x")
    model = nystrom.fit(rows.assign(y=10 * rows.x7), head=small_head("head/table_fast"), assess=False)
    with pytest.warns(NystromWarning, match="Far outside"):
        assert model.predict(rows[:5].assign(x7=7.0)).prediction.mean() == pytest.approx(70, rel=0.2)


def exact_shapley(predict, row, background):
    names = list(background)
    sets = [each for size in range(len(names) + 1) for each in itertools.combinations(names, size)]
    worth = {frozenset(each): predict(background.assign(**{name: row[name] for name in each})).mean() for each in sets}
    orders = list(itertools.permutations(names))
    before = [[frozenset(order[: order.index(name)]) for order in orders] for name in names]
    return [
        np.mean([worth[each | {name}] - worth[each] for each in own]) for name, own in zip(names, before, strict=True)
    ]


@pytest.mark.filterwarnings("ignore::nystrom.core.messages.NystromWarning")
def test_contributions_are_shapley_values_and_add_up(churn):
    rows, background = customers(4, seed=1), customers(2500)[["calls", "plan", "size", "noise"]]
    found = churn.predict(rows, contributions=True, probabilities=True)
    values = found.filter(like="contribution:")
    assert list(values) == [f"contribution:{name}" for name in background]
    np.testing.assert_allclose(found.baseline + values.sum(axis=1), found["probability:yes"], atol=1e-5)

    def predict(mixed):
        return churn.predict(mixed, probabilities=True)["probability:yes"]

    exact = np.array([exact_shapley(predict, row, background) for _, row in rows.iterrows()])
    assert np.abs(values - exact).sum().sum() < 0.05 * np.abs(exact).sum()


def test_importances_are_the_mean_sizes_of_the_contributions(prices):
    sizes = prices.predict(customers(2000), contributions=True).filter(like="contribution:").abs().mean()
    shares = (sizes / sizes.sum()).rename(lambda name: name.partition(":")[2])
    assert prices.importances().to_dict() == pytest.approx(shares.to_dict(), abs=0.02)


def test_of_several_classes_the_predicted_one_is_explained():
    rows = customers(200)[["calls", "size", "plan"]].assign(same=1, day=pd.date_range("2020-01-01", periods=200))
    found = nystrom.fit(rows, "plan", **LINEAR).predict(rows, contributions=True)
    assert "contribution:same" not in found
    np.testing.assert_allclose(found.filter(regex="baseline|contribution").sum(axis=1), found.confidence, atol=1e-5)


def test_a_single_column_gets_the_whole_difference_for_each_target():
    rows = pd.DataFrame({"x": np.cos(np.arange(80))}).eval("a = x ** 3\nb = -2 * x")
    found = nystrom.fit(rows, ["a", "b"], **LINEAR).predict(rows, contributions=True)
    total = np.add(found.baseline.tolist(), found["contribution:x"].tolist())
    np.testing.assert_allclose(total, found.prediction.tolist(), atol=1e-5)


def test_drift_names_the_column_and_the_kind_of_change(churn):
    rows = customers(1000, seed=1).drop(columns="churned")
    assert not churn.drift(rows).drifted.any()
    changes = {
        "size": rows["size"] + rows["size"].std() / 2,
        "calls": rows.calls.mask(rows.index < 50),
        "plan": rows.plan.mask(rows.index < 50, "New").mask(rows.index >= 900, ""),
    }
    with warnings.catch_warnings(action="ignore"):
        for name, values in changes.items():
            assert churn.drift(rows.assign(**{name: values})).query("drifted").index.tolist() == [name]
        found = churn.drift(rows.assign(**changes))
    assert found.loc["plan", ["gaps", "training_gaps", "unseen"]].tolist() == pytest.approx([0.1, 0, 0.05])
    assert found.gaps["calls"] == pytest.approx(0.05)
    assert found.score["size"] == pytest.approx(0.5 / 12**0.5, abs=0.04)


@pytest.mark.filterwarnings("ignore::nystrom.core.messages.NystromWarning")
def test_new_customers_at_the_usual_rate_are_no_drift():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": [f"s{each}" for each in random.zipf(1.5, 2000)], "y": random.normal(size=2000)})
    found = nystrom.fit(rows[:1000], kinds={"shop": "category"}, **LINEAR).drift(rows[1000:])
    assert found.unseen["shop"] > 0.03 and not found.drifted["shop"]


def test_predict_warns_of_an_important_column_alone(prices):
    rows = customers(100, seed=1)
    with pytest.warns(NystromWarning, match="'size' matters to the model.* in 100% of the rows"):
        prices.predict(rows.assign(size=rows["size"] / 100))
    with warnings.catch_warnings(action="error"):
        prices.predict(rows)
        prices.predict(rows.assign(noise=3.0))


def test_a_report_needs_no_labels(churn, tmp_path):
    rows = customers(300, seed=1)
    page = churn.report(rows.drop(columns="churned").assign(calls=rows.calls + 1), tmp_path / "r.html").read_text()
    assert "Unlike the training rows in &#39;calls&#39;." in page and 'id="errors"' not in page
    page = churn.report(rows, tmp_path / "r.html").read_text()
    assert 'id="drift"' in page and "Largest contributions" in page


def test_the_latest_training_rows_are_no_drift_and_an_empty_date_is_noted():
    rows = delays(2500, 0).assign(day=pd.date_range("2020-01-01", periods=2500).astype(str))
    model = nystrom.fit(rows, time="day", head=small_head("head/table_fast"))
    assert not model.drift(rows).drifted.any()
    with pytest.warns(NystromWarning, match="1 empty cell in 'day'"):
        model.predict({"x": 2.0, "idle": 0.0, "day": ""})


@pytest.mark.filterwarnings("ignore::nystrom.core.messages.NystromWarning")
def test_each_date_has_its_own_trend_and_a_year_shares_that_of_its_date():
    def rows(days):
        sold = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
        born = pd.Timestamp("1950-01-01") + pd.to_timedelta(np.random.default_rng(1).integers(0, 9000, len(days)), "D")
        return pd.DataFrame({"sold": sold, "year": sold.year, "born": born, "y": days / 10})

    model = nystrom.fit(rows(np.random.default_rng(0).integers(0, 1096, 400)), preset="fast", assess=False)
    found = model.predict(rows(np.array([1500, 2500, 5000]))).prediction
    assert found[0] == pytest.approx(150, abs=8) and found[1] == pytest.approx(found[2], abs=5)


@pytest.mark.filterwarnings("ignore::nystrom.core.messages.NystromWarning")
def test_time_does_not_stand_in_for_a_column_that_goes_on():
    random, days = np.random.default_rng(0), np.arange(1000)
    season = 10 * np.sin(days / 70)
    rows = pd.DataFrame({"t": days, "usual": season + 2 * random.normal(size=1000), "y": season})
    model = nystrom.fit(rows[:850], time="t", preset="fast", assess=False)
    assert model.score(rows[850:])["rmse"] < 2.5
    np.testing.assert_allclose(*(model.predict(rows.assign(t=t)).prediction for t in (100, 500)), atol=1e-3)


def test_zeros_elsewhere_do_not_pull_a_bound_to_zero():
    rows = delays(600, 0).assign(off=np.arange(600) % 10 == 0)
    model = nystrom.fit(rows.assign(y=(50 + rows.y) * ~rows.off), val_fraction=0.4, **LINEAR)
    assert model.predict(rows[~rows.off], coverage=0.9).lower.min() > 40
