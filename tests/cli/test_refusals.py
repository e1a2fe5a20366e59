"""Bad input ends in one line that names the cause."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from nystrom.cli import main
from nystrom.core.messages import redact
from nystrom.tracking.store import Store
from nystrom.workflows.configs import read_config
from tests.samples import CHEAP, blobs, quickly, write_tables

X, Y = (tensor.numpy() for tensor in blobs(30))
KERNEL = "model: {head: {init_args: {features: {init_args: {kernel: {init_args: {%s}}}}}}}"
FOUND_BY_THE_FIT = {"negative", "only 30", "val_check_interval", "takes images", "precision"}
BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.fixture
def data(project):
    np.savez("data.npz", x_train=X, y_train=Y)
    return "data.npz"


@pytest.mark.parametrize(
    ("arrays", "flags", "cause"),
    [
        ({}, ["--data.path", "missing.csv"], "missing.csv"),
        ({"x_train": X * np.nan}, [], "NaN"),
        ({"y_train": 0 * Y}, [], "class"),
        ({"x_train": X - 1}, ["--config", "head/chi2"], "negative"),
        ({}, ["--data.shots", 11], "10"),
        ({"y_train": X[:, 0]}, ["--data.shots", 2], "needs classes"),
        ({}, ["--data.shots", "many"], "data.shots"),
        ({}, ["--data.shot", 1], "Did you mean 'shots'"),
        ({}, ["--model.head.features.n_landmarks", 31], "only 30"),
        ({}, ["--model.head.features.n_landmark", 3], "n_landmark"),
        ({}, ["--model.head.features.kernel.gama", 3], "Did you mean 'gamma'"),
        ({}, ["--model.backbone.trainable", "true"], "--config backbone/NAME"),
        ({}, ["--model.head", "this.Head"], "--allow_import this"),
        ({}, ["--data.seed", 2**80], "data.seed"),
        ({}, ["--trainer.accumulate_grad_batches", 0], "accumulate_grad_batches"),
        ({}, ["--trainer.val_check_interval", 50, "--trainer.max_epochs", 1], "val_check_interval"),
        ({}, ["--config", "head/nystorm"], "Did you mean 'head/nystrom'"),
        ({}, ["--config", "backbone/lenet"], "takes images"),
        ({}, ["--trainer.precision", "bf16-true"], "precision"),
        ({}, ["--trainer.accelerator", "quantum"], "accelerator"),
        ({}, ["--ckpt_path", "latest"], "no checkpoint"),
    ],
)
def test_bad_data_and_flags(arrays, flags, cause, refusal):
    np.savez("data.npz", **{"x_train": X, "y_train": Y, **arrays})
    assert cause in refusal("fit", "--data.path", "data.npz", *flags)
    # What only the fit can find out ends its run. The rest is refused before there is one.
    assert [run.info.status for run in Store().search("")] == ["FAILED"] * (cause in FOUND_BY_THE_FIT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data:\n  shots: 1\n  shots: 2\n", "line 3: duplicate key 'shots'"),
        ("modle: {}", "Did you mean 'model'"),
        ("trainer: {max_epoch: 1}", "Did you mean 'max_epochs'"),
        (KERNEL % "gama: 1", "Did you mean 'gamma'"),
        (KERNEL % "gamma: -1", "gamma is -1"),
        (KERNEL % "gamma: .nan", "gamma is nan"),
        ("model: {head: {class_path: nystrom.heads.Linear}}", "Did you mean 'LinearHead'"),
        ("model: {head: {class_path: subprocess.Popen}}", "--allow_import subprocess"),
        ("model: {head: {init_args: {features: this.Map}}}", "--allow_import this"),
        ("data: !!python/object/apply:os.getcwd []", "Cannot read"),
        ("- a list", "not a mapping"),
        (BOMB, "aliases expand"),
        ("#" * 2**20 + "\n", "1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_configs(text, cause, data, refusal):
    Path("own.yaml").write_text(text)
    assert cause in refusal("fit", "--data.path", data, "--config", "own.yaml")
    assert "this" not in sys.modules


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configs_as_editors_save_them(encoding, tmp_path):
    (tmp_path / "own.yaml").write_text("data:\r\n  target: qualité\r\n  val_fraction: 1e-1\r\n", encoding=encoding)
    assert read_config(str(tmp_path / "own.yaml")) == {"data": {"target": "qualité", "val_fraction": 0.1}}


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_bad_checkpoints(data, cli, refusal):
    good = Path(cli("fit", "--data.path", data, *CHEAP)["checkpoint"])
    content = torch.load(good, weights_only=True)
    Path("cut.ckpt").write_bytes(good.read_bytes()[:2000])
    torch.save({**content, "nystrom": {**content["nystrom"], "format": 999}}, "newer.ckpt")
    torch.save({**content, "extra": Trap()}, "pickled.ckpt")
    torch.save({**content, "nystrom": {**content["nystrom"], "head": {"class_path": "this.Head"}}}, "foreign.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    causes = {
        "cut": "truncated",
        "newer": "Upgrade",
        "pickled": "plain data",
        "foreign": "outside",
        "other": "not a nystrom",
    }
    for name, cause in causes.items():
        assert cause in refusal("predict", "--ckpt_path", f"{name}.ckpt", "--data.path", data)
    assert not Path("sprung").exists()
    assert "this" not in sys.modules

    np.savez("narrow.npz", x_test=X[:, :4])
    assert "4 values a row" in refusal("predict", "--ckpt_path", good, "--data.path", "narrow.npz")
    assert "fitted with" in refusal("fit", "--ckpt_path", good, "--model.learning_rate", 0.5)
    assert "fitted with" in refusal("fit", "--ckpt_path", good, "--data.shots", 2)
    assert "fitted with" in refusal("test", "--ckpt_path", good, "--config", "head/linear")


def test_a_run_keeps_to_its_data_and_its_draws(cli, refusal):
    path = Path(write_tables("data"), "train.csv").rename("NaN 1e5 😀.csv")
    metrics = cli("fit", "--data.path", path, "--trainer.max_epochs", 1, *quickly("head/nystrom"))["metrics"]
    latest = ["--ckpt_path", "latest"]
    assert "fitted with" in refusal("fit", *latest, "--seed_everything", 3)
    assert "fitted with" in refusal("validate", *latest, "--seed_everything", 3)
    assert "not the training data" in refusal("fit", *latest, "--data.path", "data/test.csv")
    path.rename("moved.csv")
    assert cli("validate", *latest, "--data.path", "moved.csv")["metrics"]["val/samples"] == metrics["val/samples"]
    cli("fit", *latest, "--data.path", "moved.csv", "--trainer.max_epochs", 2)


def test_an_output_never_replaces_an_input(cli, refusal):
    checkpoint = cli("fit", "--data.path", write_tables("data", train=30), *CHEAP)["checkpoint"]
    predict = ["predict", "--ckpt_path", checkpoint, "--data.path", "data", "--output"]
    for output in ("data/test.csv", checkpoint):
        assert "overwrite" in refusal(*predict, output)
    with pytest.raises(SystemExit):
        main(["test", "--ckpt_path", checkpoint, "--results", "data/train.csv"])
    assert "folder" in refusal(*predict, ".")
    assert ".csv" in refusal("suggest", "--data.path", "data", "--output", "next.png")


def test_a_users_own_head_needs_their_leave(cli, refusal, monkeypatch):
    Path("own_heads.py").write_text("from nystrom.heads import Prototypes\nclass Mine(Prototypes):\n    pass\n")
    Path("own.yaml").write_text("model: {head: {class_path: own_heads.Mine}}")
    monkeypatch.setattr(sys, "path", list(sys.path))
    cli("fit", "--data.path", write_tables("data"), "--config", "own.yaml", "--allow_import", "own_heads")
    assert "--allow_import own_heads" in refusal("test", "--ckpt_path", "latest")
    assert cli("test", "--ckpt_path", "latest", "--allow_import", "own_heads")["metrics"]["test/samples"] == 61


def test_passwords_are_hidden():
    assert redact("at postgresql://me:p@ss/w@host/db now") == "at postgresql://me:***@host/db now"
    assert redact("postgresql://host/db?password=secret&x=1") == "postgresql://host/db?password=***&x=1"
    assert redact("http://127.0.0.1:5000/runs") == "http://127.0.0.1:5000/runs"


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["predict", "--probabilites", "true"], "Did you mean '--probabilities'"),
        (["predict", "--data_path=data.npz"], "Did you mean '--data.path'"),
        (["predict", "data.npz"], "Data is named by --data.path. See `nystrom predict --help`"),
        (["fit", "--modle.patience", 3], "nystrom fit has no flag --modle.patience"),
        (["tune", "--trails", 3], "Did you mean '--trials'"),
        (["compare", "--compare.seed", 3], "Did you mean '--compare.seeds'"),
        (["suggest", "--cuont", 3], "Did you mean '--count'"),
    ],
)
def test_a_wrong_flag_is_answered_with_the_commands_own(arguments, advice, data, refusal):
    assert advice in refusal(*arguments)
