"""DNS (RFC 1035), with mDNS and LLMNR. Names are stored only as hashes."""

from vedette.capture.network import hash_address32
from vedette.capture.packet import IPV4_PREFIX, TCP
from vedette.kernels.primitives import (
    ABSENT,
    Bytes,
    StructRow,
    hash_pair,
    inline_kernel,
    read_be16,
    read_be32,
    read_be64,
    read_u8,
)
from vedette.protocols.domains import hash_label
from vedette.protocols.spec import (
    BACKGROUND,
    ERROR,
    HOUSEKEEPING,
    MALFORMED,
    READ,
    WRITE,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

_OPCODE, _RCODE = 0x100, 0x200  # Below these, a code is the type of a query.
_A, _AAAA = 1, 28
OPERATIONS = declare_operations(
    query=(READ, (code for code in range(0x100) if code not in (10, 16, 251, 252, 255))),
    query_text=(READ, (10, 16)),
    query_any=(READ, 255),
    zone_transfer=(READ, (251, 252)),
    notify=(HOUSEKEEPING, _OPCODE + 4),
    update=(WRITE, _OPCODE + 5),
    response=(HOUSEKEEPING, _RCODE),
    name_error=(ERROR, _RCODE + 3),
    failure=(ERROR, (_RCODE + code for code in range(1, 16) if code != 3)),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_HEADER_BYTES, _POINTER, _MAX_NAME_BYTES, _MAX_ANSWERS = 12, 0xC0, 255, 32


@inline_kernel
def _skip_name(message: Bytes, offset: int) -> int:
    """Return the offset after the name at `offset`. A compression pointer ends the name, and is never followed."""
    while 0 < read_u8(message, offset) < _POINTER:
        offset += 1 + read_u8(message, offset)
    return offset + (2 if read_u8(message, offset) >= _POINTER else 1)


@inline_kernel
def get_question_offset(packet: StructRow) -> int:
    """Return the offset of the question's name in a message, which has a length prefix over TCP."""
    return _HEADER_BYTES + (2 if packet.protocol == TCP else 0)


@inline_kernel
def _hash_question(message: Bytes, end: int, packet: StructRow) -> None:
    """Store in `packet` the case-insensitive hash and the length of the question's name, which ends at `end`."""
    offset, name_hash = _HEADER_BYTES, 0
    while 0 < read_u8(message, offset) < _POINTER:
        offset, name_hash = offset + 1 + read_u8(message, offset), hash_pair(name_hash, hash_label(message, offset))
    packet.message_target, packet.name_length = name_hash, max(end - _HEADER_BYTES - 2, 0)


@inline_kernel
def _read_answers(message: Bytes, offset: int, packet: StructRow) -> None:
    """Store the hashes of the A and AAAA addresses in the answer section at `offset` in `packet.answer_hashes`."""
    answer_count = 0
    for _ in range(min(read_be16(message, 6), _MAX_ANSWERS)):
        offset = _skip_name(message, offset) + 10
        record_type, size = read_be16(message, offset - 10), read_be16(message, offset - 2)
        if size == ABSENT or offset + size > len(message) or answer_count == len(packet.answer_hashes):
            return
        if (record_type == _A and size == 4) or (record_type == _AAAA and size == 16):
            hi, lo = (
                (0, IPV4_PREFIX | read_be32(message, offset))
                if record_type == _A
                else (read_be64(message, offset), read_be64(message, offset + 8))
            )
            packet.answer_hashes[answer_count] = hash_address32(hi, lo)
            answer_count += 1
        offset += size


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    size = len(message)
    if packet.protocol == TCP:  # Over TCP, each message has a length prefix.
        size = 2 + max(read_be16(message, 0), _HEADER_BYTES)
        message = message[2:size]
    if len(message) < _HEADER_BYTES:
        return max(size, _HEADER_BYTES)
    is_response, opcode, rcode = read_u8(message, 2) >> 7, read_u8(message, 2) >> 3 & 0x0F, read_u8(message, 3) & 0x0F
    question_count = read_be16(message, 4)
    end = _skip_name(message, _HEADER_BYTES) if question_count else _HEADER_BYTES
    if opcode > 6 or question_count > 0xFF or end - _HEADER_BYTES > _MAX_NAME_BYTES:
        return MALFORMED
    query_type = read_be16(message, end) if question_count else ABSENT
    query_code = query_type if 0 <= query_type <= 0xFF else _A
    packet.message_operations = _OPERATION_BITS[
        _RCODE + rcode if is_response else _OPCODE + opcode if opcode else query_code
    ]
    if query_type != ABSENT:
        _hash_question(message, end, packet)
        if is_response and question_count == 1 and packet.src_port == 53:
            _read_answers(message, end + 4, packet)
    return size


PROTOCOL = ProtocolSpec(
    "dns",
    title="DNS",
    operations=OPERATIONS,
    decoder=decode_message,
    role=BACKGROUND,
    tcp_ports=(53,),
    udp_ports=(53, 5353, 5355),
    port_names={5353: "mdns", 5355: "llmnr"},
)
