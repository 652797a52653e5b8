"""Unicast replies to a multicast or broadcast query, as in SSDP. This rule has no findings of its own.

A device may reply from any port, so each reply is a new, unanswered flow. Other rules would take it for a new
conversation, and several of them for a port scan.
"""

from vedette.detect.core.conversations import is_external_unicast
from vedette.detect.core.rates import register_occurrence
from vedette.detect.core.rule import RecordInput, Rule, Stage
from vedette.detect.core.state import CHANGES, MULTICAST, EngineState
from vedette.kernels.hash_table import find_entry, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import BACKGROUND, ORDINARY, UDP

REPLY_WINDOW_S = 20.0
"""The maximum time between the records of a query and its reply: one record's duration, plus the reply's delay."""

_QUERY_ENTRY = 113


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow = state.site.flow
    client, server = flow.client, flow.server
    if flow.protocol != UDP or flow.is_answered or is_external_unicast(flow):
        return
    if server.device_key == MULTICAST:
        if client.port != server.port:  # Otherwise the source port is a service, which any host may probe.
            register_occurrence(state, hash_key(_QUERY_ENTRY, client.address_key, client.port, 0), 0.0)
    elif flow.role in (ORDINARY, BACKGROUND) and flow.amounts[CHANGES] == 0:
        receiver = server if client.has_sent else client
        query = find_entry(state.counters, hash_key(_QUERY_ENTRY, receiver.address_key, receiver.port, 0))
        if flow.now - query.updated_at < REPLY_WINDOW_S:
            flow.role, flow.is_failed_attempt = BACKGROUND, False


RULE = Rule(kinds=(), evaluate=_evaluate_record, stage=Stage.ATTEMPT)
