"""Kills, signals, full disks, races and moves lose nothing."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.tracking.store import Store
from tests.samples import write_images, write_tables

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="forks"), pytest.mark.xdist_group("faults")]

FIT = ["fit", "--data.path", "images", "--config", "backbone/lenet", "--model.backbone.trainable", "false"]
FIT += ["--trainer.max_epochs", "4", "--data.batch_size", "8", "--data.val_fraction", "0.25"]
IN_A_NEW_FOLDER = [("sql", 3), ("sql", 60), ("sql", 200)]
IN_A_FIT = [("commit", 3), ("commit", 5), ("commit", 7), ("encode", 1), ("solve", 1)]
IN_A_FIT += [("step", 1), ("step", 5), ("step", 12), ("write", 1), ("write", 2), ("write", 3), ("write", 5)]
IN_A_FIT += [("rename", count) for count in (1, 2, 3, 4, 6, 7)]


@pytest.fixture(scope="module")
def forker():
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("faulty.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.fixture
def run(forker, project):
    write_images("images")

    def run(arguments, strike=None, copies=1, file_limit=None):
        request = {
            "folder": str(project),
            "arguments": arguments,
            "strike": strike,
            "copies": copies,
            "file_limit": file_limit,
        }
        print(json.dumps(request), file=forker.stdin, flush=True)
        return json.loads(forker.stdout.readline())

    return run


@pytest.mark.parametrize(("moment", "count"), IN_A_NEW_FOLDER + IN_A_FIT)
def test_a_kill_leaves_everything_usable(moment, count, run, cli):
    if moment == "sql":
        shutil.rmtree("mlruns")
    assert run(FIT, (moment, count, "SIGKILL")) == [-signal.SIGKILL]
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
    assert run(FIT, ("step", 5, name)) == [128 + signal.Signals[name]]
    assert "Traceback" not in Path("errors0.txt").read_text()
    [stopped] = Store().search("")
    [last] = Path("mlruns").rglob("last.ckpt")
    assert (stopped.info.status, torch.load(last)["global_step"]) == ("KILLED", 5)
    assert cli("fit", "--ckpt_path", stopped.info.run_id, "--trainer.max_epochs", 5)["run_id"] == stopped.info.run_id
    assert torch.load(last)["global_step"] == 15


def test_a_signal_before_training_sets_the_status(run):
    assert run(FIT, ("solve", 1, "SIGTERM")) == [128 + signal.SIGTERM]
    assert "SIGTERM" in Path("errors0.txt").read_text()
    assert [entry.info.status for entry in Store().search("")] == ["KILLED"]


def test_a_checkpoint_that_does_not_fit_on_the_disk_is_an_error(run):
    limit = Path("mlruns/mlflow.db").stat().st_size + 2**18
    assert run(["fit", "--data.path", str(write_tables("data", train=900))], file_limit=limit) == [2]
    assert "Cannot write" in Path("errors0.txt").read_text()
    assert [entry.info.status for entry in Store().search("")] == ["FAILED"]
    assert not list(Path("mlruns").rglob("*.ckpt"))


def test_places_that_cannot_be_written_are_errors(cli, refusal, monkeypatch):
    def denied(*_):
        raise PermissionError(13, "Permission denied")

    write_tables("data")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", denied)
        assert "Permission denied" in refusal("fit", "--data.path", "data")
    shutil.rmtree("mlruns")
    Path("mlruns").touch()
    assert "write to" in refusal("fit", "--data.path", "data")


def test_fits_that_start_together_all_succeed(run):
    shutil.rmtree("mlruns")
    assert run(FIT, copies=3) == [0, 0, 0]
    assert [entry.info.status for entry in Store().search("")] == ["FINISHED"] * 3


def test_a_moved_project_keeps_its_runs(cli, project, tmp_path_factory, monkeypatch):
    run_id = cli("fit", "--data.path", write_tables("data"))["run_id"]
    moved = tmp_path_factory.mktemp("moved") / "new place é"
    monkeypatch.chdir(shutil.move(project, moved))
    tested = cli("test", "--ckpt_path", "latest")
    assert tested["run_id"] == run_id
    assert Path(tested["checkpoint"]).is_relative_to(moved)
    assert "landmarks.png" in [file.path for file in Store().client.list_artifacts(run_id)]


def test_a_deleted_experiment_does_not_block_its_name(cli):
    store = Store()
    store.client.delete_experiment(store.experiment)
    assert cli("fit", "--data.path", write_tables("data"))["metrics"]["val/accuracy"] == 1
