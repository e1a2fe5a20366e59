"""What a run records of a fit, besides its curves."""

import importlib.metadata
import platform
from functools import cache
from typing import Any

import yaml

from nystrom import __version__
from nystrom.core.files import replacing
from nystrom.core.secrets import redact
from nystrom.heads import Head
from nystrom.inference import stored_numbers
from nystrom.tracking.run import Run


@cache
def library_versions() -> dict[str, str]:
    """Return the versions that decide a result, as parameters of a run."""
    libraries = {name: importlib.metadata.version(name) for name in ("torch", "lightning", "mlflow", "numpy", "numba")}
    versions = {"nystrom": __version__, "python": platform.python_version(), **libraries}
    return {f"version.{name}": version for name, version in versions.items()}


def head_sizes(head: Head) -> dict[str, float]:
    """Return the head's size as the first paper counts it, and as all the numbers that prediction needs."""
    return {
        "head/trained_parameters": sum(parameter.numel() for parameter in head.parameters()),
        "head/stored_numbers": stored_numbers(head),
    }


def log_config(run: Run, config: dict[str, Any]) -> None:
    """Add the file from which ``nystrom fit --config`` repeats the run."""
    with replacing(run.folder / "config.yaml") as draft:
        draft.write_text(redact(yaml.safe_dump(config, sort_keys=False, allow_unicode=True)), encoding="utf-8")
