"""A new external host in a known conversation.

Cloud services rotate their addresses under one name, so a host is new only if its network is new and its domain is new
or missing. The learned networks and domains of each conversation are PEER_ENTRY rows of the hosts table.
"""

from vedette.detect.core.conversations import MIN_ESTABLISHED_RECORDS, is_external_unicast
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.dynamic_ports import compute_peer_network_key
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.rule import KindSpec, RecordInput, Rule
from vedette.detect.core.state import EXTERNAL, MIN_MATURE_BASELINE_S, PEER_ENTRY, Column, EngineState
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel, to_int64
from vedette.protocols.domains import PARENT_BITS
from vedette.protocols.services import BACKGROUND, INDUSTRIAL, LOGIN, TCP
from vedette.support.plurals import format_count

NEW_OUTSIDE_HOST = 4

MAX_FIXED_PEERS = 4
"""A conversation with more external networks or domains than this has no fixed set of them."""
MAX_UNRESOLVED_PEERS = 2
"""A client that contacted more external networks than this without a DNS lookup gets addresses by other means."""
BEACON_DECAY_S = 4 * 3600.0
PREEXISTING_CONNECTION_WINDOW_S = 1800.0
"""A connection that was open before the watch sends within this long, or is too idle for its hits to accumulate."""


@helper_kernel
def _compute_peer_keys(flow: StructRow) -> tuple[int, int]:
    """Return the conversation's keys for the external endpoint's IPv4 /16 or IPv6 /32 network, and for its domain."""
    domain_key = hash_key(PEER_ENTRY, flow.conversation_key, 0, flow.domain_hash)
    return compute_peer_network_key(flow, flow.conversation_key), domain_key


@helper_kernel
def _learn_peer(state: EngineState, conversation: StructRow) -> None:
    """Add the record's network and domain to `conversation`, unless it has too many for them to be checked."""
    flow = state.site.flow
    network_key, domain_key = _compute_peer_keys(flow)
    is_new, is_unresolved = find_entry(state.hosts, network_key).key == 0, flow.domain_hash == 0
    counts_as_unresolved = is_unresolved and conversation.unresolved_peer_count <= MAX_UNRESOLVED_PEERS
    if conversation.peer_count > MAX_FIXED_PEERS and not counts_as_unresolved:
        return
    conversation.peer_count += is_new and find_entry(state.hosts, domain_key).key == 0
    conversation.unresolved_peer_count += is_new and is_unresolved
    get_or_insert(state.hosts, network_key)
    if not is_unresolved:
        get_or_insert(state.hosts, domain_key)
        conversation.resolves_peers = True


@helper_kernel
def _has_fixed_peers(state: EngineState, conversation: StructRow) -> bool:
    """Return whether the baseline suffices to say that a new host like the record's is foreign to `conversation`."""
    site, flow = state.site, state.site.flow
    has_few_peers = conversation.peer_count <= MAX_FIXED_PEERS
    if flow.client.device_key == EXTERNAL:
        return has_few_peers
    if not flow.is_decoded or (has_few_peers and conversation.resolves_peers):
        return flow.is_decoded
    is_mature = conversation.record_count >= MIN_ESTABLISHED_RECORDS and site.learned_s >= MIN_MATURE_BASELINE_S
    is_lookup_expected = site.has_dns and conversation.unresolved_peer_count <= MAX_UNRESOLVED_PEERS
    return is_mature and is_lookup_expected and flow.domain_hash == 0


@helper_kernel
def _is_domain_known(state: EngineState, domain_key: int) -> bool:
    """Return whether the conversation has the record's domain or, from version 0.1.0, its last two labels (`co.uk`)."""
    flow, parents = state.site.flow, state.suffix_parents
    is_known, index = find_entry(state.hosts, domain_key).is_known, flow.domain_hash & PARENT_BITS
    while not is_known and flow.domain_hash != 0 and parents[index] != 0:
        if (parents[index] ^ flow.domain_hash) & PARENT_BITS == 0:
            parent_key = hash_key(PEER_ENTRY, flow.conversation_key, 0, to_int64(parents[index]))
            is_known = find_entry(state.hosts, parent_key).is_known
        index = index + 1 & PARENT_BITS
    return is_known


@helper_kernel
def _predates_watch(state: EngineState) -> bool:
    """Return whether the record is of an outbound connection that opened, after its lookup, before the watch."""
    flow = state.site.flow
    is_inbound = flow.client.device_key == EXTERNAL and not flow.is_reversed
    if flow.protocol != TCP or flow.has_syn or flow.has_handshake or is_inbound:
        return False
    return flow.now - flow.age_s - state.site.resumed_at < PREEXISTING_CONNECTION_WINDOW_S


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow = state.site.flow
    if flow.role == BACKGROUND or EXTERNAL not in (flow.client.device_key, flow.server.device_key):
        return
    if state.site.is_learning:
        _learn_peer(state, conversation)
        return
    if not conversation.is_known or not is_external_unicast(flow):
        return
    if not _has_fixed_peers(state, conversation):
        if flow.domain_hash != 0:  # A later connection may use the address without another lookup.
            get_or_insert(state.hosts, _compute_peer_keys(flow)[0]).is_known = True
        return
    network_key, domain_key = _compute_peer_keys(flow)
    if find_entry(state.hosts, network_key).is_known:
        return
    if _is_domain_known(state, domain_key):
        get_or_insert(state.hosts, network_key).is_known = True
    elif not _predates_watch(state):  # That exempts one connection, never its host or network.
        hit = create_hit(state, NEW_OUTSIDE_HOST, flow.client, flow.server)
        hit.detail, hit.usual, hit.observed = network_key, conversation.peer_count, flow.domain_hash != 0
        hit.weight = 1.0 if flow.is_established and flow.role in (INDUSTRIAL, LOGIN) else 0.25
        hit.suppresses_repeats, hit.decay_s = hit.weight < 1, BEACON_DECAY_S
        report_hit(state, hit)


def _describe_host(text: HitText) -> Description:
    peer_count, was_resolved = text.hit.usual, text.hit.observed
    usual = format_count(peer_count, "other network or domain", "other networks or domains")
    usual = f"at least {usual}" if peer_count > MAX_FIXED_PEERS else usual  # Training stops counting there.
    if text.hit.source.device_key == EXTERNAL:
        origin = "an outside network that had never done so"
        sentence = f"{text.source} reached {text.target} on {text.service} from {origin}"
        return Description(sentence, [Evidence("outside host", text.source, usual)])
    lookup = "under a domain that it had never used" if was_resolved else "without looking up its name"
    sentence = f"{text.source} kept contacting the outside host {text.target} on {text.service}, {lookup}"
    return Description(sentence, [Evidence("outside host", text.target, usual)])


RULE = Rule(
    kinds=(
        KindSpec(
            NEW_OUTSIDE_HOST,
            "new-outside-host",
            "New outside host",
            Severity.MEDIUM,
            Technique("T0869", "Standard Application Layer Protocol"),
            describe=_describe_host,
            is_generic=True,
        ),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(
        Column("peer_count", "i4", stored_name="peers"),  # External networks and domains.
        Column("unresolved_peer_count", "i4", stored_name="strangers"),  # Networks contacted without a DNS lookup.
        Column("resolves_peers", "?", stored_name="named"),  # The client looked up at least one peer.
    ),
)
