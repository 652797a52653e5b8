"""Accumulates hits into findings, applies the allowlist, and aggregates findings that are too numerous."""

import math

from vedette.detect.core.flow_context import compute_mac_key
from vedette.detect.core.state import (
    BINDING_ENTRY,
    CORRELATION_WINDOW_S,
    EXTERNAL,
    IDLE_TIMEOUT_S,
    MANY_DEVICES,
    MULTICAST,
    PACKETS,
    PEER_ENTRY,
    EngineState,
)
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import DNS

WEAK_HIT_INTERVAL_S = 9.0
"""By default a weak hit counts once in this interval, just under a record's duration. So a burst counts once."""
WEIGHT_DECAY_S = 3600.0
REPEAT_SUPPRESSION_S = 86_400.0
MAX_FINDINGS_PER_SOURCE = 16
MAX_SOURCES_PER_KIND = 12
"""Within about `IDLE_TIMEOUT_S`, further findings of a kind from one source, or from further sources, become one."""

_NOT_AGGREGATED, _MANY_TARGETS, _MANY_SOURCES = range(3)


@helper_kernel
def decay_count(count: float, elapsed_s: float, time_constant_s: float) -> float:
    return count * math.exp(-max(elapsed_s, 0.0) / time_constant_s)


@helper_kernel
def _owns_mac(state: EngineState, endpoint: StructRow) -> bool:
    """Return whether `endpoint.mac` is the endpoint's own, and not a router's."""
    if endpoint.mac == 0 or endpoint.device_key in (EXTERNAL, MULTICAST):
        return False
    host = find_entry(state.hosts, endpoint.address_key)
    is_bound = host.mac == endpoint.mac
    if not endpoint.has_ip or (is_bound and host.is_claimed):
        return True
    return (is_bound or endpoint.has_sent) and not find_entry(state.hosts, compute_mac_key(endpoint.mac)).is_shared


@helper_kernel
def _get_owner_mac(state: EngineState, endpoint: StructRow) -> int:
    """Return the MAC address that the endpoint's IP address is bound to if `endpoint.mac` spoofs it, else 0."""
    host = find_entry(state.hosts, endpoint.address_key)
    if not (endpoint.has_ip and endpoint.owns_mac) or host.mac in (0, endpoint.mac):
        return 0
    is_routed = not host.is_claimed and find_entry(state.hosts, compute_mac_key(host.mac)).is_shared
    is_failover = find_entry(state.hosts, hash_key(BINDING_ENTRY, host.key, endpoint.mac, 0)).is_known
    return 0 if is_routed or is_failover else host.mac


@helper_kernel
def create_hit(state: EngineState, kind: int, source: StructRow, target: StructRow) -> StructRow:
    """Return a hit of weight 1 for the two endpoints and the record's service. Adjust it, then call `report_hit`.

    The row is reused by the next call.
    """
    flow, hit = state.site.flow, state.runs[state.site.run_count]
    hit.source, hit.target, hit.kind = source, target, kind
    hit.source_key, hit.target_key, hit.detail = source.device_key, target.device_key, flow.service
    hit.now, hit.time, hit.start, hit.end = flow.now, flow.time, flow.start, flow.end
    hit.record_index, hit.conversation_key, hit.service = flow.record_index, flow.conversation_key, flow.service
    hit.protocol, hit.application, hit.is_established = flow.protocol, flow.application, flow.is_established
    hit.operations = hit.measure = hit.scale_index = 0
    hit.observed = hit.usual = hit.level = 0.0
    hit.weight, hit.min_interval_s, hit.decay_s = 1.0, WEAK_HIT_INTERVAL_S, WEIGHT_DECAY_S
    hit.suppresses_repeats = hit.keeps_detail = hit.is_trailing = False
    return hit


@helper_kernel
def _set_peer_keys(state: EngineState, hit: StructRow) -> None:
    """Set `hit.peer_key` and `hit.domain_key`. The domain of a DNS record is the queried one, not the server's."""
    flow = state.site.flow
    hit.peer_key = hit.domain_key = 0
    if hit.source_key == EXTERNAL:
        hit.peer_key = hit.source.address_key
    elif hit.target_key == EXTERNAL:
        hit.peer_key = hit.target.address_key
        if flow.domain_hash != 0 and flow.application != DNS and flow.server.device_key == EXTERNAL:
            hit.domain_key = hash_key(PEER_ENTRY, 0, 0, flow.domain_hash)


@helper_kernel
def _matches_allowlist_row(state: EngineState, hit: StructRow, peer_key: int) -> bool:
    """Return whether an allowlist row covers `hit`, with `peer_key` substituted for EXTERNAL."""
    source_key = peer_key if hit.source_key == EXTERNAL else hit.source_key
    target_key = peer_key if hit.target_key == EXTERNAL else hit.target_key
    row = find_entry(state.allowlist, hash_key(hit.kind, source_key, target_key, hit.detail))
    return row.key != 0 and hit.level <= row.max_level and hit.operations & ~row.operations == 0


@helper_kernel
def _is_allowlisted(state: EngineState, hit: StructRow) -> bool:
    """Return whether the allowlist covers `hit`. An external host must match, unless the hit `is_trailing`."""
    if not state.site.has_allowlist:
        return False
    if _matches_allowlist_row(state, hit, EXTERNAL if hit.is_trailing else hit.peer_key):
        return True
    return hit.domain_key != 0 and _matches_allowlist_row(state, hit, hit.domain_key)


@helper_kernel
def _count_opened_finding(state: EngineState, quota_key: int, now: float) -> float:
    """Add 1 to the decaying count under `quota_key`, and return the count."""
    quota = get_or_insert(state.findings, quota_key)
    quota.weight, quota.decayed_at = decay_count(quota.weight, now - quota.decayed_at, IDLE_TIMEOUT_S) + 1, now
    return quota.weight


@helper_kernel
def _choose_aggregation(state: EngineState, hit: StructRow) -> int:
    """Return how to aggregate the finding that `hit` opens.

    Unknown sources have a separate quota, so that they cannot exhaust that of known devices.
    """
    finding_count = _count_opened_finding(state, hash_key(-hit.kind, hit.source_key, 0, 0), hit.now)
    if finding_count > MAX_FINDINGS_PER_SOURCE:
        return _MANY_TARGETS
    is_new_source, sources_key = finding_count < 1.5, hash_key(-hit.kind, MANY_DEVICES, int(hit.source.is_known), 0)
    if is_new_source and _count_opened_finding(state, sources_key, hit.now) > MAX_SOURCES_PER_KIND:
        return _MANY_SOURCES
    return _NOT_AGGREGATED


@helper_kernel
def _accumulate_weight(finding: StructRow, hit: StructRow) -> bool:
    """Add the weight of `hit` to a closed `finding`, and return whether that opens it."""
    if hit.suppresses_repeats and hit.now - finding.last_hit_at < REPEAT_SUPPRESSION_S:
        return False
    finding.weight = decay_count(finding.weight, hit.now - finding.decayed_at, hit.decay_s)
    finding.decayed_at = hit.now
    if finding.weight < 0.05:
        finding.start = hit.start
    if hit.weight >= 1 or hit.now - finding.counted_at >= hit.min_interval_s:
        finding.weight += hit.weight
        finding.counted_at = hit.now
    return finding.weight > 0.95


@helper_kernel
def begin_run(state: EngineState, hit: StructRow) -> None:
    """Complete `hit`, the result of the latest `create_hit`, and append it to the output."""
    source, target = hit.source, hit.target
    hit.hit_count, hit.last_hit_at, hit.max_observed = 1, hit.now, hit.observed
    source.owns_mac |= _owns_mac(state, source)
    target.owns_mac |= _owns_mac(state, target)
    source.owner_mac, target.owner_mac = _get_owner_mac(state, source), _get_owner_mac(state, target)
    hit.usual_packets = find_entry(state.conversations, hit.conversation_key).peak_levels[0, PACKETS]
    has_unknown_ip = source.has_ip and not source.is_known
    hit.is_address_unconfirmed = has_unknown_ip and find_entry(state.hosts, compute_mac_key(source.mac)).is_known
    state.site.run_count += 1


@helper_kernel
def _emit_hit(state: EngineState, finding: StructRow, hit: StructRow) -> None:
    """Add `hit` to the current run of the open `finding`, or begin a new run.

    The correlator sees only runs. So a run has one external host, and that of a disruptive finding has no long pause.
    """
    site, idle_s = state.site, hit.now - finding.last_hit_at
    is_disruptive = hit.source_key == MANY_DEVICES or state.is_disruptive[hit.kind] != 0
    if (
        finding.call_number != site.call_number
        or state.runs[finding.run_index].peer_key != hit.peer_key
        or idle_s > (CORRELATION_WINDOW_S if is_disruptive else IDLE_TIMEOUT_S)
    ):
        finding.call_number, finding.run_index, hit.opened_at = site.call_number, site.run_count, finding.opened_at
        begin_run(state, hit)
    else:
        run = state.runs[finding.run_index]
        run.hit_count, run.last_hit_at, run.end = run.hit_count + 1, hit.now, max(run.end, hit.end)
        run.operations, run.level = run.operations | hit.operations, max(run.level, hit.level)
        if hit.measure == run.measure and hit.scale_index == run.scale_index:
            run.max_observed = max(run.max_observed, hit.observed)
    member = state.members[site.member_count]
    member.run, member.record = finding.run_index, hit.record_index
    site.member_count += 1
    finding.last_hit_at, site.flow.is_flagged = hit.now, True


@helper_kernel
def report_hit(state: EngineState, hit: StructRow) -> None:
    """Add `hit`, from `create_hit`, to its finding, and emit it if the finding is open.

    A finding opens when the weights of its hits sum to 1. The sum decays with the time constant `hit.decay_s`, and a
    weight under 1 counts once in `hit.min_interval_s`. A hit that `suppresses_repeats` does not reopen a finding
    within `REPEAT_SUPPRESSION_S`.
    """
    _set_peer_keys(state, hit)
    if _is_allowlisted(state, hit):
        return
    # Allowlist entries name devices, but an attack on another address of the device is a separate finding.
    is_device = hit.target_key == hit.target.device_key and hit.target_key & 1  # The substitute keys are even.
    target_key = hit.target.address_key if is_device else hit.target_key
    hit.finding_key = hash_key(hit.kind, hit.source_key, target_key, hit.detail)
    finding = get_or_insert(state.findings, hit.finding_key)
    if finding.opened_at == 0 or hit.now - finding.last_hit_at > IDLE_TIMEOUT_S:
        if not _accumulate_weight(finding, hit):
            return
        finding.opened_at, finding.weight, finding.aggregation = hit.now, 0.0, _choose_aggregation(state, hit)
        hit.start = min(hit.start, finding.start)
    if finding.aggregation != _NOT_AGGREGATED:
        finding.last_hit_at = hit.now
        hit.source_key = MANY_DEVICES if finding.aggregation == _MANY_SOURCES else hit.source_key
        hit.target_key = MANY_DEVICES
        hit.detail = hit.detail if hit.keeps_detail else -1 - hit.source.is_known
        _set_peer_keys(state, hit)
        if _is_allowlisted(state, hit):
            return
        hit.finding_key = hash_key(hit.kind, hit.source_key, MANY_DEVICES, hit.detail)
        finding = get_or_insert(state.findings, hit.finding_key)
        if finding.opened_at == 0 or hit.now - finding.last_hit_at > IDLE_TIMEOUT_S:
            finding.opened_at = hit.now
    _emit_hit(state, finding, hit)
