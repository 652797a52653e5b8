"""Tracks which device has which IP and MAC address, and reports new devices and misused addresses."""

import numpy as np

from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import begin_run, create_hit, report_hit
from vedette.detect.core.flow_context import (
    compute_mac_key,
    compute_network_key,
    is_ipv4,
    is_link_local,
    resolve_endpoint,
)
from vedette.detect.core.hits import Hit, build_party
from vedette.detect.core.rates import register_occurrence
from vedette.detect.core.rule import KindSpec, RecordInput, Rule, Stage
from vedette.detect.core.selector import ARP_ETHER_TYPE, ARP_SERVICE, PacketSelector, select_conversation, select_source
from vedette.detect.core.state import (
    ADDRESS_ENTRY,
    BINDING_ENTRY,
    CHANGES,
    CORRELATION_WINDOW_S,
    EXTERNAL,
    IDLE_TIMEOUT_S,
    MAC_ENTRY,
    MIN_MATURE_BASELINE_S,
    MULTICAST,
    PACKETS,
    RETRACTION,
    Column,
    EngineState,
)
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel, to_int64
from vedette.meter.addresses import format_mac
from vedette.protocols.services import ARP, BACKGROUND, DHCP, ICMPV6, INDUSTRIAL, LOGIN, TCP, WIFI

NEW_DEVICE, ARP_SPOOFING, BORROWED_ADDRESS, NEW_ADDRESS = 1, 10, 11, 12

RECENT_DHCP_WINDOW_S = 120.0
"""An address that a MAC address claims within this long of a DHCP message counts as leased."""

_ADDRESS_PROBE_ENTRY = 114
_SOLICITED_NODE_MASK = 0xFFFFFF  # The bits of an IPv6 address that its solicited-node multicast group repeats.

# Below, `host` is the hosts-table row of the endpoint's IP address and `mac_entry` that of its MAC address. `is_claim`
# says that ARP, neighbour discovery or DHCP asserts the binding between the two.


@helper_kernel
def _get_or_insert_host(state: EngineState, key: int, tag: int, endpoint: StructRow) -> StructRow:
    host = get_or_insert(state.hosts, key)
    if host.tag == 0:
        host.tag, host.first_seen = tag, state.site.flow.start
        if tag == ADDRESS_ENTRY:
            host.ip_hi, host.ip_lo, host.device_key = endpoint.ip_hi, endpoint.ip_lo, key
            get_or_insert(state.hosts, compute_network_key(endpoint))
        else:
            host.mac = endpoint.mac
    return host


@helper_kernel
def _compute_probe_key(mac: int, ip_lo: int) -> int:
    return hash_key(_ADDRESS_PROBE_ENTRY, mac, ip_lo & _SOLICITED_NODE_MASK, 0)


@helper_kernel
def _is_on_link_ipv6(state: EngineState, endpoint: StructRow) -> bool:
    """Return whether `endpoint` has an IPv6 address that is its MAC address's own, and not that of a routed host.

    No router forwards within one /64 or to a link-scope group, nor runs duplicate address detection for another host.
    """
    if endpoint.ip_hi == 0:
        return False
    client, server = state.site.flow.client, state.site.flow.server
    if client.ip_hi == server.ip_hi or server.ip_hi >> 48 & 0xFF0F == 0xFF02:
        return True
    return find_entry(state.counters, _compute_probe_key(endpoint.mac, endpoint.ip_lo)).key != 0


@helper_kernel
def _has_moved(state: EngineState, endpoint: StructRow, mac_entry: StructRow, is_claim: bool) -> bool:
    """Return whether an IP address that is new to `mac_entry` is its device's, and not that of a host behind it."""
    if mac_entry.device_key == 0 or mac_entry.is_shared:
        return False
    if is_link_local(endpoint) or _is_on_link_ipv6(state, endpoint):
        return True
    if mac_entry.is_known and (is_claim or mac_entry.uses_dhcp or not is_ipv4(endpoint)):
        return True
    return is_claim and (not is_ipv4(endpoint) or state.site.now - mac_entry.last_dhcp_at < RECENT_DHCP_WINDOW_S)


@helper_kernel
def _reassign_address(
    state: EngineState, endpoint: StructRow, host: StructRow, mac_entry: StructRow, is_claim: bool
) -> None:
    """Bind `host` to `mac_entry`, and to that entry's device if it has one."""
    site, previous_mac = state.site, host.mac
    if previous_mac == 0 and host.is_known:
        mac_entry.is_known = True  # Training saw the IP address without a MAC address.
    elif _has_moved(state, endpoint, mac_entry, is_claim):
        if site.is_detecting and mac_entry.is_known and not host.is_known and endpoint.was_seen:
            hit = create_hit(state, RETRACTION, endpoint, endpoint)
            hit.finding_key = endpoint.address_key
            begin_run(state, hit)
        host.device_key, host.is_known = mac_entry.device_key, mac_entry.is_known
        host.is_self_assigned = mac_entry.is_known and site.now - mac_entry.last_dhcp_at > RECENT_DHCP_WINDOW_S
    elif previous_mac != 0:  # The previous owner keeps the address's key as its device key.
        host.device_key, host.is_known = mac_entry.key, mac_entry.is_known
    host.mac, host.is_claimed = endpoint.mac, False


@helper_kernel
def _is_address_released(state: EngineState, host: StructRow, mac_entry: StructRow) -> bool:
    """Return whether `host` may pass to `mac_entry`: its owner is idle, and it is leased or not in the baseline."""
    owner = find_entry(state.hosts, compute_mac_key(host.mac))
    is_leased = owner.uses_dhcp and mac_entry.uses_dhcp and not mac_entry.is_shared
    is_idle = state.site.now - host.last_sent_at > IDLE_TIMEOUT_S
    return is_idle and (is_leased or not (host.is_known or state.site.is_learning))


@helper_kernel
def report_takeover(
    state: EngineState, endpoint: StructRow, host: StructRow, mac_entry: StructRow, is_claim: bool
) -> None:
    """Report that `mac_entry` uses the address `host`. The hit's source is that device, and its target the owner."""
    flow = state.site.flow
    is_router = mac_entry.is_shared and mac_entry.is_known  # One forged external source makes a new entry shared.
    if not is_claim and (
        is_router or not host.is_known or find_entry(state.hosts, compute_mac_key(host.mac)).is_shared
    ):
        return  # It can be a route change.
    hit = create_hit(state, ARP_SPOOFING if is_claim else BORROWED_ADDRESS, endpoint, endpoint)
    source, device = hit.source, find_entry(state.hosts, mac_entry.device_key)
    source.ip_hi, source.ip_lo, source.owns_mac, source.is_known = device.ip_hi, device.ip_lo, True, mac_entry.is_known
    source.address_key, source.device_key = mac_entry.key, mac_entry.device_key or mac_entry.key
    source.has_ip = device.tag == ADDRESS_ENTRY and device.key != host.key
    hit.target.mac, hit.target.owns_mac = host.mac, True
    hit.source_key, hit.target_key, hit.detail, hit.is_established = mac_entry.key, host.key, 0, True
    hit.weight = 1.0 if is_claim or flow.role in (INDUSTRIAL, LOGIN) or flow.amounts[CHANGES] > 0 else 0.34
    report_hit(state, hit)


@helper_kernel
def _update_binding(
    state: EngineState, endpoint: StructRow, host: StructRow, mac_entry: StructRow, is_claim: bool
) -> None:
    """Confirm, reassign, learn or report the binding between `host` and `mac_entry`."""
    site = state.site
    if host.mac != endpoint.mac:
        binding_key = hash_key(BINDING_ENTRY, host.key, endpoint.mac, 0)
        if host.mac == 0 or _is_address_released(state, host, mac_entry):
            _reassign_address(state, endpoint, host, mac_entry, is_claim)
        elif site.is_learning:
            get_or_insert(state.hosts, binding_key)  # A failover pair, or both sides of a router.
        elif site.is_detecting and not find_entry(state.hosts, binding_key).is_known:
            report_takeover(state, endpoint, host, mac_entry, is_claim)
    elif is_claim and not host.is_claimed and not host.is_known and host.device_key != mac_entry.device_key:
        host.mac = 0  # The address sent traffic before this claim, so its device is decided again.
        _reassign_address(state, endpoint, host, mac_entry, is_claim)
    if host.mac == endpoint.mac:
        host.last_sent_at = site.now
        host.is_claimed |= is_claim
        if mac_entry.device_key == 0 or (is_claim and not mac_entry.is_claimed and not mac_entry.is_known):
            mac_entry.device_key, mac_entry.is_claimed = host.device_key, is_claim


@helper_kernel
def _check_new_device(state: EngineState, endpoint: StructRow, peer: StructRow, mac_entry: StructRow) -> None:
    """Report `endpoint` if its IP or MAC address is not in the baseline. `hit.measure` is 1 if its IP address is."""
    site, flow = state.site, state.site.flow
    is_new_mac = mac_entry.key != 0 and not mac_entry.is_known and site.has_macs
    if flow.application == WIFI or not (is_new_mac or (endpoint.has_ip and not endpoint.is_known)):
        return  # Any phone in range sends 802.11 management frames.
    hit = create_hit(state, NEW_DEVICE, endpoint, peer)
    hit.source_key, hit.target_key, hit.detail = mac_entry.key if is_new_mac else endpoint.device_key, 0, 0
    hit.source.is_known, hit.measure = False, endpoint.has_ip and endpoint.is_known
    if flow.role != BACKGROUND:
        is_sensitive = flow.role in (INDUSTRIAL, LOGIN) or flow.amounts[CHANGES] > 0
        hit.weight = 1.0 if is_new_mac or flow.is_established or is_sensitive else 0.5
    elif mac_entry.is_shared and mac_entry.is_known and not flow.is_address_claim:
        return  # The baseline does not list every host behind a router, so background traffic from one is expected.
    else:
        # A short training misses devices that rarely send. But a device that announces itself has just joined.
        is_announcement = flow.is_address_claim and (not endpoint.has_ip or endpoint.ip_lo == peer.ip_lo)
        is_joining = flow.application == DHCP or is_announcement
        hit.weight = 1.0 if is_new_mac and (is_joining or site.learned_s >= MIN_MATURE_BASELINE_S) else 0.2
        hit.decay_s, hit.suppresses_repeats = IDLE_TIMEOUT_S, True
    report_hit(state, hit)


@helper_kernel
def _track_endpoint(state: EngineState, endpoint: StructRow, peer: StructRow, is_claim: bool) -> None:
    """Enter `endpoint` in the hosts table, set its `device_key`, and report it if it is new."""
    site, flow = state.site, state.site.flow
    if endpoint.device_key == MULTICAST or not (endpoint.has_sent or (site.is_learning and flow.protocol != TCP)):
        return
    mac_entry = find_entry(state.hosts, 0)
    if endpoint.mac != 0 and endpoint.has_sent:
        mac_entry = _get_or_insert_host(state, compute_mac_key(endpoint.mac), MAC_ENTRY, endpoint)
        mac_entry.is_shared |= endpoint.device_key == EXTERNAL and (site.is_learning or not mac_entry.is_known)
    if endpoint.device_key == EXTERNAL:
        return
    host = _get_or_insert_host(state, endpoint.address_key, ADDRESS_ENTRY if endpoint.has_ip else MAC_ENTRY, endpoint)
    host.last_seen = max(host.last_seen, flow.end)
    host.packet_count += flow.amounts[PACKETS]
    if endpoint.has_ip:
        if mac_entry.key != 0:
            _update_binding(state, endpoint, host, mac_entry, is_claim)
        endpoint.device_key, endpoint.is_known = host.device_key, host.is_known
    if not site.is_detecting:
        return
    _check_new_device(state, endpoint, peer, mac_entry)
    # A device may take a free address. Repeated announcements, however, hijack an address that training never saw.
    if host.is_self_assigned and host.mac == endpoint.mac and flow.application == ARP and not flow.is_failed_attempt:
        hit = create_hit(state, NEW_ADDRESS, endpoint, peer)
        hit.target_key, hit.detail, hit.weight, hit.decay_s = 0, endpoint.address_key, 0.34, CORRELATION_WINDOW_S
        report_hit(state, hit)


@helper_kernel
def _track_dhcp_lease(state: EngineState, mac: int, leased_ip_lo: int) -> None:
    """Mark `mac` as a DHCP client, and bind the IPv4 address `leased_ip_lo` to it if the message has one."""
    endpoint = state.runs[state.site.run_count + 2].source  # Scratch: the client need not be an endpoint of the flow.
    endpoint.has_sent = True
    resolve_endpoint(state, endpoint, 0, leased_ip_lo, mac)
    mac_entry = _get_or_insert_host(state, compute_mac_key(mac), MAC_ENTRY, endpoint)
    mac_entry.uses_dhcp, mac_entry.last_dhcp_at = True, state.site.now
    if endpoint.has_ip:
        host = _get_or_insert_host(state, endpoint.address_key, ADDRESS_ENTRY, endpoint)
        if host.mac != mac and find_entry(state.hosts, compute_mac_key(host.mac)).uses_dhcp:
            host.last_sent_at = 0.0  # The DHCP server has reclaimed the address from its previous owner.
        _update_binding(state, endpoint, host, mac_entry, True)


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow, identity = state.site.flow, record.identity
    if flow.application == DHCP and identity.bound_mac != 0:
        _track_dhcp_lease(state, to_int64(identity.bound_mac), to_int64(identity.bound_lo))
    if flow.is_address_claim and flow.protocol == ICMPV6 and not flow.client.has_ip:  # Duplicate address detection.
        register_occurrence(state, _compute_probe_key(flow.client.mac, flow.server.ip_lo), 0.0)
    _track_endpoint(state, flow.client, flow.server, flow.is_address_claim)
    _track_endpoint(state, flow.server, flow.client, False)


def _mark_routers(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    """Set `is_shared` for each MAC address with several devices. One host may have both an IPv4 and an IPv6 address."""
    for is_in_family in (hosts["ip_hi"] == 0, hosts["ip_hi"] != 0):
        has_mac = is_in_family & (hosts["tag"] == ADDRESS_ENTRY) & (hosts["mac"] != 0)
        device_macs = hosts["mac"][has_mac][np.unique(hosts["device_key"][has_mac], return_index=True)[1]]
        macs, device_counts = np.unique(device_macs, return_counts=True)
        hosts["is_shared"] |= (hosts["tag"] == MAC_ENTRY) & np.isin(hosts["mac"], macs[device_counts > 1])


def _describe_new_device(text: HitText) -> Description:
    device = build_party(text.hit.source)
    if text.hit.measure and device.mac:
        sentence = f"{device.name} is in use by the network card {device.mac}, which has never been seen here"
    else:
        mac = f" ({device.mac})" if device.address and device.mac else ""
        sentence = f"{device.name}{mac} is a device that has never been seen here"
    evidence = [
        Evidence("device", device.mac or device.name, "not in the baseline"),
        Evidence("first seen using", text.service),
    ]
    return Description(sentence, evidence, has_target=False, identifies_sender=True)


def _describe_takeover(text: HitText) -> Description:
    sender, owner = build_party(text.hit.source), build_party(text.hit.target)
    subject = f"{sender.address} ({sender.mac})" if sender.address else sender.name
    verb = "claimed" if text.hit.kind == ARP_SPOOFING else "sent packets from"
    sentence = f"{subject} {verb} the address {owner.address}, which belongs to {owner.mac}"
    evidence = [Evidence(f"MAC address of {owner.address}", sender.mac or "", owner.mac)]
    return Description(sentence, evidence, is_about_flow=False)


def _describe_new_address(text: HitText) -> Description:
    mac, address = format_mac(text.hit.source.mac), build_party(text.hit.source).name
    sentence = f"The known device {mac} keeps announcing {address}, an address that it never had"
    return Description(sentence, [Evidence("address", address, "not in the baseline")], has_target=False)


def _select_new_device(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    if not any_source and hit.source.mac and (hit.source.owns_mac or hit.measure):
        return PacketSelector(macs=(hit.source.mac,))
    return select_source(hit, any_source, any_target)


def _select_takeover(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    is_arp = hit.service == ARP_SERVICE
    return PacketSelector(
        addresses=() if any_target else ((hit.target.ip_hi, hit.target.ip_lo),),
        macs=() if any_source else (hit.source.mac,),
        protocol=ICMPV6 if hit.kind == ARP_SPOOFING and not is_arp else None,
        ether_type=ARP_ETHER_TYPE if is_arp else None,
        includes_arp=is_arp,
    )


_ADVERSARY_IN_THE_MIDDLE = Technique("T0830", "Adversary-in-the-Middle")

RULE = Rule(
    kinds=(
        KindSpec(
            NEW_DEVICE,
            "new-device",
            "New device",
            Severity.MEDIUM,
            Technique("T0864", "Transient Cyber Asset"),
            describe=_describe_new_device,
            select_packets=_select_new_device,
            is_generic=True,
        ),
        KindSpec(
            ARP_SPOOFING,
            "arp-spoofing",
            "Changed ARP binding",
            Severity.HIGH,
            _ADVERSARY_IN_THE_MIDDLE,
            describe=_describe_takeover,
            select_packets=_select_takeover,
            is_disruptive=True,
        ),
        KindSpec(
            BORROWED_ADDRESS,
            "borrowed-address",
            "Another device's address in use",
            Severity.MEDIUM,
            _ADVERSARY_IN_THE_MIDDLE,
            describe=_describe_takeover,
            select_packets=_select_takeover,
            is_generic=True,
        ),
        KindSpec(
            NEW_ADDRESS,
            "new-address",
            "New address claimed",
            Severity.MEDIUM,
            _ADVERSARY_IN_THE_MIDDLE,
            describe=_describe_new_address,
            select_packets=lambda hit, any_source, any_target: select_conversation(hit, any_source, True),
            is_generic=True,
        ),
    ),
    evaluate=_evaluate_record,
    stage=Stage.DEVICE,
    host_columns=(
        Column("uses_dhcp", "?", stored_name="leases"),
        Column("last_dhcp_at", "f8"),
        Column("last_sent_at", "f8"),  # When the bound MAC address last sent from this IP address.
        Column("is_self_assigned", "?"),  # A known device took this IP address during the watch, without DHCP.
    ),
    finalize=_mark_routers,
)
