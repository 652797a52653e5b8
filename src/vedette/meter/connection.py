"""Inference of a flow's client, and TCP connection state."""

from vedette.capture.network import is_multicast
from vedette.capture.packet import ACK, CLIENT, FIN, PSH, RST, SYN, TCP, UNKNOWN_ROLE
from vedette.kernels.primitives import StructRow, inline_kernel, to_int64
from vedette.protocols.services import PORT_RANK, WELL_KNOWN


@inline_kernel
def is_from_client(packet: StructRow) -> bool:
    """Return whether a flow's first `packet` is from the client. If its header does not show that, use the ports."""
    if packet.sender_role != UNKNOWN_ROLE:
        return packet.sender_role == CLIENT
    src_rank, dst_rank = PORT_RANK[packet.src_port], PORT_RANK[packet.dst_port]
    if packet.protocol == TCP:
        return src_rank < dst_rank or (src_rank == dst_rank and packet.src_port >= packet.dst_port)
    return src_rank < WELL_KNOWN or dst_rank >= WELL_KNOWN or is_multicast(packet.dst_hi, packet.dst_lo, packet.dst_mac)


@inline_kernel
def is_new_connection(flow: StructRow, packet: StructRow, is_client: bool) -> bool:
    """Return whether `packet` is the SYN of a new connection with the same addresses and ports as `flow`."""
    if packet.tcp_flags & (SYN | ACK | RST) != SYN:
        return False
    if flow.has_syn:
        return flow.is_established or not is_client or packet.seq != flow.first_seq
    return flow.is_continued or not (flow.has_syn_ack and is_client)  # A capture may have a SYN after its SYN-ACK.


@inline_kernel
def _has_invalid_flags(flags: int) -> bool:
    if flags & SYN:
        return flags & (FIN | RST) != 0
    return flags & (ACK | RST) == 0 or flags & (FIN | RST) == FIN | RST


@inline_kernel
def update_tcp_state(
    flow: StructRow, sender: StructRow, receiver: StructRow, stats: StructRow, packet: StructRow, is_client: bool
) -> None:
    """Update `flow`, its endpoints and the sender's `stats` with the flags and sequence number of `packet`."""
    flags = packet.tcp_flags
    stats.syn_count += flags & SYN != 0
    stats.fin_count += flags & FIN != 0
    stats.rst_count += flags & RST != 0
    stats.psh_count += flags & PSH != 0
    stats.invalid_flags_count += _has_invalid_flags(flags)
    if flags & RST:
        flow.is_closed = True
        return

    length = packet.payload_size + (flags & SYN != 0) + (flags & FIN != 0)
    next_seq = packet.seq + length & 0xFFFFFFFF
    if length and sender.has_seq and (to_int64(sender.next_seq) - next_seq) & 0xFFFFFFFF < 1 << 30:
        stats.retransmission_count += 1
    elif length:
        sender.next_seq, sender.has_seq = next_seq, True
        # Data in a later slice shows that the receiver ignored the reset.
        flow.is_closed &= not (packet.payload_size and flow.is_continued and stats.packet_count == 1)

    if flags & (SYN | ACK) == SYN:
        flow.has_syn, flow.first_seq = True, packet.seq
    elif flags & SYN:
        flow.has_syn_ack = True
    elif flags & ACK:
        # A tap may capture only one direction, so any evidence of a reply establishes the connection.
        flow.is_established |= (
            packet.payload_size > 0 or receiver.has_acked or (is_client and (flow.has_syn or flow.has_syn_ack))
        )
        sender.has_acked = True
    if flags & FIN:
        sender.has_finished = True
        flow.is_closed |= receiver.has_finished
