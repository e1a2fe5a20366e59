"""Kills, signals, full disks, races and moves lose nothing."""

import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from sqlalchemy.orm import Session

import nystrom
from nystrom.tracking.store import Store
from tests.processes import exit_code
from tests.samples import CHEAP, quickly, write_images, write_tables
from tests.training.faulty import file_limit, signal_at

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

FIT = ["fit", "--data.path", "images", "--config", "backbone/lenet", "--model.backbone.trainable", "false"]
FIT += ["--trainer.max_epochs", "4", "--data.batch_size", "8", "--data.val_fraction", "0.25"]
FIT += ["--config", "head/linear", "--model.head.solver", "nystrom.solvers.Ridge"]
KILLS = {
    "creating the store": ("sql", 60),
    "opening the run": ("commit", 3),
    "logging": ("commit", 7),
    "encoding": ("encode", 1),
    "before the cache is in place": ("rename", 1),
    "before any checkpoint": ("step", 1),
    "halfway through the first checkpoint": ("write", 1),
    "between checkpoints": ("step", 5),
    "halfway through a later checkpoint": ("write", 3),
    "before a later checkpoint is in place": ("rename", 4),
    "as training ends": ("rename", 7),
}


@pytest.fixture
def run(fork, project):
    """Runs the command in a process that meets a fault, and returns its exit code."""
    write_images("images")

    def run(arguments, fault):
        with fork("nystrom", *arguments, prepare=fault) as process:
            return exit_code(process)

    return run


@pytest.mark.parametrize(("moment", "count"), KILLS.values(), ids=KILLS)
def test_a_kill_leaves_everything_usable(moment, count, run, cli):
    if moment == "sql":
        shutil.rmtree("mlruns")
    assert run(FIT, signal_at(moment, count, "SIGKILL")) == -signal.SIGKILL
    killed = Store().search("")
    assert [entry.info.status for entry in killed] in ([], ["KILLED"])
    saved = [path for path in Path("mlruns").rglob("*.ckpt") if not path.name.startswith(".")]
    for path in saved:
        assert nystrom.load(path).classes == ["blue", "green", "red"]
    result = cli("fit", "--ckpt_path", "latest") if saved else cli(*FIT)
    assert result["metrics"]["val/accuracy"] == 1
    assert Store().client.get_run(result["run_id"]).info.status == "FINISHED"
    if saved:
        assert result["run_id"] == killed[0].info.run_id
        assert torch.load(Path(result["checkpoint"]).parents[1] / "checkpoints/last.ckpt")["global_step"] == 12


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_the_run_resumes(name, run, cli):
    assert run(FIT, signal_at("step", 5, name)) == 128 + signal.Signals[name]
    assert "Traceback" not in Path("output.txt").read_text()
    [stopped] = Store().search("")
    [last] = Path("mlruns").rglob("last.ckpt")
    assert (stopped.info.status, torch.load(last)["global_step"]) == ("KILLED", 5)
    assert cli("fit", "--ckpt_path", stopped.info.run_id, "--trainer.max_epochs", 5)["run_id"] == stopped.info.run_id
    assert torch.load(last)["global_step"] == 15


def test_a_signal_before_training_sets_the_status(run):
    assert run(FIT, signal_at("solve", 1, "SIGTERM")) == 128 + signal.SIGTERM
    assert "SIGTERM" in Path("output.txt").read_text()
    assert [entry.info.status for entry in Store().search("")] == ["KILLED"]


def test_a_checkpoint_that_does_not_fit_on_the_disk_is_an_error(run):
    limit = Path("mlruns/mlflow.db").stat().st_size + 2**18
    wide = ["--config", "head/dense", "--model.head.features.widths", "[512, 512]", "--trainer.max_epochs", 1]
    assert run(["fit", "--data.path", write_tables("data"), *wide], file_limit(limit)) == 2
    assert "Cannot write" in Path("output.txt").read_text()
    assert [entry.info.status for entry in Store().search("")] == ["FAILED"]
    assert not list(Path("mlruns").rglob("*.ckpt"))


def test_places_that_cannot_be_written_are_errors(cli, refusal, monkeypatch):
    def denied(*_):
        raise PermissionError(13, "Permission denied")

    write_tables("data")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", denied)
        assert "Permission denied" in refusal("fit", "--data.path", "data", *CHEAP)
    shutil.rmtree("mlruns")
    Path("mlruns").touch()
    assert "write to" in refusal("fit", "--data.path", "data", *CHEAP)


def test_fits_that_start_together_all_succeed(fork, project):
    write_images("images")
    shutil.rmtree("mlruns")
    with ExitStack() as running:
        fits = [running.enter_context(fork("nystrom", *FIT, output=f"{index}.txt")) for index in range(3)]
        assert [exit_code(process) for process in fits] == [0, 0, 0]
    assert [entry.info.status for entry in Store().search("")] == ["FINISHED"] * 3


def test_a_data_set_that_another_fit_records_at_the_same_moment_is_shared(cli, project, monkeypatch):
    store, add_all, rivals = Store(), Session.add_all, []

    def add_after_a_rival(session, rows):
        datasets = [row.to_mlflow_entity() for row in rows if type(row).__name__ == "SqlDataset"]
        if datasets and not rivals:
            rivals.append(store.client.create_run(store.experiment).info.run_id)
            store.client.log_inputs(rivals[0], [store.mlflow.entities.DatasetInput(datasets[0])])
        add_all(session, rows)

    monkeypatch.setattr(Session, "add_all", add_after_a_rival)
    run_id = cli("fit", "--data.path", write_tables("data"), *quickly("head/nystrom"))["run_id"]
    (ours,), (theirs,) = (store.client.get_run(each).inputs.dataset_inputs for each in (run_id, *rivals))
    assert ours.dataset == theirs.dataset


def test_a_moved_project_keeps_its_runs(cli, project, tmp_path_factory, monkeypatch):
    run_id = cli("fit", "--data.path", write_tables("data"), *quickly("head/nystrom"))["run_id"]
    moved = tmp_path_factory.mktemp("moved") / "new place é"
    monkeypatch.chdir(shutil.move(project, moved))
    tested = cli("test", "--ckpt_path", "latest")
    assert tested["run_id"] == run_id
    assert Path(tested["checkpoint"]).is_relative_to(moved)
    assert "landmarks.png" in [file.path for file in Store().client.list_artifacts(run_id)]


def test_a_deleted_experiment_does_not_block_its_name(cli):
    store = Store()
    store.client.delete_experiment(store.experiment)
    run_id = cli("fit", "--data.path", write_tables("data"), *CHEAP)["run_id"]
    assert [(run.info.run_id, run.info.status) for run in Store().search("")] == [(run_id, "FINISHED")]
