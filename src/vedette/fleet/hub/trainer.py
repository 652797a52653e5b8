"""Execution of the hub's training runs, from the queue in `hub.db` or the schedule to a published model."""

import json
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from vedette.federation.hub import Federation
from vedette.federation.messages import SitePolicy
from vedette.fleet.hub import hub_database
from vedette.fleet.hub.federation_transport import FleetTransport
from vedette.fleet.hub.publishing import publish_model
from vedette.fleet.hub.registry import SiteRegistry
from vedette.fleet.hub.run_options import (
    QUORUM_TIMEOUT_S,
    STRAGGLER_TIMEOUT_S,
    RunOptions,
    deserialize_keywords,
    parse_run_options,
    parse_seconds,
)
from vedette.storage.database import Database, open_transaction, query_scalar
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log

MAX_CRASHES = 3
"""A run during which the hub has crashed this many times may be the cause, and is marked as failed."""
RETRY_INTERVAL_S = 3600.0
"""The maximum delay before the first scheduled run, and after a failed one."""
_POLL_INTERVAL_S = 0.1
_PROGRESS_INTERVAL_S = 10.0


class _RunCancelled(BaseException):
    """Derives from BaseException, so that the error handlers in training do not catch it."""


class _ProgressHandler(logging.Handler):
    """Copies the creating thread's log records to the `progress` table, which `hub train` polls."""

    def __init__(self, db: Database, run_number: int) -> None:
        super().__init__()
        self.db, self.run_number = db, run_number
        self.thread_id, self.last_emit_time = threading.get_ident(), time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread_id:
            self.last_emit_time = time.monotonic()
            self.db.execute("INSERT INTO progress (run, line) VALUES (?, ?)", (self.run_number, record.getMessage()))

    @contextmanager
    def capture_logs(self) -> Iterator[None]:
        log.addHandler(self)
        try:
            yield
        finally:
            log.removeHandler(self)


def get_next_run_time(db: Database, interval_s: float, start_time: float) -> float:
    """Return the Unix time of the next scheduled run, for a hub that started at `start_time`.

    `interval_s` counts from the end of the last run in `db`, so a restart does not postpone the schedule.
    """
    last_run = db.execute("SELECT state, ended FROM runs WHERE ended NOT NULL ORDER BY ended DESC").fetchone()
    if last_run and last_run["state"] != "failed":
        return last_run["ended"] + interval_s
    return (last_run["ended"] if last_run else start_time) + min(interval_s, RETRY_INTERVAL_S)


def requeue_interrupted_runs(db: Database) -> None:
    """Queue the runs that a crash interrupted. No sums are kept, so each starts over with new masks."""
    for run_number, crash_count in db.execute("SELECT number, crashes FROM runs WHERE state = 'running'").fetchall():
        if crash_count + 1 >= MAX_CRASHES:
            reason = f"The hub crashed {MAX_CRASHES} times in this run. It may be out of memory: see its log."
            hub_database.end_run(db, run_number, "failed", reason)
        else:
            db.execute("UPDATE runs SET state = 'queued', crashes = crashes + 1 WHERE number = ?", (run_number,))


class HubTrainer:
    """Executes queued runs one at a time, with the sites in `registry`."""

    def __init__(self, directory: Path, db: Database, registry: SiteRegistry) -> None:
        self._directory, self._db, self._registry = directory, db, registry

    def run_forever(self, interval_s: float | None, scheduled_keywords: Mapping[str, object]) -> None:
        """Poll the queue. With `interval_s`, also enqueue a run with `scheduled_keywords` that often."""
        start_time = time.time()
        requeue_interrupted_runs(self._db)
        while True:
            if run_number := query_scalar(self._db, "SELECT min(number) FROM runs WHERE state = 'queued'"):
                self._execute_run(run_number)
            elif interval_s and time.time() >= get_next_run_time(self._db, interval_s, start_time):
                hub_database.enqueue_run(self._db, scheduled_keywords)
            else:
                time.sleep(_POLL_INTERVAL_S)

    def _execute_run(self, run_number: int) -> None:
        db = self._db
        run = db.execute("SELECT plan, started FROM runs WHERE number = ?", (run_number,)).fetchone()
        db.execute(
            "UPDATE runs SET state = 'running', started = ? WHERE number = ? AND ended IS NULL",
            (time.time(), run_number),
        )
        progress = _ProgressHandler(db, run_number)
        try:
            with progress.capture_logs(), suppress(_RunCancelled):
                log.info(
                    "Run %d starts%s.", run_number, " again, because the hub stopped in it" if run["started"] else ""
                )
                self._train_model(run_number, deserialize_keywords(run["plan"]), progress)
        except KeyboardInterrupt:
            db.execute("UPDATE runs SET state = 'queued' WHERE number = ? AND ended IS NULL", (run_number,))
            raise
        except UserError as error:
            log.error("Run %d failed. %s", run_number, error)
            hub_database.end_run(db, run_number, "failed", str(error))
        except Exception as error:
            log.exception("Run %d failed.", run_number)
            hub_database.end_run(
                db, run_number, "failed", f"Training failed with {type(error).__name__}. See the hub's log."
            )

    def _raise_if_cancelled(self, run_number: int) -> None:
        if hub_database.get_run_state(self._db, run_number) != "running":
            log.info("Run %d was cancelled.", run_number)
            raise _RunCancelled

    def _train_model(self, run_number: int, keywords: Mapping[str, object], progress: _ProgressHandler) -> None:
        from vedette.learn.fit import fit_model

        run_options, options = parse_run_options(keywords)
        self._wait_for_sites(run_number, run_options)
        unavailable_reasons = self._select_sites(run_options)

        def on_poll() -> None:
            self._raise_if_cancelled(run_number)
            if time.monotonic() - progress.last_emit_time > _PROGRESS_INTERVAL_S and transport.pending_sites:
                hint = (
                    ""
                    if hub_database.get_latest_model_number(self._db)
                    else " A site compiles in its first run, which can take minutes."
                )
                log.info("Waiting for %s to reply.%s", format_list(transport.pending_sites), hint)

        with closing(FleetTransport(self._registry, unavailable_reasons, on_poll)) as transport:
            model = fit_model(
                Federation(transport, seed=options.seed, deadline=parse_seconds(run_options.deadline)), options
            )
        with open_transaction(self._db):
            self._raise_if_cancelled(run_number)
            model_number = publish_model(self._db, self._directory, model)
            training = json.dumps(model.training)
            self._db.execute(
                "UPDATE runs SET model = ?, training = ? WHERE number = ?", (model_number, training, run_number)
            )
            hub_database.end_run(self._db, run_number, "done")
            log.info("Model %d is signed. It was trained at %s.", model_number, format_list(model.training["sites"]))

    def _wait_for_sites(self, run_number: int, run_options: RunOptions) -> None:
        """Wait for offline sites, which need a few seconds to connect after they or the hub have started."""
        start_time = last_change_time = time.monotonic()
        pending_sites: list[str] = []
        while offline_sites := [
            site_name for site_name in self._registry.site_names if self._registry.get_offline_reason(site_name)
        ]:
            if offline_sites != pending_sites:
                if not pending_sites:
                    log.info("Waiting for %s to come online.", format_list(offline_sites))
                pending_sites, last_change_time = offline_sites, time.monotonic()
            if run_options.wait is not None:
                deadline = start_time + parse_seconds(run_options.wait)
            elif len(self._registry.site_names) - len(offline_sites) < SitePolicy.min_sites:
                deadline = start_time + QUORUM_TIMEOUT_S
            else:
                deadline = min(last_change_time + STRAGGLER_TIMEOUT_S, start_time + QUORUM_TIMEOUT_S)
            if time.monotonic() >= deadline:
                return
            self._raise_if_cancelled(run_number)
            time.sleep(_POLL_INTERVAL_S)

    def _select_sites(self, run_options: RunOptions) -> dict[str, str | None]:
        """Return None for each selected site, and the reason for each unavailable one, by site name."""
        registry = self._registry
        if not registry.site_names:
            raise UserError(f"The hub has no sites. Invite some: vedette hub invite {self._directory} SITE --out FILE")
        unavailable_reasons = {
            site_name: registry.get_unavailable_reason(site_name) for site_name in registry.site_names
        }
        spare_cores = {
            site_name: report.spare_cores
            for site_name, reason in unavailable_reasons.items()
            if not reason and (report := registry.get_report(site_name))
        }
        selected = sorted(spare_cores, key=lambda site_name: -spare_cores[site_name])[: run_options.most_sites]
        if selected:
            log.info(
                "Training at %d of %d sites: %s.",
                len(selected),
                len(unavailable_reasons),
                format_list(sorted(selected)),
            )
        return {
            site_name: reason for site_name, reason in unavailable_reasons.items() if reason or site_name in selected
        }
