"""MQTT 3.1, 3.1.1 and 5: the packet type, refused connections, and a hash of each published topic."""

from vedette.capture.packet import FIRST_EPHEMERAL_PORT, FIRST_REGISTERED_PORT, TCP
from vedette.kernels.primitives import (
    ABSENT,
    Bytes,
    StructRow,
    hash_bytes,
    inline_kernel,
    read_be16,
    read_be32,
    read_u8,
)
from vedette.protocols.spec import (
    ERROR,
    HOUSEKEEPING,
    MALFORMED,
    NO_MATCH,
    PROTOCOL_MATCH,
    READ,
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_CONNECT, _CONNACK, _PUBLISH, _PUBREL, _SUBSCRIBE, _UNSUBSCRIBE, _PINGREQ, _PINGRESP = 1, 2, 3, 6, 8, 10, 12, 13
_REFUSED = 0x100
OPERATIONS = declare_operations(
    connect=(HOUSEKEEPING, _CONNECT),
    connack=(HOUSEKEEPING, _CONNACK),
    publish=(WRITE, _PUBLISH),
    puback=(HOUSEKEEPING, (4, 5, _PUBREL, 7)),
    subscribe=(READ, _SUBSCRIBE),
    suback=(HOUSEKEEPING, (9, 11)),
    unsubscribe=(HOUSEKEEPING, _UNSUBSCRIBE),
    ping=(HOUSEKEEPING, (_PINGREQ, _PINGRESP)),
    disconnect=(HOUSEKEEPING, 14),
    auth=(HOUSEKEEPING, 15),
    connection_refused=(ERROR, _REFUSED),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)


@inline_kernel
def _has_valid_flags(packet_type: int, flags: int) -> bool:
    if packet_type == _PUBLISH:
        return flags & 0b0110 != 0b0110  # There is no QoS 3.
    if packet_type in (_PUBREL, _SUBSCRIBE, _UNSUBSCRIBE):
        return flags & 0b0111 == 0b0010  # Version 3.1 may set DUP here.
    return packet_type != 0 and flags == 0


@inline_kernel
def _read_fixed_header(message: Bytes) -> tuple[int, int]:
    """Return the body's offset and length. The length is `ABSENT` if its field is truncated or over four bytes."""
    remaining_length = 0
    for offset in range(1, min(len(message), 5)):
        remaining_length |= (read_u8(message, offset) & 0x7F) << 7 * (offset - 1)
        if read_u8(message, offset) < 0x80:
            return offset + 1, remaining_length
    return 0, ABSENT


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    packet_type, flags = read_u8(message, 0) >> 4, read_u8(message, 0) & 0x0F
    offset, remaining_length = _read_fixed_header(message)
    if not _has_valid_flags(packet_type, flags):
        return MALFORMED
    if remaining_length == ABSENT:
        return 5 if len(message) < 5 else MALFORMED
    # After a lost segment, any bytes may look like a header. Accepting a huge length would skip later messages.
    if remaining_length > (
        0 if packet_type in (_PINGREQ, _PINGRESP) else 1 << 28 if packet_type == _PUBLISH else 1 << 17
    ):
        return MALFORMED
    body = message[offset : offset + remaining_length]
    # The bodies of CONNECT and PUBLISH start with a length-prefixed string.
    if packet_type in (_CONNECT, _PUBLISH) and max(read_be16(body, 0), 0) + 2 > remaining_length:
        return MALFORMED
    if packet_type == _PUBLISH:
        packet.message_target = hash_bytes(0, body[2 : 2 + read_be16(body, 0)])
    packet.message_operations = _OPERATION_BITS[
        _REFUSED if packet_type == _CONNACK and read_u8(body, 1) > 0 else packet_type
    ]
    return offset + remaining_length


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a CONNECT or, since connections last for months, one complete PUBLISH with a printable topic."""
    packet_type = read_u8(payload, 0) >> 4
    if packet.protocol != TCP or (packet_type != _CONNECT and packet_type != _PUBLISH):
        return NO_MATCH
    offset, remaining_length = _read_fixed_header(payload)
    if packet_type == _CONNECT:  # "MQTT", or the start of version 3.1's "MQIsdp".
        return PROTOCOL_MATCH if read_be32(payload, offset + 2) in (0x4D515454, 0x4D514973) else NO_MATCH
    # A PUBLISH has few fixed bits, so encrypted traffic on well-known ports would sometimes match.
    if not FIRST_REGISTERED_PORT <= min(packet.src_port, packet.dst_port) < FIRST_EPHEMERAL_PORT:
        return NO_MATCH
    topic_length = read_be16(payload, offset)
    if offset + remaining_length != packet.payload_size or not 3 <= topic_length <= min(remaining_length - 2, 0xFF):
        return NO_MATCH
    printable_count = 0
    while printable_count < topic_length and 0x20 <= read_u8(payload, offset + 2 + printable_count) < 0x7F:
        printable_count += 1
    return PROTOCOL_MATCH if printable_count == topic_length else NO_MATCH


PROTOCOL = ProtocolSpec(
    "mqtt", title="MQTT", operations=OPERATIONS, decoder=decode_message, tcp_ports=(1883,), recogniser=recognise_payload
)
