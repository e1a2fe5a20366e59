import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import nystrom
from nystrom.estimators import NystromClassifier, TableClassifier, TableRegressor
from nystrom.inference import stored_numbers
from tests.samples import rings


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("nystrom.solvers.table_learning.MOST_PASSES", 2)


@parametrize_with_checks([TableClassifier(assess=False), TableRegressor(assess=False)])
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


@pytest.mark.parametrize("settings", [{}, {"time": "day", "metric": "auc"}])
def test_it_is_the_model_of_nystrom_fit_with_its_answers(settings):
    (frame, prices), new = houses(80, 0), houses(30, 1)[0].assign(day=90)
    frame, labels = frame.assign(day=np.arange(80) // 2), np.where(prices > 120, "dear", "cheap")
    estimator = pickle.loads(pickle.dumps(TableClassifier(random_state=3, **settings).fit(frame, labels)))
    model = nystrom.fit(frame.assign(label=labels), seed=3, **settings)
    question = {"probabilities": True, "coverage": 0.8, "novelty": True, "explain": 1}
    answers = model.predict(new, **question)
    pd.testing.assert_frame_equal(estimator.model_.predict(new, **question), answers)
    np.testing.assert_allclose(estimator.predict_proba(new)[:, 1], answers["probability:dear"], atol=1e-5)
    assert estimator.model_.estimate == model.estimate


def test_validation_rows_score_the_model_and_do_not_train_it():
    model = TableRegressor(random_state=0).fit(*houses(60, 0), validation=houses(25, 1)).model_
    assert (model.evidence.sample.count, model.estimate.samples) == (60, 25)


def test_a_projection_makes_a_head_on_wide_rows_small(monkeypatch):
    from nystrom.solvers import Refinement

    monkeypatch.setattr("nystrom.estimators.supervised.projected_refinement", lambda: Refinement(200))
    mixing = np.random.default_rng(0).normal(size=(2, 100))
    (x, labels), (new, truth) = rings(300), rings(300, seed=1)
    model = NystromClassifier(24, projection=2, random_state=0).fit(x.numpy() @ mixing, labels.numpy())
    assert model.score(new.numpy() @ mixing, truth.numpy()) > 0.85
    assert stored_numbers(model.head_) < 500
