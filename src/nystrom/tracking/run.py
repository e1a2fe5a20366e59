"""One MLflow run: its parameters, metrics, files and status."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlparse
from urllib.request import url2pathname

from nystrom.core.secrets import redact
from nystrom.tracking.processes import process_name

if TYPE_CHECKING:
    from nystrom.tracking.store import Store

#: Tags: who is writing a run, and when it began to hold checkpoints.
PROCESS, SAVES = "nystrom.process", "nystrom.saves"


class Run:
    """One MLflow run. As a context manager it ends as FINISHED, FAILED or KILLED, by how the block ends.

    Attributes:
        folder: Where to write artifacts. For a server they wait there until ``publish``.
    """

    def __init__(self, store: "Store", run: Any) -> None:
        self.store, self.client, self.id = store, store.client, str(run.info.run_id)
        self._params: dict[str, str] = dict(run.data.params)
        place = urlparse(run.info.artifact_uri)
        self._remote = place.scheme not in ("", "file")
        self.folder = store.folder / "artifacts" / self.id if self._remote else Path(url2pathname(place.path))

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

    def expect_checkpoints(self) -> None:
        """Make this the run that "latest" stands for, as soon as it has a checkpoint."""
        self.tag({SAVES: f"{time.time():020.6f}"})

    def fetch(self, name: str) -> Path | None:
        """Return the local path of an artifact, downloading it if need be; None if the run has no such file."""
        path = self.folder / name
        if self._remote and not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(self.store.mlflow.MlflowException), TemporaryDirectory(dir=self.store.folder) as staging:
                Path(self.client.download_artifacts(self.id, name, staging)).replace(path)
        return path if path.is_file() else None

    def publish(self) -> None:
        """Upload the folder, if the artifacts live on a server."""
        if self._remote and self.folder.is_dir():
            self.client.log_artifacts(self.id, str(self.folder))

    def finish(self, status: str) -> None:
        """End the run as FINISHED, FAILED or KILLED."""
        self.publish()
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
