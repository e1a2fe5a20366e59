"""A study's storage, shared safely among workers and machines."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import sqlalchemy
from filelock import FileLock
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.core.messages import redact
from nystrom.tracking.database import sqlite_url
from nystrom.tracking.processes import has_died
from nystrom.tracking.store import Store

HEARTBEAT_SECONDS, GRACE_SECONDS = 10, 90
#: A trial's attributes: its process, its MLflow run, and why it failed, unless it was killed.
PROCESS, RUN_ID, ERROR = "process", "run_id", "error"


class StudyStorage:
    """One study in a database: the given one, or SQLite beside the runs."""

    def __init__(self, url: str | None, name: str, direction: int, two_objectives: bool, store: Store) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.store, self._lock_file = store, store.folder / ".studies.lock"
        goal = StudyDirection.MAXIMIZE if direction > 0 else StudyDirection.MINIMIZE
        default = store.folder / "optuna.db"
        try:
            address = sqlalchemy.make_url(url or sqlite_url(default))
            if address.drivername in ("postgres", "postgresql"):
                address = address.set(drivername="postgresql+psycopg2")
            self._server = sqlalchemy.create_engine(address) if address.get_backend_name() == "postgresql" else None
            with self.exclusive():
                if url is None and not default.exists():
                    _create(default)
                storage = RDBStorage(
                    address.render_as_string(hide_password=False),
                    {"connect_args": {"timeout": 60}} if address.get_backend_name() == "sqlite" else None,
                    heartbeat_interval=HEARTBEAT_SECONDS,
                    grace_period=GRACE_SECONDS,
                )
                self.study = optuna.create_study(
                    storage=storage,
                    study_name=name,
                    directions=[goal, StudyDirection.MINIMIZE] if two_objectives else [goal],
                    load_if_exists=True,
                )
        except ImportError as error:
            raise InputError(
                f"The storage needs a driver: {error}. For PostgreSQL, `pip install psycopg2-binary`."
            ) from None
        except sqlalchemy.exc.SQLAlchemyError as error:
            cause = redact(str(error).splitlines()[0])
            raise InputError(f"Cannot open the study's storage: {cause}. Check --storage and its server.") from None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the lock that all workers share; a process that dies lets go of it."""
        if self._server is None:
            with FileLock(self._lock_file):
                yield
        else:
            with self._server.begin() as connection:
                lock = sqlalchemy.text("SELECT pg_advisory_xact_lock(:key)")
                connection.execute(lock, {"key": zlib.crc32(b"nystrom")})
                yield

    def fail_dead_trials(self) -> None:
        """Fail the trials whose process is gone, and end their runs. Call it under ``exclusive``.

        A death on this machine is seen at once, and one elsewhere when its heartbeat has stopped.
        """
        running = self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        if not running:
            return
        for trial in running:
            # A trial names its process before the lock is let go, so one without a name died in between.
            if PROCESS not in trial.user_attrs or has_died(trial.user_attrs[PROCESS]):
                with suppress(RuntimeError, ValueError):
                    self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
        optuna.storages.fail_stale_trials(self.study)
        numbers = {trial.number for trial in running}
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.FAIL]):
            run = (
                trial.number in numbers
                and ERROR not in trial.user_attrs
                and self.store.find_run(trial.user_attrs.get(RUN_ID))
            )
            if run:
                run.finish("KILLED")


def _create(database: Path) -> None:
    with replacing(database) as draft:
        RDBStorage(sqlite_url(draft)).engine.dispose()
