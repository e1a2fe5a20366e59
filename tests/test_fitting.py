"""The fit without Lightning, and the out-of-fold predictions that it goes by."""

from dataclasses import replace

import pytest
import torch

import nystrom
from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.fitting.fit import finish, fit_to_features
from nystrom.fitting.settings import ModelSettings
from nystrom.heads import EnsembleHead, Head, LinearHead, Prototypes
from nystrom.heads.base import fit_head
from nystrom.model.network import Network
from nystrom.solvers import Ridge
from tests.few_labels import pools
from tests.samples import fit_network, overlapping, rings, small_head


def network_for(data, head):
    schema = Schema("table", data.task.name, list(data.task.classes), (data.width,))
    return Network(Identity(), head, schema)


@pytest.mark.parametrize("draw", [lambda x, labels: labels, lambda x, labels: 5000 + 100 * x[:, :1].sin()])
def test_held_out_predictions_are_the_models_own_for_the_validation_rows(draw):
    (x, labels), (x_val, labels_val) = rings(200), rings(50, seed=1)
    validation = Examples.of(x_val, draw(x_val, labels_val))
    data = replace(Examples.of(x, draw(x, labels)), validation=validation)
    head = LinearHead(Nystrom(n_landmarks=20), Ridge(0.01))
    held_out = fit_head(head, data)
    torch.testing.assert_close(held_out.outputs.float(), head(x_val)[held_out.data.rows], atol=0.05, rtol=0)
    torch.testing.assert_close(held_out.data.targets, validation.targets)


def test_without_validation_rows_they_are_left_out_in_turn_and_in_the_targets_units():
    x = overlapping(30)[0]
    y = 5000 + 100 * x[:, :1].sin()
    held_out = fit_head(LinearHead(solver=Ridge(2.0)), Examples.of(x, y))
    assert (held_out.method, len(held_out.data)) == ("leave_one_out", 30)
    for row, output in zip(held_out.data.rows, held_out.outputs, strict=True):
        others = torch.arange(30) != row
        refit = LinearHead(solver=Ridge(2.0)).initialize(x[others], y[others])
        assert float(output) == pytest.approx(refit(x[row][None]).item(), abs=0.05)


def test_the_table_default_is_calibrated_once(monkeypatch):
    factors, set_temperature = [], Head.set_temperature

    def spy(head, scored):
        factors.append(scored.inverse_temperature)
        set_temperature(head, scored)

    monkeypatch.setattr(Head, "set_temperature", spy)
    fit_to_features(head := small_head("head/table"), Examples.of(*overlapping(100)))
    assert [factor for factor in factors if factor != 1] == [pytest.approx(head.output_scale[0].item())]


def test_a_mixed_ensemble_is_calibrated_and_refitted(tmp_path):
    x, labels = overlapping(400)
    head = EnsembleHead([small_head("head/table"), Prototypes()])
    model = nystrom.fit((x, labels), head=head, assess=False)
    assert model.head.members[0].head.members[0].expansion.duals.shape[1] == 400
    assert model.head.output_scale[0] != 1


def test_a_subclass_that_overrides_create_is_calibrated_as_before():
    class Logged(LinearHead):
        def create(self, data):
            super().create(data)
            self.rows_seen = len(data)

    data = Examples.of(*overlapping(100))
    ours, theirs = LinearHead(solver=Ridge()), Logged(solver=Ridge())
    for head in (ours, theirs):
        fit_to_features(head, data)
    assert theirs.rows_seen == 100
    torch.testing.assert_close(theirs.output_scale, ours.output_scale)


def test_weights_that_are_not_finite_are_refused():
    feed = fit_to_features(LinearHead(solver=Ridge()), Examples.of(*overlapping()))
    feed.network.head.weight.data[0, 0] = torch.nan
    with pytest.raises(InputError, match="diverged"):
        finish(ModelSettings(), feed, None)


@pytest.mark.parametrize("name", ["head/linear", "head/per_channel"])
def test_unlabelled_rows_help_heads_other_than_the_default(name):
    pool, scores = pools.blobs([100] * 4, 2, width=32, noise=1.7), []
    for use_unlabeled in (False, True):
        network = network_for(pool.data, small_head(name))
        fit_network(network, pool.data, use_unlabeled=use_unlabeled)
        scores.append(pools.accuracy(network, pool))
    assert scores[1] > max(0.85, scores[0] + 0.05)
