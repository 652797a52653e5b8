"""Accumulating packets in a slice's statistics, and computing the record of a finished slice."""

import math

from vedette.capture.network import is_multicast
from vedette.capture.packet import ICMP, ICMPV6, IPV4, IPV6, NS_PER_SECOND, TCP
from vedette.kernels.primitives import StructRow, inline_kernel, to_int64
from vedette.protocols.services import EPHEMERAL, PORT_RANK


@inline_kernel
def ns_to_seconds(time_ns: int) -> float:
    seconds = time_ns // NS_PER_SECOND
    return seconds + (time_ns - seconds * NS_PER_SECOND) / NS_PER_SECOND  # A single division would round twice.


@inline_kernel
def add_packet(stats: StructRow, packet: StructRow, now_ns: int) -> None:
    """Add the size and timing of `packet`, which arrived at `now_ns`, to its sender's `stats`."""
    if stats.packet_count:
        gap = (now_ns - stats.last_packet_ns) * 1e-9
        stats.gap_sum += gap
        stats.gap_square_sum += gap * gap
        stats.gap_max = max(stats.gap_max, gap)
        stats.size_min = min(stats.size_min, packet.wire_size)
    else:
        stats.size_min, stats.first_window = packet.wire_size, packet.window
    stats.last_packet_ns = now_ns
    stats.packet_count += 1
    stats.data_packet_count += packet.payload_size > 0
    stats.byte_count += packet.wire_size
    stats.payload_bytes += packet.payload_size
    stats.size_max = max(stats.size_max, packet.wire_size)
    stats.size_square_sum += float(packet.wire_size) * packet.wire_size
    stats.fragment_count += packet.fragment_kind != 0
    stats.malformed_count += packet.is_malformed


@inline_kernel
def add_messages(flow: StructRow, stats: StructRow, packet: StructRow) -> None:
    """Add the application messages of `packet` to `flow` and to its sender's `stats`."""
    flow.application = packet.application
    flow.unit_bitmap |= packet.unit_bitmap
    flow.target_bitmap |= packet.target_bitmap
    flow.unit = packet.unit if packet.unit_bitmap else flow.unit
    flow.bound_lo = packet.bound_lo or flow.bound_lo
    flow.domain_hash = packet.domain_hash or flow.domain_hash
    stats.operation_mask |= packet.operation_mask
    stats.message_count += packet.message_count
    stats.request_count += packet.request_count
    stats.read_count += packet.read_count
    stats.write_count += packet.write_count
    stats.control_count += packet.control_count
    stats.error_count += packet.error_count
    stats.max_name_length = max(stats.max_name_length, packet.name_length)


@inline_kernel
def fill_identity(
    row: StructRow, flow: StructRow, client: StructRow, server: StructRow, src: StructRow, dst: StructRow
) -> None:
    """Fill the `IDENTITY` `row`, except `time`. `src` and `dst` are the statistics of `client` and `server`."""
    row.start = ns_to_seconds(flow.slice_start_ns)
    row.end = ns_to_seconds(flow.last_packet_ns)
    row.opened = ns_to_seconds(flow.opened_ns)
    row.src_hi, row.src_lo, row.src_mac, row.src_port = client.hi, client.lo, client.mac, client.port
    row.dst_hi, row.dst_lo, row.dst_mac, row.dst_port = server.hi, server.lo, server.mac, server.port
    row.src_operations, row.dst_operations = src.operation_mask, dst.operation_mask
    row.bound_mac, row.bound_lo, row.domain = flow.bound_mac, flow.bound_lo, flow.domain_hash
    row.ether_type, row.vlan, row.protocol = flow.ether_type, flow.vlan, flow.protocol
    row.application, row.unit = flow.application, flow.unit
    if flow.ether_type != IPV4 and flow.ether_type != IPV6:
        row.service = flow.ether_type
    else:
        row.service = client.port if flow.protocol == ICMP or flow.protocol == ICMPV6 else server.port


@inline_kernel
def _compute_mean_std(total: float, sum_of_squares: float, count: int) -> tuple[float, float]:
    mean = total / max(count, 1)
    variance = sum_of_squares / max(count, 1) - mean * mean
    return mean, math.sqrt(variance) if variance > 1e-12 * mean * mean else 0.0  # A smaller variance is rounding error.


@inline_kernel
def _count_bits(word: int) -> int:
    count = 0
    while word:
        word, count = word & (to_int64(word) - 1), count + 1
    return count


@inline_kernel
def fill_features(
    features: StructRow,
    service: int,
    flow: StructRow,
    client: StructRow,
    server: StructRow,
    src: StructRow,
    dst: StructRow,
) -> None:
    """Fill the `FEATURE_ROW` `features`, except the host context. `service` is the record's identity field."""
    features.ip_protocol, features.app_protocol = flow.protocol, flow.application
    features.service_port = 0 if server.port == service and PORT_RANK[service] == EPHEMERAL else service
    features.multicast = is_multicast(server.hi, server.lo, server.mac)

    is_answered, has_handshake = client.has_sent and server.has_sent, flow.has_syn or flow.has_syn_ack
    was_attempted = has_handshake or src.invalid_flags_count > 0 or (is_answered and dst.rst_count > 0)
    features.continued, features.answered, features.handshake = flow.is_continued, is_answered, has_handshake
    features.established, features.closed = flow.is_established, flow.is_closed
    features.failed = flow.protocol == TCP and was_attempted and not flow.is_established

    features.src_packets, features.dst_packets = src.packet_count, dst.packet_count
    features.src_data_packets, features.dst_data_packets = src.data_packet_count, dst.data_packet_count
    features.src_bytes, features.dst_bytes = src.byte_count, dst.byte_count
    features.src_payload, features.dst_payload = src.payload_bytes, dst.payload_bytes
    features.src_size_min, features.dst_size_min = src.size_min, dst.size_min
    features.src_size_max, features.dst_size_max = src.size_max, dst.size_max
    features.src_size_mean, features.src_size_std = _compute_mean_std(
        float(src.byte_count), src.size_square_sum, src.packet_count
    )
    features.dst_size_mean, features.dst_size_std = _compute_mean_std(
        float(dst.byte_count), dst.size_square_sum, dst.packet_count
    )

    features.duration = (flow.last_packet_ns - flow.slice_start_ns) / NS_PER_SECOND
    features.idle_before, features.reply_time = flow.idle_before_ns / NS_PER_SECOND, flow.reply_time_ns / NS_PER_SECOND
    features.src_gap_mean, features.src_gap_std = _compute_mean_std(
        src.gap_sum, src.gap_square_sum, src.packet_count - 1
    )
    features.dst_gap_mean, features.dst_gap_std = _compute_mean_std(
        dst.gap_sum, dst.gap_square_sum, dst.packet_count - 1
    )
    features.src_gap_max, features.dst_gap_max = src.gap_max, dst.gap_max

    features.src_syn = src.syn_count
    features.src_fin = src.fin_count
    features.src_rst = src.rst_count
    features.src_psh = src.psh_count
    features.dst_syn = dst.syn_count
    features.dst_fin = dst.fin_count
    features.dst_rst = dst.rst_count
    features.dst_psh = dst.psh_count
    features.odd_flags = src.invalid_flags_count + dst.invalid_flags_count
    features.retransmissions = src.retransmission_count + dst.retransmission_count
    features.src_window = src.first_window
    features.fragments = src.fragment_count + dst.fragment_count

    features.app_messages = src.message_count + dst.message_count
    features.app_requests = src.request_count + dst.request_count
    features.app_reads = src.read_count + dst.read_count
    features.app_writes = src.write_count + dst.write_count
    features.app_controls = src.control_count + dst.control_count
    features.app_errors = src.error_count + dst.error_count
    features.app_malformed = src.malformed_count + dst.malformed_count
    features.app_units, features.app_targets = _count_bits(flow.unit_bitmap), _count_bits(flow.target_bitmap)
    features.app_name_length = max(src.max_name_length, dst.max_name_length)
