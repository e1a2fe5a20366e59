"""The fit without Lightning, and the out-of-fold predictions that it goes by."""

import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer

import nystrom
from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.core.signals import Interrupted
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.fitting.fit import finish, fit_to_features
from nystrom.fitting.settings import ModelSettings
from nystrom.heads import EnsembleHead, Head, LinearHead, Prototypes, RobustHead
from nystrom.heads.base import fit_head
from nystrom.model.network import Network
from nystrom.solvers import Ridge
from nystrom.tracking.store import Store
from nystrom.training import DataModule, KernelModule
from tests.few_labels import pools
from tests.samples import fit_network, overlapping, quickly, rings, small_head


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
        fit_to_features(head, data.select(torch.arange(100) % 9 > 1), metric="balanced_accuracy")
    torch.testing.assert_close(theirs.output_shift, ours.output_shift)
    assert theirs.rows_seen == len(theirs.held_out.outputs) == 77
    torch.testing.assert_close(theirs.output_scale, ours.output_scale)


def grouped_noise(groups=40):
    random, member = np.random.default_rng(0), np.arange(4 * groups) // 4
    x = random.normal(size=(groups, 3))[member] + 0.05 * random.normal(size=(len(member), 3))
    return pd.DataFrame(x, columns=list("uvw")).assign(member=member, y=random.integers(0, 2, groups)[member])


@pytest.mark.parametrize("subclassed", [False, True])
def test_a_refit_keeps_the_temperature_of_other_groups(subclassed):
    class Own(RobustHead):
        def create(self, data):
            super().create(data)

    head = (Own if subclassed else RobustHead)(small_head("head/table").head)
    data = DataModule("rows", split_by="member")
    data.in_memory = grouped_noise(100)[:240]
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    Trainer(max_epochs=1, **options).fit(module := KernelModule(head=head, assess=False), datamodule=data)
    assert module.eval()(module.network.preprocess(grouped_noise(100)[240:])).softmax(1).amax(1).mean() < 0.65


def test_a_refit_with_unlabelled_rows_is_calibrated_once():
    x, labels = overlapping(1200)
    rows = pd.DataFrame(x.numpy(), columns=list("abcd")).assign(y=labels.where(torch.arange(1200) < 330, -1).numpy())
    rows["y"] = rows.y.map({0: "a", 1: "b", 2: "c"})
    settings = {"head": small_head("head/table"), "assess": False}
    scales = [nystrom.fit(rows, refit=refit, **settings).head.output_scale for refit in (False, True)]
    torch.testing.assert_close(*scales)


def test_a_fit_that_is_stopped_in_its_folds_is_calibrated_and_resumes(cli, monkeypatch):
    def stop(*_):
        raise Interrupted(signal.SIGINT)

    grouped_noise().to_csv("rows.csv", index=False)
    flags = ["fit", "--data.path", "rows.csv", "--data.split_by", "member", *quickly("head/table")]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("nystrom.fitting.fit.with_novelty_signals", stop)
        cli(*flags)
    stopped = nystrom.load(Store().search("")[0].info.run_id)
    assert stopped.head.output_scale[0] < 0.5
    resumed = nystrom.load(cli("fit", "--ckpt_path", "latest")["checkpoint"])
    torch.testing.assert_close(resumed.head.output_scale, stopped.head.output_scale)


def test_class_weights_may_be_given_by_class():
    x, labels = overlapping(90)
    by_class, in_order = (
        nystrom.fit(x, labels + 1, "head/linear", class_weight=weights, assess=False)(x)
        for weights in ({3: 50, 1: 2}, [2, 1, 50])
    )
    torch.testing.assert_close(by_class, in_order)
    with pytest.raises(InputError, match="A class in class_weight is '7'"):
        nystrom.fit(x, labels, "head/linear", class_weight={7: 2})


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
