import math

import pytest
import torch
from sklearn import metrics

from nystrom.features import Nystrom
from nystrom.fitting.assessment import _gaps_to_class_means
from nystrom.heads import LinearHead
from nystrom.tasks import Classification, Regression
from nystrom.uncertainty.conformal import Conformal
from nystrom.uncertainty.estimates import estimate
from nystrom.uncertainty.novelty import Novelty
from nystrom.uncertainty.spread import Spread


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("count", "coverage"), [(9, 0.9), (19, 0.95), (100, 0.8), (57, 0.9)])
def test_sets_follow_the_naive_rule(count, coverage):
    task, truth = Classification(tuple("abcd")), torch.arange(count) % 4
    held, new, conformal = 2 * draw(count, 4), 2 * draw(50, 4, seed=1), Conformal()
    conformal.keep(task.nonconformity(held, truth))
    scores = sorted(1 - held.softmax(1)[row, truth[row]] for row in range(count))
    threshold = scores[math.ceil((count + 1) * coverage - 1e-9) - 1]
    assert task.region(new, conformal.quantile(coverage))["set"].equal(1 - new.softmax(1) <= threshold)


def test_metrics_equal_scikit_learns():
    truth, weights = (draw(200) > 0.8).long(), torch.ones(200)
    logits = draw(200, 2, seed=1) + torch.eye(2)[truth]
    scores, chances = Classification(("no", "yes")).score(logits, truth, weights), logits.softmax(1)[:, 1]
    assert scores.metrics["auc"] == pytest.approx(metrics.roc_auc_score(truth, chances))
    assert scores.metrics["average_precision"] == pytest.approx(metrics.average_precision_score(truth, chances))
    assert scores.recalls(["no", "yes"])["yes"] == pytest.approx(metrics.recall_score(truth, logits.argmax(1)))
    mae = Regression(2).score(logits, draw(200, 2), weights).metrics["mae"]
    assert mae == pytest.approx(metrics.mean_absolute_error(draw(200, 2), logits))


def test_an_estimate_is_as_wide_as_its_rows_allow():
    task, truth = Classification((0, 1)), torch.arange(400) % 2
    outputs = torch.eye(2)[torch.where(torch.arange(400) < 80, 1 - truth, truth)]
    plain = estimate(task, "accuracy", outputs, truth, torch.zeros(2))
    assert (plain.low, plain.value, plain.high, plain.baseline) == pytest.approx((0.761, 0.8, 0.839, 0.5), abs=0.01)
    grouped = estimate(task, "accuracy", outputs, truth, torch.zeros(2), torch.arange(400) // 40)
    assert grouped.high - grouped.low > 3 * (plain.high - plain.low)
    assert estimate(task, "accuracy", outputs[-10:], truth[-10:], torch.zeros(2)).low < 0.75
    rare = (torch.arange(300) < 3).long()
    assert estimate(task, "balanced_accuracy", torch.eye(2)[rare], rare, torch.zeros(2)).low < 0.8


def test_embeddings_of_an_unseen_class_are_novel():
    centres, labels, novelty = 2 * draw(4, 64), torch.arange(600) % 3, Novelty()
    x, strange = centres[labels] + draw(600, 64, seed=1), centres[3] + draw(100, 64, seed=2)
    novelty.fit_classes(x[:200], labels[:200])

    def signals(rows):
        return novelty.signals(rows, rows @ centres[:3].T / 64, None, 0.0)

    novelty.calibrate(signals(x[200:400]))
    assert novelty(signals(strange)).min() > 0.99
    assert float(novelty(signals(x[400:])).mean()) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("layer", [Nystrom(), LinearHead()])
def test_a_layer_that_was_not_initialised_says_so(layer):
    with pytest.raises(RuntimeError, match=r"not initialised\. Call initialize"):
        layer(torch.zeros(2, 3))


def test_the_spread_follows_errors_that_differ_a_hundredfold():
    outputs = torch.linspace(0, math.log(100), 2000)[:, None]
    errors = outputs.exp() * draw(2000, 1).abs()
    ratios = errors / Spread().fit(draw(2000, 2, seed=1), outputs, errors)
    covered = (ratios <= ratios.quantile(0.9)).view(5, -1).float().mean(1)
    assert covered.tolist() == pytest.approx([0.9] * 5, abs=0.04)


def test_only_rows_under_a_wrong_label_are_nearer_to_another_mean():
    classes = torch.arange(200) % 4
    features = draw(4, 64)[classes] + draw(200, 64, seed=1)
    classes[:5] = (classes[:5] + 1) % 4
    assert _gaps_to_class_means(features, classes).nonzero()[:, 0].tolist() == [0, 1, 2, 3, 4]
