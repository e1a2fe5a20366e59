import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from sklearn.metrics import confusion_matrix

import nystrom
from nystrom.cli import COMMANDS, main
from nystrom.tracking.store import Store
from tests.samples import (
    CHEAP,
    REPRESENTATIVES,
    blobs,
    overlapping,
    quickly,
    read_csv,
    rings,
    write_images,
    write_table,
    write_tables,
)


@pytest.mark.parametrize("head", REPRESENTATIVES)
def test_a_head_fits_tests_predicts_and_reloads(head, cli):
    write_tables("data", test=201, draw=rings)
    rate = ["--model.learning_rate", 0.02, "--data.batch_size", 32]
    fitted = cli("fit", *quickly(head), "--data.path", "data", "--trainer.max_epochs", 5, *rate)
    metrics = cli("test", "--ckpt_path", "latest")["metrics"]
    cli("predict", "--ckpt_path", fitted["run_id"], "--data.path", "data", "--output", "out.csv")
    frame, rows, model = pd.read_csv("data/test.csv"), read_csv("out.csv"), nystrom.load(fitted["checkpoint"])
    confidence, best = model(model.preprocess(frame)).softmax(1).max(1)
    assert metrics["test/samples"] == 201
    assert metrics["test/accuracy"] > 0.85
    assert [row["id"] for row in rows] == [str(index) for index in range(201)]
    assert [row["prediction"] for row in rows] == [model.classes[index] for index in best]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(confidence.tolist(), abs=2e-3)
    assert metrics["test/accuracy"] == np.mean([row["prediction"] for row in rows] == frame.label)


def test_the_run_holds_everything(cli, pictures, drawn, capsys):
    write_tables("data", draw=overlapping)
    fitted = cli("fit", "--data.path", "data", "--config", "head/adaptive_nystrom", "--seed_everything", 7)
    assert f"nystrom test --ckpt_path {fitted['run_id']}" in capsys.readouterr().out
    validated = cli("validate", "--ckpt_path", fitted["checkpoint"])
    assert validated["metrics"]["val/loss"] == pytest.approx(fitted["metrics"]["val/loss"])
    assert cli("test", "--ckpt_path", fitted["checkpoint"])["run_id"] == fitted["run_id"]
    store = Store()
    [run] = store.search("")
    assert run.info.status == "FINISHED"
    assert run.data.params["seed_everything"] == "7"
    assert run.data.params["model.head.features"] == "nystrom.features.Nystrom"
    assert run.data.params["version.torch"] in torch.__version__
    scores = ["accuracy", "balanced_accuracy", "macro_f1", "loss", "calibration_error"]
    assert {f"{split}/{name}" for split in ("val", "test") for name in scores} <= run.data.metrics.keys()
    assert run.data.metrics["head/trained_parameters"] == 324 * 3 + 3
    assert 324 * 7 <= run.data.metrics["head/stored_numbers"] < 324 * 8
    files = {file.path for file in store.client.list_artifacts(run.info.run_id)}
    assert files == {
        "report.html",
        "model",
        "checkpoints",
        "config.yaml",
        "landmarks.png",
        "confusion_val.png",
        "confusion_test.png",
    }

    folder, (x, labels) = Path(fitted["checkpoint"]).parents[1], overlapping(61, seed=1)
    counts = confusion_matrix(labels, nystrom.load(fitted["checkpoint"])(x).argmax(1), normalize="true")
    np.testing.assert_allclose(drawn(folder / "confusion_test.png").axes[0].images[0].get_array(), counts, atol=1e-6)
    assert [len(dots.get_offsets()) for dots in drawn(folder / "landmarks.png").axes[0].collections] == [324, 200]


def test_a_checkpoint_needs_nothing_else(cli, tmp_path, monkeypatch):
    fitted = cli("fit", "--data.path", write_tables("data"), *CHEAP)
    (tmp_path / "elsewhere").mkdir()
    for file in (fitted["checkpoint"], "data/test.csv"):
        shutil.copy(file, "elsewhere")
    shutil.rmtree("data")
    shutil.rmtree("mlruns")
    monkeypatch.chdir("elsewhere")
    assert torch.load("best.ckpt", weights_only=True)["nystrom"]["run_id"] == fitted["run_id"]
    cli("predict", "--ckpt_path", "best.ckpt", "--data.path", "test.csv")
    assert [row["prediction"] for row in read_csv("predictions.csv")][:3] == ["ant", "bee", "cat"]


def test_regression_with_a_text_column(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.uniform(0, 3000, 500), "town": random.choice(["x", "y"], 500)})
    frame["price"] = 1e5 + 2e4 * np.sin(frame["size"] / 500) + 3e4 * (frame.town == "x")
    frame[:400].to_csv("old.csv", index=False)
    frame[400:].to_csv("new.csv", index=False)
    cli("fit", "--data.path", "old.csv", "--data.target", "price", *quickly("head/adaptive_nystrom"))
    metrics = cli("test", "--ckpt_path", "latest", "--data.path", "new.csv")["metrics"]
    cli("predict", "--ckpt_path", "latest", "--data.path", "new.csv")
    rows = read_csv("predictions.csv")
    errors = np.array([float(row["prediction"]) for row in rows]) - frame.price[400:]
    assert metrics["test/r2"] > 0.99
    assert metrics["test/rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=0.1, abs=20)
    assert {row["confidence"] for row in rows} == {""}


def test_a_trained_backbone_is_the_next_one_frozen(cli, capsys):
    write_images("images", unlabeled=10)
    first = cli(
        "fit",
        "--data.path",
        "images",
        "--config",
        "backbone/lenet",
        "--data.augment",
        "true",
        "--trainer.max_epochs",
        3,
    )
    frozen = [
        "fit",
        "--data.path",
        "images",
        "--config",
        "backbone/trained",
        "--model.backbone.checkpoint",
        first["run_id"],
    ]
    second = cli(*frozen)
    assert "Encoding" in capsys.readouterr().err
    cli(*frozen, "--config", "head/linear", "--model.use_unlabeled", "false")
    assert "Encoding" not in capsys.readouterr().err
    image = Image.open("images/test/red/0.png")
    trained, reused = nystrom.load(first["checkpoint"]), nystrom.load(second["checkpoint"])
    assert torch.equal(trained.embed(trained.preprocess([image])), reused.embed(reused.preprocess([image])))
    Path(first["checkpoint"]).unlink()
    assert cli("test", "--ckpt_path", second["run_id"])["metrics"]["test/accuracy"] == 1
    cli("predict", "--ckpt_path", second["run_id"], "--data.path", "images")
    assert read_csv("predictions.csv")[0]["id"] == "test/blue/0.png"


def test_the_other_shipped_backbones_and_data(cli):
    write_images("images", train=3)
    for settings in (
        ["backbone/vgg19", "--model.backbone.layer", "pool1", "--trainer.precision", "bf16-mixed"],
        ["backbone/torchvision", "--model.backbone.weights", "null", "--model.backbone.image_size", 32],
        ["backbone/none", "--config", "head/per_channel", "--model.head.features.max_landmarks", 2],
    ):
        cli("fit", "--data.path", "images", "--trainer.max_epochs", 1, "--model.assess", "false", "--config", *settings)
        assert cli("test", "--ckpt_path", "latest")["metrics"]["test/samples"] == 15
    cli("fit", "--config", "data/digits", "--config", "backbone/none", "--data.shots", 10, "--model.assess", "false")
    assert cli("test", "--ckpt_path", "latest")["metrics"]["test/accuracy"] > 0.85


def test_shots_use_no_other_label(cli):
    x, labels = (tensor.numpy() for tensor in blobs(300))
    np.savez("a.npz", x_train=x, y_train=labels, x_val=x, y_val=labels)
    np.savez("b.npz", x_train=x, y_train=labels, x_val=x, y_val=(labels + 1) % 3)
    runs = [
        cli("fit", "--data.path", path, "--data.shots", 2, "--data.rest_unlabeled", "true", *quickly("head/nystrom"))
        for path in ("a.npz", "b.npz")
    ]
    first, second = (nystrom.load(run["checkpoint"]) for run in runs)
    assert runs[0]["metrics"]["train/samples"] == 6
    assert not any(name.startswith("val/") for name in runs[0]["metrics"])
    assert torch.equal(first(torch.from_numpy(x)), second(torch.from_numpy(x)))
    assert len(first.head.features.points) > 6


def test_suggest_with_and_without_labels(cli, pictures, drawn):
    write_images("images", unlabeled=6)
    cli("suggest", "--data.path", "images/unlabeled", "--config", "backbone/none", "--count", 3, "--output", "next.csv")
    rows = read_csv("next.csv")
    assert [row["rank"] for row in rows] == ["1", "2", "3"]
    assert {re.match("[a-z]+", row["id"])[0] for row in rows} == {"red", "green", "blue"}
    assert Image.open("next.png").width > 300
    colours = [
        ["red", "green", "blue"][image.get_array().mean((0, 1)).argmax()] for image in drawn("next.png").axes[0].images
    ]
    assert colours == [re.match("[a-z]+", row["id"])[0] for row in rows]
    cli("fit", "--data.path", "images", "--config", "backbone/none")
    cli("suggest", "--data.path", "images", "--ckpt_path", "latest", "--count", 5, "--output", "next.csv")
    assert len({row["id"] for row in read_csv("next.csv") if row["id"].startswith("unlabeled/")}) == 5


def test_export_answers_like_the_checkpoint(cli):
    model = nystrom.load(cli("fit", "--data.path", write_tables("data"), *CHEAP)["checkpoint"])
    cli("export", "--ckpt_path", "latest", "--output", "model.pt2")
    x = blobs(7)[0]
    torch.testing.assert_close(torch.export.load("model.pt2").module()(x), model(x), atol=1e-3, rtol=0)


def test_names_stay_text_in_the_csv(cli):
    names = ("-1", "=SUM(A1)", "$\\bad{$")
    cli("fit", "--data.path", write_tables("it's `data`", names), "--config", "head/prototypes")
    cli("predict", "--ckpt_path", "latest")
    assert [row["prediction"] for row in read_csv("predictions.csv")[:3]] == ["-1", "'=SUM(A1)", "$\\bad{$"]


def test_configs_stack_and_a_file_beats_a_shipped_name(project, capsys):
    Path("head").mkdir()
    Path("head/chi2").write_text("model: {head: {class_path: nystrom.heads.Prototypes}, learning_rate: 1e-2}")
    with pytest.raises(SystemExit) as stop:
        main(["fit", "-c", "head/compact", "-c", "head/chi2", "--model.head.normalize", "true", "--print_config"])
    model = yaml.safe_load(capsys.readouterr().out)["model"]
    assert stop.value.code == 0
    assert model["head"] == {"class_path": "nystrom.heads.Prototypes", "init_args": {"normalize": True}}
    assert model["learning_rate"] == 0.01


def test_help_imports_nothing_slow():
    script = "import sys, json; from nystrom.cli import main; main(['--help']); print(json.dumps(list(sys.modules)))"
    *text, modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert not {"torch", "numpy", "lightning", "mlflow"} & set(json.loads(modules))
    assert all(f"  {name} " in "\n".join(text) for name in COMMANDS)


def test_a_single_table_cannot_be_tested_by_accident(cli, refusal):
    x, labels = blobs()
    cli("fit", "--data.path", write_table("all.csv", x, labels.tolist()), *CHEAP)
    assert "has no test rows" in refusal("test", "--ckpt_path", "latest")
    assert "overwrite" in refusal("predict", "--ckpt_path", "latest", "--data.path", "all.csv", "--output", "all.csv")
