"""TCP, UDP, SCTP and ICMP headers. A header that the snap length truncated gives the fields that remain."""

import numpy as np

from vedette.capture.network import hash_address_pair
from vedette.capture.packet import (
    ACK,
    CLIENT,
    FIRST_FRAGMENT,
    FRAGMENT_CACHE,
    ICMP,
    ICMPV6,
    RST,
    SCTP,
    SERVER,
    SYN,
    TCP,
    UDP,
    create_struct_dtype,
)
from vedette.kernels.primitives import Bytes, StructRow, hash_pair, inline_kernel, read_be16, read_be32, read_u8

FRAGMENT_ENTRY = create_struct_dtype(
    key="i8", src_port="u2", dst_port="u2", protocol="u1", sender_role="u1", is_pending="?"
)
"""The transport fields of a datagram's first fragment. `is_pending` until a later fragment has used them."""

_ICMP_REPLIES, _ICMPV6_REPLIES = (0, 14, 16, 18), (129,)


@inline_kernel
def _parse_tcp(data: Bytes, packet: StructRow) -> int:
    if len(data) < 14:
        packet.tcp_flags = ACK  # The flags are truncated, and no flags would look like a null scan.
        return 20
    packet.seq, packet.tcp_flags, packet.window = read_be32(data, 4), read_u8(data, 13), max(read_be16(data, 14), 0)
    if packet.tcp_flags & (ACK | RST) == 0:
        packet.sender_role = CLIENT  # A SYN, or a probe such as a FIN scan.
    elif packet.tcp_flags & (SYN | RST) == SYN:
        packet.sender_role = SERVER
    return max(read_u8(data, 12) >> 4, 5) * 4


@inline_kernel
def _parse_icmp(data: Bytes, packet: StructRow) -> None:
    """Store the type as the client's port and the code as the server's, so that a reply joins its request's flow."""
    icmp_type, code = read_u8(data, 0), read_u8(data, 1)
    if icmp_type in _ICMP_REPLIES if packet.protocol == ICMP else icmp_type in _ICMPV6_REPLIES:
        packet.src_port, packet.dst_port, packet.sender_role = code, icmp_type - 1 if icmp_type else 8, SERVER
    else:
        packet.src_port, packet.dst_port, packet.sender_role = icmp_type, code, CLIENT


@inline_kernel
def parse_transport_header(data: Bytes, packet: StructRow) -> int:
    """Set `packet`'s ports, flags and payload size from the IP payload `data`, and return the header's size."""
    header_size = 0
    if packet.protocol in (TCP, UDP, SCTP):
        if len(data) >= 4:
            packet.src_port, packet.dst_port = read_be16(data, 0), read_be16(data, 2)
        header_size = _parse_tcp(data, packet) if packet.protocol == TCP else 8 if packet.protocol == UDP else 12
    elif packet.protocol in (ICMP, ICMPV6) and len(data) >= 2:
        _parse_icmp(data, packet)
        header_size = 8
    packet.payload_size = max(packet.payload_size - header_size, 0)
    return header_size


@inline_kernel
def track_fragment(packet: StructRow, fragment_cache: np.ndarray) -> None:
    """Cache the ports of a first fragment, or copy them to a later one. Without a cached entry, the ports stay 0."""
    key = hash_pair(hash_address_pair(packet), packet.ip_id)
    entry = fragment_cache[key & len(fragment_cache) - 1]
    if packet.fragment_kind == FIRST_FRAGMENT:
        if entry.is_pending and entry.key != key:
            packet.evicted_caches |= FRAGMENT_CACHE
        entry.is_pending = True
        entry.key, entry.protocol, entry.sender_role = key, packet.protocol, packet.sender_role
        entry.src_port, entry.dst_port = packet.src_port, packet.dst_port
    elif entry.key == key:
        entry.is_pending = False
        packet.protocol, packet.sender_role = entry.protocol, entry.sender_role
        packet.src_port, packet.dst_port = entry.src_port, entry.dst_port
