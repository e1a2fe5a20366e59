"""Writing files so that a crash never leaves half of one."""

import os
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
