"""A conversation whose volume exceeds its learned peak. The measure and the service decide the kind of finding.

Each measure has an exponentially decaying *level* at each time scale, so no result depends on window boundaries.
Training stores each level's peak. A watch allows the peak times a margin, plus a minimum excess.
"""

import math
from functools import partial

import numpy as np

from vedette.detect.core.columns import Columns, hash_address
from vedette.detect.core.conversations import compute_conversation_key
from vedette.detect.core.counters import LOOKBACK_TIME_CONSTANTS, AttackCounter, RecordAmounts, is_sent_by_source
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.flow_context import zero_if_missing
from vedette.detect.core.hits import Hit
from vedette.detect.core.rule import DENIAL_OF_SERVICE, REMOTE_SERVICES, AttackFamily, KindSpec, RecordInput, Rule
from vedette.detect.core.state import (
    BURST_GAP_S,
    BYTES_RECEIVED,
    BYTES_SENT,
    CHANGES,
    CONNECTIONS,
    ERRORS,
    EXTERNAL,
    MEASURE_NAMES,
    MESSAGES,
    PACKETS,
    TIME_SCALES_S,
    VOLUME_SHAPE,
    Column,
    EngineState,
)
from vedette.detect.formatting import format_amount
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.detect.rules.external_host import MAX_FIXED_PEERS
from vedette.kernels.hash_table import find_entry
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols import services
from vedette.support.durations import format_duration

FLOOD, BRUTE_FORCE, WRITE_BURST, LARGE_UPLOAD, DNS_ABUSE = 15, 17, 18, 19, 20
DEAUTHENTICATION, UNUSUAL_VOLUME, ERROR_BURST = 21, 22, 28

MIN_EXCESS = np.array(
    [
        # Connections, packets, messages, changes, errors, bytes sent, bytes received.
        [10, 200, 30, 8, 10, 50e3, 250e3],
        [15, 400, 40, 8, 15, 100e3, 1e6],
        [40, 1500, 100, 20, 40, 300e3, 2e6],
    ],
    np.float32,
)
"""By time scale and measure, the excess up to which nothing is reported."""
VARIABLE_EXCESS_FACTOR = 5.0
"""Multiplies `MIN_EXCESS` for background traffic, and for a conversation with few records or many external peers."""
UNKNOWN_EXCESS_FACTOR = 25.0
"""Multiplies `MIN_EXCESS` for a conversation that is not in the baseline."""
MIN_STABLE_RECORDS = 10
MIN_FLOOD_CONNECTIONS, MIN_FLOOD_PACKETS = 300, 3000
"""At the shortest time scale, an excess of this size is a flood."""
MAX_NORMAL_NAME_BYTES = 80
"""Just longer than the reverse lookup of an IPv6 address, which is the longest common name."""
MAX_QUERY_OVERHEAD_BYTES = 31
"""The bytes of a query beside its name: length prefix, header, type, class and an EDNS record without options."""

_NAME_LENGTH = -1  # The `hit.measure` of a DNS name that is too long.
_ALL_MEASURES = -1  # A mask.
_SCALE_COUNT, _MEASURE_COUNT = VOLUME_SHAPE
_RATE_MARGIN = 1.5
_DOWNLOAD_BYTES_PER_PACKET = 500  # Under that of full segments with one acknowledgement each.
_MAX_HEADER_BYTES = 120  # The longest IP and TCP headers, for a lower bound on a payload that a log does not give.


@helper_kernel
def _update_levels(flow: StructRow, conversation: StructRow, is_learning: bool) -> None:
    elapsed_s, duration_s = flow.now - conversation.levels_updated_at, flow.end - flow.start
    conversation.levels_updated_at = flow.now
    checked_levels = conversation.checked_levels
    for scale, scale_s in enumerate(TIME_SCALES_S):
        decay = np.float32(math.exp(-elapsed_s / scale_s))
        # A log reports a long connection in one record. Its traffic is treated as uniform over its duration.
        is_long = duration_s > BURST_GAP_S
        fraction = np.float32(-math.expm1(-duration_s / scale_s) * scale_s / duration_s if is_long else 1.0)
        for measure in range(_MEASURE_COUNT):
            amount = flow.amounts[measure] * fraction
            level = conversation.levels[scale, measure] * decay + amount
            conversation.levels[scale, measure] = level
            if is_learning:
                conversation.peak_levels[scale, measure] = max(conversation.peak_levels[scale, measure], level)
            else:
                checked_levels[scale, measure] = checked_levels[scale, measure] * decay + amount


@helper_kernel
def _get_min_excess(flow: StructRow, conversation: StructRow, scale: int, measure: int) -> float:
    """Return `MIN_EXCESS` times the conversation's factor, which is 1 for logins and deauthentications.

    A browsing conversation also gets its `download_allowance`, and the packets that it takes to receive those bytes.
    """
    if measure == CONNECTIONS:
        is_attack_specific = flow.role == services.LOGIN
    elif measure == CHANGES:
        is_attack_specific = flow.application == services.WIFI
    else:
        is_attack_specific = measure == ERRORS and flow.application == services.MQTT
    if is_attack_specific:
        return MIN_EXCESS[scale, measure]
    is_known, is_background = conversation.is_known, flow.role == services.BACKGROUND
    if not is_known and not is_background and measure != CONNECTIONS:
        return MIN_EXCESS[scale, measure] * UNKNOWN_EXCESS_FACTOR
    is_stable = conversation.record_count >= MIN_STABLE_RECORDS and conversation.peer_count <= MAX_FIXED_PEERS
    factor = 1.0 if is_known and is_stable and not is_background else VARIABLE_EXCESS_FACTOR
    excess, allowance = MIN_EXCESS[scale, measure] * factor, conversation.download_allowance[scale]
    if measure == PACKETS:
        return excess + min(allowance, conversation.levels[scale, BYTES_RECEIVED]) / _DOWNLOAD_BYTES_PER_PACKET
    return excess + allowance if measure == BYTES_RECEIVED else excess


@helper_kernel
def _classify_excess(flow: StructRow, conversation: StructRow, exceeded: int) -> tuple[int, int]:
    """Return the kind of finding for the mask of `exceeded` measures, and the mask of those that are its evidence."""
    refusals = 1 << ERRORS if flow.application == services.MQTT else 0
    logins = 1 << CONNECTIONS if flow.role == services.LOGIN and flow.is_established else 0
    levels, max_levels = conversation.levels[0], conversation.max_levels[0]
    flooding = 0
    for measure in (CONNECTIONS, PACKETS, MESSAGES):
        min_size = MIN_FLOOD_CONNECTIONS if measure == CONNECTIONS else MIN_FLOOD_PACKETS
        is_transfer = measure == PACKETS and flow.is_established
        if levels[measure] > min_size + 3 * max_levels[measure] and not is_transfer:
            flooding |= 1 << measure
    outbound = 0
    if flow.server.device_key == EXTERNAL:
        outbound = 1 << BYTES_SENT
    elif flow.client.device_key == EXTERNAL:
        outbound = 1 << BYTES_RECEIVED
    for kind, measures in (
        (DEAUTHENTICATION, 1 << CHANGES if flow.application == services.WIFI else 0),
        (BRUTE_FORCE, refusals | logins),
        (FLOOD, _ALL_MEASURES if flooding else 0),
        (DNS_ABUSE, _ALL_MEASURES if flow.service & 0xFFFF == 53 else 0),
        (WRITE_BURST, 1 << CHANGES if flow.role == services.INDUSTRIAL else 0),
        (LARGE_UPLOAD, outbound),
        (ERROR_BURST, 1 << ERRORS),
    ):
        if exceeded & measures:
            return kind, flooding if kind == FLOOD else exceeded & measures
    return UNUSUAL_VOLUME, exceeded


@helper_kernel
def _check_levels(state: EngineState, conversation: StructRow) -> None:
    """Report a record that takes a level over its limit, or that follows such a record within `BURST_GAP_S`."""
    flow, exceeded = state.site.flow, 0
    checked_levels, max_levels = conversation.checked_levels, conversation.max_levels
    for scale in range(_SCALE_COUNT):
        for measure in range(_MEASURE_COUNT):
            if checked_levels[scale, measure] > max_levels[scale, measure] + MIN_EXCESS[scale, measure]:
                limit = max_levels[scale, measure] + _get_min_excess(flow, conversation, scale, measure)
                if checked_levels[scale, measure] > limit:
                    exceeded |= 1 << measure
                    # Reset it under the limit, so that normal traffic after an attack does not exceed it again.
                    step = max(conversation.peak_levels[0, measure], MIN_EXCESS[0, measure] / 2)
                    checked_levels[scale, measure] = limit - step
    is_ongoing = flow.now - conversation.exceeded_at < BURST_GAP_S
    if exceeded:
        conversation.exceeded_at = flow.now
        conversation.exceeded_measures = exceeded | (conversation.exceeded_measures if is_ongoing else 0)
    elif not is_ongoing:
        return
    kind, evidence_measures = _classify_excess(flow, conversation, conversation.exceeded_measures)
    hit, max_ratio = create_hit(state, kind, flow.client, flow.server), 0.0
    hit.is_trailing = exceeded == 0
    for scale in range(_SCALE_COUNT):
        for measure in range(_MEASURE_COUNT):
            level = conversation.levels[scale, measure]
            ratio = level / (max_levels[scale, measure] + _get_min_excess(flow, conversation, scale, measure))
            if scale == 0:
                hit.level = max(hit.level, ratio)
            if evidence_measures >> measure & 1 and ratio > max_ratio:
                max_ratio, hit.scale_index, hit.measure, hit.observed = ratio, scale, measure, level
                hit.usual = conversation.peak_levels[scale, measure] if conversation.is_known else np.nan
    report_hit(state, hit)


@helper_kernel
def _check_query_names(state: EngineState, request_count: float) -> None:
    """Report DNS names far longer than the learned ones. A tunnel encodes its data in them, even at a low rate."""
    flow, learned_bytes = state.site.flow, 0.0
    for service in services.DNS_SERVICES:  # A resolver repeats a query over TCP if the response is truncated.
        conversation = find_entry(state.conversations, compute_conversation_key(flow.client, flow.server, service))
        learned_bytes = max(learned_bytes, conversation.max_name_bytes)
    max_bytes = max(MAX_NORMAL_NAME_BYTES, 1.3 * learned_bytes)
    if flow.max_name_bytes > max_bytes:
        hit = create_hit(state, DNS_ABUSE, flow.client, flow.server)
        hit.measure, hit.observed, hit.usual = _NAME_LENGTH, flow.max_name_bytes, learned_bytes
        # One flow can carry many queries. If the mean name is long, each counts as it would in a flow of its own.
        is_mean_long = flow.amounts[BYTES_SENT] > request_count * (max_bytes + MAX_QUERY_OVERHEAD_BYTES)
        hit.weight, hit.min_interval_s = min(0.2 * max(request_count, 1), 1.0) if is_mean_long else 0.2, 0.0
        report_hit(state, hit)


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow = state.site, state.site.flow
    _update_levels(flow, conversation, site.is_learning)
    if site.is_detecting:
        _check_levels(state, conversation)
        if flow.max_name_bytes > MAX_NORMAL_NAME_BYTES and flow.service in services.DNS_SERVICES:
            _check_query_names(state, zero_if_missing(record.features.app_requests))


def _derive_max_levels(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    """Set `max_levels` to `peak_levels` times a margin that grows with burstiness and with fewer observations."""
    if not len(conversations):
        return
    scales_s = np.array(TIME_SCALES_S)[:, None]
    age_s = conversations["last_seen"].max() - conversations["first_seen"]
    observed_s = np.clip(age_s, TIME_SCALES_S[0], max(learned_s, TIME_SCALES_S[0]))[:, None, None]
    # Extrapolate a level that has not had time to reach its steady state.
    peak_levels = conversations["peak_levels"] / -np.expm1(-observed_s / scales_s)
    mean_levels = conversations["totals"][:, None, :] * scales_s / observed_s
    burstiness = np.log2(np.maximum(peak_levels / np.maximum(mean_levels, 1e-9), 1))
    window_count = np.clip(observed_s / scales_s, 1, np.maximum(conversations["record_count"], 1)[:, None, None])
    conversations["peak_levels"] = peak_levels
    conversations["max_levels"] = peak_levels * (1.5 + burstiness / 2 + 4 / np.sqrt(window_count))
    _share_download_limits(conversations)


def _share_download_limits(conversations: np.ndarray) -> None:
    """Set `download_allowance` so that each client of many external web servers may receive as much as any of them."""
    is_web = services.get_service_roles(conversations["service"]) == services.WEB
    is_browsing = is_web & (conversations["server_key"] == EXTERNAL) & (conversations["peer_count"] > MAX_FIXED_PEERS)
    max_levels = conversations["max_levels"][is_browsing, :, BYTES_RECEIVED]
    conversations["download_allowance"][is_browsing] = max_levels.max(axis=0, initial=0) - max_levels


def _describe_excess(template: str, text: HitText) -> Description:
    """Return a description that begins with `template`, whose fields are `source`, `target` and `service`."""
    hit, extent = text.hit, text.extent
    if hit.measure == _NAME_LENGTH:
        sentence = f"{text.source} asked {text.target} for unusually long DNS names, as a tunnel does"
        return Description(sentence, [Evidence("length of name", hit.observed, round(hit.usual) or None, "bytes")])
    noun = "frames" if hit.kind == DEAUTHENTICATION else MEASURE_NAMES[hit.measure]
    unit, scale_s = "bytes" if hit.measure in (BYTES_SENT, BYTES_RECEIVED) else "", TIME_SCALES_S[hit.scale_index]
    usual: float | str | None = None
    comparison = ""  # `hit.usual` is NaN for an unknown conversation.
    if hit.usual > 0:  # A level with the time constant `scale_s` is an average rate times `scale_s`.
        rate = f"about {format_amount(hit.usual * 60 / scale_s, unit)} a minute"
        usual = f"a peak of {rate}, averaged over {format_duration(scale_s)}"
        comparison = f"; its learned peak is {rate}"
    elif hit.usual == 0:
        usual, comparison = 0, ", against none before"
    source = f"{text.source} and other hosts" if extent.any_source else text.source
    target = f"{text.target} and other hosts" if extent.any_target else text.target
    clause = template.format(source=source, target=target, service=text.service)
    sentence = f"{clause}: {text.format_count(noun)} within {text.format_period()}{comparison}"
    return Description(sentence, text.build_count_evidence(noun, usual, unit))


def _sum_columns(columns: Columns, *names: str) -> np.ndarray:
    return np.sum([np.nan_to_num(columns[name]) for name in names], axis=0, dtype=np.float64)


def _measure_payload(hit: Hit, columns: Columns) -> tuple[np.ndarray, bool]:
    """Return each record's payload bytes in the direction of `hit.measure`, and whether they are exact."""
    is_to_target = columns["dst"] == hash_address(hit.target.ip_hi, hit.target.ip_lo)
    is_forward = is_sent_by_source(columns, hit) | (is_to_target & hit.target.has_ip)
    payload_bytes, ip_bytes, packet_counts = (
        np.where(is_forward == (hit.measure == BYTES_SENT), columns[f"src_{name}"], columns[f"dst_{name}"])
        for name in ("payload", "bytes", "packets")
    )
    lower_bounds = np.nan_to_num(ip_bytes - _MAX_HEADER_BYTES * packet_counts).clip(0)
    has_payload_size = payload_bytes >= 0
    return np.where(has_payload_size, payload_bytes, lower_bounds).astype(np.float64), bool(has_payload_size.all())


def _measure_volume(hit: Hit, columns: Columns) -> RecordAmounts:
    is_exact = True
    if hit.measure == CONNECTIONS:
        amounts = (columns["continued"] == 0).astype(np.float64)
    elif hit.measure == PACKETS:
        amounts = _sum_columns(columns, "src_packets", "dst_packets")
        if hit.protocol in (services.TCP, services.UDP, services.ICMP, services.ICMPV6):
            # Only one fragment of a datagram has its ports, so a filter matches fewer packets than the meter counts.
            fragment_counts = _sum_columns(columns, "fragments")
            amounts, is_exact = np.maximum(amounts - fragment_counts, 1), not fragment_counts.any()
    elif hit.measure == MESSAGES:
        amounts = _sum_columns(columns, "app_messages")
    elif hit.measure == CHANGES:
        amounts = _sum_columns(columns, "app_writes", "app_controls")
    elif hit.measure == ERRORS:
        is_industrial = services.get_service_roles(np.array([hit.service]))[0] == services.INDUSTRIAL
        amounts = _sum_columns(columns, "app_errors", *["app_malformed"] * int(is_industrial))
    else:
        amounts, is_exact = _measure_payload(hit, columns)
    return RecordAmounts(amounts, amounts, None, is_exact)


def _build_counter(hit: Hit) -> AttackCounter | None:
    if hit.measure == _NAME_LENGTH:
        return None
    normal_level = 0.0 if math.isnan(hit.usual) else _RATE_MARGIN * hit.usual
    scale_s, min_excess = TIME_SCALES_S[hit.scale_index], MIN_EXCESS[:, hit.measure].tolist()
    return AttackCounter(
        partial(_measure_volume, hit),
        lookback_s=LOOKBACK_TIME_CONSTANTS * scale_s,
        onset_rate=max(normal_level, min_excess[hit.scale_index] / 2) / scale_s,
        end_rate=max(normal_level / scale_s, min_excess[-1] / 2 / TIME_SCALES_S[-1]),
        min_burst_size=min_excess[0] / 2,
        counts_flows=hit.measure == CONNECTIONS,
    )


_declare_kind = partial(KindSpec, build_counter=_build_counter)

RULE = Rule(
    kinds=(
        _declare_kind(
            FLOOD,
            "flood",
            "Flood",
            Severity.HIGH,
            DENIAL_OF_SERVICE,
            describe=partial(_describe_excess, "{source} flooded {target} on {service}"),
            family=AttackFamily.FLOOD,
            is_disruptive=True,
        ),
        _declare_kind(
            BRUTE_FORCE,
            "brute-force",
            "Repeated logins",
            Severity.HIGH,
            REMOTE_SERVICES,
            describe=partial(_describe_excess, "{source} kept trying to log in to {target} on {service}"),
        ),
        _declare_kind(
            WRITE_BURST,
            "write-burst",
            "Burst of writes",
            Severity.HIGH,
            Technique("T0806", "Brute Force I/O"),
            describe=partial(_describe_excess, "{source} sent a burst of writes or commands to {target} on {service}"),
            family=AttackFamily.WRITE,
        ),
        _declare_kind(
            LARGE_UPLOAD,
            "large-upload",
            "Large upload",
            Severity.MEDIUM,
            Technique("T0882", "Theft of Operational Information"),
            describe=partial(
                _describe_excess, "Far more data than usual left the site between {source} and {target} on {service}"
            ),
        ),
        _declare_kind(
            DNS_ABUSE,
            "dns-abuse",
            "Unusual DNS",
            Severity.MEDIUM,
            Technique("T0869.001", "Standard Application Layer Protocol: DNS"),
            describe=partial(_describe_excess, "{source} used DNS at {target} far more than usual"),
        ),
        _declare_kind(
            DEAUTHENTICATION,
            "deauthentication",
            "Wi-Fi deauthentication",
            Severity.HIGH,
            DENIAL_OF_SERVICE,
            describe=partial(_describe_excess, "Frames in the name of {source} kept throwing {target} off the Wi-Fi"),
        ),
        _declare_kind(
            UNUSUAL_VOLUME,
            "unusual-volume",
            "Unusual volume",
            Severity.MEDIUM,
            describe=partial(_describe_excess, "{source} talked to {target} on {service} far more than usual"),
            is_generic=True,
            is_symptom=True,
        ),
        _declare_kind(
            ERROR_BURST,
            "error-burst",
            "Burst of errors",
            Severity.MEDIUM,
            describe=partial(
                _describe_excess,
                "Requests from {source} to {target} on {service} were refused or malformed far more than usual",
            ),
            is_generic=True,
            is_symptom=True,
        ),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(
        Column("levels", "f4", VOLUME_SHAPE),
        Column("checked_levels", "f4", VOLUME_SHAPE),  # As `levels`, but reset whenever it exceeds its limit.
        Column("max_levels", "f4", VOLUME_SHAPE),  # The limit, without the minimum excess.
        Column("download_allowance", "f4", (_SCALE_COUNT,)),  # Further received bytes, by time scale.
        Column("levels_updated_at", "f8"),
        Column("exceeded_at", "f8"),
        Column("exceeded_measures", "i4"),  # A mask, over the current excess.
    ),
    finalize=_derive_max_levels,
)
