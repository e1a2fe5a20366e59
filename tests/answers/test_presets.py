"""Presets, time limits, codes and raw rows, as a user of ``nystrom.fit`` meets them."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import nystrom
from nystrom.core.spec import describe
from nystrom.estimators import TableRegressor
from nystrom.heads.defaults import preset_head
from nystrom.inference.answers import PREDICTIONS_ONLY, answer_records
from tests.samples import CHEAP, small_head


def sales(n, seed=0):
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=200)
    shop, size, town = random.integers(200, size=n), random.uniform(1, 9, n), random.choice(["Bern", "Oslo", None], n)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700, size=n), "D")
    frame = pd.DataFrame({"shop": 1000 + 7 * shop, "size": size, "town": town, "day": day.strftime("%Y-%m-%d")})
    return frame.assign(target=effects[shop] + size / 3 + (town == "Bern") + 0.3 * random.normal(size=n))


@pytest.fixture(scope="module")
def model():
    return nystrom.fit(sales(3000), kinds={"shop": "category"}, head=small_head("head/table_balanced"), assess=False)


def test_a_large_category_stays_one_column(model):
    new = sales(500, seed=1)
    assert model.columns(model.preprocess(new)).shape[1] < 20
    assert r2_score(new.target, model.predict(new).prediction) > 0.9


def test_the_effects_of_noise_do_not_flatter_the_estimate():
    frame = sales(3000).assign(shop=lambda rows: (rows.shop % 40).map("s{}".format))
    frame["target"] = np.random.default_rng(1).normal(size=len(frame))
    assert nystrom.fit(frame[["shop", "size", "target"]], val_fraction=0.3).estimate.value < 0.01


def test_a_dict_and_a_small_frame_answer_as_the_whole_table_does(model):
    new = sales(2000, seed=1).drop(columns="target")
    whole = model.predict(new).prediction
    for row in range(6):
        record = new[row : row + 1].to_dict("records")[0]
        assert answer_records(model, record, PREDICTIONS_ONLY) is not None
        assert model.predict(record).prediction.item() == pytest.approx(whole[row], abs=2e-3)
        assert model.predict(new[row : row + 1]).prediction[row] == pytest.approx(whole[row], abs=2e-3)
    for odd, message in (({"shop": 5}, "unseen"), ({"size": 1e3}, "Far outside")):
        with pytest.warns(nystrom.NystromWarning, match=message):
            model.predict(record | odd)


def test_it_loads_and_exports_without_lightgbm(model, tmp_path, monkeypatch, operator_table):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    loaded, x = nystrom.load(model.save(tmp_path / "model.ckpt")), model.preprocess(sales(50, seed=1))
    session = onnxruntime.InferenceSession(loaded.export(tmp_path / "model.onnx"))
    found = session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]
    np.testing.assert_allclose(found, model(x).detach(), atol=5e-3)


@pytest.mark.parametrize(("ordered", "kinds", "pointed_out"), [(0, {}, 1), (1, {}, 0), (0, {"Shop": "number"}, 0)])
def test_codes_are_pointed_out_unless_they_have_an_order_or_a_kind(ordered, kinds, pointed_out):
    frame = sales(3000)
    if ordered:
        frame["target"] = np.sin(frame.shop / 100) + 5 * (frame.shop > 1500) + 0.01 * frame.target
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nystrom.fit(frame, config="head/linear", kinds=kinds, assess=False)
    assert sum("'shop' bear on the target in no order" in str(each.message) for each in caught) == pointed_out


def test_an_estimator_takes_a_preset():
    frame = sales(150)
    model = TableRegressor(preset="fast", assess=False).fit(frame[["size"]], frame.target).model_
    assert describe(model.head) == describe(preset_head("fast"))


@pytest.mark.parametrize("flags", [["--model.time_limit", "0.001"], ["--trainer.max_time", "00:00:00:00"]])
def test_a_fit_whose_time_is_up_takes_one_step_and_still_predicts(flags, cli, monkeypatch):
    from nystrom.solvers.table_learning import _Adam

    steps, direction = [], _Adam.direction
    monkeypatch.setattr(_Adam, "direction", lambda *given: steps.append(1) or direction(*given))
    frame = sales(3000).assign(target=lambda rows: rows["size"] ** 2)
    frame.to_csv("sales.csv", index=False)
    fitted = cli("fit", "--data.path", "sales.csv", *flags)
    assert len(steps) <= 1
    assert fitted["metrics"]["val/r2"] > 0.9


def test_a_preset_beside_a_head_is_refused(refusal):
    sales(50).to_csv("sales.csv", index=False)
    assert "a head is given too" in refusal("fit", "--data.path", "sales.csv", *CHEAP, "--model.preset", "fast")
