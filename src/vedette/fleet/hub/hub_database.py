"""`hub.db`: sites, training runs and model signatures. Commands communicate with the running hub through it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from vedette.fleet.hub.run_options import serialize_keywords
from vedette.storage.database import (
    Database,
    DatabaseFormat,
    connect_database,
    open_transaction,
    query_scalar,
    translate_errors,
)
from vedette.support.errors import UserError
from vedette.support.files import is_file_locked, lock_file, open_atomic

FILE_NAME = "hub.db"
MAX_STORED_RUNS = 200

_INITIAL_SCHEMA = """
CREATE TABLE hub (host TEXT NOT NULL, port INTEGER NOT NULL);
CREATE TABLE sites (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    identity TEXT UNIQUE,  -- NULL once it is revoked.
    expires REAL NOT NULL,  -- The expiry time of the certificate in its latest invite.
    online INTEGER NOT NULL DEFAULT 0,
    last_seen REAL,
    report TEXT
);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    plan TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',  -- Then running, and finally done, failed or cancelled.
    crashes INTEGER NOT NULL DEFAULT 0,
    started REAL,
    ended REAL,
    model INTEGER,
    training TEXT,
    error TEXT
);
CREATE TABLE progress (id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, line TEXT);
CREATE INDEX progress_by_run ON progress (run);
CREATE TABLE models (number INTEGER PRIMARY KEY, signature BLOB NOT NULL);
"""
HUB_FORMAT = DatabaseFormat(migrations=(_INITIAL_SCHEMA,))


def is_hub_directory(directory: str | Path) -> bool:
    return (Path(directory) / FILE_NAME).is_file()


def create_database(directory: Path, host: str, port: int) -> None:
    """Create `hub.db` atomically, with the `host` and `port` at which sites reach the hub."""
    with (
        open_atomic(directory / FILE_NAME, private=True) as temporary_path,
        closing(connect_database(temporary_path, HUB_FORMAT)) as db,
    ):
        db.execute("INSERT INTO hub VALUES (?, ?)", (host, port))


@contextmanager
def open_database(directory: Path) -> Iterator[Database]:
    """Yield a connection to the `hub.db` in `directory`, for use on the calling thread only."""
    if not is_hub_directory(directory):
        raise UserError(f"{directory} is not a hub directory. Create it: vedette hub init {directory} --host NAME")
    path = directory / FILE_NAME
    with translate_errors(path), closing(connect_database(path, HUB_FORMAT)) as db:
        if not query_scalar(db, "SELECT count(*) FROM hub"):
            raise UserError(f"{path} is empty. Restore the hub's directory from a backup.")
        yield db


def get_address(db: Database) -> tuple[str, int]:
    """Return the host and port at which sites reach the hub."""
    return tuple(db.execute("SELECT host, port FROM hub").fetchone())


def get_latest_model_number(db: Database) -> int:
    """Return the number of the latest published model, or 0 if there is none."""
    return query_scalar(db, "SELECT max(number) FROM models") or 0


def enqueue_run(db: Database, keywords: Mapping[str, object]) -> int:
    """Queue a run with the `keywords` of `hub.train`, and return its number. Old finished runs are deleted."""
    with open_transaction(db):
        run_number = query_scalar(
            db, "INSERT INTO runs (plan) VALUES (?) RETURNING number", serialize_keywords(keywords)
        )
        db.execute("DELETE FROM runs WHERE number <= ? AND ended IS NOT NULL", (run_number - MAX_STORED_RUNS,))
    return run_number


def get_run_state(db: Database, run_number: int) -> str:
    return query_scalar(db, "SELECT state FROM runs WHERE number = ?", run_number)


def end_run(db: Database, run_number: int, state: str, error: str | None = None) -> None:
    """Set the final `state` of a run. A run that has already ended is left unchanged."""
    db.execute(
        "UPDATE runs SET state = ?, error = ?, ended = ? WHERE number = ? AND ended IS NULL",
        (state, error, time.time(), run_number),
    )


def hold_serving_lock(directory: Path) -> AbstractContextManager[None]:
    """Hold the lock that `is_serving` tests. The kernel releases it when this process exits, even after a crash."""
    return lock_file(directory / ".serving", timeout_s=-1)  # It waits only for a concurrent `is_serving`.


def is_serving(directory: Path) -> bool:
    """Return whether a `hub serve` process is running in `directory`."""
    return is_file_locked(directory / ".serving")
