"""The state of a finding that can still receive hits."""

import math
from dataclasses import replace

import numpy as np

from vedette.detect.core.hits import Hit, HitEndpoint
from vedette.detect.core.selector import TrafficExtent
from vedette.detect.core.state import EXTERNAL, MANY_DEVICES, MULTICAST
from vedette.detect.correlation.history import RecordHistory
from vedette.detect.correlation.measurement import TrafficMeasurement, estimate_extent
from vedette.detect.incident import Finding
from vedette.detect.kind_keys import get_kind_key
from vedette.detect.kinds import KIND_SPECS, MODEL_KINDS, build_counter
from vedette.detect.rules.predictions import CLASSIFIED
from vedette.detect.scoring import FlowScorer
from vedette.detect.sentences import build_finding
from vedette.meter.records import Records

PENDING_DELAY_S = 6.0
"""How long a generic finding waits for a specific one, such as the scan that explains a new conversation."""
MAX_PEER_KEYS = 256


def _get_endpoint_keys(endpoint: HitEndpoint) -> set[int]:
    """Return the keys that identify `endpoint`: its address, its device, and its MAC address if that is its own."""
    keys = {endpoint.address_key, endpoint.device_key, endpoint.mac if endpoint.owns_mac else 0}
    return keys - {0, EXTERNAL, MULTICAST}


class OpenFinding:
    """Accumulates the hits that have the `finding_key` of `first_hit`.

    `serial` is the index, in the whole watch, of the record of `first_hit`, and `features` are that record's features.
    `sibling_keys` are the keys of all findings with a hit on that record. `scorer` made the record's prediction.
    """

    def __init__(
        self, first_hit: Hit, sibling_keys: list[int], serial: int, features: np.ndarray, scorer: FlowScorer | None
    ) -> None:
        self.first_hit, self.sibling_keys, self._serial = first_hit, sibling_keys, serial
        self.key, self.kind, self.conversation_key = first_hit.finding_key, first_hit.kind, first_hit.conversation_key
        self.is_generic, self.is_classified = KIND_SPECS[self.kind].is_generic, self.kind == CLASSIFIED
        self.is_rule_attack = not (self.is_generic or self.is_classified)
        """Whether a rule identified an attack, as opposed to unfamiliar traffic or a class that the model predicted."""
        self.sources = {MANY_DEVICES} if first_hit.source_key == MANY_DEVICES else _get_endpoint_keys(first_hit.source)
        self.targets = set() if first_hit.target_key == MANY_DEVICES else _get_endpoint_keys(first_hit.target)
        is_delayed = self.is_generic or (first_hit.is_address_unconfirmed and first_hit.source.owns_mac)
        self.opened_at = self.last_hit_at = first_hit.now
        self.due_at = first_hit.now + PENDING_DELAY_S * is_delayed
        """When it joins an incident."""
        self.end, self.previous_end = first_hit.end, -math.inf
        """The time of the last packet of its hits, and the same for the previous finding with this key."""
        self.hit_count, self.operations, self.level, self.max_observed = 0, 0, 0.0, first_hit.observed
        self.peer_keys: set[int] = set()
        """The address and domain keys of the external hosts that its hits involve."""
        self.pending_records: list[tuple[np.ndarray, Records]] = []
        """Until it joins an incident: the serial numbers and the records of its hits in each earlier batch."""
        self.measurement: TrafficMeasurement | None = None
        self._features, self._scorer = features.copy(), scorer if self.kind in MODEL_KINDS else None
        class_name = scorer.class_names[first_hit.detail] if scorer and self.is_classified else ""
        self.snapshot = build_finding(first_hit, estimate_extent(first_hit, first_hit.end), class_name)
        """The finding as of its first hit. Its `time` is when it was raised."""
        self.kind_key = get_kind_key(self.snapshot)

    def add_hits(self, run: Hit) -> None:
        """Accumulate `run`, which summarises consecutive hits of this finding."""
        self.hit_count += run.hit_count
        self.operations |= run.operations
        self.last_hit_at, self.end, self.level = run.last_hit_at, max(self.end, run.end), max(self.level, run.level)
        if run.peer_key and len(self.peer_keys) < MAX_PEER_KEYS:
            self.peer_keys |= {run.peer_key, run.domain_key} - {0}
        if run.measure == self.first_hit.measure and run.scale_index == self.first_hit.scale_index:
            self.max_observed = max(self.max_observed, run.max_observed)

    def merge_previous(self, previous: OpenFinding) -> None:
        """Include what an allowlist entry must cover of `previous`, an earlier finding with the same key."""
        self.operations |= previous.operations
        self.level = max(self.level, previous.level)
        self.peer_keys.update(list(previous.peer_keys)[: max(MAX_PEER_KEYS - len(self.peer_keys), 0)])

    def start_measurement(self, history: RecordHistory) -> None:
        """Set `measurement` if the finding states a count, or if its hits can involve several external hosts."""
        if build_counter(self.first_hit) or EXTERNAL in (self.first_hit.source_key, self.first_hit.target_key):
            self.measurement = TrafficMeasurement(self.first_hit, self._serial, history, self.previous_end)

    def get_extent(self, complete_until: float | None) -> TrafficExtent:
        """Return its extent given all packets up to the time `complete_until` or, if that is None, at its first hit."""
        if self.measurement is None:
            return estimate_extent(self.first_hit, self.first_hit.end if complete_until is None else self.end)
        if complete_until is None:
            return self.measurement.first_extent
        return self.measurement.get_extent(self.end, complete_until)

    def build_finding(self, extent: TrafficExtent, *, include_later_hits: bool) -> Finding:
        """Return the finding for `extent`. Its evidence is that of the first hit, unless `include_later_hits` is set.

        A model's finding also lists the features that decided the prediction.
        """
        if self._scorer:  # The explanation is computed on demand: it is slow, and most findings are never listed.
            evidence = self._scorer.explain_record(self._features, self.first_hit.detail if self.is_classified else 0)
            self.snapshot, self._scorer = replace(self.snapshot, evidence=(*evidence, *self.snapshot.evidence)), None
        if KIND_SPECS[self.kind].has_fixed_sentence:
            return replace(self.snapshot, start=extent.start, display_filter=extent.format_filter())
        hit = self.first_hit._replace(observed=self.max_observed) if include_later_hits else self.first_hit
        return replace(build_finding(hit, extent), time=self.snapshot.time)
