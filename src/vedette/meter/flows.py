"""The flow meter: assigns packets to flows, and emits one record for each time slice of a flow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vedette.capture.network import hash_address32
from vedette.capture.packet import ARP, IPV4, IPV6, LATER_FRAGMENT, PACKET, TCP, create_struct_dtype
from vedette.kernels.hash_table import NO_INDEX, create_buckets, find_index, generate_seed, hash_with_seed, set_key
from vedette.kernels.primitives import StructRow, entry_kernel, hash_pair, inline_kernel
from vedette.meter.connection import is_from_client, is_new_connection, update_tcp_state
from vedette.meter.context import HostContext
from vedette.meter.features import FEATURE_NAMES, FEATURE_ROW
from vedette.meter.measure import add_messages, add_packet, fill_features, fill_identity, ns_to_seconds
from vedette.meter.queues import (
    ACTIVE_QUEUE,
    CLOSING_QUEUE,
    FIRST_FLOW,
    LINGER_NS,
    SLICE_NS,
    allocate_slot,
    enqueue_flow,
    find_next_expiring_slice,
    init_queues,
    mark_idle,
)
from vedette.meter.records import IDENTITY, Records
from vedette.meter.state import DIRECTION_STATS, DST, FLOW, FLOW_ENDPOINT, SRC

MAX_FLOWS = 1 << 17
"""The flow table's capacity, at about 500 bytes per flow. If it is full, slices end early, but no packet is lost."""
MAX_DNS_CACHE_ENTRIES = 1 << 14
"""The size of the direct-mapped cache from an IP address to the domain that resolved to it."""
BATCH_RECORDS = 1 << 14

METER_STATE = create_struct_dtype(
    packet_time_ns="i8",  # The latest packet's time.
    clock_ns="i8",  # `packet_time_ns`, or a later time that a timer or an idle source has reached.
    seed="i8",
    allocated_count="i8",
    persistent_count="i8",
    flow_evictions="i8",
    dns_evictions="i8",
)
DNS_CACHE_ENTRY = create_struct_dtype(address_hash="u4", domain_hash="u4")
_END_OF_INPUT = -(1 << 62)


class _FlowTable(NamedTuple):
    flows: np.ndarray
    buckets: np.ndarray
    endpoints: np.ndarray
    stats: np.ndarray
    dns_cache: np.ndarray


@inline_kernel
def _open_flow(table: _FlowTable, flow_index: int, packet: StructRow, src_key: int, dst_key: int, now_ns: int) -> None:
    """Initialize the entry `flow_index` from the flow's first `packet`, whose endpoints hash to the given keys."""
    flow, is_client = table.flows[flow_index], is_from_client(packet)
    flow.client_key, flow.opened_ns, flow.last_packet_ns = src_key if is_client else dst_key, now_ns, now_ns
    flow.ether_type, flow.protocol, flow.bound_mac = packet.ether_type, packet.protocol, packet.bound_mac
    flow.application = flow.unit = 0
    flow.is_continued = flow.has_syn = flow.has_syn_ack = flow.is_established = flow.is_closed = False
    table.endpoints[flow_index, SRC] = table.endpoints[flow_index, DST] = table.endpoints[NO_INDEX, SRC]
    side = SRC if is_client else DST
    sender, receiver = table.endpoints[flow_index, side], table.endpoints[flow_index, 1 - side]
    sender.hi, sender.lo, sender.port = packet.src_hi, packet.src_lo, packet.src_port
    receiver.hi, receiver.lo, receiver.port = packet.dst_hi, packet.dst_lo, packet.dst_port
    server_hash = hash_address32(table.endpoints[flow_index, DST].hi, table.endpoints[flow_index, DST].lo)
    dns_entry = table.dns_cache[server_hash >> 1 & len(table.dns_cache) - 1]
    flow.domain_hash = dns_entry.domain_hash if dns_entry.address_hash == server_hash else 0


@inline_kernel
def _open_slice(table: _FlowTable, flow_index: int, packet: StructRow, now_ns: int) -> None:
    flow = table.flows[flow_index]
    flow.slice_start_ns, flow.idle_before_ns, flow.vlan = now_ns, max(now_ns - flow.last_packet_ns, 0), packet.vlan
    flow.reply_time_ns = flow.unit_bitmap = flow.target_bitmap = flow.bound_lo = 0
    table.stats[flow_index, SRC] = table.stats[flow_index, DST] = table.stats[NO_INDEX, SRC]


@inline_kernel
def _update_flow(
    table: _FlowTable, state: StructRow, flow_index: int, side: int, packet: StructRow, now_ns: int
) -> None:
    """Add `packet`, which `side` (`SRC` or `DST`) sent, to the flow's current slice."""
    flow = table.flows[flow_index]
    sender, receiver = table.endpoints[flow_index, side], table.endpoints[flow_index, 1 - side]
    sender_stats, receiver_stats = table.stats[flow_index, side], table.stats[flow_index, 1 - side]
    if sender_stats.packet_count == 0:
        sender.mac, sender.has_sent = packet.src_mac, True
        if receiver_stats.packet_count == 0:
            receiver.mac = packet.dst_mac or receiver.mac
        elif side == DST:
            flow.reply_time_ns = now_ns - flow.slice_start_ns
    flow.last_packet_ns = now_ns
    add_packet(sender_stats, packet, now_ns)
    if packet.protocol == TCP and packet.fragment_kind != LATER_FRAGMENT:
        update_tcp_state(flow, sender, receiver, sender_stats, packet, side == SRC)
    if packet.application:
        add_messages(flow, sender_stats, packet)
        for address_hash in packet.answer_hashes:
            if address_hash == 0:
                break
            dns_entry = table.dns_cache[address_hash >> 1 & len(table.dns_cache) - 1]
            state.dns_evictions += dns_entry.address_hash != 0 and dns_entry.address_hash != address_hash
            dns_entry.address_hash, dns_entry.domain_hash = address_hash, packet.domain_hash


@inline_kernel
def _process_packet(table: _FlowTable, state: StructRow, packet: StructRow) -> int:
    """Add `packet` to its flow and return `NO_INDEX`, or return the index of a flow whose slice must end first."""
    flows, now_ns = table.flows, state.packet_time_ns
    is_ip = packet.ether_type == IPV4 or packet.ether_type == IPV6
    src_mac, dst_mac = 0 if is_ip else packet.src_mac, 0 if is_ip else packet.dst_mac
    src_key = hash_with_seed(state.seed, packet.src_hi, packet.src_lo, src_mac << 16 | packet.src_port)
    dst_key = hash_with_seed(state.seed, packet.dst_hi, packet.dst_lo, dst_mac << 16 | packet.dst_port)
    # The sum is the same in both directions. ARP flows are one-way, and `bound_mac` separates DHCP clients.
    pair_hash = hash_pair(src_key, dst_key) if packet.ether_type == ARP else src_key + dst_key
    key = hash_pair(pair_hash, hash_pair(packet.ether_type << 8 | packet.protocol, packet.bound_mac))

    flow_index = find_index(flows, table.buckets, key)
    has_open_slice = flow_index != NO_INDEX and flows[flow_index].queue <= CLOSING_QUEUE
    if flow_index == NO_INDEX:
        flow_index, is_new = allocate_slot(flows, state), True
        if flow_index == NO_INDEX:
            return find_next_expiring_slice(flows)
        set_key(flows, table.buckets, flow_index, key)
    else:
        is_new = is_new_connection(flows[flow_index], packet, flows[flow_index].client_key == src_key)
        if is_new and has_open_slice:
            return flow_index
        is_new |= not has_open_slice and flows[flow_index].deadline_ns <= now_ns
    if is_new:
        _open_flow(table, flow_index, packet, src_key, dst_key, now_ns)
    if not has_open_slice:
        _open_slice(table, flow_index, packet, now_ns)

    flow = flows[flow_index]
    for _ in range(packet.copy_count):
        _update_flow(table, state, flow_index, SRC if flow.client_key == src_key else DST, packet, now_ns)
    if not has_open_slice or (flow.is_closed and flow.queue == ACTIVE_QUEUE):
        queue, timeout_ns = (CLOSING_QUEUE, LINGER_NS) if flow.is_closed else (ACTIVE_QUEUE, SLICE_NS)
        enqueue_flow(flows, state, flow_index, queue, now_ns + timeout_ns)
    return NO_INDEX


@entry_kernel
def _meter_packets(
    packets: np.ndarray,
    table: _FlowTable,
    states: np.ndarray,
    identity: np.ndarray,
    features: np.ndarray,
    record_count: int,
) -> tuple[int, int]:
    """Consume `packets` until they end or the output is full. Return the number consumed, and `record_count`.

    Records are appended to `identity` and `features`. A packet with a `copy_count` of 0 only advances the clock.
    """
    state, packet_index = states[0], 0
    while packet_index < len(packets) and record_count < len(identity):
        packet, flow_index = packets[packet_index], find_next_expiring_slice(table.flows)
        # Slight reordering is tolerated. After a backward clock step, waiting for the old time would stall timers.
        has_stepped_back = packet.time_ns < state.packet_time_ns - SLICE_NS
        if table.flows[flow_index].deadline_ns <= packet.time_ns:
            state.clock_ns = max(state.clock_ns, table.flows[flow_index].deadline_ns)
        elif not (has_stepped_back and flow_index >= FIRST_FLOW):
            flow_index = NO_INDEX
            if packet.copy_count:
                state.packet_time_ns = packet.time_ns if has_stepped_back else max(state.packet_time_ns, packet.time_ns)
                state.clock_ns = state.packet_time_ns if has_stepped_back else max(state.clock_ns, state.packet_time_ns)
                flow_index = _process_packet(table, state, packet)
            if flow_index == NO_INDEX:
                state.clock_ns = max(state.clock_ns, packet.time_ns)
                packet_index += 1
                continue
        flow = table.flows[flow_index]
        client, server = table.endpoints[flow_index, SRC], table.endpoints[flow_index, DST]
        src, dst = table.stats[flow_index, SRC], table.stats[flow_index, DST]
        identity[record_count].time = ns_to_seconds(state.clock_ns)
        fill_identity(identity[record_count], flow, client, server, src, dst)
        fill_features(features[record_count], identity[record_count].service, flow, client, server, src, dst)
        mark_idle(table.flows, state, flow_index, client.has_sent and server.has_sent)
        record_count += 1
    return packet_index, record_count


class FlowMeter:
    """Turns packets into records. Its generators yield full batches, and `drain_records` returns the remainder."""

    def __init__(self, max_flows: int = MAX_FLOWS, seed: int | None = None) -> None:
        entry_count = FIRST_FLOW + max_flows
        self._table = _FlowTable(
            np.zeros(entry_count, FLOW),
            create_buckets(max_flows),
            np.zeros((entry_count, 2), FLOW_ENDPOINT),
            np.zeros((entry_count, 2), DIRECTION_STATS),
            np.zeros(MAX_DNS_CACHE_ENTRIES, DNS_CACHE_ENTRY),
        )
        init_queues(self._table.flows)
        self._state = np.zeros(1, METER_STATE)
        self._state["seed"], self._state["allocated_count"] = generate_seed() if seed is None else seed, FIRST_FLOW
        self._context = HostContext(seed)
        self.pending_count = 0
        """The number of records in the current batch."""
        self._allocate_batch()

    @property
    def eviction_counts(self) -> dict[str, int]:
        """The number of unexpired entries evicted from each table. The flow table's name is `flows`."""
        state = self._state[0]
        counts = {"flows": int(state["flow_evictions"]), "dns_answers": int(state["dns_evictions"])}
        return counts | self._context.eviction_counts

    @property
    def table_utilization(self) -> float:
        """The fraction of the flow table that holds unexpired flows."""
        flows = self._table.flows[FIRST_FLOW:]
        is_active = flows["deadline_ns"][: self._state["allocated_count"][0] - FIRST_FLOW] > self._state["clock_ns"][0]
        return int(is_active.sum()) / len(flows)

    def add_packets(self, packets: np.ndarray) -> Iterator[Records]:
        """Meter the `PACKET` array `packets`, and yield each batch that fills up."""
        while True:
            identity, features = self._identity.view((np.record, IDENTITY)), self._features.view(FEATURE_ROW)[:, 0]
            packet_index, self.pending_count = _meter_packets(
                packets, self._table, self._state, identity, features, self.pending_count
            )
            if self.pending_count < BATCH_RECORDS:
                return
            packets = packets[packet_index:]
            yield self.drain_records()

    def advance_time(self, now_ns: int) -> Iterator[Records]:
        """End the slices that are due by `now_ns`, when no packet has arrived."""
        return self._send_tick(max(now_ns, int(self._state["packet_time_ns"][0])))

    def flush_flows(self) -> Iterator[Records]:
        """End every slice, by simulating a backward step of the clock."""
        return self._send_tick(_END_OF_INPUT)

    def drain_records(self) -> Records:
        """Return the `pending_count` records of the current batch, with their host context."""
        clock = ns_to_seconds(int(self._state["clock_ns"][0]))
        records = Records(self._identity[: self.pending_count], self._features[: self.pending_count], clock)
        if self.pending_count == BATCH_RECORDS:
            self._allocate_batch()
        else:  # Copy them, so that a few records do not keep a whole batch's memory alive.
            records, self.pending_count = records.take(np.arange(self.pending_count)), 0
        self._context.add_records(records)
        return records

    def _send_tick(self, time_ns: int) -> Iterator[Records]:
        tick = np.zeros(1, PACKET)
        tick["time_ns"] = time_ns
        return self.add_packets(tick)

    def _allocate_batch(self) -> None:
        self._identity = np.zeros(BATCH_RECORDS, IDENTITY)
        self._features = np.empty((BATCH_RECORDS, len(FEATURE_NAMES)), np.float32)
        self.pending_count = 0
