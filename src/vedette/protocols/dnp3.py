"""DNP3 (IEEE 1815): the application function of each link frame that starts a fragment."""

from vedette.kernels.primitives import ABSENT, Bytes, StructRow, inline_kernel, read_be16, read_le16, read_u8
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
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_WRITE, _RESPONSE = 2, 129
_LINK, _SET_TIME, _CLEAR_RESTART, _REJECTED = range(0x100, 0x104)
OPERATIONS = declare_operations(
    confirm=(HOUSEKEEPING, 0),
    read=(READ, 1),
    write=(WRITE, _WRITE),
    select=(CONTROL, 3),
    operate=(CONTROL, 4),
    direct_operate=(CONTROL, (5, 6)),
    freeze=(CONTROL, range(7, 13)),
    cold_restart=(CONTROL, 13),
    warm_restart=(CONTROL, 14),
    initialize=(CONTROL, (15, 16)),
    start_application=(CONTROL, 17),
    stop_application=(CONTROL, 18),
    save_or_activate_configuration=(CONTROL, (19, 31)),
    enable_unsolicited=(HOUSEKEEPING, 20),
    disable_unsolicited=(OTHER, 21),  # A master sends it at startup, and an attacker to hide events.
    assign_class=(WRITE, 22),
    set_time=(HOUSEKEEPING, (23, 24, _SET_TIME)),
    file_access=(OTHER, (25, 26, 28, 29, 30)),
    delete_file=(WRITE, 27),
    authenticate=(HOUSEKEEPING, (32, 33, 131)),
    response=(HOUSEKEEPING, _RESPONSE),
    unsolicited_response=(HOUSEKEEPING, 130),
    link_control=(HOUSEKEEPING, _LINK),
    clear_restart=(HOUSEKEEPING, _CLEAR_RESTART),
    rejected=(ERROR, _REJECTED),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_HEADER_BYTES, _FROM_MASTER, _FIRST_SEGMENT = 10, 0x80, 0x40
_TIME_GROUP, _INDICATIONS_GROUP = 50, 80
_CRC_POLYNOMIAL = 0xA6BC  # 0x3D65, reflected.


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if len(message) < _HEADER_BYTES:
        return _HEADER_BYTES if read_u8(message, 0) == 0x05 else MALFORMED
    user_bytes = read_u8(message, 2) - 5
    if read_be16(message, 0) != 0x0564 or user_bytes < 0:
        return MALFORMED
    user_data = message[_HEADER_BYTES : _HEADER_BYTES + min(user_bytes, 16)]
    function, group = read_u8(user_data, 2), read_u8(user_data, 3)
    if user_bytes == 0:
        function = _LINK
    elif not read_u8(user_data, 0) & _FIRST_SEGMENT or (function == _WRITE and group == ABSENT):
        function = ABSENT
    # The frame is too short to contain a second write.
    elif function == _WRITE and group == _TIME_GROUP and user_bytes <= 17:
        function = _SET_TIME
    elif function == _WRITE and group == _INDICATIONS_GROUP and user_bytes <= 11:
        function = _CLEAR_RESTART
    elif function == _RESPONSE and max(read_u8(user_data, 4), 0) & 0b111:  # Function, object or parameter not accepted.
        function = _REJECTED
    packet.message_operations = _OPERATION_BITS[function]
    if read_u8(message, 3) & _FROM_MASTER:
        packet.message_unit = read_le16(message, 4)
        packet.message_target = read_be16(user_data, 3) if 0 < function < _RESPONSE else ABSENT
    return _HEADER_BYTES + user_bytes + 2 * ((user_bytes + 15) // 16)  # A CRC follows every 16 bytes.


@inline_kernel
def _has_valid_crc(block: Bytes, size: int) -> bool:
    """Return whether the first `size` bytes of `block` are followed by their CRC-16/DNP."""
    crc = 0
    for offset in range(size):
        crc ^= read_u8(block, offset) & 0xFF
        for _ in range(8):
            crc = crc >> 1 ^ (_CRC_POLYNOMIAL if crc & 1 else 0)
    return read_le16(block, size) == crc ^ 0xFFFF


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a link frame whose header and first block of user data have valid CRCs."""
    user_bytes = read_u8(payload, 2) - 5
    if read_be16(payload, 0) != 0x0564 or user_bytes < 0 or not _has_valid_crc(payload, _HEADER_BYTES - 2):
        return NO_MATCH
    return (
        PROTOCOL_MATCH if user_bytes == 0 or _has_valid_crc(payload[_HEADER_BYTES:], min(user_bytes, 16)) else NO_MATCH
    )


PROTOCOL = ProtocolSpec(
    "dnp3",
    title="DNP3",
    operations=OPERATIONS,
    decoder=decode_message,
    tcp_ports=(20000,),
    udp_ports=(20000,),
    recogniser=recognise_payload,
    role=INDUSTRIAL,
)
