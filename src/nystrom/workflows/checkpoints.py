"""Finding the checkpoint that a command names, and which of its settings hold here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nystrom.core.checkpoints import KEY, read_checkpoint
from nystrom.core.files import names_a_run
from nystrom.core.format1 import upgrade_config
from nystrom.core.messages import notice
from nystrom.tracking.lookup import resolve_checkpoint
from nystrom.tracking.store import FOLDER
from nystrom.workflows.configs import Config, with_value

#: Trainer settings that can write files or open connections, even where they name no class.
ACTING = ("callbacks", "default_root_dir", "enable_checkpointing", "logger", "model_registry", "plugins", "profiler")


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint file and its content."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def find(cls, reference: str, *, resume: bool = False) -> "LoadedCheckpoint":
        """Read a file, or the checkpoint of a run id or of "latest", and say which run it is of."""
        path = resolve_checkpoint(reference, resume=resume).absolute()
        saved = cls(path, read_checkpoint(path))
        if not names_a_run(reference):
            notice(f"Using {reference}{f' of run {saved.run_id}' if saved.run_id else ''}.")
        return saved

    @property
    def run_id(self) -> str | None:
        return self.content[KEY].get("run_id")

    @property
    def config(self) -> Config:
        """The config of its fit, with the data's path as it is valid from here."""
        about = self.content[KEY]
        config = about.get("config") or {"model": {"backbone": about["backbone"], "head": about["head"]}}
        config = {"data": {}, "trainer": {}, **upgrade_config(config)}
        if "class_path" in config["data"]:
            return config
        places = self._data_in_project(config["data"].get("path")), about.get("data_path")
        place = next((place for place in places if place and Path(place).exists()), None)
        return with_value(config, "data.path", str(place)) if place else config

    def _data_in_project(self, typed: str | None) -> Path | None:
        """Return where the data is if it was copied or moved together with this checkpoint."""
        if not typed:
            return None
        path, fitted_in = Path(typed), self.content[KEY].get("project")
        if fitted_in and path.is_relative_to(fitted_in):
            path = path.relative_to(fitted_in)
        folders = self.path.resolve().parents
        # A run's project holds its store. That of a loose file is the nearest folder around it, up to the current one.
        projects = [folder.parent for folder in folders if folder.name == FOLDER.name][:1]
        projects = projects or [folder for folder in folders if folder.is_relative_to(Path.cwd())]
        return next((project / path for project in projects if (project / path).exists()), None)

    def trainer_settings(self, allow_import: Sequence[str]) -> tuple[Config, list[str]]:
        """Return the stored trainer settings that a resumed fit may use, and the names of those that were cut.

        The file may be a stranger's, so only its plain values are trusted, and the classes in ``allow_import``.
        """
        kept, cut = {}, []
        for key, value in self.config["trainer"].items():
            if not value or (key not in ACTING and not isinstance(value, dict)):
                kept[key] = value
                continue
            parts = value if isinstance(value, list) else [value]
            allowed = [part for part in parts if _is_allowed(part, allow_import)]
            if allowed:
                kept[key] = allowed if isinstance(value, list) else value
            if allowed != parts:
                cut.append(key)
        return kept, cut


def _is_allowed(part: Any, allow_import: Sequence[str]) -> bool:
    class_path = part.get("class_path") if isinstance(part, dict) else None
    return any(str(class_path).startswith(f"{package}.") for package in allow_import)
