"""SQLite connections, transactions and migrations, for `site.db`, `records.db` and `hub.db`.

Every file uses a write-ahead log, so a writer never blocks readers. A transaction that is interrupted, by a kill or by
a full disk, changes nothing. With the default pragmas, a commit returns only after it has reached the disk.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vedette.storage.site_schema import APPLICATION_ID, MIGRATIONS
from vedette.support.errors import UserError
from vedette.support.files import PRIVATE_MODE
from vedette.support.stored_format import FormatVersions

SITE_DATABASE_FILE = "site.db"
BUSY_TIMEOUT_S = 30.0

_REMEDIES = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space, and try again. Nothing saved earlier is lost.",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it, and try again. Nothing saved earlier is lost.",
    sqlite3.SQLITE_BUSY: "Another command is writing to it. Wait until that ends, and try again.",
    sqlite3.SQLITE_READONLY: "Run Vedette as the user who owns the directory, on a disk that can be written to.",
    sqlite3.SQLITE_CANTOPEN: "Run Vedette as the user who owns the directory, and check that the disk has space.",
    sqlite3.SQLITE_NOTADB: "Restore it from a backup, or move it away and train again.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or move it away and train again.",
}


@dataclass(frozen=True)
class DatabaseFormat:
    """The schema and the settings of one kind of database file."""

    migrations: tuple[str, ...]
    """SQL scripts. Script N upgrades `user_version` N to N + 1, and each of its statements ends a line with `;`."""
    application_id: int = 0
    pragmas: tuple[str, ...] = ("synchronous = FULL", f"journal_size_limit = {8 << 20}")
    """Set on every connection."""
    creation_pragmas: tuple[str, ...] = ()
    """Set before the first table is created."""

    @property
    def versions(self) -> FormatVersions[str]:
        return FormatVersions(self.migrations, first_version=0)


SITE_FORMAT = DatabaseFormat(MIGRATIONS, APPLICATION_ID)


class Database(sqlite3.Connection):
    """A connection in autocommit mode that returns `sqlite3.Row`s. Use it from one thread at a time."""

    def __init__(self, path: Path, write_error: str | None = None) -> None:
        """With `write_error`, the connection is read-only, and `open_transaction` raises it as a UserError."""
        # With readonly_shm, SQLite builds the index of the write-ahead log in memory, and needs no disk space.
        target = f"{path.absolute().as_uri()}?mode=ro&readonly_shm=1" if write_error else path
        super().__init__(
            target, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=bool(write_error)
        )
        self.row_factory = sqlite3.Row
        self.path, self.write_error = path, write_error


def get_primary_code(error: BaseException | None) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Convert disk, permission, lock and corruption errors on `path` to UserError. Errors in the SQL propagate."""
    try:
        yield
    except sqlite3.Error as error:
        if get_primary_code(error) not in _REMEDIES:
            raise
        raise UserError(f"Cannot use {path}: {error}. {_REMEDIES[get_primary_code(error)]}") from error


@contextmanager
def open_transaction(db: Database) -> Iterator[None]:
    """Commit all of the block's changes or none. A nested block is part of the enclosing transaction."""
    if db.in_transaction:
        yield
        return
    if db.write_error:
        raise UserError(db.write_error)
    with translate_errors(db.path):
        db.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.commit()
        finally:
            db.rollback()


def query_scalar(db: Database, query: str, *parameters: Any) -> Any:
    """Return the first column of the first row of `query`, or None if it has no row."""
    row = db.execute(query, parameters).fetchone()
    return None if row is None else row[0]


def _list_pending_migrations(db: Database, database_format: DatabaseFormat) -> Sequence[str]:
    """Return the scripts that `db` lacks. Raise UserError for another program's file, or for a later format."""
    application_id, version, table_count = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if table_count and application_id != database_format.application_id:
        raise UserError(f"{db.path} is another program's database. Move it away, or use another directory.")
    return database_format.versions.list_migrations(version, db.path)


def _enable_wal(db: Database) -> None:
    # SQLite does not wait for the lock that this needs, so retry while another process creates the same file.
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if get_primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _migrate_database(db: Database, database_format: DatabaseFormat) -> None:
    """Apply all pending migrations in one transaction."""
    if db.write_error:
        raise UserError(db.write_error)
    if not query_scalar(db, "PRAGMA user_version"):
        for pragma in database_format.creation_pragmas:
            db.execute(f"PRAGMA {pragma}")
    _enable_wal(db)
    with open_transaction(db):
        # List them again under the write lock, because another process may have applied them.
        for script in _list_pending_migrations(db, database_format):
            for statement in script.split(";\n"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {database_format.application_id}")
        db.execute(f"PRAGMA user_version = {database_format.versions.current}")


def connect_database(
    path: Path, database_format: DatabaseFormat, *, create: bool = False, write_error: str | None = None
) -> Database:
    """Open `path`, and migrate it to the current version of `database_format`.

    With `create`, a missing file is created with `PRIVATE_MODE`. With `write_error`, the connection is read-only.
    """
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(PRIVATE_MODE, exist_ok=False)  # SQLite gives its -wal and -shm files the same mode.
    with translate_errors(path):
        db = Database(path, write_error)
        try:
            for pragma in ("foreign_keys = ON", *database_format.pragmas):
                db.execute(f"PRAGMA {pragma}")
            if _list_pending_migrations(db, database_format):
                _migrate_database(db, database_format)
        except BaseException:
            db.close()
            raise
    return db


def has_site_database(directory: str | Path) -> bool:
    return (Path(directory) / SITE_DATABASE_FILE).is_file()


def connect_site_database(directory: str | Path, *, create: bool = False) -> Database:
    """Open and migrate the `site.db` of `directory`. Without `create`, a missing file raises UserError.

    If the disk has no space for the shared-memory file, the connection is read-only.
    """
    path = Path(directory) / SITE_DATABASE_FILE
    if not create and not has_site_database(directory):
        raise UserError(
            f"{directory} has no {SITE_DATABASE_FILE}. Give a detector directory that 'vedette train' wrote from "
            "captures or logs, or that 'vedette watch' or 'vedette site run' has used."
        )
    try:
        return connect_database(path, SITE_FORMAT, create=create)
    except UserError as error:
        if getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_IOERR_SHMSIZE:
            raise
        return connect_database(path, SITE_FORMAT, write_error=str(error))


def reconnect_site_database(db: Database) -> Database:
    """Replace `db` with a new connection: a writable one if possible, and otherwise a read-only one."""
    with translate_errors(db.path):
        read_only = Database(db.path, db.write_error or f"Cannot write {db.path}.")
    db.close()  # First, because the connections of one process share a read-only mapping of the shared-memory file.
    try:
        writable = connect_database(db.path, SITE_FORMAT)
    except UserError:
        return read_only
    read_only.close()
    return writable


@contextmanager
def open_site_database(directory: str | Path, *, create: bool = False) -> Iterator[Database]:
    """Yield `connect_site_database(directory)`, translate the block's SQLite errors, and close the connection."""
    with closing(connect_site_database(directory, create=create)) as db, translate_errors(db.path):
        yield db
