"""The SQLite file of the local store: creating it, and keeping its paths true."""

import sqlite3
from contextlib import closing
from pathlib import Path

from nystrom.core.files import replacing

#: The tag of an experiment whose files are in our folder, and so move with it.
MOVABLE = "nystrom.movable"
#: MLflow's own experiment 0 keeps its files in a folder of that name.
_MOVED = """
    SELECT experiment_id, artifact_location, :here FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = :movable AND artifact_location != :here
    UNION SELECT experiment_id, artifact_location, :here || '/0' FROM experiments
    WHERE artifact_location LIKE 'file:%/mlruns/artifacts/0' AND artifact_location != :here || '/0'
"""


def sqlite_url(database: Path) -> str:
    """Return the URL of a database file, whatever characters its path holds."""
    import sqlalchemy

    return sqlalchemy.URL.create("sqlite", database=str(database)).render_as_string()


def create_database(database: Path, artifacts: Path) -> None:
    """Create the database whole or not at all."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in database.parent.glob(".*.partial.db*"):
        leftover.unlink()
    with replacing(database) as draft:
        SqlAlchemyStore(sqlite_url(draft), artifacts.as_uri()).engine.dispose()


def relocate(database: Path, artifacts: Path) -> None:
    """Point the absolute paths that MLflow stores at where the artifacts are now."""
    with _connect(database) as connection, connection:
        moved = connection.execute(_MOVED, {"here": artifacts.as_uri(), "movable": MOVABLE}).fetchall()
        for experiment, there, here in moved:
            connection.execute(
                "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE experiment_id = ?",
                (here, len(there) + 1, experiment),
            )
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, experiment)
            )


def rename_experiment(database: Path, experiment: str, name: str) -> None:
    """Rename a deleted experiment. MLflow would have to restore it first, and all its runs with it."""
    with _connect(database) as connection, connection:
        connection.execute("UPDATE experiments SET name = ? WHERE experiment_id = ?", (name, experiment))


def _connect(database: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(database, timeout=60))
