"""Brute force, floods and ARP takeovers while there is no baseline. The kinds are those of `volume` and `devices`.

The limits are fixed, so they suit any network. `scan` and `distributed_flood` have their own fixed limits.
"""

import math

from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.flow_context import compute_mac_key
from vedette.detect.core.rates import add_to_counter
from vedette.detect.core.state import CONNECTIONS, ERRORS, PACKETS, TIME_SCALES_S, EngineState
from vedette.detect.rules.devices import report_takeover
from vedette.detect.rules.volume import BRUTE_FORCE, FLOOD, MIN_EXCESS
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import helper_kernel
from vedette.protocols.services import ARP, ICMP, ICMPV6, LOGIN, MQTT, TCP

# Limits on a conversation's level at the shortest time scale, which is about its count in 30 seconds.
MAX_LOGINS = 10
"""Connections to a login service, or refusals by an MQTT broker."""
MAX_FAILED_ATTEMPTS = 1000
MAX_CONTROL_PACKETS = 3000
"""ICMP packets, or TCP packets outside an established connection. UDP is exempt: process data and video are as fast."""


@helper_kernel
def _check_limit(state: EngineState, kind: int, measure: int, limit: float) -> None:
    """Add the record's amount of `measure` to its conversation's level, and report `kind` if that exceeds `limit`."""
    flow = state.site.flow
    if flow.amounts[measure] <= 0:
        return
    # A log reports a long flow in one record, of which only the last part is recent.
    fraction = TIME_SCALES_S[0] / max(flow.end - flow.start, TIME_SCALES_S[0])
    counter = get_or_insert(state.counters, hash_key(kind, flow.conversation_key, flow.server.address_key, measure))
    add_to_counter(counter, flow.amounts[measure] * fraction, flow.now, TIME_SCALES_S[0])
    if counter.level > limit:
        hit = create_hit(state, kind, flow.client, flow.server)
        hit.measure, hit.observed, hit.usual = measure, counter.level, math.nan
        hit.level = counter.level / MIN_EXCESS[0, measure]
        report_hit(state, hit)


@helper_kernel
def _check_address_claim(state: EngineState) -> None:
    """Report an ARP claim to an address that another MAC address has claimed, and has not released."""
    client = state.site.flow.client
    host = find_entry(state.hosts, client.address_key)
    if client.has_ip and client.has_sent and client.mac != 0 and host.is_claimed and host.mac != client.mac:
        report_takeover(state, client, host, find_entry(state.hosts, compute_mac_key(client.mac)), True)


@helper_kernel
def check_absolute_limits(state: EngineState) -> None:
    """Evaluate the current record. This replaces the conversation stage in a watch without a baseline."""
    flow = state.site.flow
    if flow.application == ARP:
        _check_address_claim(state)
    elif flow.is_established:
        if flow.role == LOGIN:
            _check_limit(state, BRUTE_FORCE, CONNECTIONS, MAX_LOGINS)
        elif flow.application == MQTT:
            _check_limit(state, BRUTE_FORCE, ERRORS, MAX_LOGINS)
    else:
        if flow.is_failed_attempt:
            _check_limit(state, FLOOD, CONNECTIONS, MAX_FAILED_ATTEMPTS)
        # A sensor that sees one direction finds no connection established, so TCP counts only without payload.
        if flow.protocol in (ICMP, ICMPV6) or (flow.protocol == TCP and flow.has_syn and not flow.has_request):
            _check_limit(state, FLOOD, PACKETS, MAX_CONTROL_PACKETS)
