"""ARP (RFC 826): the binding of a MAC address to an IPv4 address."""

from vedette.capture.packet import ARP, CLIENT, IPV4_PREFIX
from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_be16, read_be32, read_mac
from vedette.protocols.spec import (
    BACKGROUND,
    HOUSEKEEPING,
    MALFORMED,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

OPERATIONS = declare_operations(request=(HOUSEKEEPING, 1), reply=(HOUSEKEEPING, 2))
_OPERATION_BITS = build_operation_bits(OPERATIONS)
_MESSAGE_BYTES = 28


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    """Store ARP's addresses as `packet`'s IP addresses, so that each binding is a flow and a sweep shows as fan-out."""
    if len(message) < _MESSAGE_BYTES or read_be32(message, 2) != 0x0800_06_04:  # IPv4, with addresses of 6 and 4 bytes.
        return MALFORMED
    packet.message_operations = _OPERATION_BITS[min(read_be16(message, 6), 0xFF)]
    packet.bound_mac = read_mac(message, 8)
    packet.bound_lo = packet.src_lo = IPV4_PREFIX | read_be32(message, 14)
    packet.dst_lo = IPV4_PREFIX | read_be32(message, 24)
    # The rest is link-layer padding.
    packet.sender_role, packet.wire_size, packet.payload_size = CLIENT, _MESSAGE_BYTES, 0
    return len(message)


PROTOCOL = ProtocolSpec(
    "arp", title="ARP", operations=OPERATIONS, decoder=decode_message, role=BACKGROUND, ether_types=(ARP,)
)
