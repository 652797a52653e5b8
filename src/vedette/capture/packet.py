"""The data types of decoding: captured frames, decoded packets, protocol constants and reasons to skip a frame."""

from typing import NamedTuple

import numpy as np

NS_PER_SECOND = 1_000_000_000
"""Frame and packet times are Unix times in nanoseconds."""


def create_struct_dtype(**fields: str) -> np.dtype:
    """Return an aligned structured dtype with `fields`, which kernels access as attributes."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


FRAME = create_struct_dtype(
    time_ns="i8",
    offset="i4",  # The frame's position in `FrameBatch.data`.
    captured_size="i4",
    missing_size="i4",  # Bytes that the snap length cut off.
    link_type="u2",
    vlan="u2",  # The ID from a VLAN tag that the network interface removed from the frame.
)


class FrameBatch(NamedTuple):
    """A block of bytes, `data`, and `rows` with one `FRAME` for each frame in it."""

    data: np.ndarray
    rows: np.ndarray
    idle_until_ns: int = 0
    """In an empty batch from a live source, the time up to which no frame has arrived. Otherwise 0."""


MAX_FRAME_BYTES = 1 << 20
"""The largest accepted frame. tcpdump's limit is a quarter of this."""


class CorruptCaptureError(Exception):
    """The rest of a capture cannot be read. The message gives the reason."""


class TruncatedCaptureError(CorruptCaptureError):
    """A capture ends inside a record, as when its writer was killed or is still running."""


def create_idle_batch(idle_until_ns: int) -> FrameBatch:
    return FrameBatch(np.empty(0, np.uint8), np.empty(0, FRAME), idle_until_ns)


PACKET = create_struct_dtype(
    time_ns="i8",
    # An IP address is two 64-bit halves, with IPv4 mapped into IPv6. In a tunnel, these are the innermost ones.
    src_hi="i8",
    src_lo="i8",
    dst_hi="i8",
    dst_lo="i8",
    src_mac="i8",
    dst_mac="i8",
    ip_id="i4",  # The IP identification.
    fragment_offset="i4",  # In units of 8 bytes.
    wire_size="i4",  # Bytes on the wire, after the link headers.
    payload_size="i4",  # Bytes on the wire, after all headers parsed so far.
    seq="u4",
    ether_type="u2",
    vlan="u2",
    src_port="u2",
    dst_port="u2",
    window="u2",
    protocol="u1",
    tcp_flags="u1",
    fragment_kind="u1",
    sender_role="u1",  # `CLIENT` or `SERVER` if the packet itself shows it, else `UNKNOWN_ROLE`.
    copy_count="u1",  # The number of packets that the meter counts for this one. See `duplicates`.
    skip_reason="u1",  # An index into `SKIP_REASONS`.
    is_ip="?",
    tunnel_depth="u1",
    evicted_caches="u1",  # Bit i is set if this packet evicted an entry from `CACHE_NAMES[i]`.
    # Totals over the application messages in the packet.
    application="u1",  # The protocol number in `protocols.registry`.
    is_to_server="?",
    is_malformed="?",
    operation_mask="i8",
    unit_bitmap="i8",  # One of 64 bits for each unit addressed.
    target_bitmap="i8",  # One of 64 bits for each hashed register, object, topic or name.
    bound_mac="i8",  # With `bound_lo`, the address binding in an ARP or DHCP message.
    bound_lo="i8",
    domain_hash="u4",
    answer_hashes="8u4",  # `hash_address32` of each address in a DNS response for `domain_hash`.
    message_count="u2",
    request_count="u2",
    read_count="u2",
    write_count="u2",
    control_count="u2",
    error_count="u2",
    unit="u2",
    name_length="u2",
    # A decoder's output for the current message.
    message_operations="i8",
    message_target="i8",
    message_unit="i4",
)

UNKNOWN_ROLE, CLIENT, SERVER = range(3)
UNFRAGMENTED, FIRST_FRAGMENT, LATER_FRAGMENT = range(3)
FIN, SYN, RST, PSH, ACK = 0x01, 0x02, 0x04, 0x08, 0x10
ICMP, IGMP, TCP, UDP, ICMPV6, SCTP = 1, 2, 6, 17, 58, 132
FIRST_REGISTERED_PORT, FIRST_EPHEMERAL_PORT = 1024, 32768

IPV4, ARP, IPV6, ETHERNET = 0x0800, 0x0806, 0x86DD, 0x6558
IPV4_PREFIX = 0xFFFF << 32
# Real EtherTypes start at 0x0600. These pseudo-types are for frames that have none.
LLC, WIFI_MANAGEMENT, WIFI_CONTROL, WIFI_DATA = 0x0004, 0x0100, 0x0101, 0x0102

SKIP_REASONS = (
    "",
    "unsupported_link_type",
    "truncated_link_header",
    "corrupt_wifi_frame",
    "truncated_ip_header",
    "bad_ip_header",
    "too_many_headers",
    "duplicate",
)
(
    NOT_SKIPPED,
    UNSUPPORTED_LINK_TYPE,
    TRUNCATED_LINK_HEADER,
    CORRUPT_WIFI_FRAME,
    TRUNCATED_IP_HEADER,
    BAD_IP_HEADER,
    TOO_MANY_HEADERS,
    DUPLICATE,
) = range(len(SKIP_REASONS))

MAX_HEADERS = 16
"""The maximum number of consecutive VLAN tags and MPLS labels, or of IPv6 extension headers."""

CACHE_NAMES = ("duplicates", "fragments", "service_endpoints", "reversed_pairs", "tcp_streams")
"""The decoder's direct-mapped caches. The following constants are their bits in `evicted_caches`."""
DEDUP_CACHE, FRAGMENT_CACHE, ENDPOINT_CACHE, PAIR_CACHE, STREAM_CACHE = (1 << bit for bit in range(len(CACHE_NAMES)))
