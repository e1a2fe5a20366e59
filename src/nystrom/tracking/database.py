"""The SQLite file of the local store: creating it, and keeping its paths true."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from nystrom.core.files import replacing
from nystrom.tracking.run import PARENT, SAVES

#: The tag of an experiment whose files are in our folder, and so move with it.
MOVABLE = "nystrom.movable"
#: MLflow's own experiment 0 keeps its files in a folder of that name.
_MOVED = """
    SELECT experiment_id, artifact_location, :here FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = :movable AND artifact_location != :here
    UNION SELECT experiment_id, artifact_location, :here || '/0' FROM experiments
    WHERE artifact_location LIKE 'file:%/mlruns/artifacts/0' AND artifact_location != :here || '/0'
"""
_NEWEST_FIT = """
    SELECT run_uuid, runs.name, status FROM runs JOIN experiments USING (experiment_id) JOIN tags USING (run_uuid)
    WHERE experiments.name = :experiment AND experiments.lifecycle_stage = 'active' AND runs.lifecycle_stage = 'active'
    AND key = :saves AND value != '' AND (run_uuid = :reference OR :reference = 'latest')
    AND run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key = :parent) ORDER BY value DESC LIMIT 1
"""


def newest_fit(database: Path, experiment: str, reference: str) -> tuple[str, str, str] | None:
    """Return the id, name and status of the newest fit, or of the one with that id, without MLflow's slow import."""
    values = {"experiment": experiment, "reference": reference, "saves": SAVES, "parent": PARENT}
    # Whatever is wrong with the file, the client will say.
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(_NEWEST_FIT, values).fetchone()
    return None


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
