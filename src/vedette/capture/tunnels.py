"""Tunnel headers: IP in IP, 6in4, GRE, ERSPAN, VXLAN, Geneve, GTP-U, TZSP and HP ERM."""

from vedette.capture.link import MPLS, PPP, infer_ip_ether_type
from vedette.capture.packet import ARP, ETHERNET, FIRST_REGISTERED_PORT, IPV4, IPV6, MAX_HEADERS, UDP
from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_be16, read_be32, read_u8

MAX_TUNNELS = 4
"""The maximum depth of decapsulation. A deeper tunnel is metered as a flow between its endpoints."""
NO_TUNNEL = 0

_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_VXLAN_PORTS, _GENEVE_PORT = (4789, 8472), 6081
_GTP_U_PORT, _TZSP_PORT, _HP_ERM_PORT = 2152, 37008, 7932
_HP_ERM_FRAME_OFFSET = 8 + 12
_TZSP_PADDING, _TZSP_END, _GTP_G_PDU = 0, 1, 255
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_INNER_ETHER_TYPES = (IPV4, IPV6, ETHERNET, MPLS, PPP)


@inline_kernel
def _parse_gre(data: Bytes) -> tuple[int, int]:
    flags, ether_type = read_be16(data, 0), read_be16(data, 2)
    checksum, key, sequence, acknowledgement = flags >> 15 & 1, flags >> 13 & 1, flags >> 12 & 1, flags >> 7 & 1
    offset = 4 * (1 + checksum + key + sequence + acknowledgement)
    if ether_type == _ERSPAN:  # Type II has a sequence number and a header of its own. Type I has neither.
        return ETHERNET, offset + 8 * sequence
    if ether_type == _ERSPAN_III:  # The header's last bit indicates a platform-specific subheader.
        return ETHERNET, offset + 12 + 8 * (read_u8(data, offset + 11) & 1)
    return ether_type if ether_type in _INNER_ETHER_TYPES else NO_TUNNEL, offset


@inline_kernel
def _parse_gtp_u(datagram: Bytes) -> tuple[int, int]:
    flags = read_u8(datagram, 8)
    if flags >> 4 != 3 or read_u8(datagram, 9) != _GTP_G_PDU:  # Version 1, and not GTP'.
        return NO_TUNNEL, 0
    offset = 20 if flags & 7 else 16  # Any of the E, S and PN flags adds all three optional fields.
    for _ in range(MAX_HEADERS):
        if not flags & 4 or read_u8(datagram, offset - 1) == 0:  # A header's last byte is the next one's type.
            return infer_ip_ether_type(datagram, offset), offset
        if read_u8(datagram, offset) <= 0:
            break
        offset += 4 * read_u8(datagram, offset)
    return NO_TUNNEL, 0


@inline_kernel
def _parse_tzsp(datagram: Bytes) -> tuple[int, int]:
    if read_be32(datagram, 8) not in (0x01000001, 0x01010001):  # Version 1, received or transmitted, Ethernet.
        return NO_TUNNEL, 0
    offset = 12
    while offset < len(datagram):
        tag = read_u8(datagram, offset)
        if tag == _TZSP_END:
            return ETHERNET, offset + 1
        offset += 1 if tag == _TZSP_PADDING else 2 + read_u8(datagram, offset + 1)
    return NO_TUNNEL, 0


@inline_kernel
def _matches_hp_erm(datagram: Bytes) -> bool:
    """Return whether a plausible Ethernet frame follows an HP ERM header, which has no signature itself."""
    offset = _HP_ERM_FRAME_OFFSET + (18 if read_be16(datagram, _HP_ERM_FRAME_OFFSET + 12) == 0x8100 else 14)
    ether_type, remaining_size = read_be16(datagram, offset - 2), read_be16(datagram, 4) - offset
    if ether_type == IPV4 and read_u8(datagram, offset) == 0x45:
        ip_size = read_be16(datagram, offset + 2)
    elif ether_type == IPV6 and read_u8(datagram, offset) >> 4 == 6:
        ip_size = read_be16(datagram, offset + 4) + 40
    elif ether_type >> 8 == 0x88:  # GOOSE, PROFINET, LLDP and so on. One byte is weak evidence, so check the ports.
        return read_be16(datagram, 2) == _HP_ERM_PORT and read_be16(datagram, 0) >= FIRST_REGISTERED_PORT
    else:
        return ether_type == ARP and read_be32(datagram, offset) == 0x00010800
    return 20 <= ip_size <= remaining_size <= max(ip_size, 46) + 4  # Ethernet padding and the FCS may follow.


@inline_kernel
def parse_tunnel_header(data: Bytes, packet: StructRow) -> tuple[int, int]:
    """Return the EtherType and offset of the packet encapsulated in the IP payload `data`, or `NO_TUNNEL` and 0."""
    if packet.protocol == UDP:
        port = read_be16(data, 2)
        if port in _VXLAN_PORTS and read_u8(data, 8) & 0x08:
            return ETHERNET, 16
        if port == _GENEVE_PORT and read_u8(data, 8) >> 6 == 0 and read_be16(data, 10) in _INNER_ETHER_TYPES:
            return read_be16(data, 10), 16 + 4 * (read_u8(data, 8) & 0x3F)
        if port == _GTP_U_PORT:
            return _parse_gtp_u(data)
        if port == _TZSP_PORT:
            return _parse_tzsp(data)
        if port >= _HP_ERM_PORT and _matches_hp_erm(data):  # The port is configurable.
            return ETHERNET, _HP_ERM_FRAME_OFFSET
    elif packet.protocol == _GRE:
        return _parse_gre(data)
    elif packet.protocol == _IP_IN_IP:
        return IPV4, 0
    elif packet.protocol == _IPV6_IN_IP:
        return IPV6, 0
    return NO_TUNNEL, 0
