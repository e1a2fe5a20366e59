"""One MLflow run: its parameters, metrics, files and status."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlparse
from urllib.request import url2pathname

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.secrets import redact
from nystrom.tracking.artifacts import RemoteArtifacts
from nystrom.tracking.processes import is_another_live_process, process_name

if TYPE_CHECKING:
    from nystrom.tracking.store import Store

#: Tags: who is writing a run, when its newest fit began, and which splits that fit's data has.
PROCESS, SAVES, SPLITS = "nystrom.process", "nystrom.saves", "nystrom.splits"
PARENT = "mlflow.parentRunId"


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
        place = urlparse(run.info.artifact_uri)
        remote = place.scheme not in ("", "file")
        self.folder = store.artifacts / self.id if remote else Path(url2pathname(place.path))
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
        metrics = [entry(name, float(value), now, step) for step, values in steps for name, value in values.items()]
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
