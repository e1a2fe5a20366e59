import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.tracking.store import Store
from nystrom.training import DataModule
from tests.data.checks import refused
from tests.samples import customers, quickly, small_head, write_images

NEW = customers(2000, seed=1)
RELEASED = Path(__file__).parents[1] / "released" / "format1" / "format1.ckpt"


def test_python_and_the_command_give_one_model_and_one_table(cli, capsys):
    train, new = customers(150).drop(columns="price"), NEW[:40]
    train.to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    fitted = cli(
        "fit",
        "--data.path",
        "train.csv",
        "--data.target",
        "churned",
        "--data.id",
        "customer",
        *quickly("head/nystrom", assess=True),
    )
    assert "from 150 held-out rows); the majority class gives" in capsys.readouterr().out
    metrics = fitted["metrics"]
    assert metrics["estimate/low"] < metrics["estimate/accuracy"] < metrics["estimate/high"]
    assert metrics["estimate/baseline"] == pytest.approx((train.churned == "no").mean())
    flags = [
        "--probabilities",
        "true",
        "--coverage",
        0.9,
        "--novelty",
        "true",
        "--explain",
        2,
        "--keep",
        "[plan, calls]",
    ]
    cli("predict", "--ckpt_path", "latest", "--data.path", "new.csv", *flags)
    written = pd.read_csv("predictions.csv", dtype={"id": str}, keep_default_na=False)
    assert list(written) == [
        *("id", "prediction", "confidence", "plan", "calls", "probability:no", "probability:yes"),
        *("set", "novelty", "similar", "reasons"),
    ]
    assert written.id.tolist() == new.customer.tolist()

    question = {"probabilities": True, "coverage": 0.9, "novelty": True, "explain": 2, "keep": ["plan", "calls"]}
    files, state, seed = sorted(Path().rglob("*")), torch.get_rng_state(), os.environ.get("PL_GLOBAL_SEED")
    own = nystrom.fit(train, "churned", id="customer", head=small_head("head/nystrom"))
    assert (sorted(Path().rglob("*")), os.environ.get("PL_GLOBAL_SEED")) == (files, seed)
    assert torch.get_rng_state().equal(state)
    for model, inputs in ((own, new), (nystrom.load("latest"), "new.csv"), (nystrom.load(own.save("own.ckpt")), new)):
        pd.testing.assert_frame_equal(model.predict(inputs, **question), written, atol=1e-4)
    assert cli("test", "--ckpt_path", "own.ckpt", "--data.path", "new.csv")["metrics"]["test/samples"] == 40


def test_answers_keep_the_index_of_their_frame(churn):
    rows = NEW[NEW.calls > 5]
    assert rows.join(churn.predict(rows)).eval("id == customer").all()


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_sets_hold_the_truth_as_often_as_asked(churn, coverage):
    sets = churn.predict(NEW, coverage=coverage)["set"].str.split("|")
    assert np.mean([truth in found for truth, found in zip(NEW.churned, sets, strict=True)]) == pytest.approx(
        coverage, abs=0.06
    )


@pytest.mark.parametrize("copies", [0, 30])
def test_sets_hold_after_a_refit_where_nearly_every_row_is_sure(copies):
    def table(count, seed):
        rows = customers(count, seed)[["calls", "plan", "size"]]
        return rows.assign(label=rows["size"] > 9.4)

    train, new = table(2500, 0), table(2000, 1)
    model = nystrom.fit(pd.concat([train, train[:copies]]), head=small_head("head/table"))
    sets = model.predict(new, coverage=0.8)["set"]
    assert 0.76 < (sets == new.label.astype(str)).mean() < 0.9
    before = model.task.nonconformity(model.evidence.held_out.values, model.evidence.held_out.targets)
    assert not torch.isclose(before.median(), model.evidence.conformal.scores.median())


def test_intervals_hold_the_truth_and_follow_the_noise(prices):
    found = prices.predict(NEW, coverage=0.9)
    inside, widths, large = NEW.price.between(found.lower, found.upper), found.upper - found.lower, NEW["size"] > 5.5
    assert inside.groupby(large).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.05)
    assert widths[large].mean() > 1.7 * widths[~large].mean()


def test_a_threshold_moves_the_positive_class(churn):
    found = churn.predict(NEW, threshold=0.2, probabilities=True)
    assert (found.prediction == "yes").equals(found["probability:yes"] >= 0.2)
    assert (found.prediction == "yes").sum() > (churn.predict(NEW).prediction == "yes").sum()


def test_novelty_flags_few_ordinary_rows_and_orders_strange_ones(churn):
    assert 0.02 < (churn.predict(NEW, novelty=True).novelty > 0.95).mean() < 0.09
    strange = churn.predict(NEW.iloc[[0, 0, 0]].assign(size=[30, 300, 3e6]), novelty=True).novelty
    assert 0.99 < strange.iloc[0] < strange.iloc[1] < strange.iloc[2] <= 1


def test_reasons_and_importances_name_the_columns_that_decide(churn, prices):
    assert list(churn.importances().index[:2]) == ["calls", "plan"]
    assert prices.importances()["size"] > 0.8
    found = churn.predict(NEW[NEW.calls > 5], explain=1)
    assert (found.reasons == "calls").mean() > 0.9
    assert customers(2500).set_index("customer").calls[found.similar].min() >= 4


def test_images_get_every_answer(project):
    model = nystrom.fit(write_images("photos"), config=["backbone/none", "head/prototypes"])
    paths = sorted(Path("photos/test").rglob("*.png"))
    found = model.predict(paths, coverage=0.8, novelty=True, explain=1)
    assert (
        found.prediction.tolist()
        == [path.parent.name for path in paths]
        == [name.split("/")[1] for name in found.similar]
    )
    with refused("needs 99 held-out labelled rows, and the model has 24"):
        model.predict(paths, coverage=0.99)


def test_what_cannot_be_answered_is_refused(churn, prices):
    old = nystrom.load(RELEASED)
    for question in ({"coverage": 0.9}, {"novelty": True}, {"explain": 1}):
        with refused("first release.*Fit it again"):
            old.predict(torch.zeros(1, *old.schema.shape), **question)
    for model, question, message in (
        (prices, {"probabilities": True}, "needs classes"),
        (churn, {"coverage": 90}, "between 0 and 1"),
        (churn, {"coverage": 0}, "between 0 and 1"),
        (churn, {"threshold": 30}, "from 0 to 1"),
        (churn, {"keep": "plans"}, "Did you mean 'plan'"),
    ):
        with refused(message):
            model.predict(NEW, **question)
    with refused("no setting 'metrics'. Did you mean 'metric'"):
        nystrom.fit(NEW, "churned", metrics="auc")
    with refused("model.metric for classification is 'rmse'"):
        nystrom.fit(NEW, "churned", metric="rmse")


def test_a_metric_changes_what_is_predicted():
    settings = {"config": "head/linear", "drop": ["price", "calls"], "assess": False, "trainer": {"max_epochs": 0}}
    plain, balanced = (
        nystrom.fit(customers(), "churned", metric=name, **settings) for name in (None, "balanced_accuracy")
    )
    recalls = [(model.predict(NEW).prediction[NEW.churned == "yes"] == "yes").mean() for model in (plain, balanced)]
    assert recalls[1] > recalls[0] + 0.1


def test_a_column_that_gives_the_target_away_is_named(caplog):
    rows = customers(100).assign(refund=lambda rows: (rows.churned == "yes") * rows["size"])
    with caplog.at_level("INFO", "nystrom"):
        nystrom.fit(rows, "churned", "head/prototypes", assess=False)
    assert "given away by 'refund' alone" in caplog.text


def test_verbose_tells_and_track_logs_a_run(project, capsys):
    rows = customers(60).drop(columns="price")
    with pytest.warns(nystrom.NystromWarning, match="left out as ids.*`kinds` as an input"):
        nystrom.fit(rows, "churned", "head/prototypes", assess=False)
    assert capsys.readouterr() == ("", "")
    model = nystrom.fit(rows, "churned", "head/prototypes", validation=NEW[:25], verbose=True, track=True)
    shown = capsys.readouterr().err
    assert "Task: classification (2 classes). Pass `task='regression'`" in shown
    assert "from 25 held-out rows" in shown
    [run] = Store().search("")
    assert (run.info.status, run.data.metrics["train/samples"]) == ("FINISHED", 60)
    assert run.data.metrics["val/accuracy"] == pytest.approx(model.score(NEW[:25])["accuracy"])
    pd.testing.assert_frame_equal(nystrom.load("latest").predict(NEW[:9]), model.predict(NEW[:9]))


def test_errors_of_a_fit_name_pythons_arguments():
    with refused("`split_by` .*'town'"):
        nystrom.fit(customers(60), "churned", split_by="town")


def test_answers_keep_the_types_of_their_frame():
    rows = customers(60).assign(
        customer=10**16 + np.arange(60), churned=lambda rows: rows.calls > 2, size=np.pi / np.arange(1, 61)
    )
    model = nystrom.fit(rows, "churned", "head/prototypes", id="customer", val_fraction=0.3)
    found = model.predict(rows, keep="size")
    assert found.id.equals(rows.customer) and found["size"].equals(rows["size"])
    assert (found.prediction == rows.churned).mean() > 0.7
    assert (model.estimate.metric, model.estimate.samples) == ("accuracy", 18)


def test_folds_validate_where_the_whole_fit_does(tmp_path):
    customers(400).to_csv(tmp_path / "t.csv", index=False)
    for fold in DataModule(str(tmp_path / "t.csv"), target="churned").folds(5):
        parts = [fold.selections[name].index for name in ("train", "val", "test")]
        assert list(map(len, parts)) == [288, 32, 80] and len(torch.cat(parts).unique()) == 400
