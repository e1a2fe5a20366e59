"""``start`` and ``finish``, without Lightning."""

from dataclasses import replace

import pytest
import torch

from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.model.fitting import FitOptions, finish, fit
from nystrom.model.network import Network
from nystrom.solvers import Ridge
from tests.few_labels import pools
from tests.samples import overlapping, rings, small_head


def network_for(data, head):
    schema = Schema("table", data.task.name, list(data.task.classes), (data.width,))
    return Network(Identity(), head, schema)


@pytest.mark.parametrize("draw", [lambda x, labels: labels, lambda x, labels: 5000 + 100 * x[:, :1].sin()])
def test_held_out_predictions_are_the_models_own_for_the_validation_rows(draw):
    (x, labels), (x_val, labels_val) = rings(200), rings(50, seed=1)
    validation = Examples.of(x_val, draw(x_val, labels_val))
    data = replace(Examples.of(x, draw(x, labels)), validation=validation)
    network = network_for(data, LinearHead(Nystrom(n_landmarks=20), Ridge(0.01)))
    started = fit(network, data, FitOptions())
    torch.testing.assert_close(started.scores.float(), network(x_val)[started.rows], atol=0.05, rtol=0)

    network.head.weight.data.mul_(0.5)
    finished = finish(network, trained=True, validation=validation.mapped(network.embed))
    torch.testing.assert_close(finished.scores.float(), network(x_val)[finished.rows], atol=0.05, rtol=0)
    for held_out in (started, finished):
        torch.testing.assert_close(held_out.targets.float(), validation.dense_targets()[held_out.rows])


def test_without_validation_rows_they_are_left_out_in_turn_and_in_the_targets_units():
    x = overlapping(30)[0]
    y = 5000 + 100 * x[:, :1].sin()
    data = Examples.of(x, y)
    network = network_for(data, LinearHead(solver=Ridge(2.0)))
    held_out = fit(network, data, FitOptions())
    assert len(held_out.rows) == 30
    torch.testing.assert_close(held_out.targets.float(), y[held_out.rows])
    features = network.embed(x)
    for row, score in zip(held_out.rows, held_out.scores, strict=True):
        others = torch.arange(30) != row
        refit = LinearHead(solver=Ridge(2.0)).initialize(features[others], y[others])
        assert float(score) == pytest.approx(refit(features[row][None]).item(), abs=0.05)


def test_weights_that_are_not_finite_are_refused():
    data = Examples.of(*overlapping())
    network = network_for(data, LinearHead(solver=Ridge()))
    fit(network, data, FitOptions())
    network.head.weight.data[0, 0] = torch.nan
    with pytest.raises(InputError, match="diverged"):
        finish(network, trained=True)


@pytest.mark.parametrize("name", ["head/linear", "head/per_channel"])
def test_unlabelled_rows_help_heads_other_than_the_default(name):
    pool, scores = pools.blobs([100] * 4, 2, width=32, noise=1.7), []
    for use_unlabeled in (False, True):
        network = network_for(pool.data, small_head(name))
        fit(network, pool.data, FitOptions(use_unlabeled=use_unlabeled))
        scores.append(pools.accuracy(network, pool))
    assert scores[1] > max(0.85, scores[0] + 0.05)
