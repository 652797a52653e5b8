"""The state of an incident that can still receive findings, and the criteria by which a finding joins it.

A *generic* finding reports only unfamiliar traffic, such as a new conversation. Any other finding is *specific*.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from vedette.detect.core.allowlist import build_allowlist_entry
from vedette.detect.core.hits import build_party, format_hit_address
from vedette.detect.core.selector import PacketSelector, TrafficExtent
from vedette.detect.core.state import CORRELATION_WINDOW_S, MANY_DEVICES, MULTICAST
from vedette.detect.correlation.history import RecordHistory
from vedette.detect.correlation.measurement import estimate_extent
from vedette.detect.correlation.open_finding import OpenFinding
from vedette.detect.correlation.packet_series import PacketHistogram
from vedette.detect.incident import Incident, Severity
from vedette.detect.kinds import (
    FLOOD_KINDS,
    SCAN_KINDS,
    SHARED_BY_CLIENTS_KINDS,
    SYMPTOM_KINDS,
    build_selector,
    is_same_family,
)
from vedette.detect.rules.devices import ARP_SPOOFING, NEW_DEVICE
from vedette.detect.rules.distributed_flood import SPOOFED_FLOOD
from vedette.meter.records import Records
from vedette.protocols.services import MASTER_REQUEST_MASKS

MAX_INCIDENT_RECORDS, MAX_INCIDENT_FINDINGS, MAX_INCIDENT_DEVICES = 1000, 500, 32
"""The storage limits of one incident."""
MAX_MEASUREMENTS = 8
"""Beyond this many, an incident measures only the first finding of each kind."""
MAX_SELECTORS = 16
"""Beyond this many alternatives, an incident's display filter matches any target, any source, or both."""
MIN_UNCORROBORATED_CONFIDENCE = 0.95
"""The confidence from which a predicted class can be the headline although no rule's finding supports it."""


def _is_same_traffic(finding: OpenFinding, other: OpenFinding) -> bool:
    """Return whether both findings are in one conversation, or `other` has a hit on the first record of `finding`."""
    is_same_conversation = bool(finding.conversation_key and finding.conversation_key == other.conversation_key)
    return is_same_conversation or other.key in finding.sibling_keys


def _can_be_same_attack(finding: OpenFinding, other: OpenFinding) -> bool:
    """Return whether the new specific `finding` and the specific finding `other` can describe one attack."""
    if _is_same_traffic(finding, other) or finding.kind_key == other.kind_key:
        return True
    if finding.is_classified != other.is_classified:
        rule_kind = other.kind if finding.is_classified else finding.kind
        has_same_target = bool(finding.targets & other.targets)
        return rule_kind in SCAN_KINDS or (has_same_target and (finding.is_classified or rule_kind in FLOOD_KINDS))
    return is_same_family(finding.kind, other.kind)


def _get_request_mask(finding: OpenFinding) -> int:
    """Return the mask of the industrial requests that the source sent in the first record of `finding`."""
    return int(finding.first_hit.source.operations & MASTER_REQUEST_MASKS[finding.first_hit.application])


def _can_be_flood_traffic(finding: OpenFinding, flood: OpenFinding) -> bool:
    """Return whether the first record of `finding` can be part of the spoofed `flood`.

    Its source must be forgeable, and it may contain industrial requests only if `flood` has some in that protocol.
    """
    if finding.first_hit.is_established:
        return False
    has_same_protocol = finding.first_hit.application == flood.first_hit.application
    return not _get_request_mask(finding) or (has_same_protocol and bool(_get_request_mask(flood)))


def _is_linked_by_new_device(finding: OpenFinding, other: OpenFinding) -> bool:
    """Return whether `finding` reports a new device, and `other` is traffic to that device or a symptom at its peer."""
    if finding.kind != NEW_DEVICE:
        return False
    is_side_effect = other.kind in SYMPTOM_KINDS or other.kind == NEW_DEVICE or other.is_classified
    return bool(finding.sources & other.targets or (is_side_effect and finding.targets & other.sources))


def _is_linked_by_device(finding: OpenFinding, other: OpenFinding) -> bool:
    """Return whether the two findings have the same source, or concern the same new device or the same server."""
    if finding.sources & other.sources:
        return True
    if NEW_DEVICE in (finding.kind, other.kind):  # A device is often first seen when it answers.
        return _is_linked_by_new_device(finding, other) or _is_linked_by_new_device(other, finding)
    is_same_server_effect = finding.kind == other.kind and finding.kind in SHARED_BY_CLIENTS_KINDS
    return is_same_server_effect and bool(finding.targets & other.targets)


def _format_filter(extents: list[tuple[OpenFinding, TrafficExtent]]) -> str:
    """Return the Wireshark filter for the union of `extents`, with at most about `MAX_SELECTORS` alternatives."""
    for wildcards in ({}, {"any_target": True}, {"any_source": True}, {"any_source": True, "any_target": True}):
        periods: dict[PacketSelector, tuple[float, float]] = {}
        for finding, extent in extents:
            selector = build_selector(finding.first_hit, **wildcards) if wildcards else extent.selector
            start, end = periods.get(selector, (extent.start, extent.end))
            periods[selector] = min(start, extent.start), max(end, extent.end)
        if len(periods) <= MAX_SELECTORS:
            break
    filters = [selector.format_filter(*period) for selector, period in periods.items()]
    return filters[0] if len(filters) == 1 else " || ".join(f"({text})" for text in filters)


class OpenIncident:
    """Takes its key and its initial times from `first_finding`, which the caller must still pass to `add_finding`."""

    def __init__(self, first_finding: OpenFinding, packet_histogram: PacketHistogram) -> None:
        first_hit = first_finding.first_hit
        self.key = f"{first_finding.key % 2**64:016x}-{first_hit.time:.3f}"
        self.packet_histogram, self.conversation_key = packet_histogram, first_finding.conversation_key
        self.time, self.start, self.end = first_finding.snapshot.time, first_finding.snapshot.start, first_hit.end
        self._first_record_start = self.start  # A record that is emitted late can start before every finding.
        self.last_hit_at = self.last_opened_at = self.saved_at = first_finding.opened_at
        self._clock_offset_s = first_hit.time - first_finding.opened_at  # Unix time minus monotonic time.
        self.is_dirty = True
        """Whether it has had a hit since its last update."""
        self._findings: dict[int, OpenFinding] = {}
        self._specific_findings: dict[int, OpenFinding] = {}
        self._measured_findings: list[OpenFinding] = []
        self._first_by_kind: dict[str, OpenFinding] = {}  # By `kind_key`. The stored incident lists only these.
        self._uncorroborated_classes: set[str] = set()
        self._many_source_kinds: set[str] = set()
        self._many_target_kinds: set[str] = set()
        self._alerted_headline: OpenFinding | None = None  # The headline of its latest alert.
        self._alerted_kinds: set[str] = set()
        self._devices: dict[str, None] = {}  # An ordered set of addresses.
        self._unsaved_records: list[Records] = []
        self._flow_count, self._kept_serials = 0, np.zeros(0, np.int64)

    @property
    def last_hit_time(self) -> float:
        """`last_hit_at` as a Unix time."""
        return self.last_hit_at + self._clock_offset_s

    @property
    def has_attack(self) -> bool:
        """Whether a rule has identified an attack in it."""
        return any(finding.is_rule_attack for finding in self._first_by_kind.values())

    def explains_finding(self, finding: OpenFinding) -> bool:
        """Return whether `finding` only adds detail about a record on which this incident already has a finding."""
        siblings = [self._findings[key] for key in finding.sibling_keys if key in self._findings]
        if not siblings or finding.snapshot.severity == Severity.LOW:
            return bool(siblings)
        if finding.kind == NEW_DEVICE and any(other.kind in SCAN_KINDS for other in siblings):
            return True  # A scan elicits replies from devices that sent nothing during training.
        if finding.kind in SYMPTOM_KINDS or finding.is_classified:
            return any(other.kind != NEW_DEVICE for other in siblings)
        return any(other.is_classified for other in siblings) and self._is_compatible_with(finding)

    def has_attack_by_source(self, finding: OpenFinding) -> bool:
        """Return whether `finding` reports the new device or conversation of one of this incident's current attacks."""
        return finding.is_generic and any(
            (finding.kind == NEW_DEVICE or _is_same_traffic(finding, other))
            and (finding.sources & other.sources) - {MANY_DEVICES}
            and finding.due_at - other.last_hit_at <= CORRELATION_WINDOW_S
            for other in self._specific_findings.values()
        )

    def causes_finding(self, finding: OpenFinding) -> bool:
        """Return whether `finding` is a side effect at the target of a current scan, flood or ARP spoofing attack."""
        is_repeated_class = finding.is_classified and finding.kind_key in self._first_by_kind
        is_symptom = finding.kind in SYMPTOM_KINDS or is_repeated_class
        for attack in self._specific_findings.values():
            if finding.due_at - attack.last_hit_at > CORRELATION_WINDOW_S:
                continue
            is_flood = attack.kind in FLOOD_KINDS or MANY_DEVICES in attack.sources
            if is_flood and finding.kind in FLOOD_KINDS and attack.targets & finding.targets:
                return True
            is_side_effect = (
                (is_symptom and (is_flood or attack.kind in SCAN_KINDS))
                or (finding.is_generic and attack.kind == SPOOFED_FLOOD and _can_be_flood_traffic(finding, attack))
                or (finding.is_generic and attack.kind == ARP_SPOOFING)  # Diverted traffic is new to the sensor.
            )
            is_site_wide = is_flood and not attack.targets and not finding.first_hit.source.is_known
            if is_side_effect and (is_site_wide or attack.targets & (finding.sources | finding.targets)):
                return True
        return False

    def is_continued_by(self, finding: OpenFinding) -> bool:
        """Return whether `finding` is linked by a device to a finding that opened within `CORRELATION_WINDOW_S`."""
        if finding.opened_at - self.last_opened_at > CORRELATION_WINDOW_S:
            return False
        for other in reversed(self._findings.values()):
            if abs(finding.opened_at - other.opened_at) <= CORRELATION_WINDOW_S and _is_linked_by_device(
                finding, other
            ):
                return self._is_compatible_with(finding)
        return False

    def _is_compatible_with(self, finding: OpenFinding) -> bool:
        """Return whether this incident would still describe only one kind of attack if `finding` joined it."""
        if finding.is_generic:
            return True
        return all(_can_be_same_attack(finding, other) for other in self._specific_findings.values())

    def _is_uncorroborated(self, finding: OpenFinding) -> bool:
        """Return whether the classifier's `finding` has low confidence, and the rules' findings concern other traffic.

        A model that knows few attacks assigns their classes to any unfamiliar traffic, such as diverted traffic.
        """
        rule_findings = [other for other in self._specific_findings.values() if not other.is_classified]
        if not rule_findings or finding.first_hit.observed >= MIN_UNCORROBORATED_CONFIDENCE:
            return False
        return not any(
            _is_same_traffic(finding, other) or other.kind in SCAN_KINDS | FLOOD_KINDS for other in rule_findings
        )

    def update_measurements(self, history: RecordHistory) -> None:
        """Pass the latest batch of `history` to the measurements of its findings."""
        for finding in self._measured_findings:
            if finding.measurement:
                finding.measurement.add_batch(history, finding.end)

    def add_finding(self, finding: OpenFinding, history: RecordHistory) -> None:
        """Add `finding`. It replaces one with the same key or, at `MAX_INCIDENT_FINDINGS`, the oldest one."""
        if finding.is_classified and not self._is_uncorroborated(finding):
            self._uncorroborated_classes.discard(finding.kind_key)
        elif finding.is_classified and finding.kind_key not in self._first_by_kind:
            self._uncorroborated_classes.add(finding.kind_key)
        if previous := self._findings.pop(finding.key, None):
            finding.merge_previous(previous)
        elif len(self._findings) >= MAX_INCIDENT_FINDINGS:
            oldest_key = next(iter(self._findings))
            del self._findings[oldest_key]
            self._specific_findings.pop(oldest_key, None)
        self._findings[finding.key] = finding
        if not finding.is_generic:
            self._specific_findings[finding.key] = finding
        first_of_kind = self._first_by_kind.setdefault(finding.kind_key, finding)
        if finding is first_of_kind or (not finding.is_classified and len(self._measured_findings) < MAX_MEASUREMENTS):
            finding.start_measurement(history)
            if finding.measurement:
                self._measured_findings.append(finding)
        if not finding.sources & first_of_kind.sources:
            self._many_source_kinds.add(finding.kind_key)
        if not finding.targets & first_of_kind.targets:
            self._many_target_kinds.add(finding.kind_key)
        self.last_opened_at = max(self.last_opened_at, finding.opened_at)
        self.start = min(self.start, finding.snapshot.start)
        if len(self._devices) < MAX_INCIDENT_DEVICES:
            hit = finding.first_hit
            for endpoint in (hit.source,) if finding.kind == NEW_DEVICE else (hit.source, hit.target):
                if endpoint.device_key != MULTICAST:
                    self._devices[build_party(endpoint).name] = None
        self.record_hits(finding)

    def record_hits(self, finding: OpenFinding) -> None:
        """Mark the incident as changed, because `finding`, one of its findings, has had further hits."""
        self.last_hit_at, self.is_dirty = max(self.last_hit_at, finding.last_hit_at), True

    def add_records(self, serials: np.ndarray, records: Records, rows: np.ndarray) -> None:
        """Count the `rows` of `records` as this incident's, and keep them up to `MAX_INCIDENT_RECORDS`.

        `serials` are their ascending indices in the whole watch, by which a record that is already kept is skipped.
        """
        if len(self._kept_serials) and serials[0] <= self._kept_serials.max():
            is_new = ~np.isin(serials, self._kept_serials)
            serials, rows = serials[is_new], rows[is_new]
        self._flow_count += len(rows)
        self.end = max(self.end, float(records["end"][rows].max(initial=0)))
        self._first_record_start = float(records["start"][rows].min(initial=self._first_record_start))
        if not self.conversation_key:
            packet_counts = np.nan_to_num(records["src_packets"][rows] + records["dst_packets"][rows])
            self.packet_histogram.add_packets(records["start"][rows], packet_counts, self.end)
        if len(rows) and (free_count := MAX_INCIDENT_RECORDS - len(self._kept_serials)) > 0:
            self._kept_serials = np.concatenate([self._kept_serials, serials[:free_count]])
            self._unsaved_records.append(kept_records := records.take(rows[:free_count]))
            if "sweep" in self._first_by_kind and len(self._devices) < MAX_INCIDENT_DEVICES:
                swept_addresses = kept_records.identity[["dst_hi", "dst_lo"]][:MAX_INCIDENT_DEVICES].tolist()
                self._devices |= {format_hit_address(ip_hi, ip_lo): None for ip_hi, ip_lo in swept_addresses if ip_lo}

    def take_unsaved_records(self) -> Records | None:
        """Return the records that were kept since the last call, or None if there are none."""
        chunks, self._unsaved_records = self._unsaved_records, []
        return Records.concat(chunks) if len(chunks) > 1 else next(iter(chunks), None)

    def _rank_findings(self, *, include_later_hits: bool) -> list[OpenFinding]:
        """Return the first finding of each kind, beginning with the best headline.

        Predicted classes come first, and uncorroborated ones last. Ties are broken by severity, then specific before
        generic, and then by a class's hit count (only with `include_later_hits`) or by the higher kind number.
        """
        hit_counts: Counter[str] = Counter()
        for finding in self._specific_findings.values() if include_later_hits else ():
            hit_counts[finding.kind_key] += finding.hit_count
        return sorted(
            self._first_by_kind.values(),
            key=lambda finding: (
                finding.kind_key in self._uncorroborated_classes,
                not finding.is_classified,
                finding.snapshot.severity,
                finding.is_generic,
                -hit_counts[finding.kind_key] if finding.is_classified else -finding.kind,
            ),
        )

    def take_alert(self, time: float, *, include_later_hits: bool) -> bool:
        """Return whether the current headline needs an alert. If so, record that alert at the Unix `time`.

        Each kind alerts once. A generic headline alerts only if it is the first, or more severe than the previous one.
        """
        headline, previous = self._rank_findings(include_later_hits=include_later_hits)[0], self._alerted_headline
        if headline.kind_key in self._alerted_kinds:
            return False
        if previous and headline.is_generic and headline.snapshot.severity >= previous.snapshot.severity:
            return False
        headline.snapshot = replace(headline.snapshot, time=max(time, headline.snapshot.time))
        self._alerted_headline = headline
        self._alerted_kinds.add(headline.kind_key)
        return True

    def _get_attack_extents(
        self, headline: OpenFinding, cached_extents: dict[OpenFinding, TrafficExtent], complete_until: float | None
    ) -> list[tuple[OpenFinding, TrafficExtent]]:
        """Return the extents of the attacks that rules identified or, without any, of the kind of `headline`.

        Other findings are left out, since the novelty and the new conversations around an attack can last far longer.
        """
        has_attack, extents = self.has_attack, []
        findings = dict.fromkeys([*self._first_by_kind.values(), *self._measured_findings, *self._findings.values()])
        for finding in findings:
            if finding.is_rule_attack if has_attack else finding.kind_key == headline.kind_key:
                extents.append((finding, cached_extents.get(finding) or finding.get_extent(complete_until)))
                is_aggregated = finding.first_hit.target_key == MANY_DEVICES and finding.first_hit.detail < 0
                if finding.measurement and is_aggregated:  # The measurement covers only its first target.
                    extents.append((finding, estimate_extent(finding.first_hit, finding.end)))
        return extents

    def build_incident(self, complete_until: float | None = None) -> Incident:
        """Return the incident, given the records of all packets up to the Unix time `complete_until`.

        If that is None, each finding is as of its first hit, so that an alert does not depend on the batch size.
        """
        include_later_hits = complete_until is not None
        ranked_findings = self._rank_findings(include_later_hits=include_later_hits)
        ranked_findings.sort(key=lambda finding: finding is not self._alerted_headline)
        extents = {finding: finding.get_extent(complete_until) for finding in ranked_findings}
        findings = []
        for open_finding, extent in extents.items():
            finding = open_finding.build_finding(extent, include_later_hits=include_later_hits)
            if open_finding.kind_key in self._many_source_kinds:
                finding = replace(finding, many_sources=True)
            if open_finding.kind_key in self._many_target_kinds:
                finding = replace(finding, many_targets=True)
            findings.append(finding)
        main_party = findings[0].target if findings[0].many_sources else findings[0].source
        allowlist_entries = [
            build_allowlist_entry(self.key, finding.first_hit, finding.operations, finding.level, finding.peer_keys)
            for finding in self._findings.values()
        ]
        attack_extents = self._get_attack_extents(ranked_findings[0], extents, complete_until)
        start = min(extent.start for _, extent in attack_extents)
        end = max(extent.end for _, extent in attack_extents)
        coverage_start = min(start, self.start, self._first_record_start if include_later_hits else start)
        return Incident(
            self.key,
            self.time,
            start,
            end,
            findings,
            self._flow_count,
            list({main_party.name: None} | self._devices)[:MAX_INCIDENT_DEVICES],
            self.packet_histogram.build_series(),
            allowlist_entries,
            _format_filter(attack_extents),
            [coverage_start, max(end, self.end)],
        )
