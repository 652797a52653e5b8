"""Delivers one output's alerts from the outbox to its sink, in order and at least once."""

import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from vedette.alerting.buffer import OutboxBuffer
from vedette.alerting.eve import build_test_alert
from vedette.alerting.sink import Rejections, RetryAfterError, Sink
from vedette.detect.incident import Severity
from vedette.storage import outbox
from vedette.storage.database import Database, open_site_database
from vedette.storage.outbox import DEFAULT_QUEUE_ALERTS, Alert
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count

if TYPE_CHECKING:
    from vedette.settings.outputs import OutputSettings

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.5, 30.0


def create_sink(output: OutputSettings) -> Sink:
    """Return the sink for an `[outputs.NAME]` table. This imports the module of its type, and that module's library."""
    return import_module(f"vedette.alerting.sinks.{output.type}").create_sink(output)


def _describe_error(error: OSError) -> str:
    return escape_unprintable(getattr(error, "verify_message", None) or error.strerror or str(error)).rstrip(".")


def send_test_alert(output: OutputSettings, sensor_name: str | None) -> str | None:
    """Send a test alert to `output`, bypassing its queue. Return the reason for a failure, or None on delivery."""
    sink = create_sink(output)
    try:
        sink.prepare_destination()
        return sink.send_alerts([build_test_alert(sensor_name, output.min_severity)]).get(0)
    except OSError as error:
        return _describe_error(error)


class DeliveryWorker:
    """Queues the alerts of at least `min_severity` for the output `name`, and passes them to `sink`.

    It delivers when `deliver_alerts` is called or, after `start`, on its own thread with exponential backoff.
    """

    def __init__(
        self, name: str, sink: Sink, min_severity: Severity = Severity.LOW, queue_capacity: int = DEFAULT_QUEUE_ALERTS
    ) -> None:
        self.name, self.sink, self.min_severity, self.queue_capacity = name, sink, min_severity, queue_capacity
        self.error: str | None = None
        """Why the last batch failed or had a rejection, if it did."""
        self.thread: threading.Thread | None = None
        self.buffer = OutboxBuffer(name, queue_capacity)
        self._has_overflowed = False
        self._retry_after_s: float | None = None
        self._has_requeued = False
        self._has_work, self._is_stopping, self._is_cancelled = threading.Event(), threading.Event(), threading.Event()

    def enqueue_alerts(self, db: Database | None, alerts: list[Alert]) -> None:
        """Queue the `alerts` of at least `min_severity`: in the caller's transaction, or in memory if `db` is None."""
        if not (selected := [alert for alert in alerts if alert["alert"]["severity"] <= self.min_severity]):
            return
        if db is None:
            dropped_count = self.buffer.add_alerts(selected)
        else:
            dropped_count = outbox.enqueue_alerts(db, self.name, selected, self.queue_capacity)
        if dropped_count and not self._has_overflowed:
            self._has_overflowed = True
            log.warning(
                "Output %s is at its limit of %s, so the least severe are dropped.",
                self.name,
                format_count(self.queue_capacity, "alert"),
            )

    def deliver_alerts(self, db: Database | None) -> bool:
        """Send the waiting alerts, and return whether the receiver delivered or rejected each of them."""
        while not self._is_cancelled.is_set() and (batch := self.buffer.take_batch(db, self.sink.max_batch_size)):
            try:
                rejections = self.sink.send_alerts(list(batch.values()))
            except OSError as error:
                if isinstance(error, RetryAfterError):
                    self._retry_after_s = max(error.delay_s, MIN_RETRY_DELAY_S)
                if self.error != _describe_error(error):
                    self.error = _describe_error(error)
                    log.warning("Output %s: %s. Its alerts are queued.", self.name, self.error)
                self.buffer.record_results(db, [], {}, self.error)
                return False
            self._record_results(db, list(batch), rejections)
        return True

    def _record_results(self, db: Database | None, alert_ids: list[int], rejections: Rejections) -> None:
        """Delete the delivered alerts from the outbox, and mark the rejected ones, so that they block no later one."""
        error = next(iter(rejections.values()), None)
        delivered_ids = [alert_id for index, alert_id in enumerate(alert_ids) if index not in rejections]
        rejections_by_id = {alert_ids[index]: rejection for index, rejection in rejections.items()}
        self.buffer.record_results(db, delivered_ids, rejections_by_id, error)
        if error and error != self.error:
            log.warning("Output %s: %s. A rejected alert stays on disk; the next watch resends it.", self.name, error)
        elif self.error and not error:
            log.info("Output %s works again.", self.name)
        self.error = error
        self._has_overflowed &= bool(error)

    def start(self, directory: Path) -> None:
        """Start the delivery thread, which opens its own connections to the `site.db` in `directory`."""
        self.thread = threading.Thread(
            target=self._run_thread, args=(directory,), name=f"output {self.name}", daemon=True
        )
        self.thread.start()

    def notify_thread(self) -> None:
        """Signal that alerts have been queued. This does not shorten a retry delay."""
        self._has_work.set()

    def request_stop(self) -> None:
        """Make the thread exit after one more delivery attempt."""
        self._is_stopping.set()
        self._has_work.set()

    def cancel_delivery(self) -> None:
        """Start no further batch. The remaining alerts stay in the queue."""
        self._is_cancelled.set()

    def _run_thread(self, directory: Path) -> None:
        retry_delay_s = MIN_RETRY_DELAY_S
        while True:
            self._has_work.clear()
            is_last_attempt, db = self._is_stopping.is_set(), None
            with ExitStack() as stack:
                with suppress(UserError):  # The dispatcher reports a full or locked database.
                    db = stack.enter_context(open_site_database(directory))
                    if not self._has_requeued:  # The settings or the receiver may have changed since the last watch.
                        outbox.requeue_rejected(db, self.name)
                        self._has_requeued = True
                is_delivered = self.deliver_alerts(db)
            retry_after_s, self._retry_after_s = self._retry_after_s, None
            # `request_stop` does not shorten a delay that the receiver asked for.
            if retry_after_s and not self._is_cancelled.wait(retry_after_s):
                continue
            if is_last_attempt or self._is_cancelled.is_set():
                return
            if is_delivered:
                retry_delay_s = MIN_RETRY_DELAY_S
                self._has_work.wait()
            else:
                self._is_stopping.wait(retry_delay_s)
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)
