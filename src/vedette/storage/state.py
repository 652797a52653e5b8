"""Named values in `site.db`, and the revision counter that makes a watch reload its baseline, allowlist and mutes."""

from typing import Any

from vedette.storage.database import Database, open_transaction, query_scalar


def get_value(db: Database, name: str) -> Any:
    """Return the value stored under `name`, or None."""
    return query_scalar(db, "SELECT value FROM state WHERE name = ?", name)


def set_value(db: Database, name: str, value: bytes | str | float) -> None:
    with open_transaction(db):
        db.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (name, value))


def get_revision(db: Database) -> int:
    return get_value(db, "revision") or 0


def increment_revision(db: Database) -> None:
    with open_transaction(db):
        set_value(db, "revision", get_revision(db) + 1)
