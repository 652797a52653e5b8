"""A conversation that is not in the baseline. Its service and its parties decide the kind of finding."""

from functools import partial

import numpy as np

from vedette.detect.core.conversations import is_external_unicast
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.dynamic_ports import derive_sessions
from vedette.detect.core.findings import WEIGHT_DECAY_S, create_hit, report_hit
from vedette.detect.core.rule import REMOTE_SERVICES, KindSpec, RecordInput, Rule
from vedette.detect.core.state import CHANGES, EXTERNAL, IDLE_TIMEOUT_S, MULTICAST, SERVICE_ENTRY, Column, EngineState
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import BACKGROUND, INDUSTRIAL, LOGIN, TCP, WEB, get_service_roles

NEW_CONVERSATION, NEW_OUTSIDE_SERVICE, NEW_MASTER, REMOTE_ACCESS = 2, 3, 5, 6

MIN_LATE_CONVERSATIONS = 3
"""A device that began this many conversations in the second half of training is expected to begin more."""


@helper_kernel
def _learn_devices(state: EngineState, conversation: StructRow) -> None:
    """Record what the client does and what the server offers, in any conversation."""
    flow = state.site.flow
    if conversation.record_count == 1 or flow.amounts[CHANGES] > 0:
        device = get_or_insert(state.hosts, flow.client.device_key)
        device.has_written |= flow.amounts[CHANGES] > 0
        device.uses_external_web |= flow.role == WEB and flow.server.device_key == EXTERNAL
    if flow.is_answered:
        get_or_insert(state.hosts, hash_key(SERVICE_ENTRY, flow.server.device_key, flow.service, 0))


@helper_kernel
def _compute_hit_weight(state: EngineState) -> float:
    """Return the weight, from 0.125 to 1, of one record of an unknown conversation."""
    flow = state.site.flow
    client, server = flow.client, flow.server
    device = find_entry(state.hosts, client.device_key)
    if not client.has_sent or (flow.protocol == TCP and not flow.has_syn and not flow.is_established):
        return 0.125  # Late packets of an earlier connection.
    is_internet_probe = client.device_key == EXTERNAL and not flow.is_established  # Any public address gets these.
    if flow.amounts[CHANGES] > 0 or (flow.role in (INDUSTRIAL, LOGIN) and not is_internet_probe):
        return 1.0
    if device.has_changing_conversations or is_internet_probe or flow.role == BACKGROUND:
        return 0.125
    if server.device_key == EXTERNAL:
        is_common = flow.role == WEB and device.uses_external_web
    else:
        is_common = find_entry(state.hosts, hash_key(SERVICE_ENTRY, server.device_key, flow.service, 0)).is_known
    return 0.25 if is_common else 0.5 if flow.is_failed_attempt or not flow.is_answered else 1.0


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow = state.site.flow
    if state.site.is_learning:
        if flow.role != BACKGROUND:
            _learn_devices(state, conversation)
        return
    # Background services are exempt only inside the site. Otherwise their ports would be an unmonitored way out.
    if conversation.is_known or (flow.role == BACKGROUND and not is_external_unicast(flow)):
        return
    kind = NEW_CONVERSATION
    if flow.role == INDUSTRIAL:
        kind = NEW_MASTER
    elif flow.role == LOGIN:
        kind = REMOTE_ACCESS
    elif EXTERNAL in (flow.client.device_key, flow.server.device_key):
        kind = NEW_OUTSIDE_SERVICE
    hit = create_hit(state, kind, flow.client, flow.server)
    hit.weight = _compute_hit_weight(state)
    hit.suppresses_repeats, hit.decay_s = hit.weight <= 0.25, IDLE_TIMEOUT_S if hit.weight < 0.25 else WEIGHT_DECAY_S
    report_hit(state, hit)


def _mark_changing_clients(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    is_unicast = conversations["is_known"] & (conversations["server_key"] != MULTICAST)
    is_counted = is_unicast & (get_service_roles(conversations["service"]) != BACKGROUND)
    is_late = conversations["first_seen"] > conversations["last_seen"].max(initial=0) - learned_s / 2
    client_keys, late_counts = np.unique(conversations["client_key"][is_counted & is_late], return_counts=True)
    hosts["has_changing_conversations"] = np.isin(hosts["key"], client_keys[late_counts >= MIN_LATE_CONVERSATIONS])


def _finalize_tables(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    _mark_changing_clients(hosts, conversations, learned_s)
    derive_sessions(hosts, conversations, learned_s)


def _describe_conversation(text: HitText) -> Description:
    if text.hit.target.device_key == EXTERNAL:
        reason = "it had never used that service outside the site"
    elif text.hit.source.device_key == EXTERNAL:
        reason = "no outside host had ever done so"
    else:
        reason = "it had never done so before"
    verb = "sent to" if text.hit.target.device_key == MULTICAST else "contacted"
    sentence = f"{text.source} {verb} {text.target} on {text.service}; {reason}"
    return Description(sentence, [Evidence("service", text.service, "not used between these two")])


_declare_kind = partial(KindSpec, describe=_describe_conversation, is_generic=True)
_ROGUE_MASTER = Technique("T0848", "Rogue Master")

RULE = Rule(
    kinds=(
        _declare_kind(
            NEW_CONVERSATION, "new-conversation", "New conversation", Severity.LOW, is_shared_by_clients=True
        ),
        _declare_kind(NEW_OUTSIDE_SERVICE, "new-outside-service", "New conversation with the outside", Severity.MEDIUM),
        _declare_kind(NEW_MASTER, "new-master", "New industrial client", Severity.MEDIUM, _ROGUE_MASTER),
        _declare_kind(REMOTE_ACCESS, "remote-access", "New remote access", Severity.MEDIUM, REMOTE_SERVICES),
    ),
    evaluate=_evaluate_record,
    host_columns=(
        Column("has_written", "?", stored_name="writes"),  # To any device. The sentence of a first write uses it.
        Column("uses_external_web", "?", stored_name="browses"),
        Column("has_changing_conversations", "?"),
    ),
    finalize=_finalize_tables,
)
