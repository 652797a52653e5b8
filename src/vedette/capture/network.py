"""IPv4 and IPv6 headers, and hashes of addresses."""

from vedette.capture.packet import (
    BAD_IP_HEADER,
    FIRST_FRAGMENT,
    IPV4_PREFIX,
    LATER_FRAGMENT,
    MAX_HEADERS,
    TOO_MANY_HEADERS,
    TRUNCATED_IP_HEADER,
    UNFRAGMENTED,
)
from vedette.kernels.primitives import (
    Bytes,
    StructRow,
    hash_pair,
    inline_kernel,
    read_be16,
    read_be32,
    read_be64,
    read_u8,
)

_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION = 0, 43, 44, 51, 60


@inline_kernel
def _set_fragment(packet: StructRow, offset: int, has_more_fragments: int) -> None:
    packet.fragment_offset = offset
    packet.fragment_kind = LATER_FRAGMENT if offset else FIRST_FRAGMENT if has_more_fragments else UNFRAGMENTED


@inline_kernel
def parse_ipv4(data: Bytes, packet: StructRow) -> int:
    """Fill `packet` from the IPv4 header in `data`, and return the header's size. `wire_size` becomes the IP length."""
    header_size, total_size = (read_u8(data, 0) & 0x0F) * 4, read_be16(data, 2)
    if total_size == 0:  # With segmentation offload, the network interface fills in the length.
        total_size = packet.wire_size
    if len(data) < 20:
        packet.skip_reason = TRUNCATED_IP_HEADER
    elif read_u8(data, 0) >> 4 != 4 or not 20 <= header_size <= total_size:
        packet.skip_reason = BAD_IP_HEADER
    packet.wire_size, packet.payload_size = total_size, total_size - header_size
    packet.ip_id = read_be16(data, 4)
    _set_fragment(packet, read_be16(data, 6) & 0x1FFF, read_be16(data, 6) & 0x2000)
    packet.protocol = read_u8(data, 9) & 0xFF
    packet.src_hi, packet.src_lo = 0, IPV4_PREFIX | read_be32(data, 12)
    packet.dst_hi, packet.dst_lo = 0, IPV4_PREFIX | read_be32(data, 16)
    return header_size


@inline_kernel
def parse_ipv6(data: Bytes, packet: StructRow) -> int:
    """Like `parse_ipv4`, for an IPv6 header and its extension headers."""
    total_size, protocol, offset = read_be16(data, 4) + 40, read_u8(data, 6), 40
    # Segmentation offload or a jumbogram. In a shorter frame, the rest is Ethernet padding.
    if total_size == 40 and packet.wire_size > 64:
        total_size = packet.wire_size
    packet.ip_id, packet.fragment_offset, packet.fragment_kind = 0, 0, UNFRAGMENTED
    packet.src_hi, packet.src_lo = read_be64(data, 8), read_be64(data, 16)
    packet.dst_hi, packet.dst_lo = read_be64(data, 24), read_be64(data, 32)
    header_count = 0
    while protocol in (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION) and offset + 8 <= len(data):
        if packet.fragment_kind == LATER_FRAGMENT or header_count > MAX_HEADERS:
            break
        if protocol == _FRAGMENT:
            _set_fragment(packet, read_be16(data, offset + 2) >> 3, read_be16(data, offset + 2) & 1)
            packet.ip_id = read_be32(data, offset + 4) & 0x7FFFFFFF
            size = 8
        else:
            size = (
                (read_u8(data, offset + 1) + 2) * 4
                if protocol == _AUTHENTICATION
                else (read_u8(data, offset + 1) + 1) * 8
            )
        protocol, offset, header_count = read_u8(data, offset), offset + size, header_count + 1
    if len(data) < 40:
        packet.skip_reason = TRUNCATED_IP_HEADER
    elif read_u8(data, 0) >> 4 != 6 or offset > total_size:
        packet.skip_reason = BAD_IP_HEADER
    elif header_count > MAX_HEADERS:
        packet.skip_reason = TOO_MANY_HEADERS
    packet.wire_size, packet.payload_size, packet.protocol = total_size, total_size - offset, protocol & 0xFF
    return offset


@inline_kernel
def hash_address_pair(packet: StructRow) -> int:
    """Return an unseeded hash of `packet`'s source and destination IP addresses."""
    return hash_pair(hash_pair(packet.src_hi, packet.src_lo), hash_pair(packet.dst_hi, packet.dst_lo))


@inline_kernel
def hash_address32(hi: int, lo: int) -> int:
    """Return an unseeded, nonzero 32-bit hash of the IP address `hi`, `lo`."""
    return hash_pair(hash_pair(hi, lo), 0) & 0xFFFFFFFF | 1


@inline_kernel
def is_multicast(hi: int, lo: int, mac: int) -> bool:
    """Return whether a destination is multicast or broadcast. Only `mac` identifies a subnet broadcast."""
    if hi == 0 and lo >> 32 == 0xFFFF and (lo >> 28 & 0xF == 0xE or lo & 0xFFFFFFFF == 0xFFFFFFFF):
        return True
    return hi >> 56 & 0xFF == 0xFF or mac >> 40 & 1 == 1
