"""A user's own backbone, loaders and data module."""

import copy

import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18

import nystrom
from nystrom.core.errors import InputError
from nystrom.core.spec import find_class
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from nystrom.training import KernelModule
from tests.data.checks import refused
from tests.samples import accuracy, read_csv
from tests.training import own_parts
from tests.training.own_parts import OWN, OWN_DATA, Halves, Net, loader, noisy_halves

X, Y = noisy_halves(2000, seed=9)


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def trainer(epochs=2):
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    return Trainer(max_epochs=epochs, enable_model_summary=False, **options)


def small():
    return LinearHead(Nystrom(n_landmarks=20), Ridge())


def confidence(model):
    return float(model(X).detach().softmax(1).amax(1).mean())


def test_a_frozen_module_starts_from_stratified_landmarks_and_the_closed_form():
    backbone = Net().requires_grad_(False)
    before = copy.deepcopy(backbone.state_dict())
    x, labels = noisy_halves(400)
    rare = (labels == 0) | (torch.arange(400) < 60)
    module = KernelModule(backbone, small())
    trainer(0).fit(module, DataLoader(TensorDataset(x[rare], labels[rare]), batch_size=50, shuffle=True))
    assert labels[rare][module.network.head.features.rows].bincount().tolist() == [10, 10]
    trainer(1).fit(module := KernelModule(backbone, small()), loader(400))
    assert accuracy(module.eval(), X, Y) > 0.7
    torch.testing.assert_close(backbone.state_dict(), before)


def test_a_module_that_overfits_is_trained_in_place_and_ends_calibrated():
    backbone = nn.Sequential(nn.Linear(6, 128), nn.ReLU(), nn.Linear(128, 32))
    before = backbone[0].weight.clone()
    module = KernelModule(backbone, small(), learning_rate=0.03, backbone_learning_rate=0.03)
    trainer(40).fit(module, loader(250, shuffle=True))
    assert not torch.equal(backbone[0].weight, before)
    assert accuracy(module.eval(), *noisy_halves(250)) > 0.85
    assert confidence(module) == pytest.approx(accuracy(module, X, Y), abs=0.1)


def test_a_data_module_is_fitted_tested_and_predicted():
    module, fitted = KernelModule(Net(), small()), trainer()
    fitted.fit(module, datamodule=Halves())
    assert module.results["val/samples"] == 201
    [scores] = fitted.test(module, datamodule=Halves(), verbose=False)
    assert scores["test/accuracy"] == pytest.approx(accuracy(module.eval(), *noisy_halves(151, seed=2)))
    classes = torch.cat([batch[0] for batch in fitted.predict(module, DataLoader(X, batch_size=500))])
    assert torch.equal(classes, module.eval()(X).argmax(1))


def test_checkpoints_reload():
    layers, own = KernelModule(Net().layers, small()), KernelModule(Net(), small())
    for name, module in {"layers": layers, "own": own}.items():
        fitted = trainer(1)
        fitted.fit(module, loader(200))
        fitted.save_checkpoint(f"{name}.ckpt")
    torch.testing.assert_close(nystrom.load("layers.ckpt")(X), layers.eval()(X))
    torch.testing.assert_close(KernelModule.load_from_checkpoint("layers.ckpt").eval()(X), layers(X))
    with refused("Pass a module of the same architecture as backbone="):
        nystrom.load("own.ckpt")
    torch.testing.assert_close(nystrom.load("own.ckpt", backbone=Net())(X), own.eval()(X))
    torch.testing.assert_close(KernelModule.load_from_checkpoint("own.ckpt", backbone=Net()).eval()(X), own(X))


def test_stock_models_reload_by_themselves():
    for backbone, shape in ((resnet18(), (3, 8, 8)), (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), (3, 4))):
        x = torch.rand(12, *shape)
        model = nystrom.fit((x, torch.arange(12) % 2), backbone=backbone.requires_grad_(False), assess=False)
        torch.testing.assert_close(nystrom.load(model.save("stock.ckpt"))(x), model(x))


def test_the_best_epoch_is_tested_and_finished_from_its_file():
    fitted = Trainer(max_epochs=1, logger=False, enable_progress_bar=False, accelerator="cpu")
    fitted.fit(KernelModule(Net().layers, small()), loader(400))
    path = fitted.checkpoint_callback.best_model_path
    [scores] = trainer().test(KernelModule(), loader(100, seed=3), ckpt_path=path, verbose=False)
    assert scores["test/accuracy"] == pytest.approx(accuracy(nystrom.load(path), *noisy_halves(100, seed=3)))
    with refused("not trained"):
        trainer().test(KernelModule(), loader(100))
    (finisher := trainer(0)).fit(KernelModule.load_from_checkpoint(path), loader(400))
    finisher.save_checkpoint("best.ckpt")
    assert nystrom.load("best.ckpt").estimate.samples == 40
    torch.testing.assert_close(nystrom.load("best.ckpt")(X), nystrom.load(path)(X), atol=0.02, rtol=0)


def test_frozen_layers_keep_their_statistics_under_a_subclass_with_its_own_loader():
    class Own(KernelModule):
        def train_dataloader(self):
            return loader(200)

    backbone = nn.Sequential(Net().requires_grad_(False), nn.Linear(16, 8))
    before = copy.deepcopy(backbone[0].state_dict())
    trainer(1).fit(module := Own(backbone, small(), class_weight=torch.tensor([1.0, 2.0])))
    torch.testing.assert_close(backbone[0].state_dict(), before)
    assert module.results["val/samples"] == 40


def test_several_labels_are_predicted_as_they_were_given():
    labels, fitted = (X[:300, :2] > 0).long(), trainer(0)
    fitted.fit(module := KernelModule(head=LinearHead(solver=Ridge())), DataLoader(TensorDataset(X[:300], labels), 50))
    [(predicted, _)] = fitted.predict(module, DataLoader(X[:300], 300))
    assert (predicted == labels).float().mean() > 0.9


def test_a_sampler_that_redraws_from_some_rows_leaves_the_others_out():
    class Redrawing(torch.utils.data.Sampler):
        def __iter__(self):
            return iter(torch.randint(60, (60,)).tolist())

        def __len__(self):
            return 60

    trainer(0).fit(module := KernelModule(head=small()), loader(100, sampler=Redrawing()))
    assert len(module.feed.inputs["train"]) == 60


def test_tokens_reach_an_embedding_and_floats_are_regressed_on():
    tokens = torch.randint(8, (300, 3))
    module = KernelModule(nn.Sequential(nn.Embedding(8, 4), nn.Flatten()))
    trainer().fit(module, DataLoader(TensorDataset(tokens, 100 + 10.0 * tokens[:, 0]), batch_size=50))
    assert (module.eval()(tokens)[:, 0] - 100 - 10 * tokens[:, 0]).abs().mean() < 8


@pytest.mark.parametrize(
    ("rows", "backbone", "message"),
    [
        ([{"x": x, "y": y} for x, y in zip(X[:9], Y, strict=False)], None, "A batch is a dict with the keys 'x', 'y'"),
        (TensorDataset(X, Y, Y), None, "A batch is a list of length 3"),
        (TensorDataset(X, Y), nn.Linear(5, 3), r"Linear failed on a torch.float32 batch of shape \(\d+, 6\)"),
        (TensorDataset(X[:, None], Y), nn.GRU(6, 3), "GRU returned tuple"),
    ],
)
def test_other_forms_are_refused(rows, backbone, message):
    with refused(message):
        trainer().fit(KernelModule(backbone), DataLoader(rows, batch_size=50))


def test_rows_that_cannot_be_held_out_of_a_random_loader_are_warned_of():
    def jittered(rows):
        x, labels = torch.utils.data.default_collate(rows)
        return x + 0.01 * (torch.rand(len(x), 1) < 0.5), labels

    with pytest.warns(nystrom.NystromWarning, match="Give the Trainer a validation loader"):
        trainer(1).fit(KernelModule(Net(), small()), loader(100, collate_fn=jittered))


def test_python_fits_a_copy_of_a_module_to_a_torch_data_set():
    backbone = Net()
    before = copy.deepcopy(backbone.state_dict())
    data = TensorDataset(*noisy_halves(400))
    model = nystrom.fit(data, backbone=backbone, head=small(), assess=False, trainer={"max_epochs": 2})
    assert model.score(TensorDataset(X, Y))["accuracy"] > 0.7
    torch.testing.assert_close(backbone.state_dict(), before)


def test_a_layer_initialises_from_a_loader():
    x, labels = noisy_halves(200)
    torch.testing.assert_close(small().initialize(loader(200, shuffle=True))(X), small().initialize(x, labels)(X))
    torch.testing.assert_close(Nystrom().initialize(DataLoader(x, batch_size=32))(X), Nystrom().initialize(x)(X))


def test_the_command_takes_both_by_class_path(cli):
    fitted = cli("fit", *OWN, *OWN_DATA, "--trainer.max_epochs", 1)
    assert (fitted["metrics"]["train/samples"], fitted["metrics"]["val/samples"]) == (300, 201)
    model = nystrom.load(fitted["checkpoint"], allow_import=[own_parts.__name__])
    tested = cli("test", "--ckpt_path", "latest", *OWN[2:])["metrics"]
    assert tested["test/accuracy"] == pytest.approx(accuracy(model, *noisy_halves(151, seed=2)))
    cli("predict", "--ckpt_path", "latest", *OWN[2:])
    assert len(read_csv("predictions.csv")) == 13
    resumed = cli("fit", "--ckpt_path", "latest", *OWN[2:], "--trainer.max_epochs", 2)
    assert resumed["run_id"] == fitted["run_id"]


def test_a_class_of_another_script_is_asked_for_by_name():
    with pytest.raises(InputError, match=r"import Absent here first.*backbone=Absent\(\)"):
        find_class("__main__.Absent", ["__main__"])
