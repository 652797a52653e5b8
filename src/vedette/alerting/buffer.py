"""One output's alert queue: the outbox in `site.db`, plus memory for what the database cannot store."""

import threading
import time
from contextlib import ExitStack, suppress
from itertools import count, islice

from vedette.storage import outbox
from vedette.storage.database import Database, open_transaction, translate_errors
from vedette.storage.outbox import Alert
from vedette.support.errors import UserError

FLUSH_RETRY_S = 5.0


class OutboxBuffer:
    """Holds up to `capacity` alerts, and the results of deliveries, until `flush` succeeds. Thread-safe.

    Alerts in memory have negative IDs, and alerts in the database positive ones. A `db` argument is None if the
    database cannot be opened.
    """

    def __init__(self, output_name: str, capacity: int) -> None:
        self._output_name, self._capacity = output_name, capacity
        self._lock = threading.Lock()
        self._ids = count(-1, -1)
        self._alerts: dict[int, Alert] = {}
        self._in_flight: set[int] = set()
        self._delivered_ids: list[int] = []  # Of alerts on disk.
        self._rejections: dict[int, str] = {}
        self._delivered_count = self._dropped_count = 0  # Of alerts in memory.
        self._error: str | None = None
        self._is_dirty = False
        self._retry_at = 0.0

    def __len__(self) -> int:
        return len(self._alerts)

    def add_alerts(self, alerts: list[Alert]) -> int:
        """Keep `alerts` in memory, and return the number of alerts dropped to stay within the capacity.

        As in the outbox, rejected alerts are dropped first, then the least severe, oldest first.
        """
        with self._lock:
            self._alerts.update(zip(self._ids, alerts, strict=False))
            excess_count = max(len(self._alerts) - self._capacity, 0)
            for _ in range(excess_count):
                dropped_id = max(
                    self._alerts,
                    key=lambda alert_id: (alert_id in self._rejections, self._alerts[alert_id]["alert"]["severity"]),
                )
                del self._alerts[dropped_id]
                self._rejections.pop(dropped_id, None)
            self._dropped_count += excess_count
            self._is_dirty = True
        return excess_count

    def take_batch(self, db: Database | None, max_count: int) -> dict[int, Alert]:
        """Return up to `max_count` of the oldest unsent alerts, by ID. The caller must call `record_results` next."""
        with self._lock:
            batch: dict[int, Alert] = {}
            if db is not None:
                last_sent_id = max([0, *self._delivered_ids, *self._rejections])
                with suppress(UserError), translate_errors(db.path):
                    batch = outbox.load_waiting_alerts(db, self._output_name, max_count, last_sent_id)
            in_memory = (item for item in self._alerts.items() if item[0] not in self._rejections)
            batch = batch or dict(islice(in_memory, max_count))
            self._in_flight = set(batch)
            return batch

    def record_results(
        self, db: Database | None, delivered_ids: list[int], rejections: dict[int, str], error: str | None
    ) -> None:
        """Record the outcome of the last batch, and store it if `db` can be written.

        `rejections` has the reason for each rejected alert, by ID. `error` is the output's current error, if any.
        """
        with self._lock:
            self._in_flight = set()
            self._delivered_ids += [alert_id for alert_id in delivered_ids if alert_id > 0]
            self._delivered_count += sum(self._alerts.pop(alert_id, None) is not None for alert_id in delivered_ids)
            self._rejections |= {
                alert_id: text for alert_id, text in rejections.items() if alert_id > 0 or alert_id in self._alerts
            }
            self._is_dirty |= bool(delivered_ids or rejections or error != self._error)
            self._error = error
        if db is not None and time.monotonic() >= self._retry_at:
            try:
                self.flush(db)
            except UserError:  # The dispatcher flushes too, and reports the fault.
                self._retry_at = time.monotonic() + FLUSH_RETRY_S

    def flush(self, db: Database, *, include_in_flight: bool = False) -> None:
        """Move the alerts and delivery results in memory to `db`, or raise `UserError` and keep them.

        Alerts that are being sent stay in memory unless `include_in_flight` is set, so that none is sent twice.
        """
        if not self._is_dirty:
            return
        with ExitStack() as stack:
            with open_transaction(db):
                stack.enter_context(self._lock)  # After the database lock, so that waiting for it blocks no thread.
                kept_ids = set() if include_in_flight else self._in_flight
                moved_alerts = [alert for alert_id, alert in self._alerts.items() if alert_id not in kept_ids]
                outbox.acknowledge_alerts(db, self._output_name, self._delivered_ids)
                outbox.mark_rejected(db, self._rejections)
                if moved_alerts:
                    outbox.enqueue_alerts(db, self._output_name, moved_alerts, self._capacity)
                outbox.add_counts(db, self._output_name, self._delivered_count, self._dropped_count)
                outbox.set_output_error(db, self._output_name, self._error)
            self._alerts = {alert_id: alert for alert_id, alert in self._alerts.items() if alert_id in kept_ids}
            self._delivered_ids, self._rejections = [], {}
            self._delivered_count = self._dropped_count = 0
            self._is_dirty, self._retry_at = bool(self._alerts), 0.0
