"""A watch's connection to `site.db` and to the outputs. Every alert passes through it, so mutes are applied here."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from vedette.alerting.delivery import DeliveryWorker, create_sink
from vedette.alerting.eve import build_eve_alert
from vedette.alerting.sinks.eve import EveFileSink
from vedette.detect.incident import AllowlistEntry, Finding, Incident
from vedette.meter.records import Records
from vedette.storage import SETTINGS_FILE, actions, incidents, outbox, state
from vedette.storage.backlog import IncidentBacklog
from vedette.storage.database import (
    BUSY_TIMEOUT_S,
    connect_site_database,
    open_transaction,
    reconnect_site_database,
    translate_errors,
)
from vedette.storage.devices import InventoryRow, update_inventory
from vedette.storage.evidence import add_records
from vedette.storage.expiry import Retention, expire_rows
from vedette.storage.faults import StorageGuard
from vedette.storage.health import allocate_fallback, write_fallback_health, write_health
from vedette.storage.mutes import Mute, list_mutes
from vedette.storage.outbox import Alert
from vedette.storage.parties import resolve_parties
from vedette.support.errors import UserError
from vedette.support.messages import log
from vedette.support.plurals import format_count

if TYPE_CHECKING:
    from vedette.settings.outputs import OutputSettings

EXPIRY_INTERVAL_S = 600.0
RETRY_BUSY_TIMEOUT_S = 0.1
DRAIN_TIMEOUT_S, MAX_DRAIN_ATTEMPTS = 5.0, 6


class _StoredUpdate(NamedTuple):
    number: int
    alert: Alert | None
    is_new_alert: bool = False  # False for an alert that an earlier watch of the same traffic has raised.


class Dispatcher:
    """Stores incidents in the detector `directory` and sends their alerts. Call `close`, or use a `with` block.

    The outputs are those in the directory's settings, plus the EVE file at the path `eve`.

    An alert is queued in the transaction that stores its incident, so a crash keeps both or neither. Local sinks are
    written synchronously. Every other sink has its own thread, for which only `close` waits.

    While `site.db` cannot be written, incidents are held in memory and alerts are sent from memory. Each call of
    `set_health` retries the write.
    """

    def __init__(self, directory: str | Path, eve: str | Path | None = None) -> None:
        self.directory = Path(directory)
        self._sensor_name: str | None = None
        self._retention = Retention()
        self._outputs: dict[str, OutputSettings] = {}
        if (self.directory / SETTINGS_FILE).exists():
            from vedette.settings import load_settings  # Importing pydantic would slow the start of every watch.

            settings = load_settings(self.directory)
            self._sensor_name, self._outputs = settings.sensor, settings.outputs
            self._retention = settings.keep.get_retention()
        self._workers = self._create_workers(Path(eve) if eve else None)
        self._db = connect_site_database(self.directory, create=True)
        self._needs_reconnect = self._db.write_error is not None
        self.storage = StorageGuard(self._db.path, "Incidents are held in memory, but detection and alerts go on.")
        with translate_errors(self._db.path):
            self._backlog = IncidentBacklog(self._db)
        allocate_fallback(self.directory)
        self._mutes: list[Mute] = []
        self._revision = -1
        self._health: Mapping[str, Any] = {}
        self._expiry_due_at = 0.0
        self.refresh_revision()
        for worker in self._workers:
            if not worker.sink.is_local:
                worker.start(self.directory)
        self._deliver_alerts()

    def _create_workers(self, eve: Path | None) -> list[DeliveryWorker]:
        """Return one worker per output. The path `eve` replaces a configured output that writes the same file."""
        workers = [
            DeliveryWorker(name, create_sink(output), output.min_severity, output.queue)
            for name, output in self._outputs.items()
            if not (eve and output.type == "eve" and output.path.resolve() == eve.resolve())
        ]
        if eve:
            workers.append(DeliveryWorker(str(eve.absolute()), EveFileSink(eve)))
        for worker in workers:
            worker.sink.prepare_destination()
        return workers

    def refresh_revision(self) -> int:
        """Return a counter that changes with the baseline, allowlist or mutes, and reload the mutes if it has."""
        with self.storage.capture_errors("read mutes"):
            if (revision := state.get_revision(self._db)) != self._revision:
                self._mutes = [mute for mute in list_mutes(self._db) if mute.is_active(time.time())]
                self._revision = revision
        return self._revision

    def get_state(self, name: str) -> Any:
        """Return the value of `name` in the `state` table, or None."""
        with translate_errors(self._db.path):
            return state.get_value(self._db, name)

    def put_state(self, values: Mapping[str, bytes | str]) -> None:
        """Write `values` to the `state` table in one transaction."""
        with open_transaction(self._db):
            for name, value in values.items():
                state.set_value(self._db, name, value)

    def is_muted(self, finding: Finding) -> bool:
        now = time.time()
        return any(rule.matches_finding(finding) for mute in self._mutes if mute.is_active(now) for rule in mute.rules)

    def load_allowlist(self) -> list[AllowlistEntry]:
        return incidents.load_allowlist(self._db)

    def get_endpoints(self) -> list[tuple[str, int]]:
        """Return the (host, port) of each network output, so that the watch can exclude its own traffic."""
        return [output.endpoint for output in self._outputs.values() if output.endpoint]

    def save_updates(self, updates: Iterable[tuple[Incident, Records | None, bool]]) -> list[int]:
        """Store `updates`, or hold them in memory if that fails, and return the incident number of each.

        An update is a tuple of an incident, its flow records since the previous update, and whether it raises an alert.
        """
        pending = list(updates)
        if not pending:
            return []
        numbers = None
        if not self._backlog:
            with self.storage.capture_errors("write incidents"):
                numbers = self._store_updates(pending)
        if numbers is None:
            numbers = [self._hold_update(*update) for update in pending]
        self._backlog.last_number = max(self._backlog.last_number, *numbers)
        self._deliver_alerts()
        return numbers

    def _store_updates(self, pending: list[tuple[Incident, Records | None, bool]]) -> list[int]:
        with open_transaction(self._db):
            self.refresh_revision()
            stored = [self._store_update(*update) for update in pending]
            for worker in self._workers:
                # A replayed capture is written to the EVE file again, but notifies nobody a second time.
                selected = (update for update in stored if update.is_new_alert or worker.sink.is_local)
                worker.enqueue_alerts(self._db, [update.alert for update in selected if update.alert])
        return [update.number for update in stored]

    def _hold_update(self, incident: Incident, records: Records | None, raises_alert: bool) -> int:
        """Keep an update in the backlog, queue its alert in memory, and return the incident number."""
        raises_alert = raises_alert and not self.is_muted(incident.headline)
        number, is_first_alert = self._backlog.add_update(self._db, incident, records, raises_alert)
        if raises_alert:
            alert = self._build_alert(incident, number)
            for worker in self._workers:
                if is_first_alert or worker.sink.is_local:
                    worker.enqueue_alerts(None, [alert])
        return number

    def flush_memory(self, *, include_in_flight: bool = False) -> None:
        """Store the incidents, alerts and delivery results that are held in memory."""
        with self.storage.capture_errors("write incidents"):
            if self._needs_reconnect:
                self._db = reconnect_site_database(self._db)
            if self._backlog:
                with open_transaction(self._db):
                    for incident, records, was_sent in self._backlog.replay_updates(self._db):
                        alert = self._store_update(incident, records, was_sent).alert
                        for worker in self._workers:
                            worker.enqueue_alerts(self._db, [alert] if alert and not was_sent else [])
                self._backlog.clear()
            for worker in self._workers:
                worker.buffer.flush(self._db, include_in_flight=include_in_flight)

    def _store_update(self, incident: Incident, records: Records | None, raises_alert: bool) -> _StoredUpdate:
        """Write one update in the caller's transaction. An incident that continues after its mute ends alerts again."""
        headline = incident.headline
        is_muted = self.is_muted(headline)
        saved = incidents.save_incident(self._db, incident, raises_alert and not is_muted)
        if records is not None and saved.has_new_records:
            add_records(self._db, saved.id, records)
        has_outlasted_mute = saved.has_new_records and saved.previous_state == "muted"
        if is_muted or not (raises_alert or has_outlasted_mute):
            return _StoredUpdate(saved.id, None)
        if not raises_alert:
            _, end = incident.get_covered_period()
            incident = replace(incident, findings=[replace(headline, time=end), *incident.findings[1:]])
        if is_new_alert := saved.is_new_alert or has_outlasted_mute:
            actions.reopen_incident(self._db, saved.id)
        return _StoredUpdate(saved.id, self._build_alert(incident, saved.id), is_new_alert)

    def _build_alert(self, incident: Incident, number: int) -> Alert:
        source_name = target_name = None
        with suppress(UserError), translate_errors(self._db.path):  # If the query fails, the alert has no names.
            source_name, target_name = (party.display_name for party in resolve_parties(self._db, incident.headline))
        return build_eve_alert(incident, number, self._sensor_name, (source_name, target_name))

    def update_devices(self, devices: Iterable[InventoryRow] = (), conversations: Iterable[InventoryRow] = ()) -> None:
        update_inventory(self._db, devices, conversations)

    def set_health(self, values: Mapping[str, Any]) -> None:
        """Publish `values` as the health report.

        Call this every few seconds: it also expires old rows, and retries failed database writes and local sinks.
        """
        self._health = dict(values)
        self.flush_memory()
        self._deliver_alerts()
        if time.monotonic() >= self._expiry_due_at:
            with self.storage.capture_errors("expire"):
                if not expire_rows(self._db, self._retention, time.time()):
                    self._expiry_due_at = time.monotonic() + EXPIRY_INTERVAL_S
        self._write_health()
        # A lock that another command never releases must not stall detection at every retry.
        timeout_s = RETRY_BUSY_TIMEOUT_S if self.storage.errors else BUSY_TIMEOUT_S
        self._db.execute(f"PRAGMA busy_timeout = {timeout_s * 1000:.0f}")

    def _collect_health(self) -> dict[str, Any]:
        faults = dict(self._health.get("faults", {}))
        if fault := self.storage.get_fault():
            faults[self._db.path.name] = fault
        for worker in self._workers:
            if worker.error:
                faults[f"output {worker.name}"] = f"Output {worker.name}: {worker.error}."
        backlog = {"unsaved_incidents": len(self._backlog), "lost_incidents": self._backlog.dropped_count}
        return {**self._health, **backlog, "faults": faults}

    def _write_health(self, *, ended: bool = False) -> None:
        had_failed = "write health" in self.storage.errors
        with self.storage.capture_errors("write health"):
            write_health(self._db, self._collect_health(), ended=ended)
        if "write health" in self.storage.errors:
            write_fallback_health(self.directory, self._collect_health(), ended=ended)
        elif had_failed:
            self._write_health(ended=ended)  # The report above still named its own fault.
        else:
            self._needs_reconnect = False

    def _deliver_alerts(self) -> None:
        for worker in self._workers:
            if worker.thread:
                worker.notify_thread()
            else:
                worker.deliver_alerts(self._db)

    def _count_all_waiting(self) -> int:
        return sum(map(self._count_waiting, self._workers))

    def _count_waiting(self, worker: DeliveryWorker) -> int:
        with suppress(UserError), translate_errors(self._db.path):
            return len(worker.buffer) + outbox.count_waiting(self._db, worker.name)
        return len(worker.buffer)

    def _wait_for_workers(self) -> None:
        """Wait `DRAIN_TIMEOUT_S` for the threads, up to `MAX_DRAIN_ATTEMPTS` times while the queues shrink."""
        for _ in range(MAX_DRAIN_ATTEMPTS):
            initial_count, deadline = self._count_all_waiting(), time.monotonic() + DRAIN_TIMEOUT_S
            for thread in filter(None, (worker.thread for worker in self._workers)):
                thread.join(max(deadline - time.monotonic(), 0))
            if self._count_all_waiting() >= initial_count:
                return

    def close(self) -> None:
        """Make a final delivery attempt, and close the database. Undelivered alerts stay queued for the next watch.

        Raise `UserError` if incidents or alerts could not be stored, or if a local sink cannot be written.
        """
        try:
            for worker in self._workers:
                worker.request_stop()
            self._deliver_alerts()
            self._wait_for_workers()
            for worker in self._workers:
                worker.cancel_delivery()
            self.flush_memory(include_in_flight=True)
            for worker in self._workers:
                if waiting_count := self._count_waiting(worker) - len(worker.buffer):
                    log.warning(
                        "Output %s: %s for the next watch.",
                        worker.name,
                        format_count(waiting_count, "alert waits", "alerts wait"),
                    )
            self._write_health(ended=True)
        finally:
            self._db.close()
        unsaved_count = len(self._backlog) + self._backlog.dropped_count
        unsent_count = sum(len(worker.buffer) for worker in self._workers)
        if unsaved_count or unsent_count:
            raise UserError(
                f"{self._db.path} could not store updates to {format_count(unsaved_count, 'incident')} and "
                f"{format_count(unsent_count, 'undelivered alert')} before the watch ended. "
                "The disk may be full or failing: check it."
            )
        for worker in self._workers:
            if worker.error and worker.sink.is_local:
                raise UserError(
                    f"Cannot write {worker.name}: {worker.error}. Its alerts are queued for the next watch."
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
