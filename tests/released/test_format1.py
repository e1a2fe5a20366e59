"""What the first release stored opens whole and predicts as before.

Never change or remove the files in ``format1/``. These tests use public names only, so that no move can touch them.
"""

import json
import lzma
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.inference import Predictor

STORED = Path(__file__).with_name("format1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
PUBLIC = json.loads((STORED.parents[1] / "public.json").read_text())


def unpack(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return unpack("models", tmp_path_factory.mktemp("models"))


@pytest.fixture
def client(project):
    """Puts the stored ``mlruns`` and its data in the working folder, and gives MLflow's client for it."""
    from mlflow import MlflowClient

    shutil.rmtree(project / "mlruns")
    unpack("project", project)
    return MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")


def assert_scores(found, expected, tolerance=1e-4):
    """Allow an error of ``tolerance`` times the most that a score differs from row to row."""
    spread = np.ptp(expected, axis=0).max()
    np.testing.assert_allclose(found[: len(expected)], expected, rtol=0, atol=tolerance * spread)


def scores_of(model, rows):
    return model(model.preprocess(rows)).detach().numpy()


def logged_metrics(client, run_id):
    histories = (client.get_metric_history(run_id, name) for name in client.get_run(run_id).data.metrics)
    return {(entry.key, entry.step, entry.timestamp, entry.value) for history in histories for entry in history}


def test_every_released_head_has_a_checkpoint():
    heads = {name for name in PUBLIC["configs"] if name.startswith("head/")}
    of_format_2 = {name for name in heads if name.startswith(("head/table", "head/projected"))}
    assert heads - of_format_2 <= EXPECTED["models"].keys()


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_checkpoint_predicts_as_before(name, models):
    model, expected = nystrom.load(models / f"{name}.ckpt"), EXPECTED["models"][name]
    inputs = models / expected["inputs"]
    rows = pd.read_csv(inputs) if inputs.suffix == ".csv" else np.load(inputs)["x"]
    assert model.classes == expected["classes"]
    # Products of kernel values are nearly collinear, so their read-out magnifies float32 rounding.
    tolerance = 1e-3 if name.endswith("pseudo") else 1e-4
    assert_scores(scores_of(model, rows), expected["scores"], tolerance)
    assert_scores(Predictor.of_network(model).scores(model.preprocess(rows).numpy()), expected["scores"], tolerance)


def test_predict_writes_the_same_file(cli, models):
    cli("predict", "--ckpt_path", models / "table.ckpt", "--data.path", models / "customers.csv", "--output", "new.csv")
    expected = pd.read_csv(models / "customers_predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), expected, rtol=0, atol=1e-4)


def test_a_checkpoint_without_a_data_signature_predicts_and_resumes(cli):
    model, columns = nystrom.load(STORED / "format1.ckpt"), [f"x{n}" for n in range(6)]
    rows = pd.DataFrame([[3.5, 0.5, 0.5, 0.5, 0.5, 0.5], [0.5, 2.0, 2.0, 0.5, 0.5, None]], columns=columns)
    assert model.classes == ["ant", "bee", "cat"]
    assert_scores(scores_of(model, rows), [[6.7324, -0.3773, -0.5058], [-0.3265, 3.2177, 2.9329]])

    labels = np.arange(360) % 3
    table = pd.DataFrame(np.random.default_rng(0).normal(3 * np.eye(6)[labels] + 0.5, 0.3), columns=columns)
    table.assign(label=np.array(model.classes)[labels]).to_csv("table.csv", index=False)
    resumed = cli("fit", "--ckpt_path", STORED / "format1.ckpt", "--data.path", "table.csv", "--trainer.max_epochs", 3)
    assert resumed["metrics"]["val/accuracy"] == 1


def test_a_stopped_run_resumes(cli, client):
    expected = EXPECTED["run"]
    run_id = expected["id"]
    before, metrics = client.get_run(run_id), logged_metrics(client, run_id)
    best = nystrom.load(f"mlruns/artifacts/{run_id}/artifacts/model/best.ckpt")
    assert before.info.status == "KILLED"

    resumed = cli("fit", "--ckpt_path", run_id)

    after = client.get_run(run_id)
    assert (resumed["run_id"], after.info.status) == (run_id, "FINISHED")
    assert before.data.params.items() <= after.data.params.items()
    assert set() < metrics < logged_metrics(client, run_id)
    # The later losses depend on the optimiser's state, the schedule and the spread labels.
    losses = {entry.step: entry.value for entry in client.get_metric_history(run_id, "train/loss")}
    assert losses == pytest.approx(dict(expected["losses"]), rel=1e-3)
    # The best epoch lies before the stop, so its weights can only come from the stored callback state.
    model = nystrom.load(resumed["checkpoint"])
    torch.testing.assert_close(dict(model.named_parameters()), dict(best.named_parameters()), rtol=0, atol=0)
    # The temperature is fitted anew, and the release found it to half a percent.
    assert_scores(scores_of(model, pd.read_csv("pool/val.csv")), expected["scores"], tolerance=1e-2)


def test_a_study_extends(cli, client):
    study = optuna.load_study(study_name="default", storage=f"sqlite:///{Path.cwd()}/mlruns/optuna.db")
    earlier, parent = study.get_trials(), EXPECTED["study"]["id"]
    metrics = logged_metrics(client, parent)
    assert len(earlier) == 3

    extended = cli("tune", "--data.path", "customers.csv", "--trials", 4)

    *kept, new = study.get_trials()
    assert kept == earlier
    assert new.state == optuna.trial.TrialState.COMPLETE
    assert extended["run_id"] == parent
    assert set() < metrics < logged_metrics(client, parent)
    experiment = client.get_run(parent).info.experiment_id
    assert len(client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'")) == 4


def test_a_stored_mlflow_model_predicts_as_before(tmp_path):
    import mlflow

    expected = EXPECTED["study"]
    folder = unpack("project", tmp_path) / "mlruns" / "artifacts" / expected["id"] / "artifacts" / "model"
    answer = mlflow.pyfunc.load_model(str(folder)).predict(pd.read_csv(tmp_path / "customers.csv"))
    confidence, best = torch.tensor(expected["scores"]).softmax(1).max(1)
    assert list(answer.prediction[: len(best)]) == [["left", "stayed"][index] for index in best]
    np.testing.assert_allclose(answer.confidence[: len(best)], confidence, atol=1e-4)


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_no_file_names_a_machine(path):
    content = path.read_bytes()
    if path.suffix == ".xz":
        content = lzma.decompress(content)
        with tarfile.open(path) as archive:
            assert {(member.uname, member.gname) for member in archive} == {("", "")}
    assert not re.findall(rb"/(?:home|Users|root|tmp|var|work|mnt|opt|usr)/[ -~]*", content)
    assert set(re.findall(rb"file:///(\w+)", content)) <= {b"project"}
    # A run or a trial names its process by host, number and starting time.
    assert all(name.endswith(b"host") for name in re.findall(rb"([\w.-]{1,64}) \d+ \d{10}", content))
    assert b"mlflow.user" not in content
