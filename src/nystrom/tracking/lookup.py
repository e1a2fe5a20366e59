"""Which file a run id or "latest" stands for."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.files import names_a_run
from nystrom.core.messages import notice, warn
from nystrom.tracking.store import (
    DATABASE,
    DEFAULT_EXPERIMENT,
    FOLDER,
    PARENT,
    SAVES,
    Run,
    Store,
    store_exists,
    title_of,
    tracking_uri,
)

PAGE_SIZE = 20
_FIT_FIRST = "Run `nystrom fit` here, or give a .ckpt file."
_NEWEST_FIT = """
    SELECT run_uuid, runs.name, status FROM runs JOIN experiments USING (experiment_id) JOIN tags USING (run_uuid)
    WHERE experiments.name = :experiment AND experiments.lifecycle_stage = 'active' AND runs.lifecycle_stage = 'active'
    AND key = :saves AND value != '' AND (run_uuid = :reference OR :reference = 'latest')
    AND run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key = :parent) ORDER BY value DESC LIMIT 1
"""


def resolve_checkpoint(reference: str, *, resume: bool = False) -> Path:
    """Return the file that a path, a run id or "latest" stands for, and say which run that is.

    Args:
        resume: Take the last checkpoint rather than the best, and let "latest" be the newest fit however it ended.
    """
    if not names_a_run(reference):
        return Path(reference)
    if not store_exists():
        raise InputError(f"{FOLDER.absolute()} has no checkpoint of run {reference!r}. {_FIT_FIRST}")
    found = None if resume else _finished_local_fit(reference)
    title, path = found or _find(reference, resume)
    notice(f"Using {path.name} of {title}.")
    return path


def _finished_local_fit(reference: str) -> tuple[str, Path] | None:
    """Return the title and checkpoint of a finished fit in ``./mlruns``, without MLflow's slow import."""
    if tracking_uri() or os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    values = {"experiment": experiment, "reference": reference, "saves": SAVES, "parent": PARENT}
    read_only = f"{DATABASE.absolute().as_uri()}?mode=ro"
    # Whatever is wrong with the file, the client will say.
    with suppress(sqlite3.Error), closing(sqlite3.connect(read_only, uri=True)) as connection:
        for run_id, name, status in connection.execute(_NEWEST_FIT, values):
            best = FOLDER.absolute() / "artifacts" / run_id / "artifacts" / BEST
            if status == "FINISHED" and best.is_file():
                return title_of(run_id, name, status), best
    return None


def _find(reference: str, resume: bool) -> tuple[str, Path]:
    store = Store(reading=True)
    if reference != "latest":
        run = store.find_run(reference)
    elif resume:
        run = next(_fits(store), None)
    else:
        run = _newest_finished(store)
    if run is None:
        raise InputError(f"{store} has no checkpoint of run {reference!r}. {_FIT_FIRST}")
    names = (LAST, BEST) if resume else (BEST, LAST)
    path = next(filter(None, map(run.fetch, names)), None)
    if path is None:
        cause = "its files are gone" if run.status == "FINISHED" else "it has not got as far as saving one"
        raise InputError(f"There is no checkpoint of {run}: {cause}. Fit it again, or give another run's id.")
    return str(run), path


def _fits(store: Store) -> Iterator[Run]:
    """Yield the fits and studies that the user started, the newest first. Nested runs only serve their parents."""
    token = None
    while True:
        page = store.search(
            f"tags.`{SAVES}` != ''", order_by=[f"tags.`{SAVES}` DESC"], max_results=PAGE_SIZE, page_token=token
        )
        yield from (Run(store, found) for found in page if PARENT not in found.data.tags)
        if not (token := page and page.token):
            return


def _newest_finished(store: Store) -> Run | None:
    unfinished = None
    for run in _fits(store):
        if run.status == "FINISHED":
            if unfinished:
                warn(f"Passing over the later {unfinished}.")
            return run
        unfinished = unfinished or run
    if unfinished:
        raise InputError(
            f"`latest` is the newest finished fit, and {store} has none: the newest is {unfinished}. "
            "Finish it with `nystrom fit --ckpt_path latest`, or give its id to use it as it is."
        )
    return None
