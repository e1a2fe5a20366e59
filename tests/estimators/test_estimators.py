import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nystrom.estimators import FastNystromClassifier, NystromClassifier, NystromFeatures, NystromRegressor
from tests.samples import blobs, rings

X, INDICES = (tensor.numpy() for tensor in blobs(90))
X, NAMES = X.astype(np.float64), np.array(["cat", "ant", "bee"])[INDICES]


@pytest.mark.filterwarnings("ignore:n_components")
@parametrize_with_checks([NystromFeatures(), NystromClassifier(), NystromRegressor(), FastNystromClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gamma": 0.3},
        {"kernel": "laplacian", "kernel_params": {"gamma": 0.2}},
        {"kernel": "chi2"},
        {"kernel": "poly", "degree": 2, "coef0": 0.5},
        {"kernel": "sigmoid"},
        {"kernel": lambda a, b: np.minimum(a, b).sum()},
    ],
)
def test_features_take_the_place_of_nystroem(settings):
    ours, theirs = (kind(n_components=12, random_state=3, **settings).fit(X) for kind in (NystromFeatures, Nystroem))
    assert ours.get_params() == theirs.get_params()
    for name in ("component_indices_", "components_", "normalization_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)
    assert len(ours.get_feature_names_out()) == 12


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 5e-3)])
def test_all_rows_as_landmarks_is_kernel_ridge(dtype, tolerance):
    y, probes = np.sin(X[:, 0]) + 2, blobs(seed=1)[0].numpy().astype(dtype)
    ours = NystromRegressor(90, gamma=0.2, alpha=0.1, fit_intercept=False).fit(X.astype(dtype), y)
    exact = KernelRidge(kernel="rbf", gamma=0.2, alpha=0.1).fit(X, y)
    np.testing.assert_allclose(ours.predict(probes), exact.predict(probes), atol=tolerance)


def test_gamma_and_alpha_mean_what_they_do_in_scikit_learn():
    peer = make_pipeline(Nystroem(gamma=0.2, n_components=15, random_state=0), Ridge(2.0)).fit(X, X[:, :2] ** 2)
    ours = NystromRegressor(gamma=0.2, alpha=2.0, landmarks=peer[0].components_).fit(X, X[:, :2] ** 2)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-6)
    same_draw = NystromRegressor(15, gamma=0.2, alpha=2.0, random_state=0).fit(X, X[:, :2] ** 2)
    np.testing.assert_allclose(same_draw.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("kind", [NystromClassifier, FastNystromClassifier])
def test_any_container_gives_the_same_model(kind, form):
    model = pickle.loads(pickle.dumps(kind(random_state=0).fit(form(X), NAMES)))
    np.testing.assert_allclose(model.predict_proba(form(X)), kind(random_state=0).fit(X, NAMES).predict_proba(X))
    assert model.predict(form(X)).tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"landmarks": "kmeans"},
        {"landmarks": "rpcholesky"},
        {"solver": "svm"},
        {"solver": "logistic"},
        {"n_partitions": 2},
    ],
)
def test_options_in_a_searched_pipeline(settings):
    pipeline = make_pipeline(StandardScaler(), NystromClassifier(random_state=0, **settings))
    search = GridSearchCV(pipeline, {"nystromclassifier__n_components": [1, 16]}, cv=2, refit=False)
    one, many = search.fit(*(tensor.numpy() for tensor in rings(400))).cv_results_["mean_test_score"]
    assert many > max(0.88, one + 0.05)


def test_learned_landmarks_classify_and_regress():
    x, y = load_digits(return_X_y=True)
    learned, fixed = (NystromClassifier(8, learn_landmarks=learn, random_state=0) for learn in (True, False))
    assert learned.fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > fixed.fit(x[::2], y[::2]).score(x[1::2], y[1::2]) + 0.1
    regressor = NystromRegressor(6, learn_landmarks=True, n_partitions=2, random_state=0)
    assert regressor.fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.9
