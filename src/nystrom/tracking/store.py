"""The MLflow store: ``./mlruns`` with nothing to start, or the server in ``MLFLOW_TRACKING_URI``."""

import logging
import os
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.core.secrets import redact
from nystrom.tracking.processes import has_died, process_name
from nystrom.tracking.run import PROCESS, SAVES, Run

#: The tag of an experiment whose files are in our folder, and so move with it.
MOVABLE = "nystrom.movable"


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


class Store:
    """Opens the store, creating it if need be, and marks runs whose process has died as killed."""

    def __init__(self) -> None:
        self.mlflow = import_mlflow()
        self.folder = Path("mlruns").absolute()
        database = self.folder / "mlflow.db"
        self.local = not os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = f"sqlite:///{database}" if self.local else os.environ["MLFLOW_TRACKING_URI"]
        try:
            self.folder.mkdir(exist_ok=True)
            with FileLock(self.folder / ".lock"):
                if self.local:
                    self._prepare(database)
                self.client = self.mlflow.MlflowClient(self.uri)
                self.experiment = self._experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME") or "nystrom")
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot use {self.folder}: {error}. Work in a folder that you can write to.") from error
        for run in self.search("attributes.status = 'RUNNING'"):
            if PROCESS in run.data.tags and has_died(run.data.tags[PROCESS]):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def _prepare(self, database: Path) -> None:
        """Create the database whole or not at all, and point its absolute paths at where the folder is now."""
        here = (self.folder / "artifacts").as_uri()
        if not database.exists():
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            for leftover in self.folder.glob(".*.partial.db*"):
                leftover.unlink()
            with replacing(database) as draft:
                SqlAlchemyStore(f"sqlite:///{draft}", here).engine.dispose()
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            moved = connection.execute(
                "SELECT experiment_id, artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
                "WHERE key = ? AND artifact_location != ?",
                (MOVABLE, here),
            ).fetchall()
            for experiment, there in moved:
                connection.execute(
                    "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE experiment_id = ?",
                    (here, len(there) + 1, experiment),
                )
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, experiment)
                )

    def _experiment(self, name: str) -> str:
        if self.client.get_experiment_by_name(name) is None:
            place = ((self.folder / "artifacts").as_uri(), {MOVABLE: "true"}) if self.local else ()
            try:
                return self.client.create_experiment(name, *place)
            except self.mlflow.MlflowException:
                # Our lock does not reach other machines, one of which may have been faster.
                if self.client.get_experiment_by_name(name) is None:
                    raise
        experiment = self.client.get_experiment_by_name(name)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def search(self, query: str, **options: Any) -> list[Any]:
        """Return the runs that match a query. Users' text must never be part of one."""
        return self.client.search_runs([self.experiment], query, **options)

    def start_run(self, name: str, parent: Run | None = None, tags: Mapping[str, str] | None = None) -> Run:
        """Create a run, nested under ``parent`` if given."""
        nesting = {"mlflow.parentRunId": parent.id} if parent else {}
        tags = {**(tags or {}), **nesting, PROCESS: process_name()}
        return Run(self, self.client.create_run(self.experiment, tags=tags, run_name=name))

    def find_run(self, run_id: str | None) -> Run | None:
        """Return the run with this id, unless the store has none or it was deleted."""
        if run_id and re.fullmatch("[0-9a-f]{32}", run_id):
            with suppress(self.mlflow.MlflowException):
                found = self.client.get_run(run_id)
                return Run(self, found) if found.info.lifecycle_stage == "active" else None
        return None

    def find_checkpoint(self, reference: str, *, resume: bool = False) -> Path:
        """Return the best checkpoint, or to ``resume`` the last one, of a run id or of "latest"."""
        if reference == "latest":
            found = self.search(f"tags.`{SAVES}` != ''", order_by=[f"tags.`{SAVES}` DESC"], max_results=50)
            runs = [Run(self, run) for run in found]
        else:
            runs = [run] if (run := self.find_run(reference)) else []
        for run in runs:
            for name in (LAST, BEST) if resume else (BEST, LAST):
                if path := run.fetch(name):
                    return path
        where = self.folder if self.local else redact(self.uri)
        raise InputError(
            f"{where} has no checkpoint of run {reference!r}. Run `nystrom fit` here, or give a .ckpt file."
        )


def resolve_checkpoint(reference: str, *, resume: bool = False) -> Path:
    """Return the file that a path, a run id or "latest" stands for."""
    if Path(reference).is_file() or not re.fullmatch("latest|[0-9a-f]{32}", reference):
        return Path(reference)
    return Store().find_checkpoint(reference, resume=resume)
