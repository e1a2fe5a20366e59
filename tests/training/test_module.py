import pytest
import torch
from lightning import Trainer

import nystrom
from nystrom.core.process_group import ProcessGroup
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from nystrom.training import DataModule, KernelModule
from nystrom.training.batches import Batches, augment
from tests.samples import blobs, write_images, write_table, write_tables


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
    x, labels = blobs(400)
    write_table("data/train.csv", x, labels.index_fill(0, torch.arange(0, 400, 4), 0).tolist())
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
        list(Batches(Examples(torch.ones(count, 2), torch.arange(count), world=ProcessGroup(rank, 3)), 8, True))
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
