"""DHCP (RFC 2131): the message type, and the address that a server leases to a client."""

from vedette.capture.packet import CLIENT, IPV4_PREFIX, SERVER
from vedette.kernels.primitives import ABSENT, Bytes, StructRow, inline_kernel, read_be32, read_mac, read_u8
from vedette.protocols.spec import (
    BACKGROUND,
    ERROR,
    HOUSEKEEPING,
    MALFORMED,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_ACK = 5
OPERATIONS = declare_operations(
    discover=(HOUSEKEEPING, 1),
    offer=(HOUSEKEEPING, 2),
    request=(HOUSEKEEPING, 3),
    decline=(HOUSEKEEPING, 4),
    ack=(HOUSEKEEPING, _ACK),
    nak=(ERROR, 6),
    release=(HOUSEKEEPING, 7),
    inform=(HOUSEKEEPING, 8),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_YIADDR, _CHADDR, _COOKIE, _OPTIONS = 16, 28, 236, 240
_PAD, _MESSAGE_TYPE, _END = 0, 53, 255


@inline_kernel
def _find_message_type(message: Bytes) -> int:
    """Return the value of the message type option, or `ABSENT`."""
    offset = _OPTIONS if read_be32(message, _COOKIE) == 0x63825363 else len(message)
    while offset + 2 < len(message) and read_u8(message, offset) != _END:
        if read_u8(message, offset) == _MESSAGE_TYPE:
            return read_u8(message, offset + 2)
        offset += 1 if read_u8(message, offset) == _PAD else 2 + read_u8(message, offset + 1)
    return ABSENT


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    opcode = read_u8(message, 0)
    if opcode not in (1, 2):
        return MALFORMED
    if len(message) < _CHADDR + 6:
        return _COOKIE
    message_type = _find_message_type(message)
    packet.message_operations = _OPERATION_BITS[message_type]
    packet.sender_role = CLIENT if opcode == 1 else SERVER
    packet.bound_mac = read_mac(message, _CHADDR)
    # The message type is absent in BOOTP and in a truncated frame, but such a reply still assigns an address.
    if opcode == 2 and message_type in (_ACK, ABSENT) and read_be32(message, _YIADDR):
        packet.bound_lo = IPV4_PREFIX | read_be32(message, _YIADDR)
    return len(message)


PROTOCOL = ProtocolSpec(
    "dhcp", title="DHCP", operations=OPERATIONS, decoder=decode_message, role=BACKGROUND, udp_ports=(67, 68)
)
