"""The decode pipeline: runs the parser of every layer on each frame, and outputs `PACKET` rows."""

from collections import Counter

import numpy as np

from vedette.capture.duplicates import DEDUP_ENTRY, detect_duplicate
from vedette.capture.link import get_capture_point, parse_link_header, strip_tags
from vedette.capture.network import parse_ipv4, parse_ipv6
from vedette.capture.packet import (
    CACHE_NAMES,
    DUPLICATE,
    IPV4,
    IPV6,
    LATER_FRAGMENT,
    PACKET,
    SKIP_REASONS,
    UDP,
    WIFI_CONTROL,
    WIFI_DATA,
    WIFI_MANAGEMENT,
    FrameBatch,
)
from vedette.capture.probe import PROBE_COUNTS, probe_packet
from vedette.capture.transport import FRAGMENT_ENTRY, parse_transport_header, track_fragment
from vedette.capture.tunnels import MAX_TUNNELS, NO_TUNNEL, parse_tunnel_header
from vedette.kernels.primitives import Bytes, StructRow, entry_kernel, inline_kernel, read_be16, to_int64
from vedette.protocols.domains import load_suffix_tables
from vedette.protocols.framing import STREAM_BUFFER_BYTES, TCP_STREAM, read_messages
from vedette.protocols.recognition import SERVICE_ENDPOINT
from vedette.protocols.registry import PROTOCOL_BY_UDP_PORT

CACHE_ENTRIES = 1 << 12
"""The size of each decoder cache. They are direct-mapped: a new key overwrites the entry that its hash selects."""


@inline_kernel
def _find_innermost_payload(
    frame_bytes: Bytes, frame: StructRow, packet: StructRow, max_tunnels: int
) -> tuple[int, int]:
    """Parse the link and IP headers, through up to `max_tunnels` tunnels.

    Return the start and end in `frame_bytes` of the innermost IP payload or, without IP, of the link-layer payload.
    """
    packet.time_ns, packet.vlan = frame.time_ns, frame.vlan
    packet.wire_size = frame.captured_size + frame.missing_size
    ether_type, offset = parse_link_header(frame_bytes, frame.link_type, packet)
    start, end = 0, to_int64(packet.wire_size)
    while not packet.skip_reason:
        ether_type, offset = strip_tags(frame_bytes[start:end], ether_type, offset, packet)
        if packet.skip_reason:
            break
        start += offset
        packet.ether_type = ether_type
        packet.payload_size = packet.wire_size = end - start
        if ether_type != IPV4 and ether_type != IPV6:
            packet.src_hi = packet.src_lo = packet.dst_hi = packet.dst_lo = 0
            packet.protocol = packet.fragment_kind = packet.ip_id = 0
            break
        packet.is_ip = True
        header_size = (
            parse_ipv4(frame_bytes[start:end], packet)
            if ether_type == IPV4
            else parse_ipv6(frame_bytes[start:end], packet)
        )
        start, end = start + header_size, start + packet.wire_size
        if packet.skip_reason or packet.fragment_kind == LATER_FRAGMENT or packet.tunnel_depth == max_tunnels:
            break
        ether_type, offset = parse_tunnel_header(frame_bytes[start:end], packet)
        if ether_type == NO_TUNNEL:
            break
        if packet.protocol == UDP and PROTOCOL_BY_UDP_PORT[read_be16(frame_bytes, start + 2)]:
            break  # A payload that resembles a tunnel must not hide a message to a decoded protocol's port.
        packet.tunnel_depth += 1
        packet.src_mac = packet.dst_mac = 0  # They belong to the tunnel's endpoints.
    return start, end


@entry_kernel
def _decode_frames(
    block: Bytes,
    frames: np.ndarray,
    packets: np.ndarray,
    zero_packet: np.ndarray,
    fragment_cache: np.ndarray,
    dedup_cache: np.ndarray,
    endpoints: np.ndarray,
    reversed_pairs: np.ndarray,
    streams: np.ndarray,
    stream_buffers: np.ndarray,
    suffix_nodes: np.ndarray,
    skip_counts: np.ndarray,
    eviction_counts: np.ndarray,
    probe_counts: np.ndarray,
) -> tuple[int, int]:
    """Decode `frames` into `packets`. Return the number of packets written, and the number of frames with IP."""
    packet_count = ip_packet_count = 0
    for frame in frames:
        frame_bytes = block[frame.offset : frame.offset + frame.captured_size]
        packet, max_tunnels = packets[packet_count], MAX_TUNNELS
        while True:
            packets[packet_count] = zero_packet[0]
            start, end = _find_innermost_payload(frame_bytes, frame, packet, max_tunnels)
            if not (packet.skip_reason and packet.tunnel_depth):
                break
            max_tunnels = packet.tunnel_depth - 1  # An invalid inner packet must not hide the outer one.
        data = frame_bytes[start:end]
        ip_packet_count += packet.is_ip
        packet.copy_count = 1
        if not packet.skip_reason and packet.ether_type not in (WIFI_MANAGEMENT, WIFI_CONTROL, WIFI_DATA):
            detect_duplicate(data, packet, get_capture_point(frame_bytes, frame.link_type, packet.vlan), dedup_cache)
        if packet.skip_reason:
            skip_counts[packet.skip_reason] += 1
            continue
        skip_counts[DUPLICATE] -= packet.copy_count - 1
        if packet.fragment_kind != LATER_FRAGMENT:
            payload = data[parse_transport_header(data, packet) :]
            read_messages(payload, packet, endpoints, reversed_pairs, streams, stream_buffers, suffix_nodes)
            if not packet.application:
                probe_packet(frame_bytes, frame.missing_size, payload, packet, probe_counts)
        if packet.fragment_kind:
            track_fragment(packet, fragment_cache)
        if packet.evicted_caches:
            for cache_index in range(len(eviction_counts)):
                eviction_counts[cache_index] += packet.evicted_caches >> cache_index & 1
        packet_count += 1
    return packet_count, ip_packet_count


class PacketDecoder:
    """Decodes and counts the frames of one source, in order. The result does not depend on the batch boundaries."""

    def __init__(self) -> None:
        self.packet_count = 0
        self.ip_packet_count = 0
        self._skip_counts = np.zeros(len(SKIP_REASONS), np.int64)
        self._eviction_counts = np.zeros(len(CACHE_NAMES), np.int64)
        self._probe_counts = np.zeros(1, PROBE_COUNTS)
        self._packets = np.empty(0, PACKET)
        self._state = (
            np.zeros(1, PACKET),
            np.zeros(CACHE_ENTRIES, FRAGMENT_ENTRY),
            np.zeros(CACHE_ENTRIES, DEDUP_ENTRY),
            np.zeros(CACHE_ENTRIES, SERVICE_ENDPOINT),
            np.zeros(CACHE_ENTRIES, np.int64),
            np.zeros(CACHE_ENTRIES, TCP_STREAM),
            np.zeros((CACHE_ENTRIES, STREAM_BUFFER_BYTES), np.uint8),
            load_suffix_tables().nodes,
        )

    @property
    def skip_counts(self) -> Counter[str]:
        """The number of skipped frames for each reason that has occurred."""
        return +Counter(dict(zip(SKIP_REASONS, self._skip_counts.tolist(), strict=True)))

    @property
    def eviction_counts(self) -> dict[str, int]:
        """For each cache, the number of entries that were overwritten while still needed."""
        return dict(zip(CACHE_NAMES, self._eviction_counts.tolist(), strict=True))

    @property
    def probe_counts(self) -> dict[str, int]:
        """The fields of `PROBE_COUNTS`, by name."""
        return dict(zip(PROBE_COUNTS.names or (), self._probe_counts[0].item(), strict=True))

    def decode_frames(self, frames: FrameBatch) -> np.ndarray:
        """Return one `PACKET` for each of `frames` that is not skipped. The next call overwrites the array."""
        if len(self._packets) < len(frames.rows):
            self._packets = np.empty(len(frames.rows), PACKET)
        packet_count, ip_packet_count = _decode_frames(
            frames.data,
            frames.rows,
            self._packets,
            *self._state,
            self._skip_counts,
            self._eviction_counts,
            self._probe_counts,
        )
        self.packet_count += len(frames.rows)
        self.ip_packet_count += ip_packet_count
        return self._packets[:packet_count]
