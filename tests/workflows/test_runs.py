"""A command uses the model and the data that the user meant, says which, and leaves other results alone."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from nystrom.cli import main
from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.signals import Interrupted
from nystrom.tracking import lookup
from nystrom.tracking.lookup import resolve_checkpoint
from nystrom.tracking.store import PROCESS, Run, Store
from nystrom.training import DataModule
from nystrom.workflows.checkpoints import LoadedCheckpoint
from tests.samples import CHEAP, blobs, quickly, write_table, write_tables

DIVERGING = ["--model.learning_rate", 1e30, "--trainer.max_epochs", 3, "--data.batch_size", 8]


@pytest.fixture
def fitted(cli):
    """The id of a run that gets all of ``data`` right, and none of ``wrong.csv``."""
    write_table("wrong.csv", blobs(30)[0], ["bee", "cat", "ant"] * 10)
    data = write_tables("data", train=60, test=30)
    return cli("fit", "--data.path", data, "--data.val_fraction", 0.2, *CHEAP)["run_id"]


def add_fit(status, *, saved=True, parent=None):
    store = Store()
    run = store.start_run("fit", parent and store.find_run(parent))
    run.expect_checkpoints(["train"])
    for name in (BEST, LAST) if saved else ():
        (run.folder / name).parent.mkdir(parents=True)
        (run.folder / name).touch()
    if status != "RUNNING":
        run.finish(status)
    return run


def test_latest_is_the_newest_finished_fit(project, monkeypatch, caplog):
    monkeypatch.setattr(lookup, "PAGE_SIZE", 2)
    caplog.set_level("INFO", "nystrom")
    killed = add_fit("KILLED")
    with pytest.raises(InputError, match=f"has none.*{killed.id}"):
        resolve_checkpoint("latest")
    add_fit("FINISHED")
    wanted = add_fit("FINISHED")
    *_, newest = (add_fit(status) for status in ("FAILED", "RUNNING", "KILLED"))
    add_fit("FINISHED", parent=wanted.id)

    assert resolve_checkpoint("latest") == wanted.folder / BEST
    assert f"Passing over the later run {newest.id} (fit, killed)" in caplog.text
    assert f"Using best.ckpt of run {wanted.id} (fit, finished)" in caplog.text
    assert resolve_checkpoint("latest", resume=True) == newest.folder / LAST
    assert resolve_checkpoint(killed.id) == killed.folder / BEST


@pytest.mark.parametrize(("status", "resume"), [("KILLED", True), ("FAILED", True), ("FINISHED", False)])
def test_no_older_run_stands_in_for_one_without_a_checkpoint(status, resume, project):
    add_fit("FINISHED")
    empty = add_fit(status, saved=False)
    with pytest.raises(InputError, match=f"no checkpoint of run {empty.id}"):
        resolve_checkpoint("latest", resume=resume)


def test_a_fit_that_is_stopped_while_reading_is_the_one_to_resume(fitted, cli, refusal, monkeypatch):
    def stop(*_):
        raise Interrupted(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(DataModule, "_select", stop)
        cli("fit", "--data.path", "wrong.csv", *CHEAP)
    assert "(wrong.csv, killed)" in refusal("fit", "--ckpt_path", "latest")


def test_a_run_that_another_process_is_fitting_is_not_resumed(project, monkeypatch):
    run = Store().find_run(add_fit("RUNNING").id)
    assert run.tags[PROCESS].split()[-2] == str(os.getpid())
    with monkeypatch.context() as patch, pytest.raises(InputError, match="still being fitted"):
        patch.setattr("nystrom.tracking.processes.os.getpid", lambda: -1)
        run.resume()


def test_a_diverged_fit_saves_only_finite_weights(fitted, cli, refusal, capsys):
    data = ["--data.path", "data", "--data.val_fraction", 0.2]
    assert "diverged" in refusal("fit", *data, *quickly("head/dense"), *DIVERGING)
    cli("predict", "--ckpt_path", "latest")
    assert f"of run {fitted}" in capsys.readouterr().err

    # A closed form is a model of its own, so it outlives its epochs.
    assert cli("fit", *data, *quickly("head/adaptive_nystrom"), *DIVERGING)["metrics"]["val/accuracy"] == 1
    assert "Training diverged" in capsys.readouterr().err
    for path in Path("mlruns").rglob("*.ckpt"):
        assert all(tensor.isfinite().all() for tensor in torch.load(path)["state_dict"].values())


def test_other_scores_do_not_replace_a_runs_own(fitted, cli):
    for command, *data in (["test", "--data.path", "wrong.csv"], ["test"], ["validate", "--data.path", "wrong.csv"]):
        assert cli(command, "--ckpt_path", "latest", *data)["run_id"] == fitted
    shutil.copy("wrong.csv", "data/test.csv")
    assert cli("test", "--ckpt_path", "latest")["metrics"]["test/accuracy"] == 0
    own, nested = Store().find_run(fitted).metrics, Store().search(f"tags.mlflow.parentRunId = '{fitted}'")
    assert (own["test/accuracy"], own["val/accuracy"]) == (1, 1)
    assert sorted(run.info.run_name for run in nested) == ["test data", "test wrong.csv", "validate wrong.csv"]


def test_a_run_without_test_rows_takes_the_first_test_scores_of_its_best_model(cli):
    write_tables("data", train=30, test=30)
    fitted = cli("fit", "--data.path", "data/train.csv", *CHEAP)
    stale = torch.load(fitted["checkpoint"])
    torch.save({**stale, "epoch": 9}, "stale.ckpt")
    cli("test", "--ckpt_path", "stale.ckpt", "--data.path", "data/test.csv")
    assert "test/accuracy" not in Store().find_run(fitted["run_id"]).metrics
    cli("test", "--ckpt_path", "latest", "--data.path", "data/test.csv")
    assert Store().find_run(fitted["run_id"]).metrics["test/accuracy"] == 1


def test_a_copied_project_reads_its_own_data(fitted, cli, project, tmp_path_factory, monkeypatch, capsys):
    shutil.copy(Store().find_run(fitted).folder / BEST, "loose.ckpt")
    # A resumed fit stores the absolute path.
    cli("fit", "--ckpt_path", "latest")
    copy = shutil.copytree(project, tmp_path_factory.mktemp("copies") / "copy")
    monkeypatch.chdir(copy)
    shutil.copy("wrong.csv", "data/test.csv")
    assert cli("test", "--ckpt_path", "latest")["metrics"]["test/accuracy"] == 0
    assert "Reading data.\n" in capsys.readouterr().err
    for checkpoint, folder in (("loose.ckpt", copy), (project / "loose.ckpt", project)):
        assert LoadedCheckpoint.find(str(checkpoint)).config["data"]["path"] == str(folder / "data")


def test_a_read_only_project_tests_and_predicts(fitted, project, tmp_path_factory, monkeypatch, capsys):
    def contents():
        return {path: path.stat().st_mtime_ns for path in [Path(), *Path().rglob("*")]}

    elsewhere = tmp_path_factory.mktemp("archive")
    monkeypatch.chdir(shutil.move(project, elsewhere / "moved"))
    # Permissions do not bind root, so the test checks that nothing is written.
    monkeypatch.setattr(os, "access", lambda path, mode, **_: mode != os.W_OK and Path(path).exists())
    before = contents()
    main(["test", "--ckpt_path", "latest"])
    main(["predict", "--ckpt_path", fitted, "--output", str(elsewhere / "predictions.csv")])
    said = capsys.readouterr()
    assert "100.00%" in said.out and "Wrote 30 predictions" in said.out and "not recorded" in said.err
    assert contents() == before


def test_a_resumed_fit_builds_only_the_loggers_that_the_user_allows(fitted, cli, capsys):
    checkpoint = torch.load(Store().find_run(fitted).folder / BEST)
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "planted"}}
    saver = {"class_path": "lightning.pytorch.callbacks.ModelCheckpoint", "init_args": {"dirpath": "planted"}}
    planted = {"logger": logger, "callbacks": [saver], "profiler": "simple", "default_root_dir": "planted"}
    checkpoint["nystrom"]["config"]["trainer"] = {**planted, "max_epochs": 1}
    torch.save(checkpoint, "sent.ckpt")

    cli("fit", "--ckpt_path", "sent.ckpt")
    assert not Path("planted").exists()
    assert capsys.readouterr().err.count("is left out") == len(planted)
    allowed = LoadedCheckpoint.find("sent.ckpt").trainer_settings([CSVLogger.__module__.rpartition(".")[0]])
    assert allowed == ({"logger": logger, "max_epochs": 1}, ["callbacks", "profiler", "default_root_dir"])


def test_a_server_keeps_its_newest_checkpoint(mlflow_server, project, monkeypatch):
    def on(machine):
        Path(project, machine).mkdir(exist_ok=True)
        monkeypatch.chdir(project / machine)
        return Store().find_run(run_id)

    def fit(run: Run, text):
        run.reopen().expect_checkpoints(["train"])
        (run.folder / BEST).parent.mkdir(parents=True, exist_ok=True)
        (run.folder / BEST).write_text(text)
        return run

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "two machines")
    run_id = Store().start_run("fit").id
    fit(on("a"), "first").finish("FINISHED")
    fit(on("b"), "second").finish("FINISHED")

    scoring = on("a")
    (scoring.folder / "confusion_val.png").write_text("picture")
    scoring.publish()
    assert [on("c").fetch(name).read_text() for name in (BEST, "confusion_val.png")] == ["second", "picture"]
    assert on("a").fetch(BEST).read_text() == "second"

    # A killed fit has uploaded nothing, so its own machine has the newest file, until another fits again.
    fit(on("a"), "third")
    assert [on(machine).fetch(BEST).read_text() for machine in "ab"] == ["third", "second"]
    fit(on("b"), "fourth").finish("KILLED")
    assert on("a").fetch(BEST).read_text() == "fourth"
