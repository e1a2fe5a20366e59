"""Estimates and scores follow the rows' weights, and an estimate is always a number."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.tasks import Classification, MultiLabel, Regression, Tweedie
from nystrom.uncertainty.estimates import estimate

TARGETS = {
    Classification(tuple("abc")): lambda: torch.randint(3, (50,)),
    MultiLabel(tuple("abc")): lambda: torch.randint(2, (50, 3)) * 2.0 - 1,
    Regression(3): lambda: torch.randn(50, 3),
    Tweedie(3): lambda: torch.rand(50, 3),
}


@pytest.mark.parametrize("task", TARGETS, ids=lambda task: type(task).__name__)
def test_a_row_of_weight_two_scores_as_two_rows(task):
    torch.manual_seed(0)
    outputs, targets, counts = torch.randn(50, 3), TARGETS[task](), torch.randint(1, 6, (50,))
    rows = torch.repeat_interleave(counts)
    weighted = task.score(outputs, targets, counts.float())
    repeated = task.score(outputs[rows], targets[rows], torch.ones(len(rows)))
    assert weighted.metrics == pytest.approx(repeated.metrics | {"samples": 50})
    assert weighted.recalls(task.classes) == pytest.approx(repeated.recalls(task.classes))
    torch.testing.assert_close(task.baseline(targets, counts.float()), task.baseline(targets[rows]), atol=0.03, rtol=0)


def counted_rows(count):
    x = np.repeat(np.random.default_rng(0).normal(size=count // 2), 2)
    return pd.DataFrame({"x": x, "label": ["no", "yes"] * (count // 2), "n": [7, 93] * (count // 2)})


@pytest.mark.parametrize("count", [40, 3000], ids=["folds", "validation"])
def test_the_estimate_and_the_score_follow_counts(count, tmp_path):
    rows = counted_rows(count)
    model = nystrom.load(nystrom.fit(rows, config="head/linear", weight="n").save(tmp_path / "model.ckpt"))
    found = model.estimate
    assert (found.value, found.baseline, model.score(rows)["accuracy"]) == pytest.approx([0.93] * 3, abs=0.01)
    assert found.low < found.value < found.high
    assert re.fullmatch(r"accuracy 9.*; ignoring the inputs gives 9.*%", str(found))
    assert re.search(r"accuracy 9[23]\.\d+%", model.report(rows[:30], tmp_path / "r.html").read_text("utf-8"))


def test_class_weights_are_no_part_of_the_estimate():
    model = nystrom.fit(counted_rows(40), config="head/linear", weight="n", class_weight=[5, 1], metric="accuracy")
    assert model.estimate.baseline == pytest.approx(0.93, abs=0.01)


@pytest.mark.parametrize(
    ("task", "metric", "targets", "expected"),
    [
        (Classification(("a", "b")), "auc", torch.zeros(9, dtype=torch.long), "accuracy"),
        (MultiLabel(("a", "b")), "macro_f1", -torch.ones(9, 2), "accuracy"),
    ],
)
def test_rows_that_leave_a_metric_undefined_get_another(task, metric, targets, expected):
    outputs = torch.tensor([-1.0, -2.0])
    found = estimate(task, metric, outputs.expand(9, 2), targets, outputs)
    assert (found.metric, found.value, found.is_finite) == (expected, 1, True)
