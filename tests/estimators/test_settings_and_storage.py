import pickle

import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import sparse
from sklearn.base import clone

from nystrom.core.errors import InputError
from nystrom.estimators import (
    FastNystromClassifier,
    FewShotClassifier,
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
)
from tests.samples import blobs

X, Y = (tensor.numpy() for tensor in blobs(60))
no_warning = pytest.mark.filterwarnings("error::UserWarning")


def outputs(model):
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    return getattr(model, method)(X)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (NystromClassifier(5, kernel="linear", gamma=0.1), "gamma"),
        (NystromClassifier(5, kernel="additive_chi2", gamma=0.1), "gamma"),
        (NystromRegressor(5, kernel="arc_cosine", gamma=0.1), "gamma"),
        (NystromRegressor(5, degree=2), "degree"),
        (FastNystromClassifier(coef0=0.0), "coef0"),
        (NystromFeatures("linear", gamma=0.1, n_components=5), "gamma"),
        (NystromFeatures("cosine", kernel_params={"gamma": 0.1}, n_components=5), "gamma"),
        (NystromFeatures("sigmoid", degree=2, n_components=5), "degree"),
    ],
)
def test_a_setting_that_the_kernel_ignores_warns(model, name):
    with pytest.warns(UserWarning, match=f"has no {name}"):
        model.fit(X, Y)


@no_warning
@pytest.mark.parametrize("kind", [NystromClassifier, NystromFeatures])
@pytest.mark.parametrize(
    "settings", [{"kernel": "linear"}, {"gamma": 0.1}, {"kernel": "polynomial", "gamma": 0.1, "degree": 2, "coef0": 0}]
)
def test_settings_that_are_used_and_duplicate_rows_do_not_warn(kind, settings):
    kind(n_components=20, **settings).fit(X[:6].repeat(5, 0), Y[:6].repeat(5))


@pytest.mark.parametrize(
    "landmarks", [np.ones((0, 6)), np.ones((5, 1)), np.ones(6), np.ones((4, 3, 2)), [[1], [1, 2]], 5, X * np.nan]
)
def test_landmarks_of_another_shape_are_refused(landmarks):
    with pytest.raises(InputError, match="landmark"):
        NystromClassifier(landmarks=landmarks).fit(X, Y)


def test_a_low_rank_is_reported():
    with pytest.warns(UserWarning, match="rank 1,"):
        NystromRegressor(landmarks=np.ones((5, 6))).fit(X, Y)


@no_warning
def test_landmarks_may_be_sparse_or_named_in_any_order():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    plain, *others = (
        NystromRegressor(landmarks=landmarks, random_state=0).fit(frame, Y).predict(frame)
        for landmarks in (X[:8], frame[list("fedcba")][:8], sparse.csr_array(X[:8]))
    )
    np.testing.assert_array_equal(others, [plain, plain])
    with pytest.raises(InputError, match="no column 'f'"):
        NystromRegressor(landmarks=frame[list("abcde")]).fit(frame, Y)


@pytest.mark.parametrize(
    "model",
    [
        NystromClassifier(8, kernel="laplacian", landmarks="kmeans", class_weight="balanced"),
        NystromRegressor(landmarks=X[:5], n_partitions=2),
        FastNystromClassifier(),
        FewShotClassifier(8),
        NystromFeatures(n_components=8),
        NystromFeatures("sigmoid", n_components=8),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_skops_keeps_a_model_and_needs_to_trust_only_its_class(model, dtype):
    model, own_class = clone(model), [f"{type(model).__module__}.{type(model).__name__}"]
    blank = skops.io.loads(skops.io.dumps(model), trusted=own_class)
    assert not hasattr(blank, "n_features_in_")
    loaded = skops.io.loads(skops.io.dumps(model.fit(X.astype(dtype), Y)), trusted=own_class)
    np.testing.assert_array_equal(outputs(loaded), outputs(model), strict=True)


def test_mlflow_saves_and_loads_an_estimator(tmp_path):
    model = NystromClassifier(8).fit(X, np.array(["ant", "bee", "cat"])[Y])
    trusted = ["nystrom.estimators.supervised.NystromClassifier"]
    mlflow.sklearn.save_model(model, tmp_path / "model", skops_trusted_types=trusted, pip_requirements=[])
    loaded = mlflow.sklearn.load_model(str(tmp_path / "model"))
    assert (tmp_path / "model" / "model.skops").exists()
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def test_a_pickle_that_holds_the_modules_themselves_still_loads():
    model, loaded = NystromClassifier(8).fit(X, Y), NystromClassifier()
    loaded.__setstate__(pickle.loads(pickle.dumps({**model.__getstate__(), **vars(model)})))
    np.testing.assert_array_equal(outputs(loaded), outputs(model))
