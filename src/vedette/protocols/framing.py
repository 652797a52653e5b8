"""Splitting a payload into application messages, across TCP segments, and totalling the decoders' output per packet."""

import numpy as np

from vedette.capture.network import hash_address_pair
from vedette.capture.packet import STREAM_CACHE, SYN, TCP, create_struct_dtype
from vedette.kernels.primitives import ABSENT, Bytes, StructRow, hash_pair, inline_kernel
from vedette.protocols.dns import get_question_offset
from vedette.protocols.domains import hash_domain
from vedette.protocols.recognition import NO_ENDPOINT, identify_application
from vedette.protocols.registry import call_decoder
from vedette.protocols.services import CONTROL_MASKS, DNS, ERROR_MASKS, READ_MASKS, REQUEST_MASKS, WRITE_MASKS
from vedette.protocols.spec import MALFORMED

STREAM_BUFFER_BYTES = 128
"""If a segment ends within this many bytes of a message's start, they are buffered until the next segment."""
MAX_MESSAGES = 1 << 15
"""The maximum number of messages decoded from one packet."""

TCP_STREAM = create_struct_dtype(
    key="i8",
    next_seq="i8",  # The sequence number after the last segment.
    buffered_bytes="i4",  # The buffered start of a message that is not yet decoded.
    remaining_bytes="i4",  # The rest of a decoded message, which later segments skip.
)
"""The framing state of one direction of a TCP connection."""


@inline_kernel
def _count_message(packet: StructRow, application: int) -> None:
    """Add the message that protocol `application` has just decoded to the totals in `packet`."""
    operations = packet.message_operations
    packet.application = application
    packet.operation_mask |= operations
    packet.message_count += 1
    packet.request_count += operations & REQUEST_MASKS[application] != 0
    packet.read_count += operations & READ_MASKS[application] != 0
    packet.write_count += operations & WRITE_MASKS[application] != 0
    packet.control_count += operations & CONTROL_MASKS[application] != 0
    packet.error_count += operations & ERROR_MASKS[application] != 0
    if packet.message_unit != ABSENT:
        packet.unit = packet.message_unit
        packet.unit_bitmap |= np.int64(1) << (packet.message_unit & 63)
    if packet.message_target != ABSENT:
        packet.target_bitmap |= np.int64(1) << (hash_pair(hash_pair(packet.message_target, 0), 0) & 63)


@inline_kernel
def _copy_to_buffer(source: Bytes, buffer: Bytes, offset: int) -> int:
    """Copy as much of `source` as fits to `buffer` at `offset`, and return the end offset."""
    end = min(offset + len(source), len(buffer))
    for index in range(offset, end):
        buffer[index] = source[index - offset]
    return end


@inline_kernel
def _find_message_start(stream: StructRow, key: int, packet: StructRow) -> int:
    """Return the offset of the first message in `packet`'s payload. It is negative if its start is buffered."""
    seq_gap = (packet.seq - stream.next_seq + (1 << 31) & 0xFFFFFFFF) - (1 << 31)
    if stream.key != key or packet.tcp_flags & SYN:
        return 0
    if seq_gap == 0 and stream.buffered_bytes:
        return -stream.buffered_bytes
    if stream.remaining_bytes and -(1 << 16) < seq_gap <= stream.remaining_bytes:
        return stream.remaining_bytes - seq_gap
    # A TCP keep-alive carries one repeated or garbage byte.
    return 1 if seq_gap == -1 and packet.payload_size == 1 else 0


@inline_kernel
def read_messages(
    payload: Bytes,
    packet: StructRow,
    endpoints: np.ndarray,
    reversed_pairs: np.ndarray,
    streams: np.ndarray,
    stream_buffers: np.ndarray,
    suffix_nodes: np.ndarray,
) -> None:
    """Identify the protocol of `payload`, decode each message that starts in it, and total them in `packet`."""
    application, endpoint_index = identify_application(payload, packet, endpoints, reversed_pairs)
    if application == 0 or len(payload) == 0:
        return
    is_stream, is_truncated = packet.protocol == TCP, len(payload) < packet.payload_size
    key = hash_pair(hash_address_pair(packet), packet.src_port << 16 | packet.dst_port)
    stream, buffer = streams[key & len(streams) - 1], stream_buffers[key & len(streams) - 1]
    offset, buffered_bytes = _find_message_start(stream, key, packet) if is_stream else 0, 0
    if offset == 1 and packet.payload_size == 1 and stream.buffered_bytes:
        return
    while offset < len(payload) and packet.message_count < MAX_MESSAGES:
        message = payload[offset:] if offset >= 0 else buffer[: _copy_to_buffer(payload, buffer, -offset)]
        packet.message_operations, packet.message_unit, packet.message_target = 0, ABSENT, ABSENT
        size = call_decoder(application - 1, message, packet)
        if offset < 0 and size <= -offset:  # The buffered bytes did not start a message.
            offset = 0
        elif size == MALFORMED or (size > len(message) and not is_stream and not is_truncated):
            packet.is_malformed = packet.payload_size > 1
            break
        elif size > len(message) and len(message) < STREAM_BUFFER_BYTES and not is_truncated:
            buffered_bytes = _copy_to_buffer(message, buffer, 0)
            break
        else:
            _count_message(packet, application)
            if application == DNS and packet.message_target != ABSENT:
                packet.domain_hash = hash_domain(message[get_question_offset(packet) :], suffix_nodes)
            offset += size
    # The endpoint sent only complete, valid messages, which confirms its protocol for all peers.
    if endpoint_index != NO_ENDPOINT and offset == packet.payload_size:
        endpoints[endpoint_index].peer_key = 0
    if is_stream:
        if stream.key != key and (stream.buffered_bytes or stream.remaining_bytes):
            packet.evicted_caches |= STREAM_CACHE
        stream.key, stream.next_seq = key, packet.seq + packet.payload_size
        stream.buffered_bytes, stream.remaining_bytes = buffered_bytes, max(offset - packet.payload_size, 0)
