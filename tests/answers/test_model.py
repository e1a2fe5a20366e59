"""What a fitted model does in Python besides the columns of ``predict``."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import nystrom
from nystrom.inference.predictor import kept_predictor
from nystrom.training.serving import _load_pyfunc
from tests.data.checks import refused
from tests.samples import customers

NEW = customers(200, seed=1)


def test_score_gives_the_metrics_of_the_command(cli):
    train, new = (rows.assign(weight=1 + rows.calls) for rows in (customers(80), NEW))
    model = nystrom.fit(train, "churned", "head/prototypes", id="customer", weight="weight", assess=False)
    new.to_csv("new.csv", index=False)
    printed = cli("test", "--ckpt_path", model.save("model.ckpt"), "--data.path", "new.csv")["metrics"]
    assert model.score(new) == pytest.approx(
        {name.removeprefix("test/"): value for name, value in printed.items()}, abs=1e-4
    )


def test_a_report_is_about_the_given_rows(churn, prices, tmp_path):
    assert f"accuracy {churn.score(NEW)['accuracy']:.2%}" in churn.report(NEW, tmp_path / "r.html").read_text()
    assert "Residuals" in prices.report(NEW, tmp_path / "r.html").read_text()
    with refused("path is .*rows.csv, but a report is a web page"):
        churn.report(NEW, tmp_path / "rows.csv")


def test_a_notebook_shows_names_as_text():
    rows = pd.DataFrame({"<i>": np.linspace(0, 1, 20), "<b>": ["<script>"] * 10 + ["b"] * 10})
    summary = nystrom.fit(rows, "<b>", "head/prototypes", val_fraction=0.3)._repr_html_()
    assert "accuracy" in summary
    for name in ("i", "b", "script"):
        assert f"&lt;{name}&gt;" in summary and f"<{name}>" not in summary


def test_dicts_are_rows(churn):
    records, expected = NEW[:2].to_dict("records"), churn.predict(NEW[:2], keep="plan")
    pd.testing.assert_frame_equal(churn.predict(records, keep="plan"), expected, atol=1e-4)
    pd.testing.assert_frame_equal(churn.predict(records[0], keep="plan"), expected[:1], atol=1e-4)


def test_errors_and_warnings_speak_python(churn):
    with refused("larger `val_fraction`"):
        churn.predict(NEW, coverage=0.99999)
    with refused("^(?!.*--).*churned"):
        churn.score(NEW.drop(columns="churned"))
    with pytest.warns(nystrom.NystromWarning, match="Far outside the training range: 1 of 1 row, in 'size'") as seen:
        churn.predict(NEW[:1].assign(size=1e6))
    assert seen[0].filename == __file__


def test_explain_takes_true_for_one(churn):
    assert churn.predict(NEW[:3], explain=True).similar.equals(churn.predict(NEW[:3], explain=1).similar)


def test_a_model_is_folded_once_and_again_when_it_changes(prices):
    model = copy.deepcopy(prices)
    size = len(pickle.dumps(model))
    before, predictor = model.predict(NEW).prediction, kept_predictor(model)
    model.predict(NEW, coverage=0.9, explain=1)
    assert kept_predictor(model) is predictor
    assert len(pickle.dumps(model)) == pytest.approx(size, rel=0.01)
    model.head.output_shift.data += 100
    np.testing.assert_allclose(model.predict(NEW).prediction, before + 100, rtol=1e-4)
    np.testing.assert_allclose(model.train().predict(NEW).prediction, before + 100, rtol=1e-4)
    assert model.training


def test_a_served_model_gives_the_same_predictions(churn, prices, tmp_path):
    for model, columns in ((churn, ["prediction", "confidence"]), (prices, ["prediction"])):
        served = _load_pyfunc(model.save(tmp_path / "model.ckpt"))
        for inputs in (NEW, {name: NEW[name].to_numpy() for name in NEW}):
            pd.testing.assert_frame_equal(served.predict(inputs), model.predict(NEW)[columns], rtol=1e-3, atol=1e-3)
        assert served.predict(NEW[:0]).empty
    NEW.to_csv(tmp_path / "new.csv")
    with refused("holds images or paths"):
        served.predict(str(tmp_path / "new.csv"))
