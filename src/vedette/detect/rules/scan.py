"""Port scans and sweeps: one source whose attempts fail on many ports of a host, or on many hosts.

A scan is one finding of any size. Its records skip the conversation stage.
"""

from functools import partial

import numpy as np

from vedette.detect.core.columns import Columns
from vedette.detect.core.counters import (
    LOOKBACK_TIME_CONSTANTS,
    AttackCounter,
    RecordAmounts,
    is_probe,
    is_sent_by_source,
)
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.hits import Hit, build_party
from vedette.detect.core.rates import add_to_counter, reaches_limit, register_occurrence
from vedette.detect.core.rule import AttackFamily, KindSpec, RecordInput, Rule, Stage
from vedette.detect.core.selector import ARP_ETHER_TYPE, select_all_services, select_source
from vedette.detect.core.state import (
    EXTERNAL,
    IDLE_TIMEOUT_S,
    IN_PORT_SCAN,
    IN_SWEEP,
    MANY_DEVICES,
    MULTICAST,
    Column,
    EngineState,
)
from vedette.detect.formatting import format_amount
from vedette.detect.incident import Severity, Technique
from vedette.detect.rules.distributed_flood import is_flooded
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import ARP, TCP, UDP

PORT_SCAN, SWEEP = 13, 14

SCAN_DECAY_S = 900.0
MIN_SCAN_PROBES = 10
"""A scan has failed attempts on this many ports or hosts beyond twice the source's learned peak."""
ABSOLUTE_SCAN_PROBES = 50
"""The limit without a baseline."""

_PAIR_ENTRY, _PROBE_ENTRY = 110, 111


@helper_kernel
def _check_counter(state: EngineState, kind: int, counter: StructRow, peak: float) -> bool:
    """Return whether the record is part of a scan, and report that. An allowlisted scan is one from its first probe."""
    client, server = state.site.flow.client, state.site.flow.server
    source_key = client.address_key if client.device_key == EXTERNAL else client.device_key
    server_key = server.address_key if server.device_key == EXTERNAL else server.device_key
    target_key = MANY_DEVICES if kind == SWEEP else server_key
    limit = MIN_SCAN_PROBES + 2 * peak if state.site.is_detecting else ABSOLUTE_SCAN_PROBES
    if not reaches_limit(state, counter, limit):
        return find_entry(state.allowlist, hash_key(kind, source_key, target_key, 0)).key != 0
    hit = create_hit(state, kind, client, server)
    hit.source_key, hit.target_key, hit.detail = source_key, target_key, 0
    hit.observed, hit.usual, hit.conversation_key = counter.total, peak, 0
    report_hit(state, hit)
    return True


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow = state.site, state.site.flow
    client, server = flow.client, flow.server
    if flow.application == ARP:
        is_expected = server.is_known if site.is_detecting else server.was_seen
    else:
        is_expected = conversation.is_known if site.is_detecting else conversation.key != 0
    if not flow.is_failed_attempt or (is_expected and server.device_key != EXTERNAL):
        return  # Failures in known conversations are an outage.
    # A flood's victim resolves and answers the forged sources, but opens no TCP connection to them.
    if not flow.has_syn and is_flooded(state, client):
        return
    ports = get_or_insert(state.counters, hash_key(_PAIR_ENTRY, client.address_key, server.address_key, 0))
    hosts = get_or_insert(state.counters, hash_key(_PAIR_ENTRY, client.address_key, MANY_DEVICES, 0))
    host_weight = 0.2 if is_expected else 1.0  # The client of a failed cloud service tries each of its addresses.
    add_to_counter(hosts, host_weight if site.now - ports.updated_at > IDLE_TIMEOUT_S else 0.0, site.now, SCAN_DECAY_S)
    probe_key = hash_key(_PROBE_ENTRY, client.address_key, server.address_key, flow.protocol << 16 | server.port)
    is_new_port = flow.protocol in (TCP, UDP) and register_occurrence(state, probe_key, IDLE_TIMEOUT_S)
    add_to_counter(ports, 1.0 if is_new_port else 0.0, site.now, SCAN_DECAY_S)

    if site.is_learning:
        device = get_or_insert(state.hosts, client.device_key)
        device.peak_failed_ports = max(device.peak_failed_ports, ports.level)
        device.peak_failed_hosts = max(device.peak_failed_hosts, hosts.level)
        return
    device = find_entry(state.hosts, client.device_key)
    if server.device_key != MULTICAST and _check_counter(state, PORT_SCAN, ports, device.peak_failed_ports):
        flow.attack_group = IN_PORT_SCAN
    elif _check_counter(state, SWEEP, hosts, device.peak_failed_hosts):
        flow.attack_group = IN_SWEEP


def _describe_scan(text: HitText) -> Description:
    hit = text.hit
    usual = f"a learned peak level of {format_amount(hit.usual)}" if hit.usual else 0
    if hit.kind == PORT_SCAN:
        sentence = f"{text.source} has probed {text.format_count('ports')} of {text.target}"
        return Description(sentence, text.build_count_evidence("ports tried", usual))
    source, target = build_party(hit.source).name, build_party(hit.target).name  # An ARP target is MULTICAST.
    sentence = f"{source} has probed {text.format_count('addresses')}, such as {target} on {text.service}"
    return Description(sentence, text.build_count_evidence("addresses tried", usual))


def _measure_ports(hit: Hit, columns: Columns) -> RecordAmounts:
    is_new_flow = np.isin(columns["protocol"], (TCP, UDP)) & (columns["continued"] == 0)
    is_counted = is_sent_by_source(columns, hit) & is_new_flow & (columns["src_packets"] > 0)
    keys = columns["protocol"].astype(np.uint64) << 16 | columns["dst_port"]
    return RecordAmounts(is_counted * 1.0, (is_counted & is_probe(columns)) * 1.0, keys)


def _measure_targets(hit: Hit, columns: Columns) -> RecordAmounts:
    is_unicast = (columns["ether_type"] == ARP_ETHER_TYPE) | (columns["multicast"] == 0)
    is_to_other_host = is_unicast & (columns["src"] != columns["dst"])
    is_counted = is_sent_by_source(columns, hit) & is_to_other_host & (columns["src_packets"] > 0)
    return RecordAmounts(is_counted * 1.0, (is_counted & is_probe(columns)) * 1.0, columns["dst"])


def _build_counter(hit: Hit) -> AttackCounter:
    return AttackCounter(
        partial(_measure_ports if hit.kind == PORT_SCAN else _measure_targets, hit),
        lookback_s=LOOKBACK_TIME_CONSTANTS * SCAN_DECAY_S,
        onset_rate=(MIN_SCAN_PROBES / 2 + hit.usual) / SCAN_DECAY_S,
        end_rate=0.0,
        min_burst_size=MIN_SCAN_PROBES,
        counts_flows=hit.kind == PORT_SCAN,
        counts_distinct=True,
    )


_declare_kind = partial(
    KindSpec, describe=_describe_scan, build_counter=_build_counter, family=AttackFamily.SCAN, is_disruptive=True
)
_PORT_DISCOVERY = Technique("T0846.001", "Remote System Discovery: Port Scan")
_HOST_DISCOVERY = Technique("T0846", "Remote System Discovery")

RULE = Rule(
    kinds=(
        _declare_kind(
            PORT_SCAN, "port-scan", "Port scan", Severity.MEDIUM, _PORT_DISCOVERY, select_packets=select_all_services
        ),
        _declare_kind(SWEEP, "sweep", "Sweep of hosts", Severity.MEDIUM, _HOST_DISCOVERY, select_packets=select_source),
    ),
    evaluate=_evaluate_record,
    stage=Stage.ATTEMPT,
    host_columns=(
        Column("peak_failed_ports", "f4", stored_name="usual_ports"),  # On any one host.
        Column("peak_failed_hosts", "f4", stored_name="usual_hosts"),
    ),
)
