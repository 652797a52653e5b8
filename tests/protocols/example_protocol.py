"""Valve control: a message is a two-byte length, a station and a command."""

from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_be16, read_u8
from vedette.protocols.spec import (
    CONTROL,
    INDUSTRIAL,
    MALFORMED,
    READ,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

OPERATIONS = declare_operations(get_position=(READ, 1), move=(CONTROL, (2, 3)))
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_HEADER_BYTES = 4


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if len(message) < _HEADER_BYTES:
        return _HEADER_BYTES  # The rest may arrive in the next segment.
    if read_be16(message, 0) < _HEADER_BYTES:
        return MALFORMED
    if packet.is_to_server:
        packet.message_unit = read_u8(message, 2)
        packet.message_operations = _OPERATION_BITS[read_u8(message, 3)]
    return read_be16(message, 0)


PROTOCOL = ProtocolSpec(
    "valve", INDUSTRIAL, tcp_ports=(7777,), title="Valve control", operations=OPERATIONS, decoder=decode_message
)
