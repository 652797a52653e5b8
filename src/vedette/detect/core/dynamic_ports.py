"""UDP sessions whose ports are negotiated anew each time, as for RTP or a peer-to-peer video stream.

If training saw such a session between two devices, a later one on other ports belongs to the same conversation. The
pair's row in the hosts table holds the key of that conversation.
"""

import numpy as np

from vedette.detect.core.flow_context import is_ipv4
from vedette.detect.core.state import CONNECTIONS, DEVICE_PAIR_ENTRY, EXTERNAL, MULTICAST, PEER_ENTRY, EngineState
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import ANY_HIGH_PORT, INDUSTRIAL, IS_INDUSTRIAL, ORDINARY, UDP, get_service_roles

MIN_DYNAMIC_PORT = 10_000
"""Most lower ports are assigned to a service."""
MIN_SESSIONS_FOR_ANY_PEER = 3
"""After this many sessions with external hosts in training, a session may go to an unknown external network."""


@helper_kernel
def compute_peer_network_key(flow: StructRow, conversation_key: int) -> int:
    """Return the key, within `conversation_key`, of the external endpoint's IPv4 /16 or IPv6 /32 network."""
    peer = flow.server if flow.server.device_key == EXTERNAL else flow.client
    return hash_key(PEER_ENTRY, conversation_key, peer.ip_lo >> 16 if is_ipv4(peer) else peer.ip_hi >> 32, 0)


@helper_kernel
def has_dynamic_ports(flow: StructRow) -> bool:
    """Return whether the record is unicast UDP, and neither its ports nor its payload identify a service."""
    is_unidentified = flow.protocol == UDP and flow.application == 0 and flow.role == ORDINARY
    are_ports_high = min(flow.client.port, flow.server.port) >= MIN_DYNAMIC_PORT
    return is_unidentified and are_ports_high and flow.server.device_key != MULTICAST


@helper_kernel
def _compute_pair_key(flow: StructRow) -> int:
    """Return the key of the record's two devices. Inside the site, either may send first."""
    first, second = flow.client.device_key, flow.server.device_key
    if first > second and EXTERNAL not in (first, second):
        first, second = second, first
    return hash_key(DEVICE_PAIR_ENTRY, first, second, 0)


@helper_kernel
def learn_device_pair(state: EngineState, conversation: StructRow) -> None:
    """Link `conversation`, whose first record `has_dynamic_ports`, to the hosts-table row of its two devices."""
    conversation.device_pair_key = get_or_insert(state.hosts, _compute_pair_key(state.site.flow)).key


@helper_kernel
def find_learned_session(state: EngineState) -> StructRow:
    """Return the learned conversation for a record that `has_dynamic_ports`, or the blank row."""
    flow = state.site.flow
    pair = find_entry(state.hosts, _compute_pair_key(flow))
    session_key = pair.session_key
    is_external = EXTERNAL in (flow.client.device_key, flow.server.device_key)
    needs_known_peer = is_external and pair.session_count < MIN_SESSIONS_FOR_ANY_PEER
    if needs_known_peer and not find_entry(state.hosts, compute_peer_network_key(flow, session_key)).is_known:
        session_key = 0
    return find_entry(state.conversations, session_key)


def derive_sessions(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    """Set each device pair's `session_count`, and its `session_key` to the session with the most packets.

    A port that was used again, or for much of the training, is a fixed service. Industrial devices have no sessions.
    """
    is_industrial = get_service_roles(conversations["service"]) == INDUSTRIAL
    is_industrial |= np.isin(conversations["application"], np.flatnonzero(IS_INDUSTRIAL))
    endpoint_keys = np.stack([conversations["client_key"], conversations["server_key"]])
    industrial_keys = np.setdiff1d(endpoint_keys[:, is_industrial], [EXTERNAL])
    is_brief = conversations["last_seen"] - conversations["first_seen"] < learned_s / 2
    is_ephemeral = conversations["service"] & 0xFFFF == ANY_HIGH_PORT
    is_session = is_ephemeral | (is_brief & (conversations["totals"][:, CONNECTIONS] <= 1))
    is_session &= (conversations["device_pair_key"] != 0) & ~np.isin(endpoint_keys, industrial_keys).any(axis=0)
    sessions = np.flatnonzero(is_session)
    sessions = sessions[np.argsort(-conversations["packet_count"][sessions], kind="stable")]
    pair_keys, largest, counts = np.unique(
        conversations["device_pair_key"][sessions], return_index=True, return_counts=True
    )
    rows = np.flatnonzero(np.isin(hosts["key"], pair_keys))
    pair_indices = pair_keys.searchsorted(hosts["key"][rows])
    hosts["session_key"][rows] = conversations["key"][sessions[largest[pair_indices]]]
    hosts["session_count"][rows] = counts[pair_indices]
