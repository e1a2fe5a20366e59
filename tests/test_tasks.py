import numpy as np
import pytest
import torch
from sklearn import metrics

from nystrom.tasks import Classification, Regression


def test_class_metrics_match_scikit_learn():
    torch.manual_seed(0)
    logits, labels, weights = 2 * torch.randn(200, 4), torch.randint(3, (200,)), torch.rand(200)
    scores = Classification(tuple("abcd")).score(logits, labels, weights)
    probabilities, predicted = logits.double().softmax(1), logits.argmax(1)
    confidence = probabilities.amax(1)
    gaps = [(confidence - (predicted == labels).float())[(confidence * 15).long() == bin].sum() for bin in range(15)]
    assert scores.confusion.tolist() == metrics.confusion_matrix(labels, predicted).tolist()
    assert scores.metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.recall_score(labels, predicted, labels=[0, 1, 2], average="macro"),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "auc": np.mean([metrics.roc_auc_score(labels == each, probabilities[:, each]) for each in range(3)]),
            "average_precision": metrics.average_precision_score(torch.eye(3)[labels], probabilities[:, :3]),
            "loss": metrics.log_loss(labels, probabilities, labels=range(4)),
            "brier": np.average((probabilities - torch.eye(4)[labels]).square().sum(1), weights=weights),
            "calibration_error": float(np.abs(gaps).sum()) / 200,
            "samples": 200,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e4), (1e-6, 0)])
def test_regression_metrics_match_scikit_learn_in_any_units(scale, shift):
    torch.manual_seed(0)
    truth = scale * torch.randn(200, 3).double() + shift
    outputs = truth + scale * torch.rand(200, 3)
    found = Regression(3).score(outputs, truth, torch.ones(200)).metrics
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, outputs))
    assert found["rmse"] == pytest.approx(metrics.mean_squared_error(truth, outputs) ** 0.5)
