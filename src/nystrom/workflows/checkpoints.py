"""Finding the checkpoint that a command names."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nystrom.core.checkpoints import KEY, read_checkpoint
from nystrom.data.roles import NO_ROLES
from nystrom.tracking.store import resolve_checkpoint
from nystrom.workflows.configs import Config, with_value


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint file and its content."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def find(cls, reference: str, *, resume: bool = False) -> "LoadedCheckpoint":
        """Read a file, or the checkpoint of a run id or of "latest"."""
        path = resolve_checkpoint(reference, resume=resume).absolute()
        return cls(path, read_checkpoint(path))

    @property
    def run_id(self) -> str | None:
        return self.content[KEY].get("run_id")

    @property
    def config(self) -> Config:
        """The config of its fit, with the data's path as it is valid from here."""
        about = self.content[KEY]
        config = about.get("config") or {"model": {"backbone": about["backbone"], "head": about["head"]}}
        place = about.get("data_path")
        config = {"data": {}, "trainer": {}, **config}
        if config["data"]:
            # A fit from before these settings existed was made without them.
            config["data"] = {**asdict(NO_ROLES), **config["data"]}
        return with_value(config, "data.path", place) if place and Path(place).exists() else config
