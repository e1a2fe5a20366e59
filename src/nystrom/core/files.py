"""Finding the files that the user names, and writing files so that a crash never leaves half of one.

Nothing slow is imported, so that a missing file is refused at once.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from nystrom.core.errors import InputError


def cache_folder() -> Path:
    """Return the folder for whatever can be computed or downloaded again."""
    return Path(os.environ.get("NYSTROM_CACHE") or platformdirs.user_cache_dir("nystrom"))


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside ``target``, and rename it to ``target`` if the block succeeds."""
    target = Path(target)
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Free some space, or choose a place you can write to."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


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
