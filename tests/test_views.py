"""Any NumPy or pandas view of an argument gives what the plain argument gives."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import nystrom
from nystrom.estimators import (
    FastNystromClassifier,
    FewShotClassifier,
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
    TableClassifier,
    TableRegressor,
)
from nystrom.inference import Predictor

pytestmark = pytest.mark.filterwarnings("ignore::nystrom.NystromWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
LABELS = (X[:, 0] > 0).astype(int)
AMOUNTS = np.exp(X[:, 0] / 2)
WEIGHTS = RANDOM.uniform(0.5, 2, 40)
ODD_INDEX = RANDOM.permutation(40) // 2 * 7
QUICK = {"config": "head/prototypes", "assess": False}


def reversed_strided_read_only(array):
    view = np.flip(np.repeat(np.flip(array), 2, axis=-1)[..., ::2])
    view.flags.writeable = False
    return view


def masked_swapped_fortran(array):
    return np.ma.masked_array(array.astype(array.dtype.newbyteorder(), order="F"), False)


def reversed_pandas(array):
    kind = pd.Series if array.ndim == 1 else pd.DataFrame
    return kind(array[::-1].copy(), ODD_INDEX[: len(array)]).iloc[::-1]


VIEWS = {view.__name__: view for view in (reversed_strided_read_only, masked_swapped_fortran, reversed_pandas)}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def same(array):
    return array


ESTIMATORS = {
    "classifier": lambda view: NystromClassifier(landmarks=view(X[:8])).fit(view(X), view(LABELS), view(WEIGHTS)),
    "regressor": lambda view: NystromRegressor(8).set_params(random_state=0).fit(view(X), view(AMOUNTS)),
    "targets": lambda view: NystromRegressor(8, random_state=0).fit(view(X), view(X**2), view(WEIGHTS)),
    "exposure": lambda view: NystromRegressor(8, gamma=0.2, alpha=1, objective="gamma", random_state=0).fit(
        view(X), view(AMOUNTS), exposure=view(WEIGHTS)
    ),
    "fast": lambda view: FastNystromClassifier(2, seeding="random", random_state=0).fit(view(X), view(LABELS)),
    "few": lambda view: FewShotClassifier(class_prior=view(np.array([0.4, 0.6])), random_state=0).fit(
        view(X), view(np.where(np.arange(40) < 12, LABELS, -1)), view(WEIGHTS)
    ),
    "features": lambda view: NystromFeatures(n_components=8, random_state=0).fit(view(X)),
    "table classes": lambda view: TableClassifier(**QUICK).fit(
        view(X), view(LABELS), view(WEIGHTS), validation=(view(-X), view(1 - LABELS))
    ),
    "table numbers": lambda view: TableRegressor(**QUICK | {"config": "head/linear"}, random_state=0).fit(
        view(X), view(AMOUNTS), validation=(view(-X), view(1 / AMOUNTS))
    ),
}


def answers(estimator, rows):
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(estimator, name))
    return getattr(estimator, method)(rows)


@pytest.mark.parametrize("fitted", ESTIMATORS.values(), ids=ESTIMATORS)
def test_estimators_take_any_view(fitted):
    np.random.seed(0)
    expected = answers(fitted(same), X)
    for name, view in VIEWS.items():
        np.random.seed(0)
        np.testing.assert_allclose(answers(fitted(view), view(X)), expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("estimator", [NystromRegressor(8), NystromFeatures(n_components=8)])
def test_a_masked_value_is_a_gap_and_never_the_number_beneath(estimator):
    with pytest.raises(ValueError, match="NaN"):
        clone(estimator).fit(np.ma.masked_greater(X, 1), AMOUNTS)
    with pytest.raises(ValueError, match="NaN"):
        answers(clone(estimator).fit(X, AMOUNTS), np.ma.masked_greater(X, 1))


def test_a_table_imputes_masked_values():
    estimator = TableClassifier(**QUICK).fit(X, LABELS)
    masked = np.ma.masked_greater(X, 1)
    np.testing.assert_allclose(estimator.predict_proba(masked), estimator.predict_proba(masked.filled(np.nan)))


@pytest.fixture(scope="module")
def model():
    return nystrom.fit(X, AMOUNTS, "head/linear", validation=(-X, 1 / AMOUNTS))


@each_view
def test_fit_takes_any_view(view, model):
    fitted = nystrom.fit(view(X), view(AMOUNTS), "head/linear", validation=(view(-X), view(1 / AMOUNTS)), assess=False)
    np.testing.assert_allclose(fitted.predict(view(X)).prediction, model.predict(X).prediction, atol=1e-4)


@each_view
def test_a_models_methods_take_any_view(view, model):
    levels = np.array([0.25, 0.75])
    found = model.predict(view(X), quantiles=view(levels))
    np.testing.assert_allclose(found, model.predict(X, quantiles=levels), atol=1e-5)
    assert model.score((view(X), view(AMOUNTS))) == pytest.approx(model.score((X, AMOUNTS)), abs=1e-5)
    assert torch.equal(model.preprocess(view(X)), model.preprocess(X))
    pd.testing.assert_frame_equal(model.drift(view(X)), model.drift(X))


@each_view
def test_a_predictor_takes_any_view(view, model):
    scale = np.array([1.0, 2.0, 3.0])
    expected = Predictor(model.head, torch.tensor(scale), torch.tensor(-scale)).scores(X)
    np.testing.assert_allclose(Predictor(model.head, view(scale), view(-scale)).scores(view(X)), expected, atol=1e-5)


def test_a_series_of_class_weights_goes_by_its_index():
    weights = pd.Series({1: 9.0, 0: 1.0})
    found, expected = (
        NystromClassifier(8, class_weight=each, random_state=0).fit(X, LABELS) for each in (weights, {0: 1, 1: 9})
    )
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))


def test_estimators_take_numpy_scalars():
    plain = {"n_components": 8, "gamma": 0.25, "alpha": 0.5, "n_partitions": 2, "random_state": 1, "degree": 2}
    scalars = {name: np.array(value)[()] for name, value in plain.items()} | {"gamma": np.float32(0.25)}
    expected = NystromClassifier(kernel="poly", **plain).fit(X, LABELS)
    found = NystromClassifier(kernel=np.str_("poly"), learn_landmarks=np.False_, **scalars).fit(X, LABELS)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))


def test_settings_and_questions_may_be_pandas_values(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(note=" padded", y=np.where(LABELS, "p", "q"))
    weights = pd.Series({"q": np.float32(3), "p": np.float32(1)})
    given = nystrom.fit(frame, frame.columns[-1:], class_weight=weights, kinds=pd.Series({"a": "number"}), **QUICK)
    plain = nystrom.fit(frame, "y", class_weight={"p": 1, "q": 3}, **QUICK)
    answers = nystrom.load(given.save(tmp_path / "m.ckpt")).predict(frame, keep=frame.columns[3:4])
    pd.testing.assert_frame_equal(answers, plain.predict(frame, keep="note"))
    assert set(answers.note) == {" padded"}
