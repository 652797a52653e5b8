"""The watch loop: passes a source's batches to the detectors, and their incidents to the dispatcher."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from vedette.alerting.dispatch import Dispatcher
from vedette.detect.baseline import Baseline
from vedette.detect.correlation.correlator import IncidentUpdate
from vedette.detect.detectors import Detectors, ScoredBatch
from vedette.detect.incident import AllowlistEntry, Incident
from vedette.detect.inventory import Inventory, WatchInventory, count_devices
from vedette.detect.rules.silence import MIN_SILENCE_S
from vedette.detect.scoring import validate_flow_model
from vedette.learn.model import MODEL_FILE, Model, load_model
from vedette.meter.records import Records
from vedette.sensor.baseline_training import BaselineTrainer
from vedette.sensor.input_progress import InputProgress
from vedette.sensor.own_traffic import Endpoint, OwnTrafficFilter, load_hub_endpoints
from vedette.sensor.sources import TrafficSource
from vedette.storage.baseline import load_baseline
from vedette.storage.versions import complete_activation, install_baseline
from vedette.support.errors import UserError
from vedette.support.messages import log
from vedette.support.prefetch import prefetch_items

HEALTH_INTERVAL_S, INVENTORY_INTERVAL_S = 5.0, 60.0

UpdateCallback = Callable[[int, Incident, bool], None]
"""Called with an incident's number, the incident, and whether this update raised an alert.

The update has been stored by then, unless the database cannot be written.
"""


@dataclass(frozen=True)
class SiteMode:
    """Makes a watch run as a site of a fleet, whose directory may have neither a baseline nor a usable model yet.

    A missing baseline is learned during `site.learning_period` of the settings. After a restart, a log resumes at its
    first unprocessed line, and the records of a replayed file are not learned again.
    """

    hub: Endpoint | None = None
    """This machine's traffic to it is excluded. The default is the hub that `site.db` names."""
    on_records: Callable[[Records], None] | None = None
    """Called with each batch, without excluded traffic and without the records that an earlier run processed."""
    get_faults: Callable[[], Mapping[str, str]] = dict
    """Returns additional faults for the health report, as a message by component name."""


class WatchLoop:
    """Runs the detectors in the directory of `dispatcher`, and reloads what other processes change there.

    Flows with `ignored_endpoints` are excluded. Storage errors do not end the loop: they become faults in the health
    report, and the write is retried.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        *,
        ignored_endpoints: Iterable[Endpoint] = (),
        on_update: UpdateCallback | None = None,
        site: SiteMode | None = None,
    ) -> None:
        self._dispatcher, self._directory, self._on_update = dispatcher, dispatcher.directory, on_update
        self._storage, self._site = dispatcher.storage, site
        self._progress: InputProgress | None = None
        hub = site.hub if site else None
        self._pending_state: dict[str, bytes | str] = {"hub": f"{hub[0]}:{hub[1]}"} if hub else {}
        own_endpoints = [*dispatcher.get_endpoints(), *([hub] if hub else load_hub_endpoints(self._directory))]
        local_addresses = json.loads(dispatcher.get_state("local_addresses") or "{}")
        self._own_traffic = OwnTrafficFilter(own_endpoints, ignored_endpoints, local_addresses)
        self._model: Model | None = None
        self._model_stamp: tuple[int, ...] | None = None
        complete_activation(self._directory)
        self._reload_model(must_be_valid=site is None)
        self._revision, self._baseline_blob = dispatcher.refresh_revision(), load_baseline(self._directory)
        self._stored_blob = self._baseline_blob
        self._allowlist: list[AllowlistEntry] = dispatcher.load_allowlist()
        self._create_detectors()
        self._previous_eviction_counts: Counter[str] = Counter()  # Of the engines that a new baseline has replaced.
        self._trainer, self._is_baseline_installed = None, False
        if site and self._baseline_blob is None:
            from vedette.settings import load_settings  # Importing pydantic would slow the start of every watch.

            learning_period_s = load_settings(self._directory).site.learning_period
            self._trainer = BaselineTrainer(dispatcher.get_state("learning"), learning_period_s)
        self._last_packet_time: float | None = None
        self._last_record_at = time.monotonic()
        self._unsaved_inventory = Inventory([], [])

    @property
    def detector_names(self) -> list[str]:
        """The detectors in use: some of "baseline", "novelty" and "classifier"."""
        parts = (self._baseline_blob, self._model and self._model.novelty, self._model and self._model.classifier)
        return [name for name, part in zip(("baseline", "novelty", "classifier"), parts, strict=True) if part]

    def _create_detectors(self) -> None:
        baseline = Baseline.from_bytes(self._baseline_blob) if self._baseline_blob else None
        self.detectors = Detectors(baseline, self._model, is_muted=self._dispatcher.is_muted)
        self.detectors.set_allowlist(self._allowlist)
        self._device_count = count_devices(self.detectors.engine.hosts)
        self._inventory = WatchInventory(self.detectors.engine.hosts, self.detectors.engine.conversations)
        # Load or compile the rule kernels now, so that the first packets do not wait for them.
        self.detectors.process_batch(Records.create_blank())

    def _reload_model(self, *, must_be_valid: bool = False) -> bool:
        """Load the model if its file has changed, and return whether a new model was loaded.

        An unusable file raises `UserError` if `must_be_valid` is set. Otherwise the current model stays in use.
        """
        try:
            status = (self._directory / MODEL_FILE).stat()
        except FileNotFoundError:
            return False
        previous_stamp, self._model_stamp = self._model_stamp, (status.st_ino, status.st_mtime_ns, status.st_size)
        if previous_stamp == self._model_stamp:
            return False
        try:
            model = load_model(self._directory)
            validate_flow_model(model, self._directory)
        except UserError as error:
            if must_be_valid:
                raise
            log.warning("The watch continues without the new model. %s", error)
            return False
        self._model = model
        return True

    def _apply_directory_changes(self) -> None:
        """Switch to a changed model, baseline or allowlist. A new baseline closes all open incidents."""
        if self._reload_model():
            self.detectors.set_model(self._model)
            log.info("Now watching with a new model.")
        allowlist = self._allowlist
        if (revision := self._dispatcher.refresh_revision()) != self._revision:
            with self._storage.capture_errors("read baseline"):
                stored_blob = self._dispatcher.get_state("baseline")
                if stored_blob != self._stored_blob:
                    complete_activation(self._directory)  # A baseline is committed before its model file is moved.
                self._stored_blob, allowlist, self._revision = stored_blob, self._dispatcher.load_allowlist(), revision
        if self._stored_blob and self._trainer:
            self._trainer, self._pending_state["learning"] = None, b""
            self._storage.clear_error("install baseline")
        # A learned baseline is used at once, even if it cannot be stored yet.
        blob = self._trainer.result if self._trainer else self._stored_blob
        is_allowlist_changed, self._allowlist = allowlist != self._allowlist, allowlist
        if blob != self._baseline_blob:
            self._save_updates(self.detectors.close_incidents())
            self._previous_eviction_counts.update(self.detectors.engine.eviction_counts)
            self._reload_model()
            self._baseline_blob = blob
            self._create_detectors()
            log.info("Now watching with a new baseline.")
        elif is_allowlist_changed:
            self.detectors.set_allowlist(allowlist)
            self._save_inventory()

    def _save_updates(self, updates: list[IncidentUpdate]) -> None:
        for number, update in zip(self._dispatcher.save_updates(updates), updates, strict=True):
            if self._on_update:
                has_alert = update.raises_alert and not self._dispatcher.is_muted(update.incident.headline)
                self._on_update(number, update.incident, has_alert)

    def _save_inventory(self) -> None:
        engine = self.detectors.engine
        with self._storage.capture_errors("write inventory"):
            # While one set of changes is unsaved, later changes stay in the engine's tables.
            self._dispatcher.update_devices(*self._unsaved_inventory)
            self._unsaved_inventory = self._inventory.take_changes(engine.hosts, engine.conversations)
            self._dispatcher.update_devices(*self._unsaved_inventory)
            self._unsaved_inventory = Inventory([], [])

    def _install_learned_baseline(self) -> None:
        if self._trainer and self._trainer.result and not self._is_baseline_installed:
            with self._storage.capture_errors("install baseline"):
                install_baseline(self._directory, self._trainer.result)
                self._is_baseline_installed, self._pending_state["learning"] = True, b""

    def _save_state(self, *, is_final: bool = False) -> None:
        """Store the training checkpoint and the input position in one transaction, or keep them for the next call."""
        if self._storage.errors:
            self._dispatcher.flush_memory()
        self._install_learned_baseline()
        trainer, values = self._trainer, self._pending_state
        if trainer and not self._is_baseline_installed and (is_final or trainer.is_checkpoint_due()):
            values["learning"] = trainer.create_checkpoint()
        if self._progress:
            values["input_progress"] = self._progress.to_json()
        if self._own_traffic.local_addresses:
            values["local_addresses"] = json.dumps(self._own_traffic.local_addresses)
        # The stored position must not advance past unsaved incidents, so that a restart detects them again.
        if values and "write incidents" not in self._storage.errors:
            with self._storage.capture_errors("write state"):
                self._dispatcher.put_state(values)
                values.clear()

    def _collect_faults(self, source: TrafficSource) -> dict[str, str]:
        """Return a message for each component that does not work, by component name."""
        link_faults = source.flow_stream.link_faults if source.flow_stream else {}
        faults = {f"interface {name}": message for name, message in link_faults.items()}
        # The silence rule needs a baseline and a clock. Until there are both, a fixed timeout applies.
        is_idle = source.is_live and time.monotonic() - self._last_record_at > MIN_SILENCE_S
        if self.detectors.is_silent or (is_idle and not (self._baseline_blob and self._last_packet_time)):
            faults["traffic"] = "The sensor sees no traffic. Check its cable, mirror port or log."
        return faults | dict(self._site.get_faults() if self._site else {})

    def _collect_health(self, source: TrafficSource) -> dict[str, object]:
        """Return the values of the health report. Their keys are stored, and the console's metrics use them."""
        counts, stream, trainer = source.counts, source.flow_stream, self._trainer
        eviction_counts = Counter(stream.eviction_counts if stream else {})
        eviction_counts.update(self.detectors.engine.eviction_counts)
        eviction_counts.update(self._previous_eviction_counts)
        values = {
            "source": source.title,
            "packets": counts.packets,
            "drops": counts.dropped,
            "records": counts.flows,
            "evictions": counts.evicted,
            "table_evictions": dict(eviction_counts),
            "skipped": counts.skipped,
            "flow_table_use": stream.table_utilization if stream else None,
            "baseline_table_use": self.detectors.engine.table_utilization,
            "devices": self._device_count,
            "learning_progress": trainer.progress if trainer else 1.0 if self._baseline_blob else None,
            "last_packet_time": self._last_packet_time,
            "muted_findings": self.detectors.correlator.muted_finding_count,
            "faults": self._collect_faults(source),
        }
        if stream:
            values |= {f"{kind}_share": share for kind, share in stream.visibility.shares.items()}
            values["visibility_warnings"] = stream.visibility.warnings
        return {name: value for name, value in values.items() if value is not None}

    def _process_batch(self, scored: ScoredBatch, is_live: bool) -> None:
        """Evaluate a batch. If the learning period ends inside it, the new baseline evaluates the remaining records."""
        records = scored.records
        self._apply_directory_changes()
        while (
            (trainer := self._trainer)
            and not trainer.result
            and len(records)
            and (record_count := trainer.count_records_in_period(records)) < len(records)
        ):
            training_records, records = records.take(slice(record_count)), records.take(slice(record_count, None))
            self._evaluate_records(replace(training_records, clock=float(training_records["time"].max())), is_live)
            self._apply_directory_changes()
        self._evaluate_records(records, is_live, scored)

    def _evaluate_records(self, records: Records, is_live: bool, scored: ScoredBatch | None = None) -> None:
        self._inventory.extend_interval(records["end"])
        updates = self.detectors.process_batch(records, is_live=is_live, scored=scored)
        self._save_updates(updates)
        if len(records):
            self._last_packet_time = float(records["end"].max())
            self._last_record_at = time.monotonic()
            if self._trainer and not self._trainer.result:
                repeats = np.flatnonzero(self._progress.find_repeats(records)) if self._progress else np.zeros(0, int)
                # Records that a rule or the model flags would make an attack part of the baseline.
                excluded_indices = np.concatenate([self.detectors.flagged_indices, repeats])
                self._trainer.add_records(records, excluded_indices, [update.incident for update in updates])
                self._install_learned_baseline()

    def _finish_batch(self, records: Records) -> None:
        """Advance the input position past `records`, and pass those that are new to the site's callback."""
        if self._progress:
            self._progress.mark_processed(records)
            if (is_repeat := self._progress.find_repeats(records)).any():
                records = records.take(~is_repeat)
        if self._site and self._site.on_records:
            self._site.on_records(records)

    def run(self, source: TrafficSource) -> None:
        """Process the started `source` to its end. Open incidents are alerted and stored even after an exception."""
        health_due_at, inventory_due_at = 0.0, time.monotonic() + INVENTORY_INTERVAL_S
        reported_faults: dict[str, str] = {}
        if self._site and source.files:
            replayed_files = () if source.is_live else source.files
            self._progress = InputProgress(self._dispatcher.get_state("input_progress"), replayed_files)
            source.resume_from(self._progress)
        # Scoring multiplies small matrices, for which BLAS threads only take CPU time from the meter's thread.
        blas_limits = threadpool_limits(1, "blas")
        batches = (self.detectors.score_batch(self._own_traffic.filter_records(records)) for records in source)
        if source.files and not source.is_live:
            batches = prefetch_items(batches, buffer_size=1)
        try:
            for scored in batches:
                self._process_batch(scored, source.is_live)
                self._finish_batch(scored.records)
                now, faults = time.monotonic(), self._collect_faults(source)
                if now >= health_due_at or faults != reported_faults:
                    self._save_state()
                    if "write inventory" in self._storage.errors:
                        self._save_inventory()
                    self._dispatcher.set_health(self._collect_health(source))
                    health_due_at, reported_faults = now + HEALTH_INTERVAL_S, faults
                if now >= inventory_due_at:
                    self._save_inventory()
                    inventory_due_at = now + INVENTORY_INTERVAL_S
        finally:
            source.stop()
            batches.close()
            blas_limits.restore_original_limits()
            self._save_updates(self.detectors.close_incidents())
            self._save_state(is_final=True)
            self._save_inventory()
            self._dispatcher.set_health(self._collect_health(source))
