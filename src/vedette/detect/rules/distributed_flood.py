"""Many unknown sources, possibly forged, that send to one target or to the whole site.

The flood is one finding of any size. Its records skip the later stages, so they fill neither hosts nor conversations.
"""

from functools import partial

import numpy as np

from vedette.detect.core.columns import Columns, hash_address
from vedette.detect.core.counters import LOOKBACK_TIME_CONSTANTS, AttackCounter, RecordAmounts, is_probe
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.hits import Hit
from vedette.detect.core.rates import add_to_counter, reaches_limit, register_occurrence
from vedette.detect.core.rule import DENIAL_OF_SERVICE, AttackFamily, KindSpec, RecordInput, Rule, Stage
from vedette.detect.core.selector import ARP_ETHER_TYPE, ARP_SERVICE, PacketSelector, select_endpoints
from vedette.detect.core.state import (
    CHANGES,
    IN_SITE_FLOOD,
    IN_TARGET_FLOOD,
    MANY_DEVICES,
    MULTICAST,
    Column,
    EngineState,
)
from vedette.detect.formatting import format_amount
from vedette.detect.incident import Evidence, Severity
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols import services

SPOOFED_FLOOD = 16

FLOOD_DECAY_S = 60.0
MIN_FLOOD_SOURCES, MIN_SITE_FLOOD_SOURCES = 25, 200
"""A flood has this many unknown sources beyond three times the learned peak: at one target, or over the site."""
ABSOLUTE_LIMIT_FACTOR = 20
"""Multiplies both limits without a baseline, when every device of the site starts as an unknown source."""

_SOURCE_ENTRY, _TARGET_ENTRY = 108, 109
_ORDINARY_CLASS, _CLAIM_CLASS, _READ_CLASS, _WRITE_CLASS, _CONTROL_CLASS, _CLASS_COUNT = range(6)


@helper_kernel
def is_flooded(state: EngineState, endpoint: StructRow) -> bool:
    """Return whether `endpoint` is currently the target of a distributed flood."""
    for flood_class in range(_CLASS_COUNT):
        counter = find_entry(state.counters, hash_key(_TARGET_ENTRY, endpoint.address_key, flood_class, 0))
        if counter.service != 0 and state.site.now - counter.updated_at < FLOOD_DECAY_S:
            return True
    return False


@helper_kernel
def _classify_record(flow: StructRow, sender: StructRow) -> int:
    """Return the record's flood class. Sources are counted per class, so a flood absorbs only records of its own."""
    if sender.operations & services.CONTROL_MASKS[flow.application]:
        return _CONTROL_CLASS
    if flow.amounts[CHANGES] > 0:
        return _WRITE_CLASS
    if flow.role == services.INDUSTRIAL and sender.operations & services.READ_OR_OTHER_MASKS[flow.application]:
        return _READ_CLASS
    return _CLAIM_CLASS if flow.is_address_claim else _ORDINARY_CLASS


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow = state.site, state.site.flow
    # In a reflection attack, only the server has sent packets.
    sender, receiver = (flow.client, flow.server) if flow.client.has_sent else (flow.server, flow.client)
    is_address_reply = flow.is_address_claim and not flow.is_failed_attempt and sender.ip_lo != receiver.ip_lo
    if sender.is_known or flow.is_established or is_address_reply:
        return
    source_key = hash_key(_SOURCE_ENTRY, sender.address_key, 0, 0)
    is_new_source = register_occurrence(state, source_key, FLOOD_DECAY_S) and not sender.was_seen
    attack_group, flood_class = IN_TARGET_FLOOD, _classify_record(flow, sender)
    target_key = MULTICAST if receiver.device_key == MULTICAST else receiver.address_key
    counter = get_or_insert(state.counters, hash_key(_TARGET_ENTRY, target_key, flood_class, 0))
    add_to_counter(counter, 1.0 if is_new_source else 0.0, site.now, FLOOD_DECAY_S)
    peak = find_entry(state.hosts, receiver.device_key).peak_unknown_sources
    if site.is_learning and counter.level > max(peak, 2):
        get_or_insert(state.hosts, receiver.device_key).peak_unknown_sources = counter.level
    factor = 1 if site.is_detecting else ABSOLUTE_LIMIT_FACTOR
    if not reaches_limit(state, counter, factor * MIN_FLOOD_SOURCES + 3 * peak):
        counter.service = 0
        attack_group, peak = IN_SITE_FLOOD, site.peak_unknown_sources
        counter = get_or_insert(state.counters, hash_key(_TARGET_ENTRY, MANY_DEVICES, flood_class, 0))
        add_to_counter(counter, 1.0 if is_new_source else 0.0, site.now, FLOOD_DECAY_S)
        if site.is_learning:
            site.peak_unknown_sources = max(peak, counter.level)
        if not is_new_source or not reaches_limit(state, counter, factor * MIN_SITE_FLOOD_SOURCES + 3 * peak):
            return
    elif not is_new_source and flow.service != counter.service:
        return  # A source that returns for another service is not forged.
    if is_new_source:
        counter.service = flow.service
    flow.attack_group = attack_group
    hit = create_hit(state, SPOOFED_FLOOD, sender, receiver)
    hit.source_key, hit.detail, hit.conversation_key = MANY_DEVICES, 0, 0
    hit.target_key = receiver.device_key if attack_group == IN_TARGET_FLOOD else MANY_DEVICES
    hit.observed, hit.usual = counter.total, peak
    report_hit(state, hit)


def _describe_flood(text: HitText) -> Description:
    hit = text.hit
    target = "many addresses" if hit.target_key == MANY_DEVICES else text.target
    count = f"{text.format_count('sources')} in all within {text.format_period()}"
    usual = f"a learned peak level of {format_amount(hit.usual)} unknown ones" if hit.usual else "no unknown ones"
    example = Evidence("one of them", f"{text.source} on {text.service}")
    sentence = f"Unknown sources, which may be forged, flooded {target}: {count}"
    return Description(sentence, [*text.build_count_evidence("sources", usual), example])


def _select_packets(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    if hit.service == ARP_SERVICE:
        return PacketSelector(ether_type=ARP_ETHER_TYPE)
    return PacketSelector() if hit.target_key in (MANY_DEVICES, MULTICAST) else select_endpoints([hit.target])


def _measure_sources(hit: Hit, columns: Columns) -> RecordAmounts:
    """Count the addresses that sent to the target. Without one target, a record shows only one of its two senders."""
    has_target = hit.target_key not in (MANY_DEVICES, MULTICAST) and hit.application != services.ARP
    if has_target:
        is_from_server = columns["src"] == hash_address(hit.target.ip_hi, hit.target.ip_lo)
    else:
        is_from_server = columns["src_packets"] == 0
    is_counted = np.where(is_from_server, columns["dst_packets"], columns["src_packets"]) > 0
    keys = np.where(is_from_server, columns["dst"], columns["src"])
    keys = np.where(keys == 0, columns["src_mac"], keys)
    # A flood's records have no conversation, except those before the rule's limit was reached, which are probes.
    is_suspect = is_counted & ((columns["conversation_key"] == 0) | is_probe(columns))
    return RecordAmounts(is_counted * 1.0, is_suspect * 1.0, keys, has_target)


def _build_counter(hit: Hit) -> AttackCounter:
    return AttackCounter(
        partial(_measure_sources, hit),
        lookback_s=LOOKBACK_TIME_CONSTANTS * FLOOD_DECAY_S,
        onset_rate=(MIN_FLOOD_SOURCES / 2 + hit.usual) / FLOOD_DECAY_S,
        end_rate=0.0,
        min_burst_size=MIN_FLOOD_SOURCES,
        counts_distinct=True,
    )


RULE = Rule(
    kinds=(
        KindSpec(
            SPOOFED_FLOOD,
            "spoofed-flood",
            "Flood from many sources",
            Severity.HIGH,
            DENIAL_OF_SERVICE,
            describe=_describe_flood,
            select_packets=_select_packets,
            build_counter=_build_counter,
            family=AttackFamily.FLOOD,
            is_disruptive=True,
        ),
    ),
    evaluate=_evaluate_record,
    stage=Stage.INGRESS,
    host_columns=(Column("peak_unknown_sources", "f4", stored_name="usual_sources"),),
)
