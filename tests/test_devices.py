"""Whole fits on pretend GPUs. To cover another head, add its config to ``HEADS``."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from torch import nn

from nystrom.backbones import LeNet
from nystrom.core import precision
from nystrom.core.precision import float32_products
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.few_labels.suggestions import suggest
from nystrom.heads import LinearHead
from nystrom.inference import Predictor
from nystrom.kernels import Gaussian
from nystrom.solvers import Logistic, Refinement, Ridge
from nystrom.training import DataModule, KernelModule
from tests.pretend_device import pretend_device
from tests.samples import blobs, read_csv, small_head, write_images, write_tables

HEADS = [
    f"head/{name}"
    for name in ("adaptive_nystrom", "chi2", "dc_pred", "deep_fried", "fast_nys_haar", "projected", "table_compact")
] + ["head/table_balanced"]
#: The width of a layer in ``Projected``, which no tensor in a head or in LeNet has.
HIDDEN = 37


def fit(module, data):
    """Train for an epoch under a user's own Trainer, and return the test accuracy."""
    trainer = Trainer(
        max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(module, datamodule=data)
    return trainer.test(module, datamodule=data, verbose=False)[0]["test/accuracy"]


def wave_error():
    """Return the RMSE of a regression on the device, whose small penalty makes it sensitive to rounding."""
    x = torch.rand(300, 2, generator=torch.Generator().manual_seed(0)) * 6
    y = x.sin().prod(1, keepdim=True)
    head = LinearHead(Nystrom(Gaussian(0.2), 60), Ridge(1e-6)).to("cuda").initialize(x.cuda(), y)
    errors = head(x.cuda()).detach().cpu() - y, Predictor(head).scores(x.numpy()) - y.numpy()
    return max(float((error**2).mean() ** 0.5) for error in errors)


def test_tf32_leaves_a_regression_accurate(cuda):
    assert wave_error() < 0.01
    assert torch.get_float32_matmul_precision() == "high"


def test_without_the_override_tf32_would_ruin_it(cuda, monkeypatch):
    monkeypatch.setattr(precision, "_is_reduced", lambda: False)
    assert wave_error() > 0.1


@pytest.mark.parametrize("name", HEADS)
def test_a_head_fits_trains_and_predicts_on_cuda_without_tf32(name, cuda, project):
    module = KernelModule(head=small_head(name))
    assert fit(module, DataModule(str(write_tables("data", train=90)))) > 0.9
    x, labels = blobs(30, seed=2)
    assert np.mean(Predictor.of_network(module.network.to("cuda")).labels(x.numpy()) == labels.numpy()) > 0.9
    assert cuda.calls and not cuda.products.rounded


def test_parts_called_by_themselves_ignore_tf32(cuda):
    x, labels = blobs(60)
    data = Examples.of(x.cuda(), labels)
    Nystrom(n_landmarks=8).initialize(data)(x.cuda())
    Logistic(1.0, steps=2).solve(data)
    LinearHead(Nystrom(n_landmarks=4, learn_landmarks=True), refinement=Refinement(3)).initialize(data)
    suggest(Examples(data.source, data.rows[:0], unlabeled=data.rows), 3)
    assert cuda.calls and not cuda.products.rounded


class Projected(LeNet):
    """Ends in matrix products of its own."""

    def construct(self, blueprint):
        return nn.Sequential(super().construct(blueprint), nn.Flatten(), nn.Linear(256, HIDDEN), nn.Linear(HIDDEN, 11))


@pytest.mark.parametrize("trainable", [False, True])
def test_the_backbone_keeps_tf32_in_both_passes_and_the_head_has_it_in_neither(trainable, cuda, project):
    module = KernelModule(Projected(trainable), LinearHead(Nystrom(n_landmarks=13), Ridge()))
    data, settings = DataModule(str(write_images("images", train=6, test=2, unlabeled=2))), []

    def note(*_):
        settings.append(torch.get_float32_matmul_precision())

    def watch(layer, inputs, output):
        if isinstance(layer, nn.Linear):
            note()
        if isinstance(layer, nn.Linear) and inputs[0].requires_grad:
            inputs[0].register_hook(note)

    with nn.modules.module.register_module_forward_hook(watch):
        assert fit(module, data) > 0.8
    assert set(settings) == {"high"}
    assert {HIDDEN in sizes for sizes in cuda.products.rounded} == {True}


def test_the_commands_tune_fit_and_predict_on_cuda(cli, cuda, monkeypatch):
    # A picture may be drawn with rounded products.
    monkeypatch.setattr("nystrom.reports.run.draw_landmarks", lambda *_: None)
    write_tables("data", train=120, test=20)
    Path("search.yaml").write_text("model.head.features.n_landmarks: {low: 11, high: 13}")
    short = ["--trainer.max_epochs", 1, "--data.val_fraction", 0.2]
    tuned = cli("tune", "--data.path", "data", "--search", "search.yaml", "--trials", 2, *short)
    assert [trial["state"] for trial in tuned["trials"]] == ["COMPLETE"] * 2
    fitted = cli("fit", "--data.path", "data", "--model.head.features.n_landmarks", 11, *short)
    calls = cuda.calls
    # Torch does not see the pretend device, and without a trainer setting `predict` would start no Trainer.
    on_device = ["--data.path", "data/test.csv", "--trainer.devices", 1]
    cli("predict", "--ckpt_path", fitted["checkpoint"], *on_device, "--output", "out.csv")
    assert [row["prediction"] for row in read_csv("out.csv")] == [row["label"] for row in read_csv("data/test.csv")]
    assert cuda.calls > calls > 0
    assert not cuda.products.rounded


@pytest.mark.parametrize("name", ["head/adaptive_nystrom", "head/pseudo"])
def test_a_table_on_an_apple_gpu(name, mps, project):
    module = KernelModule(head=small_head(name))
    assert fit(module, DataModule(str(write_tables("data", train=90)))) > 0.9
    x, labels = blobs(30, seed=2)
    assert np.mean(Predictor.of_network(module.network.to("mps")).labels(x.numpy()) == labels.numpy()) > 0.9


@pytest.mark.parametrize("trainable", [False, True])
def test_a_backbone_runs_on_an_apple_gpu_as_on_the_cpu(trainable, project):
    def weights():
        torch.manual_seed(0)
        module = KernelModule(LeNet(trainable), LinearHead(Nystrom(Gaussian(learn_gamma=True), 6), Ridge()))
        fit(module, DataModule("images", val_fraction=0.3))
        return module.state_dict()

    write_images("images", train=6, test=2, unlabeled=8)
    with pretend_device("mps") as mps:
        found = weights()
    assert mps.calls
    torch.testing.assert_close(found, weights())


@pytest.mark.parametrize(
    "allow",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_the_users_setting_returns_when_the_last_thread_is_done(allow, cuda):
    def setting():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision

    def fail():
        with pytest.raises(ZeroDivisionError), float32_products():
            raise ZeroDivisionError

    torch.set_float32_matmul_precision("highest")
    allow()
    before = setting()
    with float32_products():
        other = threading.Thread(target=fail)
        other.start()
        other.join()
        assert setting() == ("ieee", "ieee") and not torch.backends.cuda.matmul.allow_tf32
    assert setting() == before and before[0] == "tf32"


def test_the_pretend_device_refuses_what_a_real_one_does(mps):
    x = torch.ones(3, device="mps")
    for mistake in (x.numpy, x.double, lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()]):
        with pytest.raises((TypeError, RuntimeError)):
            mistake()
    assert (x[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy().tolist() == [2]
