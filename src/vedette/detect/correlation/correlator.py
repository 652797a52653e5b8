"""Groups hits into findings, and findings into incidents. Its Python work grows with findings, not with records."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vedette.detect.core.state import CORRELATION_WINDOW_S, IDLE_TIMEOUT_S, RETRACTION
from vedette.detect.correlation.history import RecordHistory
from vedette.detect.correlation.measurement import EMISSION_DELAY_S
from vedette.detect.correlation.open_finding import OpenFinding
from vedette.detect.correlation.open_incident import MAX_INCIDENT_RECORDS, OpenIncident
from vedette.detect.correlation.packet_series import PLOT_LEAD_S, PacketHistogram, RecentRecords
from vedette.detect.engine import RuleOutput
from vedette.detect.incident import Finding, Incident
from vedette.detect.scoring import FlowScorer
from vedette.meter.records import Records

SAVE_INTERVAL_S = 10.0
"""The minimum interval between two updates of a changing incident, unless it raises an alert."""
MAX_ENDED_FINDINGS = 1 << 14
FINAL_COUNT_DELAY_S = CORRELATION_WINDOW_S
"""This long after its last hit, an incident is updated again, because its counts have become exact."""


class IncidentUpdate(NamedTuple):
    incident: Incident
    records: Records | None  # Its flow records since the last update.
    raises_alert: bool  # Whether it has just opened, or has a new headline.


class Correlator:
    """Holds the open findings and incidents of one watch.

    A new finding is pending until its `due_at`, and then joins an incident. A finding for which `is_muted` returns True
    joins none, so a muted kind never hides another kind.
    """

    def __init__(self, is_muted: Callable[[Finding], bool]) -> None:
        self._is_muted = is_muted
        self._findings: dict[int, OpenFinding] = {}
        self._previous_ends: OrderedDict[int, float] = OrderedDict()  # The `end` of each closed finding, by key.
        self._pending: list[tuple[float, int, OpenFinding]] = []  # A heap by due time, then by order of opening.
        self._incident_by_finding: dict[OpenFinding, OpenIncident] = {}
        self._incidents: list[OpenIncident] = []
        self._recent_records, self._history = RecentRecords(), RecordHistory()
        self._record_count = self._opened_count = 0
        self.muted_finding_count = 0

    def add_batch(
        self, records: Records, evaluation: RuleOutput, scorer: FlowScorer | None, now: float
    ) -> list[IncidentUpdate]:
        """Add the hits in the `evaluation` of `records`, and return the resulting updates in time order.

        `scorer` made the batch's predictions. `now` is the monotonic time at the end of the batch.
        """
        updates: list[IncidentUpdate] = []
        finding_by_run: list[OpenFinding | None] = []
        hit_record_indices = np.ascontiguousarray(evaluation.members["record"])
        if len(records):
            self._history.add_batch(records, evaluation.conversation_keys)
        for run in evaluation.runs:
            if self._pending and self._pending[0][0] < run.now:
                updates += self._release_due_findings(before=run.now)
            if run.kind == RETRACTION:
                self._retract_findings(run.finding_key)
                finding_by_run.append(None)
                continue
            finding = self._findings.get(run.finding_key)
            if finding is None or finding.first_hit.opened_at != run.opened_at:
                index = run.record_index
                sibling_runs = evaluation.members["run"][slice(*hit_record_indices.searchsorted([index, index + 1]))]
                sibling_keys = [evaluation.runs[run_index].finding_key for run_index in sibling_runs.tolist()]
                first_hit = run._replace(end=float(records["end"][index]))  # A run's `end` depends on the batch size.
                finding = OpenFinding(
                    first_hit, sibling_keys, self._record_count + index, records.features[index], scorer
                )
                self._open_finding(finding)
            finding.add_hits(run)
            if incident := self._incident_by_finding.get(finding):
                incident.record_hits(finding)
            finding_by_run.append(finding)
        updates += self._release_due_findings(before=math.nextafter(now, math.inf))
        self._distribute_records(records, evaluation, finding_by_run)
        self._update_histograms(records, evaluation.conversation_keys)
        self._record_count += len(records)
        for incident in self._incidents:
            incident.update_measurements(self._history)
        return updates + list(self._emit_updates(now, records.clock - EMISSION_DELAY_S))

    def close_all(self, now: float) -> list[IncidentUpdate]:
        """Release the pending findings at the monotonic time `now`, close every incident, and return the updates."""
        self._pending = sorted(
            (min(due_at, max(now, finding.opened_at)), order, finding) for due_at, order, finding in self._pending
        )
        return [*self._release_due_findings(before=math.inf), *self._emit_updates(math.inf, math.inf)]

    def discard_incidents(self, incident_keys: set[str]) -> None:
        """Drop the incidents with `incident_keys` and their findings, so that a later hit opens a new incident."""
        self._incidents = [incident for incident in self._incidents if incident.key not in incident_keys]
        for finding, incident in list(self._incident_by_finding.items()):
            if incident.key in incident_keys:
                del self._incident_by_finding[finding]
                self._findings.pop(finding.key, None)

    def _open_finding(self, finding: OpenFinding) -> None:
        """Make `finding` pending. It replaces any open finding with the same key."""
        if previous := self._findings.get(finding.key):
            self._close_finding(previous)
        finding.previous_end = self._previous_ends.pop(finding.key, -math.inf)
        self._findings[finding.key] = finding
        self._opened_count += 1
        heapq.heappush(self._pending, (finding.due_at, self._opened_count, finding))

    def _close_finding(self, finding: OpenFinding) -> None:
        del self._findings[finding.key]
        self._previous_ends[finding.key] = finding.end
        if len(self._previous_ends) > MAX_ENDED_FINDINGS:
            self._previous_ends.popitem(last=False)

    def _retract_findings(self, address_key: int) -> None:
        """Drop the pending findings whose source has `address_key`, which has proved to belong to a known device."""
        for _, _, finding in self._pending:
            if address_key in finding.sources:
                self._findings.pop(finding.key, None)

    def _release_due_findings(self, before: float) -> Iterator[IncidentUpdate]:
        """Add each finding that is due before the monotonic time `before` to an incident, and yield the alerts.

        Findings that are due at the same time raise at most one alert per incident.
        """
        while self._pending and self._pending[0][0] < before:
            due_at = self._pending[0][0]
            alert_times: dict[OpenIncident, float] = {}
            while self._pending and self._pending[0][0] == due_at:
                finding = heapq.heappop(self._pending)[2]
                if incident := self._release_finding(finding, due_at):
                    alert_times[incident] = finding.snapshot.time
            for incident, time in alert_times.items():
                if incident.take_alert(time, include_later_hits=False):
                    yield IncidentUpdate(incident.build_incident(), incident.take_unsaved_records(), True)
                    incident.saved_at = -math.inf  # Another update, with this batch's records, follows at its end.

    def _release_finding(self, finding: OpenFinding, due_at: float) -> OpenIncident | None:
        """Add the pending `finding` to an incident and return that, or None if it is retracted, replaced or muted."""
        if self._findings.get(finding.key) is not finding:
            return None
        if due_at > finding.opened_at:
            finding.snapshot = replace(finding.snapshot, time=finding.snapshot.time + due_at - finding.opened_at)
        if self._is_muted(finding.snapshot):
            del self._findings[finding.key]  # Its next hit repeats the check, since a mute can expire.
            self.muted_finding_count += finding.opened_at == finding.first_hit.opened_at
            return None
        incident = self._find_related_incident(finding) or self._open_incident(finding)
        self._incident_by_finding[finding] = incident
        incident.add_finding(finding, self._history)
        for serials, records in finding.pending_records:
            incident.add_records(serials, records, np.arange(len(records)))
        finding.pending_records = []
        return incident

    def _find_related_incident(self, finding: OpenFinding) -> OpenIncident | None:
        """Return the active incident with the strongest relation to `finding`, and among several the newest."""
        min_hit_at = finding.opened_at - IDLE_TIMEOUT_S
        active_incidents = [incident for incident in reversed(self._incidents) if incident.last_hit_at >= min_hit_at]
        for is_related in (
            OpenIncident.explains_finding,
            OpenIncident.has_attack_by_source,
            OpenIncident.causes_finding,
            OpenIncident.is_continued_by,
        ):
            for incident in active_incidents:
                if is_related(incident, finding):
                    return incident
        return None

    def _open_incident(self, finding: OpenFinding) -> OpenIncident:
        """Return a new incident for `finding`. In a known conversation, its plot starts with the preceding traffic."""
        start, usual_packets = finding.snapshot.start, finding.first_hit.usual_packets
        histogram = PacketHistogram(start - PLOT_LEAD_S * bool(usual_packets), round(usual_packets) or None)
        if usual_packets:
            times, packet_counts = self._recent_records.get_conversation(finding.conversation_key)
            histogram.add_packets(times, packet_counts, start + IDLE_TIMEOUT_S)
        self._incidents.append(OpenIncident(finding, histogram))
        return self._incidents[-1]

    def _drop_side_effects(
        self, members: np.ndarray, finding_by_run: list[OpenFinding | None], record_count: int
    ) -> np.ndarray:
        """Return `members` without the hits by which one attack's generic findings would take another's records."""
        assigned = {
            run_index: (finding, self._incident_by_finding[finding])
            for run_index, finding in enumerate(finding_by_run)
            if finding in self._incident_by_finding
        }
        incidents = {incident for _, incident in assigned.values()}
        attacks = {incident for incident in incidents if incident.has_attack}
        if len(attacks) < 2:
            return members
        is_side_effect, is_attack = np.zeros((2, len(finding_by_run)), bool)
        for run_index, (finding, incident) in assigned.items():
            is_side_effect[run_index] = finding.is_generic and incident in attacks
            is_attack[run_index] = finding.is_rule_attack
        is_attack_record = np.zeros(record_count, bool)
        is_attack_record[members["record"][is_attack[members["run"]]]] = True
        return members[~(is_side_effect[members["run"]] & is_attack_record[members["record"]])]

    def _distribute_records(
        self, records: Records, evaluation: RuleOutput, finding_by_run: list[OpenFinding | None]
    ) -> None:
        """Add each of `records` that has a hit to the incident of that hit's finding, or to the pending finding."""
        owners = [self._incident_by_finding.get(finding, finding) if finding else None for finding in finding_by_run]
        owner_indices = {owner: index for index, owner in enumerate(dict.fromkeys(owners))}
        owner_by_run = np.array([owner_indices[owner] for owner in owners], np.int64)
        members = self._drop_side_effects(evaluation.members, finding_by_run, len(records))
        # Each pair packs an owner index and a record index, so that one sort groups and deduplicates them.
        pairs = np.sort(owner_by_run[members["run"]] << 32 | members["record"], kind="stable")
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        row_groups = np.split(pairs & 0xFFFFFFFF, pairs.searchsorted(np.arange(1, len(owner_indices)) << 32))
        for owner, rows in zip(owner_indices, row_groups, strict=False):
            if owner is None or not len(rows):
                continue
            if isinstance(owner, OpenIncident):
                owner.add_records(self._record_count + rows, records, rows)
            elif (free_count := MAX_INCIDENT_RECORDS - sum(len(serials) for serials, _ in owner.pending_records)) > 0:
                owner.pending_records.append((self._record_count + rows[:free_count], records.take(rows[:free_count])))

    def _update_histograms(self, records: Records, conversation_keys: np.ndarray) -> None:
        """Add all packets of each incident's conversation to its plot, including those of records without a hit."""
        times, packet_counts = records["start"].copy(), np.nan_to_num(records["src_packets"] + records["dst_packets"])
        for incident in self._incidents:
            if incident.conversation_key and len(
                rows := np.flatnonzero(conversation_keys == incident.conversation_key)
            ):
                until = incident.last_hit_time + IDLE_TIMEOUT_S
                incident.packet_histogram.add_packets(times[rows], packet_counts[rows], until)
        self._recent_records.add_records(conversation_keys, times, packet_counts)

    def _emit_updates(self, now: float, complete_until: float) -> Iterator[IncidentUpdate]:
        """Yield the updates that are due at the monotonic time `now`, then close the idle incidents and findings.

        The records of all packets up to the Unix time `complete_until` have been added.
        """
        for incident in self._incidents:
            raises_alert = incident.is_dirty and incident.take_alert(incident.last_hit_time, include_later_hits=True)
            has_ended = now - incident.last_hit_at > IDLE_TIMEOUT_S
            has_final_counts = incident.saved_at < incident.last_hit_at + FINAL_COUNT_DELAY_S <= now
            is_save_due = incident.is_dirty and now - incident.saved_at >= SAVE_INTERVAL_S
            if raises_alert or has_ended or has_final_counts or is_save_due:
                incident.is_dirty, incident.saved_at = False, now
                snapshot = incident.build_incident(math.inf if has_ended else complete_until)
                yield IncidentUpdate(snapshot, incident.take_unsaved_records(), raises_alert)
        self._incidents = [incident for incident in self._incidents if now - incident.last_hit_at <= IDLE_TIMEOUT_S]
        idle_findings = [finding for finding in self._findings.values() if now - finding.last_hit_at > IDLE_TIMEOUT_S]
        for finding in idle_findings:
            self._close_finding(finding)
        self._incident_by_finding = {
            finding: incident
            for finding, incident in self._incident_by_finding.items()
            if self._findings.get(finding.key) is finding
        }
