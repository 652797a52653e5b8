"""Siemens S7, over COTP and TPKT (RFC 1006): the function of each job, and the group of each user-data request."""

from vedette.capture.packet import TCP
from vedette.kernels.primitives import ABSENT, Bytes, StructRow, inline_kernel, read_be16, read_be32, read_be64, read_u8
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

_GROUP = 0x100
_CONNECTION, _SET_CLOCK, _FAILED, _PLUS = range(0x200, 0x204)
OPERATIONS = declare_operations(
    connection=(HOUSEKEEPING, (_CONNECTION, 0xF0)),
    read_variable=(READ, 0x04),
    write_variable=(WRITE, 0x05),
    download_block=(CONTROL, (0x1A, 0x1B, 0x1C)),
    upload_block=(READ, (0x1D, 0x1E, 0x1F)),
    plc_control=(CONTROL, 0x28),
    plc_stop=(CONTROL, 0x29),
    programmer_command=(OTHER, _GROUP + 1),
    cyclic_read=(READ, _GROUP + 2),
    list_blocks=(READ, _GROUP + 3),
    read_cpu_status=(READ, _GROUP + 4),
    password=(OTHER, _GROUP + 5),
    read_clock=(READ, _GROUP + 7),
    set_clock=(WRITE, _SET_CLOCK),
    error=(ERROR, _FAILED),
    s7comm_plus=(OTHER, _PLUS),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_COTP_DATA, _S7, _S7_PLUS = 0xF0, 0x32, 0x72
_JOB, _ACK, _ACK_DATA, _USER_DATA = 1, 2, 3, 7
_REQUEST, _TIME_GROUP = 4, 7
_LAST_DATA_UNIT = 0x02F080  # The COTP header of data that is not continued.


@inline_kernel
def _decode_pdu(pdu: Bytes, packet: StructRow) -> int:
    """Return the operation code of the S7 `pdu`, and set `packet.message_target` for a variable read or write."""
    rosctr, parameters = read_u8(pdu, 1), pdu[10:]
    if rosctr == _JOB:
        if read_u8(parameters, 0) in (0x04, 0x05):  # The first item's block, area and address.
            packet.message_target = read_be64(parameters, 6)
        return read_u8(parameters, 0)
    if rosctr in (_ACK, _ACK_DATA) and read_be16(pdu, 10) > 0:
        return _FAILED
    if rosctr == _USER_DATA and read_u8(parameters, 5) >> 4 == _REQUEST:
        group = read_u8(parameters, 5) & 0x0F
        return _SET_CLOCK if group == _TIME_GROUP and read_u8(parameters, 6) in (2, 4) else _GROUP + group
    return ABSENT


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    if len(message) < 7:
        return 7 if read_u8(message, 0) == 3 else MALFORMED
    size = read_be16(message, 2)
    if read_u8(message, 0) != 3 or size < 7:
        return MALFORMED
    pdu = message[5 + read_u8(message, 4) : size]
    if read_u8(message, 5) != _COTP_DATA:
        packet.message_operations = _OPERATION_BITS[_CONNECTION]
    elif read_u8(pdu, 0) == _S7:
        packet.message_operations = _OPERATION_BITS[_decode_pdu(pdu, packet)]
    elif read_u8(pdu, 0) == _S7_PLUS:
        packet.message_operations = _OPERATION_BITS[_PLUS]
    return size


@inline_kernel
def recognise_payload(payload: Bytes, packet: StructRow) -> int:
    """Match an S7 PDU whose lengths agree with its TPKT header. TPKT and COTP alone would also match RDP and MMS."""
    if read_be16(payload, 0) != 0x0300 or packet.protocol != TCP or read_be32(payload, 3) & 0xFFFFFF != _LAST_DATA_UNIT:
        return NO_MATCH
    pdu, pdu_size = payload[7:], read_be16(payload, 2) - 7
    if read_u8(pdu, 0) == _S7 and read_u8(pdu, 1) in (_JOB, _ACK, _ACK_DATA, _USER_DATA):
        header_size = 12 if read_u8(pdu, 1) in (_ACK, _ACK_DATA) else 10
        return PROTOCOL_MATCH if pdu_size == header_size + read_be16(pdu, 6) + read_be16(pdu, 8) else NO_MATCH
    # S7comm-plus has a header and a trailer of four bytes each.
    return PROTOCOL_MATCH if read_u8(pdu, 0) == _S7_PLUS and pdu_size == 8 + read_be16(pdu, 2) else NO_MATCH


PROTOCOL = ProtocolSpec(
    "s7",
    title="S7",
    operations=OPERATIONS,
    decoder=decode_message,
    tcp_ports=(102,),
    recogniser=recognise_payload,
    role=INDUSTRIAL,
    outstation_requests=("download_block",),  # In a download, the controller requests each block.
)
