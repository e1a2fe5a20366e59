"""A run's files on a tracking server, and their copies on this machine."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.files import replacing


class RemoteArtifacts:
    """Keeps ``folder`` in step with the server, whose files another machine may have replaced.

    The server's checkpoints are the true ones, except while the run's newest fit is one that has written here and
    uploaded nothing yet: because it is still running, or was killed.
    """

    def __init__(self, client: Any, run_id: str, folder: Path) -> None:
        self.client, self.run_id, self.folder = client, run_id, folder
        self._claim_file = folder / ".fit"
        self._unchanged = self._stamps()

    def claim(self, fit: str) -> None:
        """Note that the checkpoints of ``fit`` are written here."""
        with replacing(self._claim_file) as draft:
            draft.write_text(fit)

    def is_claimed_by(self, fit: str | None) -> bool:
        return self._claim_file.is_file() and self._claim_file.read_text() == fit

    def download(self, name: str) -> None:
        """Replace the local file with the server's, if the server has one."""
        listed = self.client.list_artifacts(self.run_id, _folder_of(name))
        if name in (file.path for file in listed):
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder.parent) as staging:
                Path(self.client.download_artifacts(self.run_id, name, staging)).replace(path)
            self._unchanged[name] = _stamp(path)

    def upload_changes(self) -> None:
        """Upload the files that were written since the run was opened."""
        for name, stamp in self._stamps().items():
            if self._unchanged.get(name) != stamp:
                self.client.log_artifact(self.run_id, str(self.folder / name), _folder_of(name))
                self._unchanged[name] = stamp

    def release(self, fit: str | None) -> None:
        """Upload the changes and, if ``fit`` wrote here, its checkpoints: a killed process may have left them."""
        if self.is_claimed_by(fit):
            self._unchanged = {name: stamp for name, stamp in self._unchanged.items() if name not in (BEST, LAST)}
        self.upload_changes()
        self._claim_file.unlink(missing_ok=True)

    def _stamps(self) -> dict[str, tuple[int, int]]:
        files = (path for path in self.folder.rglob("[!.]*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): _stamp(path) for path in files}


def _folder_of(name: str) -> str | None:
    return name.rpartition("/")[0] or None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
