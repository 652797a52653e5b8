"""Replays training traffic through the detectors, so that neither an attack nor muted traffic trains as benign."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vedette.detect.baseline import Baseline
from vedette.detect.core.hits import Hit
from vedette.detect.core.state import CORRELATION_WINDOW_S, RETRACTION
from vedette.detect.correlation.correlator import IncidentUpdate
from vedette.detect.correlation.open_finding import OpenFinding
from vedette.detect.detectors import Detectors
from vedette.detect.incident import Finding, Incident
from vedette.detect.kinds import SCAN_KINDS
from vedette.detect.scoring import validate_flow_model
from vedette.learn.model import Model, load_model
from vedette.meter.addresses import parse_ip
from vedette.meter.log_clock import LogClock
from vedette.meter.records import Records
from vedette.storage.baseline import load_baseline
from vedette.storage.database import has_site_database, open_site_database, open_transaction
from vedette.storage.evidence import add_records
from vedette.storage.incidents import load_allowlist, save_incident
from vedette.storage.labels import build_incident_spans, is_within_spans, load_incident_spans, load_mutes_with_ends
from vedette.storage.mutes import Mute
from vedette.storage.training_labels import find_benign_rows
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count
from vedette.tables.label_spans import IGNORE, LabelSpan
from vedette.tables.table import Table

MAX_LOGGED_INCIDENTS = 5
_BATCH_RECORDS = 16_384


def _split_batches(records: Records, is_selected: np.ndarray) -> Iterator[tuple[np.ndarray, Records]]:
    """Yield the selected `records` in time order, in batches, each with its indices in `records`."""
    indices = np.flatnonzero(is_selected)
    if len(indices):
        indices = indices[LogClock().order_flows(records["start"][indices], records["time"][indices], math.inf)[0]]
    for offset in range(0, len(indices), _BATCH_RECORDS):
        batch = records.take(batch_indices := indices[offset : offset + _BATCH_RECORDS])
        yield batch_indices, replace(batch, clock=float(batch["time"][-1]))


def _replay_records(detectors: Detectors, records: Records, is_selected: np.ndarray) -> list[IncidentUpdate]:
    updates = [update for _, batch in _split_batches(records, is_selected) for update in detectors.process_batch(batch)]
    return updates + detectors.close_incidents()


def _load_flow_model(directory: Path) -> Model | None:
    with suppress(UserError):
        validate_flow_model(model := load_model(directory), directory)
        return model
    return None


def _create_detectors(directory: Path | None, model: Model | None, *, uses_baseline: bool) -> Detectors:
    """Return detectors with the allowlist of `directory` and, if `uses_baseline`, its baseline."""
    if directory is None or not has_site_database(directory):
        return Detectors(None, model)
    baseline = None
    with suppress(UserError):  # Training is the remedy for a damaged baseline, so it must not fail on one.
        baseline = Baseline.from_bytes(blob) if uses_baseline and (blob := load_baseline(directory)) else None
    detectors = Detectors(baseline, model)
    with open_site_database(directory) as db:
        detectors.set_allowlist(load_allowlist(db))
    return detectors


def _is_muted(mutes: list[tuple[Mute, float]], finding: Finding) -> bool:
    return any(finding.time <= end and rule.matches_finding(finding) for mute, end in mutes for rule in mute.rules)


def _build_scan_span(run: Hit, finding: Finding) -> LabelSpan:
    """Return the span of a scan's source, which includes the probes from before the rule's limit."""
    address = parse_ip(finding.source.address or "::")
    return LabelSpan(run.start - CORRELATION_WINDOW_S, run.end, IGNORE, ip_range=(address, address))


def _find_muted_records(
    detectors: Detectors, records: Records, is_benign: np.ndarray, mutes: list[tuple[Mute, float]]
) -> np.ndarray:
    """Return a mask of the benign `records` that have a hit of a muted finding. A watch stores nothing about them."""
    is_muted, scan_spans = np.zeros(len(records), bool), []
    for indices, batch in _split_batches(records, is_benign):
        scored = detectors.score_batch(batch)
        visible_batch = detectors.baseline.hide_added_protocols(batch) if detectors.baseline else batch
        output = detectors.engine.evaluate_records(visible_batch, scored.predictions)
        is_run_muted = np.zeros(len(output.runs), bool)
        for run_index, run in enumerate(output.runs):
            if run.kind != RETRACTION:
                finding = OpenFinding(run, [], 0, batch.features[run.record_index], scored.scorer).snapshot
                is_run_muted[run_index] = _is_muted(mutes, finding)
                if is_run_muted[run_index] and run.kind in SCAN_KINDS:
                    scan_spans.append(_build_scan_span(run, finding))
        is_muted[indices[output.members["record"][is_run_muted[output.members["run"]]]]] = True
    return is_benign & (is_muted | is_within_spans(scan_spans, records))


def _store_incidents(directory: Path, updates: list[IncidentUpdate]) -> None:
    """Store the incidents of `updates` with their records. They are about past traffic, so no alert is sent."""
    with open_site_database(directory, create=True) as db, open_transaction(db):
        for incident, records, raises_alert in updates:
            saved = save_incident(db, incident, raises_alert)
            if records is not None and saved.has_new_records:
                add_records(db, saved.id, records)


def _log_attacks(incidents: list[Incident], record_count: int, directory: Path | None) -> None:
    remedy = f" Review them with 'vedette incidents list {directory}'. Learn any that is normal, and train again."
    log.warning(
        "The training traffic has %s. Left out %s.%s",
        format_count(len(incidents), "incident"),
        format_count(record_count, "record"),
        escape_unprintable(remedy) if directory else "",
    )
    for incident in incidents[:MAX_LOGGED_INCIDENTS]:
        log.warning("%s.", escape_unprintable(incident.headline.sentence))


def screen_table(table: Table, directory: Path | None, *, uses_model: bool = True) -> Table:
    """Return `table` without the benign rows that are muted in `directory` and, if it has no labels, without attacks.

    Attacks are what the rules report without a baseline and, if `uses_model`, the directory's classifier. They are
    stored as incidents in `directory`. The traffic of stored incidents is not screened again.
    """
    if (records := table.records) is None or not len(records):
        return table
    model = _load_flow_model(directory) if directory and uses_model else None
    mutes = load_mutes_with_ends(directory) if directory and has_site_database(directory) else []
    is_excluded = np.zeros(len(records), bool)
    if mutes:
        detectors = _create_detectors(directory, model, uses_baseline=True)
        is_excluded = _find_muted_records(detectors, records, find_benign_rows(table), mutes)
        if is_excluded.any():
            log.info("Left out %s of muted traffic.", format_count(is_excluded.sum(), "record"))
    if table.labels is None:
        stored_spans = load_incident_spans(directory, include_learned=True) if directory else []
        is_screened = ~is_excluded & ~is_within_spans(stored_spans, records)
        # Novelty would flag the legitimate changes that a new training is meant to learn.
        classifier = replace(model, novelty=None) if model and model.classifier else None
        updates = _replay_records(_create_detectors(directory, classifier, uses_baseline=False), records, is_screened)
        if incidents := list({update.incident.key: update.incident for update in updates}.values()):
            spans = [span for incident in incidents for span in build_incident_spans(incident)]
            is_attack = is_screened & is_within_spans(spans, records)
            is_excluded |= is_attack
            if directory:
                muted_keys = {incident.key for incident in incidents if _is_muted(mutes, incident.headline)}
                _store_incidents(directory, [update for update in updates if update.incident.key not in muted_keys])
            _log_attacks(incidents, int(is_attack.sum()), directory)
    return table.take(np.flatnonzero(~is_excluded)) if is_excluded.any() else table


def count_benign_incidents(table: Table, directory: Path, model: Model | None) -> int:
    """Return the number of incidents on the benign rows of `table`, with `model` and the baseline of `directory`."""
    assert table.records is not None
    detectors = _create_detectors(directory, model, uses_baseline=True)
    return len({update.incident.key for update in _replay_records(detectors, table.records, find_benign_rows(table))})
