import numpy as np
import pytest
import torch
from sklearn import metrics

from nystrom import Examples
from nystrom.backbones import Identity
from nystrom.data import Schema
from nystrom.heads import GaussianProcessHead, LinearHead
from nystrom.inference.answers import answer_frame
from nystrom.kernels import Gaussian
from nystrom.model.network import Network
from nystrom.solvers import MetricLearning, Refinement
from nystrom.tasks import Classification, Regression
from nystrom.tasks.likelihoods import GaussianLikelihood


def test_class_metrics_match_scikit_learn():
    torch.manual_seed(0)
    logits, labels, weights = 2 * torch.randn(200, 4), torch.randint(3, (200,)), torch.rand(200)
    scores = Classification(tuple("abcd")).score(logits, labels, torch.ones(200), weights)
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


class Poisson(Regression):
    """Counts. Outputs are log rates."""

    def link(self, outputs):
        return outputs.exp()

    def losses(self, scores, targets):
        return (scores.exp() - targets * scores).mean(1)

    def baseline(self, targets, weights=None):
        return targets.mean(0).log()

    def units(self, targets, like):
        return like.new_ones(self.n_outputs), like.new_zeros(self.n_outputs)

    def likelihood(self, dense, weights, *, square_root=False):
        return PoissonLikelihood(dense, weights)


class PoissonLikelihood(GaussianLikelihood):
    """For the Gaussian process, which has no gradient steps: least squares on log counts, then Newton's method."""

    def __init__(self, counts, weights):
        super().__init__((counts + 0.5).log(), weights, square_root=False)
        self.counts = counts

    def fit(self, solve, noise, rounds):
        means, to_outputs = super().fit(solve, noise, rounds)
        for _ in range(3):
            rates = to_outputs(means).exp()
            variances = 1 / (rates[:, 0] * self.weights * self.gain**2)
            means, _ = solve(means + (self.counts / rates - 1) / self.gain, variances)
        return means, to_outputs


@pytest.mark.parametrize("by_gradient", [True, False])
def test_a_new_likelihood_fits_and_predicts(by_gradient):
    torch.manual_seed(0)
    x = torch.rand(1200, 2) * 2 - 1
    rates = (2 + 1.5 * x[:, :1] - x[:, 1:]).exp()
    counts, task = torch.poisson(rates), Poisson(1)
    if by_gradient:
        head = LinearHead(refinement=Refinement())
    else:
        head = GaussianProcessHead(Gaussian(), MetricLearning(steps=10))
    head.initialize(Examples(x, torch.arange(1000), counts[:1000], task))
    network = Network(Identity(), head, Schema("features", "regression", [], (2,)))
    network.task = task

    predicted = answer_frame(network, x[1000:]).prediction
    assert np.abs(predicted / rates[1000:, 0].numpy() - 1).mean() < 0.1
    outputs = network(x[1000:]).detach()
    assert task.measure("rmse", outputs, counts[1000:]) == pytest.approx(
        metrics.mean_squared_error(counts[1000:], predicted) ** 0.5, rel=1e-3
    )
    trivial = task.baseline(counts[:1000]).expand_as(outputs)
    assert task.measure("loss", outputs, counts[1000:]) < task.measure("loss", trivial, counts[1000:]) - 0.5
