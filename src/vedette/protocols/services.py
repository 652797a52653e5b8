"""The table of known services, and the names, roles, port ranks and operation masks that derive from it.

A service ID is `family << 16 | port`. The family is the IP protocol number, or `NOT_IP`, for which the port is the
EtherType. Baselines store these IDs.
"""

import numpy as np

from vedette.capture.packet import FIRST_EPHEMERAL_PORT, FIRST_REGISTERED_PORT, ICMP, ICMPV6, IGMP, TCP, UDP
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.protocols.spec import (
    BACKGROUND,
    CONTROL,
    ERROR,
    INDUSTRIAL,
    LOGIN,
    ORDINARY,
    OTHER,
    READ,
    WEB,
    WRITE,
    OperationKind,
    ProtocolSpec,
    ServiceSpec,
)

SERVICES = (
    ServiceSpec("llmnr", BACKGROUND, tcp_ports=(5355,)),
    ServiceSpec("ntp", BACKGROUND, udp_ports=(123,)),
    ServiceSpec("netbios-ns", BACKGROUND, udp_ports=(137,)),
    ServiceSpec("netbios-dgm", BACKGROUND, udp_ports=(138,)),
    ServiceSpec("ptp", BACKGROUND, udp_ports=(319, 320)),
    ServiceSpec("dhcpv6", BACKGROUND, udp_ports=(546, 547)),
    ServiceSpec("ssdp", BACKGROUND, udp_ports=(1900,)),
    ServiceSpec("ws-discovery", BACKGROUND, udp_ports=(3702,), identifies_server=False),
    ServiceSpec("nat-pmp", BACKGROUND, udp_ports=(5351,), identifies_server=False),
    ServiceSpec("modbus-tls", INDUSTRIAL, tcp_ports=(802,)),
    ServiceSpec("c37.118", INDUSTRIAL, tcp_ports=(4712,), udp_ports=(4713,)),
    ServiceSpec("opc-ua", INDUSTRIAL, tcp_ports=(4840,)),
    ServiceSpec("fins", INDUSTRIAL, tcp_ports=(9600,), udp_ports=(9600,)),
    ServiceSpec("profinet-cm", INDUSTRIAL, udp_ports=(34964,)),
    ServiceSpec("profinet", INDUSTRIAL, ether_types=(0x8892,)),
    ServiceSpec("ethercat", INDUSTRIAL, ether_types=(0x88A4,)),
    ServiceSpec("goose", INDUSTRIAL, ether_types=(0x88B8,)),
    ServiceSpec("sampled-values", INDUSTRIAL, ether_types=(0x88BA,)),
    ServiceSpec("ftp", LOGIN, tcp_ports=(21,)),
    ServiceSpec("ssh", LOGIN, tcp_ports=(22,)),
    ServiceSpec("telnet", LOGIN, tcp_ports=(23, 2323), identifies_server=False),
    ServiceSpec("rdp", LOGIN, tcp_ports=(3389,)),
    ServiceSpec("vnc", LOGIN, tcp_ports=(5900,), identifies_server=False),
    ServiceSpec("winrm", LOGIN, tcp_ports=(5985,), identifies_server=False),
    ServiceSpec("http", WEB, tcp_ports=(80,)),
    ServiceSpec("https", WEB, tcp_ports=(443,)),
    ServiceSpec("quic", WEB, udp_ports=(443,)),
    ServiceSpec("netbios-ssn", tcp_ports=(139,)),
    ServiceSpec("snmp", udp_ports=(161,)),
    ServiceSpec("smb", tcp_ports=(445,)),
    ServiceSpec("mqtt-tls", tcp_ports=(8883,)),
    # Shown by number: alternative HTTP and HTTPS ports; STUN, SIP, CoAP over DTLS and PROFINET RT.
    ServiceSpec("", tcp_ports=(8080, 8443), udp_ports=(3478, 5060, 5684, 34962, 34963)),
    *PROTOCOLS,
)
"""Every known service. The decoded protocols come last, so a new one overrides an entry above for the same port."""

NOT_IP = 256
DNS_SERVICES = (UDP << 16 | 53, TCP << 16 | 53)
ANY_HIGH_PORT = 0xFFFF
"""The port in the service ID of every unknown service on an ephemeral port, whose number identifies nothing."""

ICMP_ECHO_REQUEST, ICMPV6_ECHO_REQUEST, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 8, 128, 135, 136
ARP, COAP, DHCP, DNS, MQTT, WIFI = (PROTOCOL_NUMBERS[name] for name in ("arp", "coap", "dhcp", "dns", "mqtt", "wifi"))
ARP_REQUEST = PROTOCOLS[ARP].encode_operation_names(["request"])

EPHEMERAL, REGISTERED, WELL_KNOWN, DECODED = range(4)
"""Port ranks, in increasing likelihood that the port is the server's."""

_PORT_FAMILIES = (TCP, UDP, NOT_IP)
_FAMILY_NAMES = {ICMP: "icmp", IGMP: "igmp", TCP: "tcp", UDP: "udp", ICMPV6: "icmpv6"}
_SERVICE_BY_ID = {
    family << 16 | port: service
    for service in SERVICES
    for family, ports in zip(_PORT_FAMILIES, (service.tcp_ports, service.udp_ports, service.ether_types), strict=True)
    for port in ports
}


def _build_role_table() -> np.ndarray:
    roles = np.full((len(_PORT_FAMILIES), 1 << 16), ORDINARY, np.uint8)
    roles[_PORT_FAMILIES.index(NOT_IP)] = BACKGROUND  # Most EtherTypes are link management.
    for service_id, service in _SERVICE_BY_ID.items():
        roles[_PORT_FAMILIES.index(service_id >> 16), service_id & 0xFFFF] = service.role
    return roles


def _build_rank_table() -> np.ndarray:
    ranks = np.full(1 << 16, EPHEMERAL, np.uint8)
    ranks[1:FIRST_REGISTERED_PORT], ranks[FIRST_REGISTERED_PORT:FIRST_EPHEMERAL_PORT] = WELL_KNOWN, REGISTERED
    for service in SERVICES:
        if service.identifies_server:
            ports = [*service.tcp_ports, *service.udp_ports]
            ranks[ports] = DECODED if isinstance(service, ProtocolSpec) else WELL_KNOWN
    return ranks


def _build_masks(*kinds: OperationKind) -> np.ndarray:
    return np.array([protocol.get_operation_mask(*kinds) for protocol in PROTOCOLS], np.int64)


SERVICE_ROLES = _build_role_table()
"""The role of each port, in rows for TCP, UDP and EtherTypes."""

PORT_RANK = _build_rank_table()
"""The rank of each port, for TCP and UDP alike."""

# The following arrays are indexed by protocol number.
IS_INDUSTRIAL = np.array([protocol.is_industrial for protocol in PROTOCOLS])
READ_MASKS, WRITE_MASKS, CONTROL_MASKS, ERROR_MASKS = map(_build_masks, (READ, WRITE, CONTROL, ERROR))
READ_OR_OTHER_MASKS = _build_masks(READ, OTHER)
REQUEST_MASKS = _build_masks(READ, WRITE, CONTROL, OTHER)
_OUTSTATION_MASKS = np.array([protocol.encode_operation_names(protocol.outstation_requests) for protocol in PROTOCOLS])
MASTER_REQUEST_MASKS = (_build_masks(READ, WRITE, CONTROL) & ~_OUTSTATION_MASKS) * IS_INDUSTRIAL
"""The operations of an industrial protocol that identify their sender as a master."""


def get_service_name(service: int, application: int = 0) -> str:
    """Return a name such as `modbus`, `ssh`, `tcp/8080`, `icmp` or `ether/0x88cc` for the service ID `service`.

    On a port without a name, the protocol number `application` gives the name, unless it is 0.
    """
    family, port = divmod(service, 1 << 16)
    spec = _SERVICE_BY_ID.get(service, PROTOCOLS[0])
    if name := spec.port_names.get(port, spec.name) or PROTOCOLS[application].name:
        return name
    if family == NOT_IP:
        return f"ether/{port:#06x}"
    if family not in (TCP, UDP):
        return _FAMILY_NAMES.get(family, f"ip/{family}")
    return f"{_FAMILY_NAMES[family]}/{'high ports' if port == ANY_HIGH_PORT else port}"


def get_service_roles(services: np.ndarray) -> np.ndarray:
    """Return the role of each service ID in `services`."""
    families, ports = np.divmod(services, 1 << 16)
    conditions = [*(families == family for family in _PORT_FAMILIES), np.isin(families, (ICMP, IGMP, ICMPV6))]
    return np.select(conditions, [*SERVICE_ROLES[:, ports].astype(int), BACKGROUND], ORDINARY)
