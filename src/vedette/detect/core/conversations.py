"""Assigns a record to its conversation: a client device, a server device and a service.

All external hosts count as one device. In an industrial protocol the client is the master, whichever peer connected.
"""

from vedette.capture.packet import FIRST_EPHEMERAL_PORT, FIRST_REGISTERED_PORT
from vedette.detect.core.dynamic_ports import find_learned_session, has_dynamic_ports, learn_device_pair
from vedette.detect.core.state import (
    BYTES_RECEIVED,
    BYTES_SENT,
    CHANGES,
    CONVERSATION_ENTRY,
    ERRORS,
    EXTERNAL,
    MESSAGES,
    MULTICAST,
    PACKETS,
    EngineState,
)
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.registry import PROTOCOLS
from vedette.protocols.services import BACKGROUND, MASTER_REQUEST_MASKS, ORDINARY, TCP

MIN_ESTABLISHED_RECORDS = 20
"""With this many training records, what a conversation has not done is evidence too."""

_PROTOCOL_COUNT = len(PROTOCOLS)
_ORIGINAL_PROTOCOL_COUNT = 13  # That of version 0.1.0, whose conversations have a `protocol_count` of 0.


@helper_kernel
def compute_conversation_key(client: StructRow, server: StructRow, service: int) -> int:
    return hash_key(CONVERSATION_ENTRY, client.device_key, server.device_key, service)


@helper_kernel
def is_external_unicast(flow: StructRow) -> bool:
    return EXTERNAL in (flow.client.device_key, flow.server.device_key) and flow.server.device_key != MULTICAST


@helper_kernel
def _swap_endpoints(state: EngineState) -> None:
    flow, scratch = state.site.flow, state.runs[state.site.run_count]
    scratch.source = flow.client
    flow.client = flow.server
    flow.server = scratch.source
    flow.amounts[BYTES_SENT], flow.amounts[BYTES_RECEIVED] = flow.amounts[BYTES_RECEIVED], flow.amounts[BYTES_SENT]
    flow.is_reversed, flow.is_failed_attempt = True, False


@helper_kernel
def _discard_messages(flow: StructRow) -> None:
    """Reduce `flow` to what it would be if its protocol were not recognised."""
    flow.application, flow.client.operations, flow.server.operations = 0, 0, 0
    flow.amounts[MESSAGES] = flow.amounts[CHANGES] = flow.amounts[ERRORS] = 0
    flow.role, flow.has_request = ORDINARY, flow.amounts[BYTES_SENT] > 0


@helper_kernel
def _is_newer_protocol(flow: StructRow, conversation: StructRow) -> bool:
    """Return whether the record's protocol was added to the registry after `conversation` was learned."""
    return flow.application >= max(conversation.protocol_count, _ORIGINAL_PROTOCOL_COUNT)


@helper_kernel
def _was_learned_undecoded(flow: StructRow, conversation: StructRow) -> bool:
    """Return whether an older version learned the conversation's payload without operations, which would all be new."""
    totals = conversation.totals
    is_undecoded = totals[MESSAGES] == 0 and totals[BYTES_SENT] + totals[BYTES_RECEIVED] > 0
    was_undecodable = not conversation.is_identified_by_content or _is_newer_protocol(flow, conversation)
    return conversation.is_known and was_undecodable and is_undecoded


@helper_kernel
def _should_reverse_roles(flow: StructRow, conversation: StructRow) -> bool:
    """Return whether the record's server is the master, and `conversation` does not have the opposite roles."""
    requests = MASTER_REQUEST_MASKS[flow.application]
    if flow.server.operations & requests == 0 or flow.client.operations & requests != 0:
        return False
    if conversation.record_count == 0:
        return True
    has_requests = (conversation.client_operations | conversation.server_operations) & requests != 0
    return flow.protocol == TCP and not has_requests and not _was_learned_undecoded(flow, conversation)


@helper_kernel
def _reverse_roles(state: EngineState, conversation: StructRow) -> StructRow:
    """Make the master the client, and return its conversation."""
    flow, original_key = state.site.flow, state.site.flow.conversation_key
    _swap_endpoints(state)
    flow.conversation_key = compute_conversation_key(flow.client, flow.server, flow.service)
    # In mid-connection on non-standard ports, the meter may have taken the master's source port for the service.
    is_port_uncertain = flow.has_nonstandard_port and not flow.has_handshake and flow.server.port < FIRST_EPHEMERAL_PORT
    if is_port_uncertain and find_entry(state.conversations, flow.conversation_key).record_count == 0:
        flow.service = flow.reverse_service
        flow.conversation_key = compute_conversation_key(flow.client, flow.server, flow.service)
    if conversation.key == 0:  # Redirect later records that have no request, such as unsolicited reports.
        get_or_insert(state.conversations, original_key).reverse_key = flow.conversation_key
    return find_entry(state.conversations, flow.conversation_key)


@helper_kernel
def _look_up_conversation(state: EngineState) -> StructRow:
    """Decide the roles by decoded requests, else by the SYN, else by an existing conversation, else by the meter."""
    flow = state.site.flow
    flow.conversation_key = compute_conversation_key(flow.client, flow.server, flow.service)
    conversation = find_entry(state.conversations, flow.conversation_key)
    if _should_reverse_roles(flow, conversation):
        return _reverse_roles(state, conversation)
    reverse_key = conversation.reverse_key
    if conversation.key == 0 and not flow.has_syn and flow.role != BACKGROUND:
        reverse_key = compute_conversation_key(flow.server, flow.client, flow.reverse_service)
    if reverse_key != 0:
        conversation = find_entry(state.conversations, reverse_key)
        if conversation.record_count > 0:
            _swap_endpoints(state)
            flow.conversation_key, flow.service = reverse_key, conversation.service
    return conversation


@helper_kernel
def find_conversation(state: EngineState) -> StructRow:
    """Return the record's conversation or the blank row, and give the flow context that conversation's roles."""
    flow, conversation = state.site.flow, _look_up_conversation(state)
    # An unanswered first datagram stays in a conversation of its own, so that the probes of a scan still count.
    if state.site.is_detecting and not conversation.is_known and not flow.is_failed_attempt and has_dynamic_ports(flow):
        session = find_learned_session(state)
        if session.is_known:
            if session.client_key != flow.client.device_key:
                _swap_endpoints(state)
            conversation, flow.conversation_key = session, session.key
    is_newly_decoded = flow.has_nonstandard_port or _is_newer_protocol(flow, conversation)
    if is_newly_decoded and _was_learned_undecoded(flow, conversation):
        _discard_messages(flow)
    return conversation


@helper_kernel
def update_conversation(state: EngineState) -> StructRow:
    """Add the record to its conversation, which is inserted if it is missing, and return that."""
    flow, is_learning = state.site.flow, state.site.is_learning
    conversation = get_or_insert(state.conversations, flow.conversation_key)
    if conversation.record_count == 0:
        conversation.client_key, conversation.server_key = flow.client.device_key, flow.server.device_key
        conversation.service, conversation.application = flow.service, flow.application
        conversation.first_seen, conversation.is_identified_by_content = flow.start, True
        conversation.protocol_count = _PROTOCOL_COUNT
        if is_learning and has_dynamic_ports(flow):
            learn_device_pair(state, conversation)
        are_roles_uncertain = not flow.has_syn and flow.application == 0 and flow.role == ORDINARY
        if is_learning and are_roles_uncertain and FIRST_REGISTERED_PORT <= flow.client.port < FIRST_EPHEMERAL_PORT:
            reverse_key = compute_conversation_key(flow.server, flow.client, flow.reverse_service)
            reverse = get_or_insert(state.conversations, reverse_key)
            reverse.reverse_key = flow.conversation_key if reverse.record_count == 0 else 0
    conversation.packet_count += flow.amounts[PACKETS]
    conversation.last_seen = max(conversation.last_seen, flow.end)
    if not conversation.is_known:
        conversation.record_count += 1
        conversation.application = conversation.application or flow.application
        conversation.client_operations |= flow.client.operations
        conversation.server_operations |= flow.server.operations
    if is_learning:
        conversation.max_name_bytes = max(conversation.max_name_bytes, flow.max_name_bytes)
        for measure in range(len(flow.amounts)):
            conversation.totals[measure] += flow.amounts[measure]
    return conversation
