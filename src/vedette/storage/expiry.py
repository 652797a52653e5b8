"""Deletion of old rows from `site.db`.

Age is wall-clock time since a row's last change, so the incidents of an old capture last as long as any others.

These never expire: confirmed incidents with their flow records, learned incidents, active mutes with their incidents,
named and learned devices with their conversations, and the baseline with its inventory.
"""

import math
from dataclasses import dataclass

from vedette.storage.database import Database, open_transaction, query_scalar
from vedette.storage.devices import IS_RETAINED_CONVERSATION, IS_RETAINED_DEVICE

DAY_S = 86_400.0
MAX_NEW_INVENTORY_ROWS = 50_000
_MAX_DELETED_ROWS = 1_000  # Per table and call, which bounds the time for which other writers wait.

_IS_EXPIRABLE_INCIDENT = """state NOT IN ('confirmed', 'learned') AND id NOT IN
    (SELECT incident FROM current_mutes WHERE until IS NULL OR until > :now)"""
# Undoing a later verdict restores a confirmation, which then needs its records.
_IS_UNCONFIRMED = "incident NOT IN (SELECT incident FROM effective_actions WHERE state = 'confirmed')"


@dataclass(frozen=True)
class Retention:
    """The limits on age, count and size. They come from `[keep]` in the settings."""

    days: float = 90
    incidents: int = 100_000
    record_days: float = math.inf  # By default records last as long as their incident, so it can be confirmed.
    record_megabytes: float = 256


def _delete_rows(db: Database, table: str, selection: str, **values: float) -> int:
    """Delete up to `_MAX_DELETED_ROWS` of the row ids that the query `selection` returns. Return the count."""
    return db.execute(f"DELETE FROM {table} WHERE rowid IN ({selection} LIMIT {_MAX_DELETED_ROWS})", values).rowcount


def _delete_oldest_rows(
    db: Database, table: str, condition: str, max_count: int, cutoff_time: float, now: float
) -> int:
    """Among the rows that meet `condition`, delete those changed before `cutoff_time`, and all but `max_count`."""
    selection = f"SELECT rowid FROM {table} WHERE {condition}"
    aged_count = _delete_rows(db, table, f"{selection} AND touched < :cutoff_time", cutoff_time=cutoff_time, now=now)
    if query_scalar(db, f"SELECT count(*) FROM {table}") <= max_count:
        return aged_count
    return aged_count + _delete_rows(
        db, table, f"SELECT * FROM ({selection} ORDER BY touched DESC LIMIT -1 OFFSET {max_count})", now=now
    )


def _delete_evidence(db: Database, retention: Retention, now: float) -> int:
    """Delete the records of unconfirmed incidents, oldest first, down to the limits of `retention`."""
    selection = f"FROM evidence WHERE {_IS_UNCONFIRMED}"
    is_aged = "(SELECT touched FROM incidents WHERE id = incident) < :cutoff_time"
    aged_count = _delete_rows(
        db, "evidence", f"SELECT id {selection} AND {is_aged}", cutoff_time=now - retention.record_days * DAY_S
    )
    running_sizes = f"SELECT id, sum(length(records)) OVER (ORDER BY id DESC) AS bytes {selection}"
    if query_scalar(db, f"SELECT total(length(records)) {selection}") <= retention.record_megabytes * 1e6:
        return aged_count
    return aged_count + _delete_rows(
        db,
        "evidence",
        f"SELECT id FROM ({running_sizes}) WHERE bytes > :max_bytes",
        max_bytes=retention.record_megabytes * 1e6,
    )


def expire_rows(db: Database, retention: Retention, now: float) -> bool:
    """Delete one batch of the rows that have expired at the Unix time `now`, and return whether more may remain."""
    cutoff_time = now - retention.days * DAY_S
    with open_transaction(db):
        deleted_counts = [
            _delete_oldest_rows(db, "incidents", _IS_EXPIRABLE_INCIDENT, retention.incidents, cutoff_time, now),
            _delete_evidence(db, retention, now),
            _delete_oldest_rows(
                db, "devices", f"NOT known AND NOT {IS_RETAINED_DEVICE}", MAX_NEW_INVENTORY_ROWS, cutoff_time, now
            ),
            _delete_oldest_rows(
                db,
                "conversations",
                f"NOT known AND NOT {IS_RETAINED_CONVERSATION}",
                MAX_NEW_INVENTORY_ROWS,
                cutoff_time,
                now,
            ),
            _delete_oldest_rows(db, "archived_counts", "true", MAX_NEW_INVENTORY_ROWS, cutoff_time, now),
            _delete_rows(db, "outbox", "SELECT id FROM outbox WHERE at < :cutoff_time", cutoff_time=cutoff_time),
            _delete_rows(
                db, "outputs", "SELECT rowid FROM outputs WHERE touched < :cutoff_time", cutoff_time=cutoff_time
            ),
        ]
    return max(deleted_counts) >= _MAX_DELETED_ROWS
