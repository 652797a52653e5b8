"""Collects the example incidents from which a site's part of the prototypes is summed."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vedette.detect.baseline import Baseline
from vedette.detect.core.state import CORRELATION_WINDOW_S
from vedette.detect.detectors import Detectors
from vedette.detect.engine import BaselineLearner
from vedette.detect.incident import Incident
from vedette.detect.incident_features import build_example
from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.meter.log_clock import merge_in_time_order
from vedette.meter.records import Records
from vedette.storage.database import has_site_database, open_site_database
from vedette.storage.incidents import IncidentFilter, find_incidents
from vedette.tables.table import IncidentExample, Table

_BATCH_ROWS = 1 << 14


def _replay_records(records: Records, baseline: Baseline) -> list[Incident]:
    """Return the final state of the incidents that the rules raise on `records`, which are in time order."""
    detectors = Detectors(baseline)
    incidents: dict[str, Incident] = {}
    for start in range(0, len(records), _BATCH_ROWS):
        batch = records.take(np.arange(start, min(start + _BATCH_ROWS, len(records))))
        updates = detectors.process_batch(Records(batch.identity, batch.features, float(batch["time"].max())))
        incidents |= {update.incident.key: update.incident for update in updates}
    incidents |= {update.incident.key: update.incident for update in detectors.close_incidents()}
    return list(incidents.values())


def _drop_side_effects(incidents: list[Incident]) -> Iterator[Incident]:
    """Yield `incidents` except the generic ones that overlap a specific or larger one.

    A label covers an address and a period, which also hold the attack's side effects and unrelated traffic.
    """
    is_specific = np.array([not KIND_SPECS_BY_NAME[incident.headline.kind].is_generic for incident in incidents])
    starts, ends, flow_counts = np.array([(item.start, item.end, item.flows) for item in incidents]).reshape(-1, 3).T
    for index, incident in enumerate(incidents):
        is_overlapping = (starts <= incident.end + CORRELATION_WINDOW_S) & (
            ends >= incident.start - CORRELATION_WINDOW_S
        )
        if is_specific[index] or not (is_overlapping & (is_specific | (flow_counts > incident.flows))).any():
            yield incident


def _replay_labelled_attacks(table: Table) -> Iterator[IncidentExample | None]:
    """Yield the incidents that each attack class's records raise against a baseline of the benign records."""
    labels, records = table.labels, table.records
    if labels is None or records is None:
        return
    attack_names = sorted(set(labels.unique().drop_nulls()) - set(table.benign))
    is_benign = labels.is_in(table.benign).fill_null(False).to_numpy()
    if not attack_names or not is_benign.any():
        return
    learner = BaselineLearner()
    learner.add_records(merge_in_time_order([records.take(is_benign)]))
    baseline = learner.build_baseline()
    for name in attack_names:
        attack_records = merge_in_time_order([records.take(labels.eq_missing(name).to_numpy())])
        for incident in _drop_side_effects(_replay_records(attack_records, baseline)):
            yield build_example(incident, name)


def _load_verdicts(directory: Path) -> Iterator[IncidentExample | None]:
    if has_site_database(directory):
        with open_site_database(directory) as db:
            for state in ("confirmed", "learned"):
                for stored in find_incidents(db, IncidentFilter(state)):
                    yield build_example(stored.incident, stored.label)


def add_incident_examples(table: Table, directory: Path | None) -> Table:
    """Return the traffic `table` with examples from its labels, and from the verdicts in the detector `directory`."""
    examples = [*_replay_labelled_attacks(table), *(_load_verdicts(directory) if directory else ())]
    return replace(table, incident_examples=tuple(filter(None, examples)))
