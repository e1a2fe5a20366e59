"""The store in odd folders, MLflow's experiment variables, and the logged model."""

import importlib.metadata
import shutil
from pathlib import Path

import pytest
import yaml

import nystrom
from nystrom.core.errors import InputError
from nystrom.data import Schema
from nystrom.tracking.model import log_model
from nystrom.tracking.store import Store
from nystrom.workflows.configs.files import shipped_folder
from nystrom.workflows.tune.storage import StudyStorage


def test_a_folders_name_is_no_url(project, monkeypatch):
    run_id, odd = Store().start_run("before the move").id, project / "My%20Data why?#1"
    shutil.move("mlruns", odd / "mlruns")
    monkeypatch.chdir(odd)
    store = Store()
    assert StudyStorage(None, "study", 1, False, store).study.study_name == "study"
    for run in (store.find_run(run_id), store.start_run("after it")):
        assert run.folder == odd / "mlruns" / "artifacts" / run.id / "artifacts"
    assert list(project.iterdir()) == [odd]
    assert (odd / "mlruns" / "optuna.db").is_file()


def test_deleted_runs_stay_deleted(project, monkeypatch):
    store = Store()
    run_id = store.start_run("unwanted").id
    store.client.delete_experiment(store.experiment)
    assert Store(reading=True).search("") == []
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"deleted.*mlflow experiments restore"):
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "nystrom")
        Store()
    fresh = Store()
    assert (fresh.find_run(run_id), list(fresh.search(""))) == (None, [])
    assert fresh.client.get_experiment(store.experiment).lifecycle_stage == "deleted"
    assert fresh.client.get_experiment(fresh.experiment).name == "nystrom"


def test_the_experiment_id_is_followed(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    run = Store().start_run("fit")
    assert run.client.get_run(run.id).info.experiment_id == "0"
    # This store was copied here, and the files of MLflow's own experiment have come along.
    assert run.folder.is_relative_to(project)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "nystrom")
    with pytest.raises(InputError, match="Unset one"):
        Store()
    for unknown in ("77", "first"):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", unknown)
        with pytest.raises(InputError, match="no such experiment"):
            Store()


def test_the_model_brings_its_code_and_pins_the_rest(project):
    run = Store().start_run("fit")
    log_model(run, Schema("features"), shipped_folder())
    folder = run.folder / "model"
    flavour = yaml.safe_load((folder / "MLmodel").read_text())["flavors"]["python_function"]
    environment = yaml.safe_load((folder / flavour["env"]["virtualenv"]).read_text())
    pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().splitlines())
    assert environment["dependencies"] == ["-r requirements.txt"]
    assert pins["mlflow"] == importlib.metadata.version("mlflow")
    assert "torch" in pins and "+" not in pins["torch"] and "nystrom" not in pins
    package, copy = Path(nystrom.__file__).parent, folder / flavour["code"] / "nystrom"
    assert all((copy / path.relative_to(package)).is_file() for path in package.rglob("*.py"))
    assert (copy / "configs" / "head" / "prototypes.yaml").is_file()
