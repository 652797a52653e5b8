"""Counting of the packets that no parser understood, including those that contain an IP packet at an unknown offset."""

import numpy as np

from vedette.capture.packet import (
    ARP,
    ICMP,
    ICMPV6,
    IPV4,
    IPV6,
    LLC,
    TCP,
    UDP,
    WIFI_CONTROL,
    WIFI_DATA,
    WIFI_MANAGEMENT,
    create_struct_dtype,
)
from vedette.kernels.primitives import Bytes, StructRow, helper_kernel, inline_kernel, read_be16, read_u8

UNSAMPLED_PACKETS, SAMPLING_INTERVAL = 4096, 251
"""After `UNSAMPLED_PACKETS` candidates, one in `SAMPLING_INTERVAL` is probed. A prime avoids aliasing."""
MAX_HEADER_BYTES, MAX_TRAILER_BYTES = 128, 32
"""The limits of what an encapsulation may add before and after the IP packet."""

PROBE_COUNTS = create_struct_dtype(
    candidate_count="i8",
    undecoded_count="i8",  # Frames without IP that contain an IP packet or have an implausible EtherType.
    encapsulated_count="i8",  # IP packets that contain another one.
    # From the latest packet of each kind, as an example for messages.
    ether_type="i8",
    protocol="i8",
    port="i8",
)

_MACSEC = 0x88E5
# Nearly all EtherTypes are from 0x8000 to 0x9FFF. The numbers here are Wake-on-LAN, AVTP, SRP and DEC MOP.
_OTHER_LINK_PROTOCOLS = (ARP, LLC, WIFI_MANAGEMENT, WIFI_CONTROL, WIFI_DATA, 0x0842, 0x22F0, 0x22EA, 0x6002)


@helper_kernel
def _contains_ip_packet(data: Bytes, wire_size: int) -> bool:
    """Return whether an IP header in `data` has a length that ends near `wire_size` and, for IPv4, a valid checksum."""
    for offset in range(min(len(data) - 19, MAX_HEADER_BYTES)):
        first_byte = read_u8(data, offset)
        if first_byte == 0x45 and 0 <= wire_size - offset - read_be16(data, offset + 2) <= MAX_TRAILER_BYTES:
            checksum = 0
            for word_offset in range(offset, offset + 20, 2):
                checksum += read_be16(data, word_offset)
            if checksum % 0xFFFF == 0:
                return True
        elif (
            first_byte >> 4 == 6
            and wire_size - offset - 40 == read_be16(data, offset + 4)
            and read_u8(data, offset + 6) in (TCP, UDP, ICMPV6)
        ):
            return True
    return False


@inline_kernel
def probe_packet(frame: Bytes, missing_size: int, payload: Bytes, packet: StructRow, probe_counts: np.ndarray) -> None:
    """Count `packet`, which has no decoded message, in `probe_counts[0]` if it is undecoded or encapsulated."""
    if packet.protocol in (TCP, ICMP, ICMPV6):  # An ICMP error quotes an IP packet.
        return
    counts = probe_counts[0]
    counts.candidate_count += 1
    is_sampled = counts.candidate_count > UNSAMPLED_PACKETS
    if is_sampled and counts.candidate_count % SAMPLING_INTERVAL:
        return
    weight, ether_type = SAMPLING_INTERVAL if is_sampled else 1, packet.ether_type
    if ether_type in (IPV4, IPV6):
        if _contains_ip_packet(payload, packet.payload_size):
            counts.encapsulated_count += weight
            counts.protocol, counts.port = packet.protocol, packet.dst_port
    elif (
        ether_type == _MACSEC
        or not (0x8000 <= ether_type <= 0x9FFF or ether_type in _OTHER_LINK_PROTOCOLS)
        or (not packet.tunnel_depth and _contains_ip_packet(frame, len(frame) + missing_size))
    ):
        counts.undecoded_count += weight
        counts.ether_type = ether_type
