"""Detection of the duplicate that a mirror port sends when it sees a packet both enter and leave a switch.

A duplicate follows its original immediately. It has the same addresses, IP identification and payload, but routing may
have changed its MAC addresses, VLAN and TTL. A retransmission arrives later. A third identical packet indicates a
flood; it is counted twice, for itself and for the skipped second one, so a flood loses no packet.

`tcpdump -i any` captures a packet on each interface that it crosses. Those copies have another capture point than the
original, so any number of them are duplicates.
"""

import numpy as np

from vedette.capture.network import hash_address_pair
from vedette.capture.packet import DEDUP_CACHE, DUPLICATE, NS_PER_SECOND, UDP, create_struct_dtype
from vedette.kernels.primitives import Bytes, StructRow, hash_pair, inline_kernel, read_be16, read_le64, read_u8

MAX_DUPLICATE_GAP_NS = NS_PER_SECOND // 1000
MAX_NUMBERED_DUPLICATE_GAP_NS = NS_PER_SECOND // 100
"""The limit for a packet with an IP identification, whose sender never repeats a packet exactly."""
MAX_FLOOD_GAP_NS = NS_PER_SECOND // 20
_MAX_HASHED_BYTES = 256

DEDUP_ENTRY = create_struct_dtype(digest="i8", time_ns="i8", capture_point="i8", repeat_count="i4", was_skipped="?")


@inline_kernel
def _hash_packet(data: Bytes, packet: StructRow) -> int:
    """Return a digest of `packet` and its IP payload `data`.

    The first 32 bytes include the transport checksum, which covers the rest. Without a checksum, up to
    `_MAX_HASHED_BYTES` are hashed.
    """
    address_hash = hash_address_pair(packet) if packet.is_ip else hash_pair(packet.src_mac, packet.dst_mac)
    type_code = packet.fragment_offset << 8 | packet.protocol if packet.is_ip else packet.ether_type
    header_hash = hash_pair(packet.ip_id << 32 | packet.wire_size, type_code << 8 | read_u8(data, 0) & 0xFF)
    content_hash = hash_pair(
        hash_pair(read_le64(data, 0), read_le64(data, 8)), hash_pair(read_le64(data, 16), read_le64(data, 24))
    )
    if not packet.is_ip or (packet.protocol == UDP and read_be16(data, 6) == 0):
        for offset in range(32, min(len(data), _MAX_HASHED_BYTES), 16):  # The hashes are independent, so they pipeline.
            content_hash ^= hash_pair(read_le64(data, offset) ^ offset, read_le64(data, offset + 8))
    return hash_pair(address_hash ^ header_hash, content_hash ^ hash_pair(read_le64(data, len(data) - 8), 0))


@inline_kernel
def detect_duplicate(data: Bytes, packet: StructRow, capture_point: int, dedup_cache: np.ndarray) -> None:
    """Set `packet.copy_count`: 0 for a duplicate, 2 if the last copy was wrongly skipped, and otherwise 1."""
    digest = _hash_packet(data, packet)
    entry = dedup_cache[digest & len(dedup_cache) - 1]
    gap_ns = abs(packet.time_ns - entry.time_ns)
    if entry.digest != digest or gap_ns > MAX_FLOOD_GAP_NS:
        if gap_ns <= MAX_DUPLICATE_GAP_NS and entry.repeat_count == 1:  # Its duplicate could still arrive.
            packet.evicted_caches |= DEDUP_CACHE
        entry.digest, entry.repeat_count, entry.was_skipped = digest, 0, False
    elif capture_point != entry.capture_point and gap_ns <= MAX_NUMBERED_DUPLICATE_GAP_NS:
        packet.copy_count, packet.skip_reason = 0, DUPLICATE
        return
    entry.capture_point = capture_point
    entry.time_ns, entry.repeat_count = packet.time_ns, min(entry.repeat_count + 1, 3)
    packet.copy_count = 2 if entry.was_skipped else 1
    entry.was_skipped = entry.repeat_count == 2 and gap_ns <= (
        MAX_NUMBERED_DUPLICATE_GAP_NS if packet.ip_id else MAX_DUPLICATE_GAP_NS
    )
    if entry.was_skipped:
        packet.copy_count, packet.skip_reason = 0, DUPLICATE
