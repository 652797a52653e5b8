"""EtherNet/IP: encapsulation commands, and the CIP services in them, including routed and multiple-service requests."""

from vedette.capture.packet import UDP
from vedette.kernels.primitives import (
    ABSENT,
    Bytes,
    StructRow,
    hash_bytes,
    inline_kernel,
    read_be16,
    read_le16,
    read_le32,
    read_u8,
)
from vedette.protocols.spec import (
    CONTROL,
    ERROR,
    HOUSEKEEPING,
    INDUSTRIAL,
    MALFORMED,
    NO_MATCH,
    PROTOCOL_MATCH,
    READ,
    REQUEST_MATCH,
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_COMMAND, _PCCC = 0x100, 0x200  # Below these, a code is a CIP service.
_CONNECTION, _IO, _FAILED = range(0x300, 0x303)
OPERATIONS = declare_operations(
    session=(HOUSEKEEPING, (_COMMAND, _COMMAND + 0x65, _COMMAND + 0x66, _CONNECTION)),
    list_identity=(READ, (_COMMAND + 0x04, _COMMAND + 0x63, _COMMAND + 0x64)),
    get_attribute=(READ, (0x01, 0x03, 0x0E, 0x55)),
    set_attribute=(WRITE, (0x02, 0x04, 0x10)),
    reset=(CONTROL, 0x05),
    start=(CONTROL, 0x06),
    stop=(CONTROL, 0x07),
    create_or_delete=(WRITE, (0x08, 0x09)),
    read_tag=(READ, (0x4C, 0x52)),
    write_tag=(WRITE, (0x4D, 0x4E, 0x53)),
    pccc_read=(READ, (_PCCC + code for code in (0x01, 0x04, 0x09, 0x17, 0x68, 0xA1, 0xA2, 0xA7))),
    pccc_write=(WRITE, (_PCCC + code for code in (0, 2, 3, 8, 0x18, 0x26, 0x67, 0x79, 0xA9, 0xAA, 0xAB, 0xAF))),
    pccc_change_mode=(CONTROL, (_PCCC + code for code in (0x07, 0x0A, 0x3A, 0x80))),
    cyclic_io=(HOUSEKEEPING, _IO),
    error=(ERROR, _FAILED),
    pccc_download=(CONTROL, (_PCCC + code for code in (0x05, 0x50, 0x57))),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_HEADER_BYTES, _SEND_RR_DATA, _SEND_UNIT_DATA, _CONNECTED_DATA, _SEQUENCED_ADDRESS = 24, 0x6F, 0x70, 0xB1, 0x8002
_LIST_IDENTITY, _REGISTER_SESSION, _UNCONNECTED_DATA = 0x63, 0x65, 0xB2
_MULTIPLE, _EXECUTE_PCCC, _UNCONNECTED_SEND, _REPLY, _PARTIAL = 0x0A, 0x4B, 0x52, 0x80, 6
_CONNECTION_MANAGER, _PCCC_OBJECT = 0x2006, 0x2067  # A path that starts with this class.


@inline_kernel
def _skip_path(cip: Bytes) -> int:
    """Return the offset of the data after the path of the CIP request `cip`."""
    return 2 + 2 * max(read_u8(cip, 1), 0)


@inline_kernel
def _get_service_code(cip: Bytes) -> int:
    """Return the operation code of the CIP message `cip`, or `ABSENT` for a successful reply."""
    service, class_segment = read_u8(cip, 0), read_be16(cip, 2)
    if service >= _REPLY:
        return ABSENT if read_u8(cip, 2) in (ABSENT, 0, _PARTIAL) else _FAILED
    if class_segment == _CONNECTION_MANAGER:
        return _CONNECTION
    if class_segment == ABSENT:  # A service code is ambiguous without its class.
        return ABSENT
    if class_segment == _PCCC_OBJECT and service == _EXECUTE_PCCC:
        offset = _skip_path(cip)
        offset += read_u8(cip, offset)  # The command, status, transaction and function follow the requestor ID.
        if read_u8(cip, offset) == 0x0F and read_u8(cip, offset + 4) != ABSENT:
            return _PCCC + read_u8(cip, offset + 4)
    return service


@inline_kernel
def _decode_cip(cip: Bytes, packet: StructRow) -> None:
    if read_u8(cip, 0) == _UNCONNECTED_SEND and read_be16(cip, 2) == _CONNECTION_MANAGER:
        cip = cip[_skip_path(cip) + 4 :]
    data = cip[_skip_path(cip) :]
    if 0 <= read_u8(cip, 0) < _REPLY:
        packet.message_target = hash_bytes(0, cip[2 : _skip_path(cip)])
    if read_u8(cip, 0) != _MULTIPLE:
        packet.message_operations = _OPERATION_BITS[_get_service_code(cip)]
        return
    for index in range(min(read_le16(data, 0), len(data) // 2 - 1)):
        packet.message_operations |= _OPERATION_BITS[_get_service_code(data[read_le16(data, 2 + 2 * index) :])]


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if packet.protocol == UDP and read_le16(message, 2) == _SEQUENCED_ADDRESS:
        packet.message_operations = _OPERATION_BITS[_IO]
        return len(message)
    command = read_le16(message, 0)
    if command > 0xFF:
        return MALFORMED
    if len(message) < _HEADER_BYTES:
        return _HEADER_BYTES
    size = _HEADER_BYTES + read_le16(message, 2)
    if read_le32(message, 8) and not packet.is_to_server:
        packet.message_operations = _OPERATION_BITS[_FAILED]
    elif command in (_SEND_RR_DATA, _SEND_UNIT_DATA):
        item = message[
            _HEADER_BYTES + 12 + max(read_le16(message, _HEADER_BYTES + 10), 0) : size
        ]  # The data item follows the address item.
        _decode_cip(item[6 if read_le16(item, 0) == _CONNECTED_DATA else 4 :], packet)
    elif packet.is_to_server:
        packet.message_operations = _OPERATION_BITS[_COMMAND + command]
    return size


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a ListIdentity request, a RegisterSession message, or a CIP message with consistent lengths."""
    command, length = read_le16(payload, 0), read_le16(payload, 2)
    if command == _LIST_IDENTITY and packet.payload_size == _HEADER_BYTES and length == 0:
        return NO_MATCH if read_le32(payload, 8) or read_le32(payload, 20) else REQUEST_MATCH
    if (
        command not in (_REGISTER_SESSION, _SEND_RR_DATA, _SEND_UNIT_DATA)
        or read_le32(payload, 8)
        or read_le32(payload, 20)
    ):
        return NO_MATCH
    data = payload[_HEADER_BYTES:]
    if command == _REGISTER_SESSION:
        if length != 4 or read_le32(data, 0) != 1:  # Protocol version 1, without options.
            return NO_MATCH
        return PROTOCOL_MATCH if read_le32(payload, 4) else REQUEST_MATCH  # The reply assigns the session handle.
    item_offset = 12 + max(read_le16(data, 10), 0)
    item_type, item_end = read_le16(data, item_offset), item_offset + 4 + read_le16(data, item_offset + 2)
    if (
        read_le32(data, 0)
        or read_le16(data, 6) != 2
        or item_type not in (_CONNECTED_DATA, _UNCONNECTED_DATA)
        or item_end != length
    ):
        return NO_MATCH
    service = read_u8(data, item_offset + (6 if item_type == _CONNECTED_DATA else 4))
    return REQUEST_MATCH if 0 <= service < _REPLY else PROTOCOL_MATCH


PROTOCOL = ProtocolSpec(
    "enip",
    title="EtherNet/IP",
    operations=OPERATIONS,
    decoder=decode_message,
    tcp_ports=(44818,),
    udp_ports=(44818, 2222),
    port_names={2222: "enip-io"},
    recogniser=recognise_payload,
    needs_direction=True,
    role=INDUSTRIAL,
)
