import numpy as np
import pytest
import torch
from lightning import Trainer
from sklearn import metrics

import nystrom
from nystrom.core.examples import Examples
from nystrom.core.world import World
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from nystrom.training import DataModule, KernelModule
from nystrom.training.batches import Batches, augment
from nystrom.training.metrics import ClassScores, RegressionScores
from tests.samples import blobs, write_images, write_tables


def test_a_plain_trainer_and_a_model_built_in_python(project):
    module = KernelModule(head=LinearHead(Nystrom(n_landmarks=9), Ridge()))
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    data = DataModule(str(write_tables("data")))
    trainer.fit(module, datamodule=data)
    trainer.save_checkpoint("own.ckpt")
    assert trainer.test(module, datamodule=data)[0]["test/accuracy"] > 0.95
    x = blobs(5)[0]
    assert torch.equal(nystrom.load("own.ckpt")(x), module.eval()(x))
    assert torch.equal(KernelModule.load_from_checkpoint("own.ckpt", weights_only=True).eval()(x), module(x))


def test_the_start_is_kept_when_refinement_does_not_beat_it(cli):
    write_tables("data")
    start, wrecked = (
        nystrom.load(cli("fit", "--data.path", "data", *flags)["checkpoint"]).head
        for flags in (["--trainer.max_epochs", 0], ["--model.learning_rate", 1e3, "--model.weight_decay", 0.5])
    )
    assert torch.equal(start.weight, wrecked.weight)


def test_fine_tuning_has_its_own_rate(cli):
    flags = ["fit", "--data.path", write_images("images"), "--config", "backbone/lenet", "--trainer.max_epochs"]
    runs = [cli(*flags, 0), cli(*flags, 2, "--model.backbone_learning_rate", 0), cli(*flags, 2)]
    start, held, tuned = (nystrom.load(run["checkpoint"]) for run in runs)
    assert torch.equal(start.backbone.body.conv1.weight, held.backbone.body.conv1.weight)
    assert not torch.equal(start.head.weight, held.head.weight)
    assert not torch.equal(start.backbone.body.conv1.weight, tuned.backbone.body.conv1.weight)
    landmarks = tuned.head.features
    torch.testing.assert_close(landmarks.points[landmarks.rows.argsort()], tuned.embed(tuned.landmark_inputs))


def test_folds_hold_out_every_label_once(project):
    data = DataModule(str(write_tables("data")), shots=4).read()
    folds = [fold.selections for fold in data.folds(4)]
    assert torch.equal(torch.cat([fold["test"].index for fold in folds]).sort().values, data.selections["train"].index)
    for fold in folds:
        assert fold["test"].split == "train"
        assert fold["train"].targets.bincount().tolist() == [3, 3, 3]


@pytest.mark.parametrize("count", [1, 5, 101])
def test_ranks_share_the_rows_without_padding(count):
    shares = [
        list(Batches(Examples(torch.ones(count, 2), torch.arange(count), world=World(rank, 3)), 8, True))
        for rank in range(3)
    ]
    assert len({len(share) for share in shares}) == 1
    assert sorted(torch.cat([batch.positions for share in shares for batch in share]).tolist()) == list(range(count))


def test_augmentation_shifts_and_mirrors():
    torch.manual_seed(0)
    images = torch.zeros(200, 1, 16, 16)
    images[:, :, 8, 4] = 1
    for flip, columns in ((False, range(2, 7)), (True, [*range(2, 7), *range(9, 14)])):
        assert augment(images, flip=flip).nonzero()[:, 3].unique().tolist() == list(columns)


def test_metrics_match_scikit_learn():
    torch.manual_seed(0)
    logits, labels, scores = 2 * torch.randn(200, 4), torch.randint(3, (200,)), ClassScores(4)
    for part in torch.arange(200).split(64):
        scores.update(logits[part], labels[part], torch.ones(len(part)))
    found, predicted = {name: value.tolist() for name, value in scores.compute().items()}, logits.argmax(1)
    confidence = logits.softmax(1).amax(1)
    gaps = [
        (confidence - (predicted == labels).float())[(confidence * 15).long() == place].sum() for place in range(15)
    ]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.recall_score(labels, predicted, labels=[0, 1, 2], average="macro")
    )
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    assert found["loss"] == pytest.approx(metrics.log_loss(labels, logits.double().softmax(1), labels=range(4)))
    assert found["calibration_error"] == pytest.approx(float(np.abs(gaps).sum()) / 200, rel=1e-4)

    regression, truth = RegressionScores(torch.full((4,), 1e4)), logits.double() + 1e4
    regression.update(truth + labels[:, None], truth, torch.ones(200))
    assert float(regression.compute()["r2"]) == pytest.approx(metrics.r2_score(truth, truth + labels[:, None]))
    assert float(regression.compute()["rmse"]) == pytest.approx(float(labels.float().square().mean().sqrt()))
