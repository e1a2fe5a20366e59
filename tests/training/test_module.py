import pytest
import torch
from lightning import Trainer

import nystrom
from nystrom.core.process_group import ProcessGroup
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.fitting.batches import Batches, augment
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from nystrom.training import DataModule, KernelModule
from tests.samples import accuracy, blobs, overlapping, quickly, rings, write_images, write_table, write_tables


def test_a_plain_trainer_and_a_model_built_in_python(project):
    module = KernelModule(head=LinearHead(Nystrom(n_landmarks=24), Ridge()))
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    data = DataModule(str(write_tables("data", test=300, draw=rings)))
    trainer.fit(module, datamodule=data)
    trainer.save_checkpoint("own.ckpt")
    assert trainer.test(module, datamodule=data)[0]["test/accuracy"] > 0.88
    x = rings(5)[0]
    assert torch.equal(nystrom.load("own.ckpt")(x), module.eval()(x))
    assert torch.equal(KernelModule.load_from_checkpoint("own.ckpt", weights_only=True).eval()(x), module(x))


def test_a_plain_trainer_ends_calibrated_after_steps(project):
    # These steps leave a random start far too unsure, and the closed form's temperature cannot help it.
    torch.manual_seed(0)
    module = KernelModule(head=LinearHead(Nystrom(n_landmarks=24)), learning_rate=0.02)
    data = DataModule(str(write_tables("data", train=1500, draw=overlapping)), val_fraction=0.4, batch_size=64)
    Trainer(max_epochs=3, logger=False, enable_checkpointing=False, accelerator="cpu").fit(module, datamodule=data)
    x, labels = overlapping(3000, seed=1)
    logits, right = module.eval()(x).detach(), accuracy(module, x, labels)
    assert right > 0.8
    assert float(logits.softmax(1).amax(1).mean()) == pytest.approx(right, abs=0.04)
    assert (logits / module.network.head.output_scale).softmax(1).amax(1).mean() < right - 0.1


def test_a_plain_trainers_own_checkpoint_is_calibrated_and_resumes_as_if_never_stopped(project):
    def fit(epochs, folder, resumed=None):
        torch.manual_seed(0)
        module = KernelModule(head=LinearHead(Nystrom(n_landmarks=24)), learning_rate=0.02, schedule="constant")
        trainer = Trainer(max_epochs=epochs, logger=False, accelerator="cpu", default_root_dir=folder)
        # With one batch an epoch, the order of the rows does not matter.
        trainer.fit(module, datamodule=DataModule("data", batch_size=360), ckpt_path=resumed)
        return module.eval(), trainer.checkpoint_callback.best_model_path

    write_tables("data", draw=overlapping)
    x, (calibrated, path) = overlapping(seed=1)[0], fit(2, "first")
    assert (calibrated.network.head.output_scale - 1).abs().min() > 0.2
    torch.testing.assert_close(nystrom.load(path)(x), calibrated(x))
    torch.testing.assert_close(fit(4, "resumed", path)[0](x), fit(4, "whole")[0](x), atol=1e-3, rtol=0)


def test_the_start_is_kept_when_refinement_does_not_beat_it(cli):
    x, labels = blobs(400)
    write_table("data/train.csv", x, labels.index_fill(0, torch.arange(0, 400, 4), 0).tolist())
    start, wrecked = (
        nystrom.load(cli("fit", "--data.path", "data", *quickly("head/adaptive_nystrom"), *flags)["checkpoint"]).head
        for flags in (["--trainer.max_epochs", 0], ["--model.learning_rate", 1e3, "--model.weight_decay", 0.5])
    )
    assert torch.equal(start.weight, wrecked.weight)


def test_fine_tuning_has_its_own_rate(cli):
    flags = [
        "fit",
        "--data.path",
        write_images("images"),
        "--config",
        "backbone/lenet",
        "--model.assess",
        "false",
        "--trainer.max_epochs",
    ]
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


def test_each_epoch_has_its_own_order(project):
    class Spy(KernelModule):
        def on_train_batch_start(self, batch, index):
            orders.add(tuple(batch.positions.tolist()))

    orders, trainer = set(), Trainer(max_epochs=3, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(Spy(head=LinearHead()), datamodule=DataModule(str(write_tables("data", train=30))))
    assert len(orders) == 3


def test_augmentation_shifts_and_mirrors():
    torch.manual_seed(0)
    images = torch.zeros(200, 1, 16, 16)
    images[:, :, 8, 4] = 1
    for flip, columns in ((False, range(2, 7)), (True, [*range(2, 7), *range(9, 14)])):
        assert augment(images, flip=flip).nonzero()[:, 3].unique().tolist() == list(columns)
