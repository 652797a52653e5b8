"""The flow table's timer queues and eviction policy.

Each flow is in one of four queues, which is kept in deadline order by appending, so only its head needs checking. A
queue is a circular doubly linked list through the flow table, whose first entries are the lists' sentinels.
"""

import numpy as np

from vedette.capture.packet import NS_PER_SECOND, TCP
from vedette.kernels.hash_table import NO_INDEX
from vedette.kernels.primitives import StructRow, inline_kernel, to_int64

SLICE_NS = 10 * NS_PER_SECOND
"""The time from a slice's first packet to its record, whether the flow is idle or active by then."""
LINGER_NS = 5 * NS_PER_SECOND
"""The time from the end of a TCP connection to its record, which allows for a repeated FIN and the last ACK."""
SHORT_IDLE_TIMEOUT_NS = 120 * NS_PER_SECOND
LONG_IDLE_TIMEOUT_NS = 24 * 3600 * NS_PER_SECOND
"""How long an idle flow keeps its direction and state: long for an open TCP connection, and otherwise short."""

ACTIVE_QUEUE, CLOSING_QUEUE = 1, 2  # Flows with a slice in progress.
TRANSIENT_QUEUE, PERSISTENT_QUEUE = 3, 4  # Flows between slices.
FIRST_FLOW = 5
NO_DEADLINE = (1 << 63) - 1


def init_queues(flows: np.ndarray) -> None:
    sentinels = flows[:FIRST_FLOW]
    sentinels["queue_previous"] = sentinels["queue_next"] = range(FIRST_FLOW)
    sentinels["deadline_ns"] = NO_DEADLINE


@inline_kernel
def enqueue_flow(flows: np.ndarray, state: StructRow, flow_index: int, queue: int, deadline_ns: int) -> None:
    """Move `flows[flow_index]` to the tail of `queue`, where it expires at `deadline_ns`."""
    flow, sentinel = flows[flow_index], flows[queue]
    flows[flow.queue_previous].queue_next, flows[flow.queue_next].queue_previous = flow.queue_next, flow.queue_previous
    state.persistent_count += int(queue == PERSISTENT_QUEUE) - int(flow.queue == PERSISTENT_QUEUE)
    flow.queue = queue
    flow.deadline_ns = deadline_ns
    flow.queue_previous = sentinel.queue_previous
    flow.queue_next = queue
    flows[sentinel.queue_previous].queue_next = flow_index
    sentinel.queue_previous = flow_index


@inline_kernel
def find_next_expiring_slice(flows: np.ndarray) -> int:
    """Return the index of the flow whose slice ends first or, if there is none, of a sentinel with `NO_DEADLINE`."""
    active_head, closing_head = flows[ACTIVE_QUEUE].queue_next, flows[CLOSING_QUEUE].queue_next
    return to_int64(active_head if flows[active_head].deadline_ns <= flows[closing_head].deadline_ns else closing_head)


@inline_kernel
def mark_idle(flows: np.ndarray, state: StructRow, flow_index: int, is_answered: bool) -> None:
    """Move `flows[flow_index]`, whose slice has ended, to an idle queue.

    An established or repeatedly answered flow is persistent, so that a flood of new flows does not evict it.
    """
    flow = flows[flow_index]
    is_persistent = not flow.is_closed and (flow.is_established or (is_answered and flow.is_continued))
    timeout_ns = LONG_IDLE_TIMEOUT_NS if is_persistent and flow.protocol == TCP else SHORT_IDLE_TIMEOUT_NS
    flow.is_continued = True
    enqueue_flow(
        flows,
        state,
        flow_index,
        PERSISTENT_QUEUE if is_persistent else TRANSIENT_QUEUE,
        flow.last_packet_ns + timeout_ns,
    )


@inline_kernel
def allocate_slot(flows: np.ndarray, state: StructRow) -> int:
    """Return the index for a new flow, or `NO_INDEX` if a slice must end first.

    An expired entry is preferred to an unused one, because it is probably in the CPU cache. In a full table, the oldest
    transient flow is evicted, unless persistent flows take more than half of it.
    """
    transient_head = to_int64(flows[TRANSIENT_QUEUE].queue_next)
    persistent_head = to_int64(flows[PERSISTENT_QUEUE].queue_next)
    if flows[transient_head].deadline_ns <= state.packet_time_ns:
        return transient_head
    if state.allocated_count < len(flows):
        state.allocated_count += 1
        return state.allocated_count - 1
    # Checked only when the table is full, so that one wrong timestamp does not expire every connection.
    if flows[persistent_head].deadline_ns <= state.packet_time_ns:
        return persistent_head
    if 2 * state.persistent_count > len(flows) - FIRST_FLOW:
        flow_index = persistent_head
    else:
        flow_index = NO_INDEX if transient_head == TRANSIENT_QUEUE else transient_head
    state.flow_evictions += flow_index != NO_INDEX
    return flow_index
