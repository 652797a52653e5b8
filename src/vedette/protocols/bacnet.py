"""BACnet/IP (ASHRAE 135, annex J): the service of each request, and the object that it addresses."""

from vedette.capture.packet import UDP
from vedette.kernels.primitives import ABSENT, Bytes, StructRow, inline_kernel, read_be16, read_be32, read_u8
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

_UNCONFIRMED = 0x100  # Below this, a code is a confirmed service.
_NETWORK, _WRITE_TABLE, _ACK, _FAILED = range(0x200, 0x204)
OPERATIONS = declare_operations(
    acknowledge_alarm=(WRITE, 0),
    notification=(HOUSEKEEPING, (1, 2, _UNCONFIRMED + 2, _UNCONFIRMED + 3)),
    get_alarms=(READ, (3, 4, 29)),
    subscribe=(READ, (5, 28, 30)),
    read_file=(READ, 6),
    write_file=(WRITE, 7),
    change_list=(WRITE, (8, 9)),
    create_or_delete_object=(WRITE, (10, 11)),
    read_property=(READ, (12, 13, 14, 26)),
    write_property=(WRITE, (15, 16, _UNCONFIRMED + 10)),
    device_communication_control=(CONTROL, 17),
    private_transfer=(OTHER, (18, _UNCONFIRMED + 4)),
    reinitialize_device=(CONTROL, 20),
    life_safety_operation=(CONTROL, 27),
    i_am=(HOUSEKEEPING, (_UNCONFIRMED, _UNCONFIRMED + 1)),
    who_is=(HOUSEKEEPING, (_UNCONFIRMED + 7, _UNCONFIRMED + 8)),
    time_synchronization=(HOUSEKEEPING, (_UNCONFIRMED + 6, _UNCONFIRMED + 9)),
    network_control=(HOUSEKEEPING, _NETWORK),
    write_broadcast_table=(WRITE, _WRITE_TABLE),
    ack=(HOUSEKEEPING, _ACK),
    error=(ERROR, _FAILED),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_BVLC, _WRITE_BDT, _FORWARDED = 0x81, 0x01, 0x04
_NO_APDU, _HAS_DESTINATION, _HAS_SOURCE, _SEGMENTED, _OBJECT_TAG = 0x80, 0x20, 0x08, 0x08, 0x0C
_RESERVED_BITS = 0x50  # Of the NPDU control byte.


@inline_kernel
def _decode_npdu(npdu: Bytes, packet: StructRow) -> int:
    """Return the operation code of `npdu`, and set `packet.message_target` if a request addresses an object."""
    control, offset = read_u8(npdu, 1), 2
    if control & _NO_APDU:
        return _NETWORK
    if control & _HAS_DESTINATION:
        offset += 3 + read_u8(npdu, offset + 2)
    if control & _HAS_SOURCE:
        offset += 3 + read_u8(npdu, offset + 2)
    if control & _HAS_DESTINATION:
        offset += 1  # The hop count.
    pdu_type = read_u8(npdu, offset) >> 4
    if pdu_type == 0:
        offset += 5 if read_u8(npdu, offset) & _SEGMENTED else 3
        if read_u8(npdu, offset + 1) == _OBJECT_TAG:
            packet.message_target = read_be32(npdu, offset + 2)
        return read_u8(npdu, offset)
    if offset + 1 >= len(npdu):
        return ABSENT
    return _UNCONFIRMED + read_u8(npdu, offset + 1) if pdu_type == 1 else _ACK if pdu_type <= 4 else _FAILED


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    function = read_u8(message, 1)
    if read_u8(message, 0) != _BVLC or read_be16(message, 2) < 4:
        return MALFORMED
    if function in (_FORWARDED, 0x09, 0x0A, 0x0B):
        packet.message_operations = _OPERATION_BITS[
            _decode_npdu(message[10 if function == _FORWARDED else 4 :], packet)
        ]
    else:
        packet.message_operations = _OPERATION_BITS[_WRITE_TABLE if function == _WRITE_BDT else _NETWORK]
    return len(message)


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match a datagram whose BVLC header gives its exact length and precedes an NPDU of version 1."""
    if read_u8(payload, 0) != _BVLC or packet.protocol != UDP or read_be16(payload, 2) != packet.payload_size:
        return NO_MATCH
    function = read_u8(payload, 1)
    npdu = payload[10 if function == _FORWARDED else 4 :]
    is_npdu = (
        function in (_FORWARDED, 0x09, 0x0A, 0x0B) and read_u8(npdu, 0) == 1 and read_u8(npdu, 1) & _RESERVED_BITS == 0
    )
    return PROTOCOL_MATCH if is_npdu else NO_MATCH


PROTOCOL = ProtocolSpec(
    "bacnet",
    title="BACnet",
    operations=OPERATIONS,
    decoder=decode_message,
    udp_ports=(47808,),
    recogniser=recognise_payload,
    role=INDUSTRIAL,
)
