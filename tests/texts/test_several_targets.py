from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import nystrom
from nystrom.data import read_dataset
from nystrom.tasks import MultiLabel
from tests.data.checks import refused
from tests.samples import quickly, read_csv, small_head

LABELS = ["big", "hot", "rare"]

BRIEFLY = {"assess": False, "learning_rate": 0.02, "trainer": {"max_epochs": 40}}


def rows(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    present = pd.DataFrame(x + np.random.default_rng(seed + 9).normal(0, 0.3, x.shape) > [-0.5, 0, 1.5], columns=LABELS)
    joined = ["|".join(np.array(LABELS)[row]) or "|" for row in present.to_numpy()]
    return pd.DataFrame(x.round(4), columns=list("abc")).join(present.astype(int)).assign(tags=joined)


def read(tmp_path, cells, **options):
    pd.DataFrame({"x": np.linspace(0.1, 0.9, len(cells)), "label": cells}).to_csv(tmp_path / "t.csv", index=False)
    return read_dataset(tmp_path / "t.csv", **options)


@pytest.mark.parametrize("both", ["a|b", "b | a", "a;b", "a, b", "['a', 'b']"])
def test_joined_labels_are_several(tmp_path, both):
    dataset = read(tmp_path, ["a", both, "b", ""])
    assert (dataset.schema.task, dataset.schema.classes) == ("multilabel", ["a", "b"])
    assert dataset.splits["train"].targets.tolist() == [[1, -1], [1, 1], [-1, 1]]
    assert len(read(tmp_path, ["a", both, "b"], task="classification").schema.classes) == 3


def test_a_class_may_have_a_comma_in_its_name(tmp_path):
    assert read(tmp_path, ["Dogs, large", "Dogs, small", "Cats, small", "Fish"]).schema.task == "classification"


def test_both_forms_give_one_model_with_its_thresholds(cli):
    train, new = rows(400), rows(500, 1)
    train.drop(columns=LABELS).to_csv("joined.csv", index=False)
    new.to_csv("new.csv", index=False)
    cli("fit", "--data.path", "joined.csv", "--data.target", "tags", *quickly("head/table", assess=True))
    scores = cli("test", "--ckpt_path", "latest", "--data.path", "new.csv")["metrics"]
    cli("predict", "--ckpt_path", "latest", "--data.path", "new.csv", "--probabilities", "true", "--coverage", 0.9)
    written = pd.DataFrame(read_csv("predictions.csv"))
    found, sets = (written[name].str.get_dummies()[LABELS] for name in ("prediction", "set"))
    chances = written[[f"probability:{name}" for name in LABELS]].astype(float)
    assert (
        scores["test/macro_f1"] == pytest.approx(metrics.f1_score(new[LABELS], found, average="macro"))
        and scores["test/macro_f1"] > 0.8
    )
    assert scores["test/micro_f1"] == pytest.approx(metrics.f1_score(new[LABELS], found, average="micro"))
    assert scores["test/auc"] == pytest.approx(metrics.roc_auc_score(new[LABELS], chances), abs=1e-3)
    assert chances.mean().tolist() == pytest.approx(new[LABELS].mean().tolist(), abs=0.03)
    assert (sets >= new[LABELS]).all(axis=1).mean() == pytest.approx(0.9, abs=0.07)
    model = nystrom.fit(train, LABELS, drop="tags", head=small_head("head/table"), assess=False)
    assert model.predict(new).prediction.tolist() == written.prediction.tolist()
    assert "Threshold" in next(Path("mlruns").rglob("report.html")).read_text()


@pytest.mark.parametrize("name", ["head/adaptive_nystrom", "head/linear", "head/dense", "head/table_compact"])
def test_other_heads_learn_several_labels(name):
    new, model = rows(500, 1), nystrom.fit(rows(400), "tags", drop=LABELS, head=small_head(name), **BRIEFLY)
    found = model.predict(new).prediction.str.get_dummies().reindex(columns=LABELS, fill_value=0)
    assert metrics.f1_score(new[LABELS], found, average="micro") > 0.85


def test_a_rare_labels_threshold_is_half_its_best_f1():
    chances = torch.rand(20_000, 1, generator=torch.Generator().manual_seed(0)) ** 6
    truth, task = torch.bernoulli(chances, generator=torch.Generator().manual_seed(1)) * 2 - 1, MultiLabel(("a",))
    [threshold] = task.tune_thresholds(None, chances.logit(), truth)
    assert threshold == pytest.approx(
        MultiLabel(("a",), (threshold,)).measure("macro_f1", chances.logit(), truth) / 2, abs=0.04
    )


def test_several_quantities():
    train, new = (rows(300, seed).eval("u = 1000 * a").eval("v = b * b") for seed in (0, 1))
    settings = {"drop": [*LABELS, "tags"], "head": small_head("head/table"), "assess": False}
    found = np.array(nystrom.fit(train, ["u", "v"], **settings).predict(new).prediction.tolist())
    assert metrics.r2_score(new[["u", "v"]], found, multioutput="raw_values").min() > 0.85
    with refused("column 'tags' has .* several targets must be numbers"):
        nystrom.fit(train, ["u", "tags"])
