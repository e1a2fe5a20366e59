import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from nystrom.estimators import NystromClassifier, TableClassifier, TableRegressor, tables
from nystrom.heads.defaults import table_head
from nystrom.inference import stored_numbers
from tests.samples import rings


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    def quick():
        head = table_head()
        for member in head.head.members:
            member.learning.steps = 2
        return head

    monkeypatch.setattr(tables, "table_head", quick)


@parametrize_with_checks([TableClassifier(), TableRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def houses(n, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"area": random.uniform(20, 200, n), "town": random.choice(["Bern", "Oslo", None], n)})
    return frame, frame.area + 100 * (frame.town == "Bern") - 50 * frame.town.isna()


def test_a_raw_frame_is_matched_by_name():
    (frame, prices), (new, truth) = houses(200, 0), houses(100, 1)
    assert TableRegressor(random_state=0).fit(frame, prices).score(new[["town", "area"]], truth) > 0.97
    assert TableRegressor(drop="town", random_state=0).fit(frame, prices).score(new, truth) < 0.5
    model = TableClassifier(random_state=0).fit(frame, np.where(prices > 120, "dear", "cheap"))
    assert model.score(new, np.where(truth > 120, "dear", "cheap")) > 0.9


def test_a_projection_makes_a_head_on_wide_rows_small(monkeypatch):
    from nystrom.solvers import Refinement

    monkeypatch.setattr("nystrom.estimators.supervised.projected_refinement", lambda: Refinement(200))
    mixing = np.random.default_rng(0).normal(size=(2, 100))
    (x, labels), (new, truth) = rings(300), rings(300, seed=1)
    model = NystromClassifier(24, projection=2, random_state=0).fit(x.numpy() @ mixing, labels.numpy())
    assert model.score(new.numpy() @ mixing, truth.numpy()) > 0.85
    assert stored_numbers(model.head_) < 500
