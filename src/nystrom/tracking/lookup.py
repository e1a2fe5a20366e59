"""Which file a run id or "latest" stands for."""

import logging
from collections.abc import Iterator
from pathlib import Path

from nystrom.core.checkpoints import BEST, LAST
from nystrom.core.errors import InputError
from nystrom.core.references import names_a_run
from nystrom.tracking.run import PARENT, SAVES, Run
from nystrom.tracking.store import FOLDER, Store, finished_local_fit, store_exists

log = logging.getLogger("nystrom")

PAGE_SIZE = 20
_FIT_FIRST = "Run `nystrom fit` here, or give a .ckpt file."


def resolve_checkpoint(reference: str, *, resume: bool = False) -> Path:
    """Return the file that a path, a run id or "latest" stands for, and say which run that is.

    Args:
        resume: Take the last checkpoint rather than the best, and let "latest" be the newest fit however it ended.
    """
    if not names_a_run(reference):
        return Path(reference)
    if not store_exists():
        raise InputError(f"{FOLDER.absolute()} has no checkpoint of run {reference!r}. {_FIT_FIRST}")
    usual = None if resume else finished_local_fit(reference)
    title, path = (usual[0], usual[1] / BEST) if usual and (usual[1] / BEST).is_file() else _find(reference, resume)
    log.info("Using %s of %s.", path.name, title)
    return path


def _find(reference: str, resume: bool) -> tuple[str, Path]:
    store = Store(reading=True)
    if reference != "latest":
        run = store.find_run(reference)
    else:
        run = next(_fits(store), None) if resume else _newest_finished(store)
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
                log.info("Passing over the later %s.", unfinished)
            return run
        unfinished = unfinished or run
    if unfinished:
        raise InputError(
            f"`latest` is the newest finished fit, and {store} has none: the newest is {unfinished}. "
            "Finish it with `nystrom fit --ckpt_path latest`, or give its id to use it as it is."
        )
    return None
