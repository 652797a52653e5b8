"""CoAP (RFC 7252): the method of each request, a hash of its path, and the class of each response."""

from vedette.kernels.primitives import Bytes, StructRow, hash_bytes, inline_kernel, read_be16, read_u8
from vedette.protocols.spec import (
    ERROR,
    HOUSEKEEPING,
    MALFORMED,
    READ,
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

OPERATIONS = declare_operations(
    empty=(HOUSEKEEPING, 0),
    get=(READ, (1, 5)),
    post=(WRITE, 2),
    put=(WRITE, (3, 6, 7)),
    delete=(WRITE, 4),
    response=(HOUSEKEEPING, range(0x40, 0x60)),
    client_error=(ERROR, range(0x80, 0xA0)),
    server_error=(ERROR, range(0xA0, 0xC0)),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_URI_PATH = 11


@inline_kernel
def _read_extended_value(nibble: int, message: Bytes, offset: int) -> tuple[int, int]:
    """Return the option delta or length that starts with `nibble`, and the offset of the next field."""
    if nibble == 13:
        return 13 + read_u8(message, offset), offset + 1
    if nibble == 14:
        return 269 + read_be16(message, offset), offset + 2
    return nibble, offset


@inline_kernel
def _hash_uri_path(message: Bytes, offset: int) -> int:
    """Return a hash of the Uri-Path options among the options at `offset`."""
    option = path_hash = 0
    while option <= _URI_PATH and offset < len(message):  # The payload marker reads as a delta of 15.
        option_header = read_u8(message, offset)
        delta, offset = _read_extended_value(option_header >> 4, message, offset + 1)
        length, offset = _read_extended_value(option_header & 0x0F, message, offset)
        option += delta
        if option == _URI_PATH:
            path_hash = hash_bytes(path_hash, message[offset : offset + length])
        offset += length
    return path_hash


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    version, token_length, code = read_u8(message, 0) >> 6, read_u8(message, 0) & 0x0F, read_u8(message, 1)
    if version != 1 or token_length > 8 or len(message) < 4:
        return MALFORMED
    packet.message_operations = _OPERATION_BITS[code]
    if 0 < code < 0x20:
        packet.message_target = _hash_uri_path(message, 4 + token_length)
    return len(message)


PROTOCOL = ProtocolSpec("coap", title="CoAP", operations=OPERATIONS, decoder=decode_message, udp_ports=(5683,))
