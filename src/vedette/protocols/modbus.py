"""Modbus/TCP: the function and unit of each request, and exception responses. A normal response has no operation."""

from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_be16, read_be32, read_u8
from vedette.protocols.spec import (
    CONTROL,
    ERROR,
    INDUSTRIAL,
    MALFORMED,
    NO_MATCH,
    OTHER,
    PROTOCOL_MATCH,
    READ,
    REQUEST_MATCH,
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_DIAGNOSTICS, _SUBFUNCTION, _EXCEPTION = 8, 0x100, 0x200
OPERATIONS = declare_operations(
    read_coils=(READ, 1),
    read_discrete_inputs=(READ, 2),
    read_holding_registers=(READ, 3),
    read_input_registers=(READ, 4),
    write_single_coil=(WRITE, 5),
    write_single_register=(WRITE, 6),
    read_exception_status=(READ, 7),
    diagnostics=(READ, _DIAGNOSTICS),
    get_comm_events=(READ, (11, 12)),
    write_multiple_coils=(WRITE, 15),
    write_multiple_registers=(WRITE, 16),
    report_server_id=(READ, 17),
    read_file_record=(READ, 20),
    write_file_record=(WRITE, 21),
    mask_write_register=(WRITE, 22),
    read_write_multiple_registers=(WRITE, 23),
    read_fifo_queue=(READ, 24),
    read_device_identification=(READ, 43),
    umas=(OTHER, 90),
    restart_communications=(CONTROL, _SUBFUNCTION + 1),
    force_listen_only=(CONTROL, _SUBFUNCTION + 4),
    clear_counters=(CONTROL, _SUBFUNCTION + 10),
    illegal_function=(ERROR, _EXCEPTION + 1),
    illegal_data_address=(ERROR, _EXCEPTION + 2),
    illegal_data_value=(ERROR, _EXCEPTION + 3),
    exception=(ERROR, (_EXCEPTION, *range(_EXCEPTION + 4, _EXCEPTION + 0x100))),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if len(message) < 8:
        return 8
    protocol_id = read_be16(message, 2)
    length = read_be16(message, 4)
    unit = read_u8(message, 6)
    function = read_u8(message, 7)
    # UMAS exceeds the Modbus length limit.
    if protocol_id != 0 or not 2 <= length <= (0xFFFF if function == 90 else 254):
        return MALFORMED
    if packet.is_to_server and function < 0x80:
        address = read_be16(message[: 6 + length], 8)
        is_command = function == _DIAGNOSTICS and address in (1, 4, 10)
        packet.message_operations = _OPERATION_BITS[_SUBFUNCTION + address if is_command else function]
        packet.message_unit, packet.message_target = unit, unit << 24 | function << 16 | address & 0xFFFF
    elif function >= 0x80:
        packet.message_operations = _OPERATION_BITS[_EXCEPTION + max(read_u8(message, 8), 0)]
    return 6 + length


@inline_kernel
def _match_pdu(pdu: Bytes, size: int) -> int:
    """Match a `pdu` of `size` bytes against its function's request layout. An echoed one gives `PROTOCOL_MATCH`."""
    function, first_word, quantity = read_u8(pdu, 0), read_be16(pdu, 1), read_be16(pdu, 3)
    is_valid = is_echoed = False
    if 1 <= function <= 4:
        is_valid = size == 5 and 1 <= quantity <= (2000 if function <= 2 else 125)
        is_echoed = function <= 2 and read_u8(pdu, 1) == 3  # A response with three bytes of bits has the same layout.
    elif function in (5, 6):
        is_valid, is_echoed = size == 5 and (function == 6 or quantity in (0, 0xFF00)), True
    elif function == _DIAGNOSTICS:
        is_valid, is_echoed = size == 5 and 0 <= first_word <= 21, True
    elif function in (15, 16):
        is_valid = 0 < size - 6 == read_u8(pdu, 5) == ((quantity + 7) // 8 if function == 15 else 2 * quantity)
    elif function == 22:
        is_valid, is_echoed = size == 7, True
    elif function == 23:
        is_valid = 0 < size - 10 == read_u8(pdu, 9) == 2 * read_be16(pdu, 7) and 1 <= quantity <= 125
    elif function == 43:
        is_valid = size == 4 and 0x0E01 <= first_word <= 0x0E04
    elif function in (7, 11, 12, 17):
        is_valid = size == 1
    elif function == 90:  # UMAS: a session key and a function, in both directions.
        is_valid, is_echoed = size >= 3, True
    return NO_MATCH if not is_valid else PROTOCOL_MATCH if is_echoed else REQUEST_MATCH


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a valid request that ends `payload` or is followed by another header."""
    length = read_be32(payload, 2)  # This includes the protocol identifier, which must be 0.
    if not 2 <= length <= 254 or not (6 + length == packet.payload_size or 2 <= read_be32(payload, 8 + length) <= 254):
        return NO_MATCH
    return _match_pdu(payload[7 : 6 + length], length - 1)


PROTOCOL = ProtocolSpec(
    "modbus",
    title="Modbus",
    operations=OPERATIONS,
    decoder=decode_message,
    tcp_ports=(502,),
    udp_ports=(502,),
    recogniser=recognise_payload,
    needs_direction=True,
    role=INDUSTRIAL,
)
