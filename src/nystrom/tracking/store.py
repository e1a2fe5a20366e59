"""The MLflow store: ``./mlruns`` with nothing to start, or the server in ``MLFLOW_TRACKING_URI``."""

import logging
import os
import re
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from nystrom.core.errors import InputError
from nystrom.core.files import cache_folder
from nystrom.core.secrets import redact
from nystrom.tracking.database import MOVABLE, create_database, newest_fit, relocate, rename_experiment, sqlite_url
from nystrom.tracking.processes import has_died, process_name
from nystrom.tracking.run import PARENT, PROCESS, SAVES, Run, saving_time, title_of

FOLDER, DATABASE = Path("mlruns"), Path("mlruns/mlflow.db")
DEFAULT_EXPERIMENT = "nystrom"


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
    return bool(_tracking_uri()) or DATABASE.is_file()


def store_is_writable() -> bool:
    """Whether runs can be recorded from the working folder."""
    return bool(_tracking_uri()) or _folder_is_writable()


def finished_local_fit(reference: str) -> tuple[str, Path] | None:
    """Return the title and folder of a run id or "latest", in the usual case: a finished fit in ``./mlruns``."""
    if _tracking_uri() or os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    found = newest_fit(DATABASE.absolute(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT, reference)
    if found is None or found[2] != "FINISHED":
        return None
    return title_of(*found), FOLDER.absolute() / "artifacts" / found[0] / "artifacts"


def _tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI")


def _folder_is_writable() -> bool:
    places = [place for place in (FOLDER, DATABASE) if place.exists()] or [Path()]
    return all(os.access(place, os.W_OK) for place in places)


class Store:
    """Opens the store, creating it if need be, and marks runs whose process has died as killed.

    Args:
        reading: Only look runs up, which works in a read-only folder and creates no experiment.

    Attributes:
        experiment: The experiment's id. When reading, None if there is none.
    """

    def __init__(self, *, reading: bool = False) -> None:
        self.mlflow = import_mlflow()
        self.local, self.folder, self._database = not _tracking_uri(), FOLDER.absolute(), DATABASE.absolute()
        if not self.local and not _folder_is_writable():
            self.folder = cache_folder() / FOLDER
        try:
            with FileLock(self._working_folder(reading) / ".lock"):
                if self.local and not self._database.exists():
                    create_database(self._database, self.artifacts)
                if self.local:
                    relocate(self._database, self.artifacts)
                self.uri = _tracking_uri() or sqlite_url(self._database)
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
        found = (
            self._numbered(number, name) if number else self.client.get_experiment_by_name(name or DEFAULT_EXPERIMENT)
        )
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
        place = (self.artifacts.as_uri(), {MOVABLE: "true"}) if self.local else ()
        try:
            return self.client.create_experiment(name, *place)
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
