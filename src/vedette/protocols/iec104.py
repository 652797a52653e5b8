"""IEC 60870-5-104: the type of each ASDU, and the station and first object that a command addresses."""

from vedette.capture.packet import TCP
from vedette.kernels.primitives import ABSENT, Bytes, StructRow, inline_kernel, read_le16, read_le32, read_u8
from vedette.protocols.spec import (
    CONTROL,
    ERROR,
    HOUSEKEEPING,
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

_LINK, _CONFIRMATION, _NEGATIVE = range(0x100, 0x103)
OPERATIONS = declare_operations(
    link_control=(HOUSEKEEPING, _LINK),
    report=(HOUSEKEEPING, (*range(1, 45), 70)),
    single_command=(CONTROL, (45, 58)),
    double_command=(CONTROL, (46, 59)),
    regulating_step=(CONTROL, (47, 60)),
    set_point=(WRITE, (48, 49, 50, 61, 62, 63)),
    bitstring_command=(WRITE, (51, 64)),
    interrogation=(READ, (100, 101)),
    read=(READ, 102),
    clock_sync=(HOUSEKEEPING, (103, 106)),
    test=(HOUSEKEEPING, (104, 107)),
    reset_process=(CONTROL, 105),
    set_parameter=(WRITE, range(110, 114)),
    file_transfer=(OTHER, range(120, 128)),
    confirmation=(HOUSEKEEPING, _CONFIRMATION),
    negative_confirmation=(ERROR, _NEGATIVE),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_START, _FIRST_COMMAND = 0x68, 45
_START_TRANSFER, _STOP_TRANSFER = 0x07, 0x13
_OTHER_U_FORMATS = (0x0B, 0x23, 0x43, 0x83)  # STARTDT con, STOPDT con, TESTFR act and TESTFR con.
_ACTIVATION, _DEACTIVATION = 6, 8


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if read_u8(message, 0) != _START or 0 <= read_u8(message, 1) < 4:
        return MALFORMED
    if len(message) < 6:
        return 6
    size = 2 + read_u8(message, 1)
    asdu = message[6:size]
    type_id, is_negative, cause = read_u8(asdu, 0), read_u8(asdu, 2) & 0x40, read_u8(asdu, 2) & 0x3F
    if read_u8(message, 2) & 1:  # The S and U formats carry no ASDU.
        type_id = _LINK
    elif len(asdu) < 3:
        type_id = ABSENT
    elif not packet.is_to_server and (is_negative or 44 <= cause <= 47):  # Unknown type, cause, station or object.
        type_id = _NEGATIVE
    elif not packet.is_to_server and cause in (7, 9, 10):  # The station echoes a command to confirm or end it.
        type_id = _CONFIRMATION
    elif type_id >= _FIRST_COMMAND:
        packet.message_unit, packet.message_target = read_le16(asdu, 4), read_le32(asdu, 5) >> 8
    packet.message_operations = _OPERATION_BITS[type_id]
    return size


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a U-format or S-format frame, or a command's activation, that ends `payload` or precedes a frame."""
    size = 2 + read_u8(payload, 1)
    if read_u8(payload, 0) != _START or packet.protocol != TCP or not 6 <= size <= 29:
        return NO_MATCH
    if size != packet.payload_size and not (
        read_u8(payload, size) == _START and size + 2 + read_u8(payload, size + 1) == packet.payload_size
    ):
        return NO_MATCH
    control = read_le32(payload, 2)
    if size == 6:
        if control in (_START_TRANSFER, _STOP_TRANSFER):
            return REQUEST_MATCH
        return PROTOCOL_MATCH if control in _OTHER_U_FORMATS or control & 0x1FFFF == 1 else NO_MATCH
    type_id, object_count, cause = read_u8(payload, 6), read_u8(payload, 7), read_u8(payload, 8) & 0x7F
    is_command = (_FIRST_COMMAND <= type_id <= 64 or 100 <= type_id <= 113) and cause in (_ACTIVATION, _DEACTIVATION)
    return REQUEST_MATCH if is_command and size >= 16 and object_count == 1 and control & 0x10001 == 0 else NO_MATCH


PROTOCOL = ProtocolSpec(
    "iec104",
    title="IEC 104",
    operations=OPERATIONS,
    decoder=decode_message,
    tcp_ports=(2404,),
    recogniser=recognise_payload,
    needs_direction=True,
    role=INDUSTRIAL,
)
