"""The MLflow store and its runs: ``./mlruns`` with nothing to start, or the server in ``MLFLOW_TRACKING_URI``."""

import logging
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import Any, Self
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.files import cache_folder
from nystrom.core.messages import redact
from nystrom.tracking.artifacts import RemoteArtifacts
from nystrom.tracking.database import MOVABLE, create_database, relocate, rename_experiment, sqlite_url
from nystrom.tracking.processes import has_died, is_another_live_process, process_name

FOLDER, DATABASE = Path("mlruns"), Path("mlruns/mlflow.db")
DEFAULT_EXPERIMENT = "nystrom"
#: Tags: who is writing a run, when its newest fit began, and which splits that fit's data has.
PROCESS, SAVES, SPLITS = "nystrom.process", "nystrom.saves", "nystrom.splits"
PARENT = "mlflow.parentRunId"
#: MLflow takes only some characters in a metric's name, and would read a class or a target such as ".." as a path.
_METRIC_NAME = re.compile(r"[\w .-]+(/[\w .-]+(/-?\w[\w .-]{0,200})?)?")


def import_mlflow() -> Any:
    """Import MLflow with its telemetry off, unless the user has chosen otherwise, and its chatter too."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    import mlflow

    logging.getLogger("alembic").setLevel(logging.ERROR)
    return mlflow


def store_exists() -> bool:
    """Whether there may be any runs to look up."""
    return bool(tracking_uri()) or DATABASE.is_file()


def store_is_writable() -> bool:
    """Whether runs can be recorded from the working folder."""
    return bool(tracking_uri()) or _folder_is_writable()


def tracking_uri() -> str | None:
    """Return the address of the user's own store, if there is one."""
    return os.environ.get("MLFLOW_TRACKING_URI")


def _folder_is_writable() -> bool:
    paths = [path for path in (FOLDER, DATABASE) if path.exists()] or [Path()]
    return all(os.access(path, os.W_OK) for path in paths)


def saving_time() -> str:
    """Return the time as text that sorts."""
    return f"{time.time():020.6f}"


def title_of(run_id: str, name: str, status: str) -> str:
    return f"run {run_id} ({name}, {status.lower()})"


class Run:
    """One MLflow run. As a context manager it ends as FINISHED, FAILED or KILLED, by how the block ends.

    Attributes:
        folder: Where to write artifacts. For a server they wait there until ``publish``.
        status, tags, metrics: As they were when the run was looked up.
    """

    def __init__(self, store: "Store", run: Any) -> None:
        self.store, self.client, self.id = store, store.client, str(run.info.run_id)
        self._params: dict[str, str] = dict(run.data.params)
        self.name, self.status = run.info.run_name, run.info.status
        self.tags, self.metrics = run.data.tags, run.data.metrics
        location = urlparse(run.info.artifact_uri)
        remote = location.scheme not in ("", "file")
        self.folder = store.artifacts / self.id if remote else Path(url2pathname(location.path))
        self._remote = RemoteArtifacts(self.client, self.id, self.folder) if remote else None

    def __str__(self) -> str:
        return title_of(self.id, self.name, self.status)

    def resume(self) -> Self:
        """Reopen the run of a fit, unless another process is known to be writing its checkpoints."""
        if self.status == "RUNNING" and PROCESS in self.tags and is_another_live_process(self.tags[PROCESS]):
            raise InputError(f"Run {self.id} is still being fitted by another process. Wait for it, or stop it.")
        return self.reopen()

    def reopen(self) -> Self:
        """Mark the run as running again, in this process."""
        self.client.update_run(self.id, "RUNNING")
        self.tag({PROCESS: process_name()})
        return self

    def tag(self, tags: Mapping[str, object]) -> None:
        entries = [self.store.mlflow.entities.RunTag(key, redact(str(value))[:5000]) for key, value in tags.items()]
        self.client.log_batch(self.id, tags=entries)

    def log_params(self, params: Mapping[str, object]) -> None:
        """Log parameters. MLflow cannot change one, so a new value goes into the tag ``resumed.<key>``."""
        texts = {re.sub(r"[^\w./ -]", "_", key)[-240:]: redact(str(value))[:6000] for key, value in params.items()}
        new = [self.store.mlflow.entities.Param(key, text) for key, text in texts.items() if key not in self._params]
        self.client.log_batch(self.id, params=new)
        self._params = {**texts, **self._params}
        if changed := {f"resumed.{key}": text for key, text in texts.items() if self._params[key] != text}:
            self.tag(changed)

    def log_metrics(self, *steps: tuple[int, Mapping[str, float]]) -> None:
        """Log the metrics of several steps in one write."""
        entry, now = self.store.mlflow.entities.Metric, int(time.time() * 1000)
        metrics = [
            entry(name, float(value), now, step)
            for step, values in steps
            for name, value in values.items()
            if _METRIC_NAME.fullmatch(name)
        ]
        self.client.log_batch(self.id, metrics=metrics)

    def expect_checkpoints(self, splits: Iterable[str]) -> None:
        """Make this the newest fit, which is on data with these splits."""
        fit = saving_time()
        if self._remote:
            # From here on the local checkpoints are trusted, so none may be stale.
            for name in (BEST, LAST):
                self.fetch(name)
            self._remote.claim(fit)
        self.tag({SAVES: fit, SPLITS: " ".join(splits)})

    def _newest_fit(self) -> str | None:
        return self.client.get_run(self.id).data.tags.get(SAVES)

    def fetch(self, name: str) -> Path | None:
        """Return the local path of an artifact's newest version; None if the run has no such file."""
        path = self.folder / name
        if self._remote and not (path.is_file() and self._remote.is_claimed_by(self._newest_fit())):
            self._remote.download(name)
        return path if path.is_file() else None

    def publish(self) -> None:
        """Upload what was written to the folder, if the artifacts live on a server."""
        if self._remote:
            self._remote.upload_changes()

    def finish(self, status: str) -> None:
        """End the run as FINISHED, FAILED or KILLED."""
        if self._remote:
            self._remote.release(self._newest_fit())
        self.client.set_terminated(self.id, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.finish("FINISHED")
            return
        # A store that cannot be written must not hide the error that ended the run.
        with suppress(Exception):
            self.finish("FAILED" if isinstance(error, Exception) else "KILLED")


class Store:
    """Opens the store, creating it if need be, and marks runs whose process has died as killed.

    Args:
        reading: Only look runs up, which works in a read-only folder and creates no experiment.

    Attributes:
        experiment: The experiment's id. When reading, None if there is none.
    """

    def __init__(self, *, reading: bool = False) -> None:
        self.mlflow = import_mlflow()
        self.local = not tracking_uri()
        self.folder = FOLDER.absolute()
        self._database = DATABASE.absolute()
        if not self.local and not _folder_is_writable():
            self.folder = cache_folder() / FOLDER
        try:
            with FileLock(self._working_folder(reading) / ".lock"):
                if self.local:
                    if not self._database.exists():
                        create_database(self._database, self.artifacts)
                    relocate(self._database, self.artifacts)
                self.uri = tracking_uri() or sqlite_url(self._database)
                self.client = self.mlflow.MlflowClient(self.uri)
                self.experiment = self._experiment(reading)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot use {self.folder}: {error}. Work in a folder that you can write to.") from error
        for run in self.search("attributes.status = 'RUNNING'"):
            if PROCESS in run.data.tags and has_died(run.data.tags[PROCESS]):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def __str__(self) -> str:
        return str(self.folder) if self.local else redact(self.uri)

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    def _working_folder(self, reading: bool) -> Path:
        """Return the folder to lock. Opening may update the database, so a read-only one is read from a copy."""
        if reading and not store_is_writable():
            self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)
            self._database = shutil.copyfile(self._database, Path(self._scratch.name, DATABASE.name))
            return self._database.parent
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder

    def _experiment(self, reading: bool) -> str | None:
        """Return the id of the experiment that the environment names, by MLflow's rules."""
        name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        if number:
            found = self._numbered(number, name)
        else:
            found = self.client.get_experiment_by_name(name or DEFAULT_EXPERIMENT)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if reading:
            return None
        if found and (name or number or not self.local):
            raise InputError(
                f"Experiment {found.name!r} of {self} was deleted. Name another in MLFLOW_EXPERIMENT_NAME, or bring "
                f"it back with `mlflow experiments restore --experiment-id {found.experiment_id}`."
            )
        if found:
            # The user never chose this name, so it must not block them.
            rename_experiment(self._database, found.experiment_id, f"{found.name} (deleted {found.experiment_id})")
        return self._create_experiment(name or DEFAULT_EXPERIMENT)

    def _numbered(self, number: str, name: str | None) -> Any:
        try:
            found = self.client.get_experiment(number)
        except self.mlflow.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            raise InputError(
                f"MLFLOW_EXPERIMENT_ID is {number!r}, but {self} has no such experiment. Correct or unset it."
            ) from error
        if name and name != found.name:
            raise InputError(
                f"MLFLOW_EXPERIMENT_ID {number} is {found.name!r}, but MLFLOW_EXPERIMENT_NAME is {name!r}. Unset one."
            )
        return found

    def _create_experiment(self, name: str) -> str:
        options = (self.artifacts.as_uri(), {MOVABLE: "true"}) if self.local else ()
        try:
            return self.client.create_experiment(name, *options)
        except self.mlflow.MlflowException:
            # Our lock does not reach other machines, one of which may have been faster.
            if (found := self.client.get_experiment_by_name(name)) is None:
                raise
            return found.experiment_id

    def search(self, query: str, **options: Any) -> Any:
        """Return a page of the runs that match a query. Users' text must never be part of one."""
        return self.client.search_runs([self.experiment], query, **options) if self.experiment else []

    def start_run(self, name: str, parent: Run | None = None, tags: Mapping[str, str] | None = None) -> Run:
        """Create a run, nested under ``parent`` if given."""
        nesting = {PARENT: parent.id} if parent else {}
        tags = {**(tags or {}), **nesting, PROCESS: process_name()}
        return Run(self, self.client.create_run(self.experiment, tags=tags, run_name=name))

    def start_fit(self, name: str) -> Run:
        """Create a run that counts as the newest fit from its first moment."""
        return self.start_run(name, tags={SAVES: saving_time()})

    def find_run(self, run_id: str | None) -> Run | None:
        """Return the run with this id, unless the store has none or it was deleted."""
        if run_id and re.fullmatch("[0-9a-f]{32}", run_id):
            with suppress(self.mlflow.MlflowException):
                found = self.client.get_run(run_id)
                return Run(self, found) if found.info.lifecycle_stage == "active" else None
        return None
