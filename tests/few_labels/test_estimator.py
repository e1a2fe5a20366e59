import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from nystrom.core.errors import InputError
from nystrom.estimators import FewShotClassifier
from tests.few_labels.pools import blobs


@parametrize_with_checks(
    [FewShotClassifier(n_components=16)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 marks an unlabelled row"},
)
def test_scikit_learn_s_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("names", "dtype"),
    [([3, 5, 8], int), (["ant", "bee", "fly"], object), (["a", "b", "c"], None), ([3, 5, 8], object)],
)
def test_minus_one_marks_unlabelled_rows(names, dtype):
    data, truth = blobs([40] * 3, 2, noise=1)
    y = np.array([names[label] if row in data.rows else -1 for row, label in enumerate(truth)], dtype)
    model = FewShotClassifier(class_prior="uniform", random_state=0).fit(data.source.numpy(), y)
    assert model.classes_.tolist() == names
    assert model.predict(data.source.numpy()).tolist() == [names[label] for label in truth]


def test_sparse_rows_give_the_same_model():
    data, truth = blobs([40] * 3, 2)
    X, y = data.source.numpy(), truth.index_fill(0, data.unlabeled, -1).numpy()
    dense, packed = (FewShotClassifier(random_state=0).fit(rows, y) for rows in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(dense.predict_proba(X), packed.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("y", [[-1, -1, -1], [0, -1, -1]])
def test_two_classes_are_needed(y):
    with pytest.raises(InputError, match="at least two classes"):
        FewShotClassifier().fit(np.eye(3), y)


def test_minus_one_as_text_is_unlabelled_in_a_series_too():
    x, y = np.arange(12.0)[:, None], pd.Series(["no"] * 2 + ["-1"] * 8 + ["yes"] * 2, dtype=object)
    assert FewShotClassifier(random_state=0).fit(x, y).classes_.tolist() == ["no", "yes"]


def test_confidence_is_right_for_easy_rows_and_for_hard_ones():
    random = np.random.default_rng(0)
    truth = np.arange(3000) % 20
    x = (random.normal(size=(20, 64))[truth] + random.normal(size=(3000, 64)) * random.uniform(1, 4, (3000, 1))).astype(
        "f"
    )
    model = FewShotClassifier(256, random_state=0).fit(x[:2000], np.where(np.arange(2000) < 300, truth[:2000], -1))
    shares = model.predict_proba(x[2000:])
    np.testing.assert_allclose(shares, model.head_(torch.tensor(x[2000:])).softmax(1).detach(), atol=1e-3)
    for rows in np.split(shares.max(1).argsort(), 2):
        assert shares.max(1)[rows].mean() == pytest.approx((shares.argmax(1) == truth[2000:])[rows].mean(), abs=0.08)
