"""IEEE 802.11 management frames: the subtype of each frame."""

from vedette.capture.packet import WIFI_MANAGEMENT
from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_u8
from vedette.protocols.spec import (
    BACKGROUND,
    CONTROL,
    HOUSEKEEPING,
    ProtocolSpec,
    build_operation_bits,
    declare_operations,
)

OPERATIONS = declare_operations(
    association_request=(HOUSEKEEPING, (0, 2)),
    association_response=(HOUSEKEEPING, (1, 3)),
    probe_request=(HOUSEKEEPING, 4),
    probe_response=(HOUSEKEEPING, 5),
    beacon=(HOUSEKEEPING, 8),
    disassociation=(CONTROL, 10),
    authentication=(HOUSEKEEPING, 11),
    deauthentication=(CONTROL, 12),
    action=(HOUSEKEEPING, (13, 14)),
)
_OPERATION_BITS = build_operation_bits(OPERATIONS)


@inline_kernel
def decode_message(message: Bytes, packet: StructRow) -> int:
    packet.message_operations = _OPERATION_BITS[read_u8(message, 0) >> 4]
    return len(message)


PROTOCOL = ProtocolSpec(
    "wifi",
    title="802.11",
    operations=OPERATIONS,
    decoder=decode_message,
    role=BACKGROUND,
    ether_types=(WIFI_MANAGEMENT,),
)
