"""Derives `state.site.flow` from a flow record: its service, its outcome and the device at each endpoint."""

from vedette.capture.packet import FIRST_EPHEMERAL_PORT, FIRST_REGISTERED_PORT
from vedette.detect.core.state import (
    ADDRESS_ENTRY,
    BYTES_RECEIVED,
    BYTES_SENT,
    CHANGES,
    CONNECTIONS,
    ERRORS,
    EXTERNAL,
    MAC_ENTRY,
    MESSAGES,
    MULTICAST,
    NETWORK_ENTRY,
    PACKETS,
    UNGROUPED,
    EngineState,
)
from vedette.kernels.hash_table import find_entry, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols import services
from vedette.protocols.registry import PROTOCOL_BY_TCP_PORT, PROTOCOL_BY_UDP_PORT
from vedette.protocols.services import BACKGROUND, INDUSTRIAL, NOT_IP, ORDINARY, SERVICE_ROLES, TCP, UDP

_PRIVATE_NETWORKS = ((0x0A000000, 8), (0xAC100000, 12), (0xC0A80000, 16), (0xA9FE0000, 16), (0x7F000000, 8))
_MULTICAST_MAC_BIT = 1 << 40
_TYPICAL_HEADER_BYTES = 52


@helper_kernel
def is_ipv4(endpoint: StructRow) -> bool:
    return endpoint.ip_hi == 0 and endpoint.ip_lo >> 32 == 0xFFFF


@helper_kernel
def is_link_local(endpoint: StructRow) -> bool:
    return endpoint.ip_lo >> 16 & 0xFFFF == 0xA9FE if is_ipv4(endpoint) else endpoint.ip_hi >> 54 & 0x3FF == 0x3FA


@helper_kernel
def compute_network_key(endpoint: StructRow) -> int:
    """Return the key of the /24 or /64 network that contains the endpoint's address."""
    return hash_key(NETWORK_ENTRY, endpoint.ip_hi, endpoint.ip_lo >> 8 if is_ipv4(endpoint) else 0, 0)


@helper_kernel
def compute_mac_key(mac: int) -> int:
    return hash_key(MAC_ENTRY, mac, 0, 0)


@helper_kernel
def _is_internal(state: EngineState, endpoint: StructRow) -> bool:
    if endpoint.was_seen or not endpoint.has_ip or is_link_local(endpoint):
        return True
    if is_ipv4(endpoint):
        for network, prefix_length in _PRIVATE_NETWORKS:
            if (endpoint.ip_lo & 0xFFFFFFFF ^ network) >> 32 - prefix_length == 0:
                return True
    elif endpoint.ip_hi >> 57 & 0x7F == 0x7E or endpoint.ip_hi == 0:
        return True
    return find_entry(state.hosts, compute_network_key(endpoint)).key != 0


@helper_kernel
def resolve_endpoint(state: EngineState, endpoint: StructRow, ip_hi: int, ip_lo: int, mac: int) -> None:
    """Set the addresses and keys of `endpoint`. Without an IP address, as during boot, its MAC address is its key."""
    endpoint.ip_hi, endpoint.ip_lo, endpoint.mac, endpoint.owns_mac = ip_hi, ip_lo, mac, False
    endpoint.has_ip = endpoint.ip_hi != 0 or endpoint.ip_lo & 0xFFFFFFFF != 0
    if endpoint.has_ip:
        endpoint.address_key = hash_key(ADDRESS_ENTRY, endpoint.ip_hi, endpoint.ip_lo, 0)
    else:
        endpoint.address_key = compute_mac_key(endpoint.mac)
    host = find_entry(state.hosts, endpoint.address_key)
    endpoint.is_known, endpoint.was_seen = host.is_known, host.key != 0
    endpoint.device_key = host.device_key if endpoint.has_ip and host.device_key != 0 else endpoint.address_key
    is_multicast_ip = endpoint.ip_lo >> 28 & 0xF >= 0xE if is_ipv4(endpoint) else endpoint.ip_hi >> 56 == -1
    is_multicast_mac = endpoint.mac == 0 or endpoint.mac & _MULTICAST_MAC_BIT != 0
    if (is_multicast_mac and not endpoint.has_ip) or (is_multicast_ip and not endpoint.has_sent):
        endpoint.device_key = MULTICAST


@helper_kernel
def _mark_external_endpoints(state: EngineState, flow: StructRow) -> None:
    """Set `device_key` to EXTERNAL for each endpoint outside the site.

    Private addresses are internal, and so are networks in which ARP or an industrial protocol has shown a device.
    """
    client, server = flow.client, flow.server
    is_client_internal = flow.is_address_claim or _is_internal(state, client)
    is_server_internal = server.device_key == MULTICAST or _is_internal(state, server)
    if flow.role == INDUSTRIAL and flow.is_answered and state.site.is_learning:
        is_client_internal = is_server_internal = True
    elif not is_client_internal and server.device_key == MULTICAST:
        is_client_internal = True
    elif not is_client_internal and not is_server_internal:
        # The site has public addresses. Assume an outbound flow, unless it arrived through a known router.
        is_client_internal = client.has_sent and not find_entry(state.hosts, compute_mac_key(client.mac)).is_shared
        is_server_internal = not is_client_internal or compute_network_key(client) == compute_network_key(server)
    if not is_client_internal:
        client.device_key = EXTERNAL
    if not is_server_internal:
        server.device_key = EXTERNAL


@helper_kernel
def _encode_service(protocol: int, port: int, application: int) -> int:
    """Return the service number of a TCP or UDP `port`. All ephemeral ports of a protocol share one."""
    is_unassigned = application == 0 and SERVICE_ROLES[int(protocol == UDP), port] == ORDINARY
    return protocol << 16 | (services.ANY_HIGH_PORT if port >= FIRST_EPHEMERAL_PORT and is_unassigned else port)


@helper_kernel
def _set_service(flow: StructRow, identity: StructRow) -> None:
    protocol, application = int(identity.protocol), flow.application
    if protocol in (TCP, UDP):
        roles = SERVICE_ROLES[int(protocol == UDP)]
        by_port = PROTOCOL_BY_UDP_PORT if protocol == UDP else PROTOCOL_BY_TCP_PORT
        has_standard_port = application == by_port[identity.dst_port] or application == by_port[identity.src_port]
        flow.has_nonstandard_port = application != 0 and not has_standard_port
        # On a non-standard port, a record without messages has no application, and must get the same service.
        flow.service = _encode_service(protocol, identity.dst_port, 0 if flow.has_nonstandard_port else application)
        flow.reverse_service = _encode_service(protocol, identity.src_port, 0)
        # The response to a multicast query comes from the service's port, in a separate flow.
        is_response = (
            protocol == UDP and roles[identity.src_port] == BACKGROUND and identity.dst_port >= FIRST_REGISTERED_PORT
        )
        flow.role = roles[identity.dst_port] or (BACKGROUND if is_response else ORDINARY)
        if services.IS_INDUSTRIAL[application]:
            flow.role = INDUSTRIAL
    elif identity.ether_type in (0x0800, 0x86DD):
        flow.service = flow.reverse_service = protocol << 16
        flow.role = BACKGROUND if protocol in (services.ICMP, services.IGMP, services.ICMPV6) else ORDINARY
    else:
        flow.service = flow.reverse_service = NOT_IP << 16 | identity.ether_type
        flow.role = SERVICE_ROLES[2, identity.ether_type]


@helper_kernel
def zero_if_missing(feature: float) -> float:
    """Return `feature`, or 0 if it is negative or NaN. A record from a log has NaN where the log has no value."""
    return feature if feature > 0 else 0.0


@helper_kernel
def _estimate_payload_bytes(payload_bytes: float, ip_bytes: float, packet_count: float) -> float:
    """Return `payload_bytes` or an estimate. With headers, a download's acknowledgements would count as an upload."""
    return payload_bytes if payload_bytes >= 0 else zero_if_missing(ip_bytes - _TYPICAL_HEADER_BYTES * packet_count)


@helper_kernel
def _set_amounts(flow: StructRow, features: StructRow) -> None:
    amounts = flow.amounts
    amounts[CONNECTIONS] = not features.continued > 0
    amounts[PACKETS] = zero_if_missing(features.src_packets) + zero_if_missing(features.dst_packets)
    amounts[MESSAGES], amounts[ERRORS] = zero_if_missing(features.app_messages), zero_if_missing(features.app_errors)
    amounts[CHANGES] = zero_if_missing(features.app_writes) + zero_if_missing(features.app_controls)
    amounts[BYTES_SENT] = _estimate_payload_bytes(features.src_payload, features.src_bytes, features.src_packets)
    amounts[BYTES_RECEIVED] = _estimate_payload_bytes(features.dst_payload, features.dst_bytes, features.dst_packets)
    if flow.role == INDUSTRIAL:  # Fuzzing and exploits appear as malformed messages.
        amounts[ERRORS] += zero_if_missing(features.app_malformed)
    flow.max_name_bytes, flow.is_decoded = zero_if_missing(features.app_name_length), features.app_messages >= 0
    flow.has_request = features.app_requests > 0 if features.app_messages > 0 else features.src_payload > 0


@helper_kernel
def _set_outcome(flow: StructRow, identity: StructRow, features: StructRow) -> None:
    """Set the flags that say how far the flow got. Comparisons are written so that NaN gives the right result."""
    is_tcp, is_new = flow.protocol == TCP, not features.continued > 0
    is_empty = features.failed > 0 or (features.src_payload == 0 and features.dst_payload == 0)
    flow.is_answered, flow.has_handshake = features.answered > 0, features.handshake > 0
    flow.has_syn = is_tcp and (features.src_syn > 0 or (is_new and not features.src_syn >= 0))
    flow.is_established = is_tcp and flow.is_answered and not (features.failed > 0 or (is_new and is_empty))
    if is_tcp:
        is_probe = is_empty
    elif flow.protocol in (services.ICMP, services.ICMPV6):
        is_probe = identity.service in (services.ICMP_ECHO_REQUEST, services.ICMPV6_ECHO_REQUEST)
    elif flow.application == services.ARP:
        is_probe = identity.src_operations & services.ARP_REQUEST != 0 and identity.src_lo != identity.dst_lo
    else:
        is_probe = flow.protocol != 0 and not flow.is_answered and not features.multicast > 0
    is_command = flow.role == INDUSTRIAL and flow.amounts[CHANGES] > 0  # It takes effect without a response.
    flow.is_failed_attempt = is_probe and is_new and flow.client.has_sent and not is_command


@helper_kernel
def load_flow_context(state: EngineState, identity: StructRow, features: StructRow) -> None:
    """Set `state.site.flow` from one record, except for `now`, `time` and `record_index`."""
    flow = state.site.flow
    client, server = flow.client, flow.server
    flow.start, flow.end, flow.age_s = identity.start, identity.end, identity.end - identity.opened
    flow.protocol, flow.application, flow.domain_hash = identity.protocol, identity.application, identity.domain
    flow.conversation_key, flow.attack_group = 0, UNGROUPED
    flow.is_flagged = flow.is_reversed = flow.has_nonstandard_port = False
    client.port, client.operations = identity.src_port, identity.src_operations
    server.port, server.operations = identity.dst_port, identity.dst_operations
    client.has_sent, server.has_sent = features.src_packets != 0, features.dst_packets > 0
    _set_service(flow, identity)
    _set_amounts(flow, features)
    _set_outcome(flow, identity, features)

    is_arp = flow.application == services.ARP
    is_neighbour_discovery = identity.service in (services.NEIGHBOUR_SOLICITATION, services.NEIGHBOUR_ADVERTISEMENT)
    flow.is_address_claim = is_arp or (flow.protocol == services.ICMPV6 and is_neighbour_discovery)
    client_mac = identity.bound_mac if is_arp and identity.bound_mac else identity.src_mac
    resolve_endpoint(state, client, identity.src_hi, identity.src_lo, client_mac)
    resolve_endpoint(state, server, identity.dst_hi, identity.dst_lo, identity.dst_mac)
    # Without MAC addresses, a last octet of 255 is the only sign of a subnet broadcast.
    is_broadcast = flow.protocol == UDP and not flow.is_answered and server.ip_lo & 0xFF == 0xFF and not server.was_seen
    if is_arp or features.multicast > 0 or (is_broadcast and server.mac == 0):
        server.device_key = MULTICAST
    if server.device_key == MULTICAST and not is_arp:
        flow.is_failed_attempt = False
        if flow.protocol != 0 or flow.role != INDUSTRIAL:
            flow.role = BACKGROUND
    _mark_external_endpoints(state, flow)
