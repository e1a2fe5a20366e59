"""What the user calls data and checkpoints. Nothing slow is imported, so that a missing file is refused at once."""

import os
import re
from pathlib import Path

from nystrom.core.errors import InputError


def names_a_run(reference: str) -> bool:
    """Whether ``reference`` is a run id or "latest", and no file."""
    return bool(re.fullmatch("latest|[0-9a-f]{32}", reference)) and not Path(reference).is_file()


def require_checkpoint_file(path: str | os.PathLike[str]) -> None:
    if not Path(path).is_file():
        raise InputError(f"There is no checkpoint file at {path}. Give the .ckpt file that `nystrom fit` printed.")


def existing_data(path: str | os.PathLike[str]) -> Path:
    """Return the path with its ``~`` expanded, unless nothing is there."""
    found = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on a name such as "~$book.xlsx")
    if not found.exists():
        raise InputError(f"{found} does not exist. Check --data.path.")
    return found
