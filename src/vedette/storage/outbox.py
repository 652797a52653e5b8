"""The persistent alert queue of each output. An alert is removed on delivery, on overflow or on expiry."""

import json
import time
from dataclasses import dataclass
from typing import Any

from vedette.storage.database import Database, open_transaction, query_scalar

Alert = dict[str, Any]
"""One EVE record."""

DEFAULT_QUEUE_ALERTS = 10_000


@dataclass(frozen=True)
class DeliveryStatus:
    """The alert counts of one output. The field names are keys of the public API's results."""

    name: str
    waiting: int = 0
    delivered: int = 0
    dropped: int = 0
    error: str | None = None
    rejected: int = 0  # Alerts that the destination rejected. They stay in the outbox, and are not counted as waiting.
    rejection: str | None = None  # The reason for the newest of them.


def add_counts(db: Database, output: str, delivered: int = 0, dropped: int = 0) -> None:
    """Add to the totals of `delivered` and `dropped` alerts of `output`."""
    db.execute(
        "INSERT INTO outputs VALUES (:name, :delivered, :dropped, NULL, :now) ON CONFLICT (name) DO UPDATE"
        " SET delivered = delivered + :delivered, dropped = dropped + :dropped, touched = :now",
        {"name": output, "delivered": delivered, "dropped": dropped, "now": time.time()},
    )


def count_waiting(db: Database, output: str) -> int:
    return query_scalar(db, "SELECT count(*) FROM outbox WHERE output = ? AND rejection IS NULL", output)


def enqueue_alerts(db: Database, output: str, alerts: list[Alert], max_count: int = DEFAULT_QUEUE_ALERTS) -> int:
    """Queue `alerts` for `output`, and return how many alerts were dropped to stay within `max_count`.

    Rejected alerts are dropped first, and then the least severe, oldest first.
    """
    with open_transaction(db):
        rows = [(output, alert["alert"]["severity"], time.time(), json.dumps(alert)) for alert in alerts]
        db.executemany("INSERT INTO outbox (output, severity, at, alert) VALUES (?, ?, ?, ?)", rows)
        excess_count = max(query_scalar(db, "SELECT count(*) FROM outbox WHERE output = ?", output) - max_count, 0)
        if excess_count:
            lowest_priority = (
                "SELECT id FROM outbox WHERE output = ? ORDER BY rejection IS NULL, severity DESC, id LIMIT ?"
            )
            db.execute(f"DELETE FROM outbox WHERE id IN ({lowest_priority})", (output, excess_count))
        add_counts(db, output, dropped=excess_count)
    return excess_count


def load_waiting_alerts(db: Database, output: str, max_count: int, after_id: int = 0) -> dict[int, Alert]:
    """Return, by id, the oldest `max_count` alerts of `output` whose id is above `after_id`."""
    query = "SELECT id, alert FROM outbox WHERE output = ? AND rejection IS NULL AND id > ? ORDER BY id LIMIT ?"
    rows = db.execute(query, (output, after_id, max_count))
    return {alert_id: json.loads(alert) for alert_id, alert in rows}


def acknowledge_alerts(db: Database, output: str, alert_ids: list[int]) -> None:
    """Remove `alert_ids` from the queue, and count them as delivered to `output`."""
    with open_transaction(db):
        db.executemany("DELETE FROM outbox WHERE id = ?", [(alert_id,) for alert_id in alert_ids])
        add_counts(db, output, delivered=len(alert_ids))


def mark_rejected(db: Database, reasons_by_id: dict[int, str]) -> None:
    """Keep the alerts in `reasons_by_id`, but skip them until `requeue_rejected`."""
    with open_transaction(db):
        db.executemany("UPDATE outbox SET rejection = ? WHERE id = ?", [row[::-1] for row in reasons_by_id.items()])


def requeue_rejected(db: Database, output: str) -> None:
    with open_transaction(db):
        db.execute("UPDATE outbox SET rejection = NULL WHERE output = ? AND rejection IS NOT NULL", (output,))


def set_output_error(db: Database, output: str, error: str | None) -> None:
    with open_transaction(db):
        db.execute("UPDATE outputs SET error = ? WHERE name = ?", (error, output))


def load_delivery_statuses(db: Database) -> dict[str, DeliveryStatus]:
    """Return the status of every output that has had an alert, by name."""
    rows = db.execute(
        "SELECT name, delivered, dropped, error,"
        " (SELECT count(rejection) FROM outbox WHERE output = name) AS rejected,"
        " (SELECT rejection FROM outbox WHERE output = name AND rejection IS NOT NULL ORDER BY id DESC) AS rejection"
        " FROM outputs ORDER BY name"
    ).fetchall()
    return {row["name"]: DeliveryStatus(**row, waiting=count_waiting(db, row["name"])) for row in rows}
