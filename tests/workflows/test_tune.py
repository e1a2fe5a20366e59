import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from nystrom.tracking.store import Store
from tests.processes import exit_code
from tests.samples import free_port, quickly, rings, write_tables
from tests.training.faulty import signal_at

SEARCH = """
model.head.features.kernel:
  choices:
    gaussian: {class_path: nystrom.kernels.Gaussian}
    linear: {class_path: nystrom.kernels.Linear}
model.head.features.kernel.scale: {low: 0.1, high: 10.0, log: true, when: {model.head.features.kernel: gaussian}}
model.head.features.n_landmarks: {low: 1, high: 12}
model.head.solver.alpha: {low: 1e-3, high: 1.0, log: true}
"""
TUNE = ["tune", "--data.path", "data", "--study", "it's <b>", "--search", "search.yaml", "--config", "head/nystrom"]
TUNE += ["--model.head.features.max_landmarks", 24, "--trainer.max_epochs", 1, "--data.val_fraction", 0.1]


@pytest.fixture(autouse=True)
def files(project):
    write_tables("data", test=300, draw=rings)
    Path("search.yaml").write_text(SEARCH)


def children(parent_id):
    runs = [run for run in Store().search("") if run.data.tags.get("mlflow.parentRunId") == parent_id]
    return sorted(runs, key=lambda run: int(run.info.run_name.split()[1]))


def dots(figure):
    return sorted(dot for series in figure.axes[0].collections for dot in series.get_offsets().tolist())


def test_a_study_resumes_and_ends_with_a_model(cli, pictures, drawn, refusal):
    first = cli(*TUNE, "--trials", 4)
    second = cli(*TUNE, "--trials", 10)
    trials = second["trials"]
    assert (second["run_id"], trials[:4], len(trials)) == (first["run_id"], first["trials"], 10)
    assert trials[0]["params"] == {}
    assert len({json.dumps(trial["params"]) for trial in trials}) == 10
    for trial in trials[1:]:
        gaussian = trial["params"]["model.head.features.kernel"] == "gaussian"
        assert ("model.head.features.kernel.scale" in trial["params"]) == gaussian
    assert "PRUNED" in [trial["state"] for trial in trials]
    assert second["metrics"]["val/accuracy"] == max(trial["value"] for trial in trials)

    runs = children(second["run_id"])
    assert [(run.info.status, run.data.tags["trial.state"]) for run in runs] == [
        ("FINISHED", trial["state"].lower()) for trial in trials
    ]
    assert not any(name.startswith("test/") for run in Store().search("") for name in run.data.metrics)
    files = {file.path for file in Store().client.list_artifacts(second["run_id"])}
    assert {"history.png", "importance.png", "config.yaml"} <= files
    complete = [[number, trial["value"]] for number, trial in enumerate(trials) if trial["state"] == "COMPLETE"]
    assert dots(drawn(Path(second["checkpoint"]).parents[1] / "history.png")) == complete
    assert cli("test", "--ckpt_path", "latest")["metrics"]["test/accuracy"] > 0.87
    again = cli("fit", "--config", Path(second["checkpoint"]).parents[1] / "config.yaml")
    assert again["metrics"]["val/loss"] == pytest.approx(second["metrics"]["val/loss"])
    assert "another config" in refusal(*TUNE, "--data.shots", 3)


def test_the_shipped_searches_with_few_labels(cli):
    result = cli(
        "tune",
        "--data.path",
        "data",
        "--data.shots",
        2,
        "--trials",
        4,
        "--config",
        "head/adaptive_nystrom",
        "--model.assess",
        "false",
    )
    assert {trial["state"] for trial in result["trials"]} <= {"COMPLETE", "PRUNED"}
    assert result["metrics"]["cv/accuracy"] == max(trial["value"] for trial in result["trials"])
    assert result["metrics"]["train/samples"] == 6
    small = ["--study", "small", "--search", "search/compact", *quickly("head/compact")]
    result = cli("tune", "--data.path", "data", *small, "--trials", 2)
    assert [trial["state"] for trial in result["trials"]] == ["COMPLETE"] * 2


@pytest.mark.parametrize("against", ["size", "time"])
def test_two_objectives_give_a_front(against, cli, drawn):
    result = cli(*TUNE, "--trials", 4, "--against", against)
    points = [trial["values"] for trial in result["trials"]]
    beaten = [any(q[0] >= p[0] and q[1] <= p[1] and q != p for q in points) for p in points]
    assert sorted(result["front"]) == [number for number, lost in enumerate(beaten) if not lost]
    assert dots(drawn(Path(result["checkpoint"]).parents[1] / "front.png")) == sorted(points)


def test_a_failed_trial_does_not_end_the_study(cli, refusal):
    Path("search.yaml").write_text("model.head.features.n_landmarks: [100000]")
    result = cli(*TUNE, "--trials", 3)
    assert [trial["state"] for trial in result["trials"]] == ["COMPLETE", "FAIL", "FAIL"]
    assert [run.info.status for run in children(result["run_id"])] == ["FINISHED", "FAILED", "FAILED"]
    Path("search.yaml").write_text("model.learning_rate: {low: 1, hihg: 2, high: 3}")
    assert "Did you mean 'high'" in refusal(*TUNE)
    Path("search.yaml").write_text("model.learnig_rate: {low: 1, high: 3}")
    assert "Did you mean 'learning_rate'" in refusal(*TUNE)
    Path("search.yaml").write_text("model.schedule: {choices: cycle}")
    assert "malformed" in refusal(*TUNE)


def test_a_killed_worker_loses_no_finished_trial(cli, fork):
    with fork("nystrom", *TUNE, "--trials", 9, prepare=signal_at("fit", 3, "SIGKILL")) as worker:
        assert exit_code(worker) == -signal.SIGKILL
    reported = re.findall(r"Trial \d: accuracy ([\d.]+)", Path("output.txt").read_text())
    trials = cli(*TUNE, "--trials", 4)["trials"]
    assert [trial["state"] for trial in trials] == ["COMPLETE", "COMPLETE", "FAIL", "COMPLETE"]
    assert [f"{trial['value']:.6g}" for trial in trials[:2]] == reported
    assert "RUNNING" not in [run.info.status for run in Store().search("")]


@pytest.fixture
def postgres():
    """The URL of a PostgreSQL server of our own."""
    found = [shutil.which("initdb"), *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))]
    if not any(found):
        pytest.skip("PostgreSQL's initdb is not installed")
    programs, port = Path(next(filter(None, found))).resolve().parent, free_port()
    # PostgreSQL refuses to run as root.
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("hunter2")
        if owner:
            shutil.chown(folder, "postgres")

        def call(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, check=True, **owner)

        call("initdb", "-U", "tuner", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F")
        try:
            yield f"postgresql://tuner:hunter2@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


def test_two_workers_share_postgresql_and_a_tracking_server(postgres, mlflow_server, monkeypatch, refusal, fork):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "study")
    shared = ["--trials", 10, "--workers", 2, "--storage", postgres, "--results", "results.json"]
    with fork("nystrom", *TUNE, *shared) as process:
        assert exit_code(process) == 0
    result = json.loads(Path("results.json").read_text())
    runs = children(result["run_id"])
    assert len({json.dumps(trial["params"]) for trial in result["trials"]}) == len(runs) == 10
    assert {run.info.status for run in Store().search("")} == {"FINISHED"}
    processes = {run.data.tags["nystrom.process"] for run in runs}
    assert len(processes) == 2
    assert not any(psutil.pid_exists(int(process.split()[1])) for process in processes)
    assert "hunter2" not in Path("output.txt").read_text() + str([run.data for run in Store().search("")])
    assert "hunter3" not in refusal(*TUNE, "--storage", postgres.replace("hunter2", "hunter3"))


def test_small_data_is_cross_validated_and_an_error_is_minimised(cli, refusal):
    arguments = [*TUNE, "--data.val_fraction", "null", "--trials", 3]
    result = cli(*arguments, "--model.metric", "brier")
    values = [trial["value"] for trial in result["trials"]]
    assert result["metrics"]["cv/brier"] == min(values) < max(values)
    assert "another" in refusal(*arguments, "--model.metric", "auc")
