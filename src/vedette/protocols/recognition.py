"""Identification of a packet's application protocol, and of its direction.

A standard port identifies the protocol; on any other port, the payload does. The server is the peer that receives the
requests. It need not be the peer that listens, because an outstation may connect to its master.
"""

import numpy as np

from vedette.capture.packet import (
    CLIENT,
    ENDPOINT_CACHE,
    FIRST_EPHEMERAL_PORT,
    FIRST_REGISTERED_PORT,
    PAIR_CACHE,
    TCP,
    UDP,
    create_struct_dtype,
)
from vedette.kernels.primitives import Bytes, StructRow, hash_pair, inline_kernel
from vedette.protocols.registry import (
    NEEDS_DIRECTION,
    PROTOCOL_BY_ETHER_TYPE,
    PROTOCOL_BY_TCP_PORT,
    PROTOCOL_BY_UDP_PORT,
    RECOGNISABLE_PROTOCOLS,
    RECOGNISER_INDEX,
    call_recogniser,
)
from vedette.protocols.spec import NO_MATCH, REQUEST_MATCH

SERVICE_ENDPOINT = create_struct_dtype(key="i8", peer_key="i8", application="u1")
"""A service endpoint (address and port) whose port does not identify its protocol.

`peer_key` restricts a recognition to the peer that caused it, until the endpoint itself sends a valid message; then it
is 0. Otherwise one stray probe would change how every other client of that endpoint is decoded.
"""
NO_ENDPOINT = -1


@inline_kernel
def _hash_address(packet: StructRow, use_dst: bool) -> int:
    return hash_pair(packet.dst_hi, packet.dst_lo) if use_dst else hash_pair(packet.src_hi, packet.src_lo)


@inline_kernel
def _hash_endpoint(packet: StructRow, use_dst: bool) -> int:
    return hash_pair(_hash_address(packet, use_dst), packet.dst_port if use_dst else packet.src_port)


@inline_kernel
def _store_endpoint(packet: StructRow, endpoints: np.ndarray, key: int, application: int, peer_key: int) -> None:
    endpoint = endpoints[key & len(endpoints) - 1]
    if endpoint.key != 0 and endpoint.key != key:
        packet.evicted_caches |= ENDPOINT_CACHE
    endpoint.key, endpoint.application, endpoint.peer_key = key, application, peer_key


@inline_kernel
def _is_dst_server(packet: StructRow, endpoints: np.ndarray, application: int) -> bool:
    """Return whether the destination is the server, when both ports are service ports (a client may use 2404).

    A SYN decides it, and is cached in `endpoints`. Without one, the lower port is the server's.
    """
    src_key, dst_key, mask = _hash_endpoint(packet, False), _hash_endpoint(packet, True), len(endpoints) - 1
    if packet.sender_role == CLIENT:
        _store_endpoint(packet, endpoints, dst_key, application, 0)
    is_src_known, is_dst_known = endpoints[src_key & mask].key == src_key, endpoints[dst_key & mask].key == dst_key
    return is_dst_known if is_src_known != is_dst_known else packet.dst_port <= packet.src_port


@inline_kernel
def _identify_by_port(packet: StructRow, endpoints: np.ndarray, dst_application: int, src_application: int) -> int:
    """Return the protocol of the server's port, `dst_application` or `src_application`. Sets `packet.is_to_server`."""
    if packet.protocol == UDP:
        packet.is_to_server = packet.is_to_server if dst_application and src_application else dst_application != 0
    elif (dst_application or packet.dst_port < FIRST_REGISTERED_PORT) and (
        src_application or packet.src_port < FIRST_REGISTERED_PORT
    ):
        packet.is_to_server = _is_dst_server(packet, endpoints, dst_application)
    else:
        packet.is_to_server = dst_application != 0
    return dst_application if packet.is_to_server else src_application


@inline_kernel
def _identify_by_content(payload: Bytes, packet: StructRow, endpoints: np.ndarray) -> int:
    """Return the index in `endpoints` of `packet`'s service endpoint, or `NO_ENDPOINT`. Sets `packet.is_to_server`."""
    mask = len(endpoints) - 1
    for use_dst in (True, False):
        key = hash_pair(_hash_endpoint(packet, use_dst), packet.protocol)
        endpoint = endpoints[key & mask]
        if endpoint.key == key and endpoint.peer_key in (0, _hash_address(packet, not use_dst)):
            packet.is_to_server = use_dst
            return key & mask
    for index in range(len(RECOGNISABLE_PROTOCOLS)):
        if call_recogniser(index, payload, packet) != NO_MATCH:
            # An ephemeral port changes with each connection, so the other port is the service's.
            packet.is_to_server = packet.src_port >= FIRST_EPHEMERAL_PORT or packet.dst_port < FIRST_EPHEMERAL_PORT
            key = hash_pair(_hash_endpoint(packet, packet.is_to_server), packet.protocol)
            peer_key = _hash_address(packet, not packet.is_to_server)
            _store_endpoint(packet, endpoints, key, RECOGNISABLE_PROTOCOLS[index], peer_key)
            return key & mask
    return NO_ENDPOINT


@inline_kernel
def _is_to_recognised_endpoint(packet: StructRow, endpoints: np.ndarray) -> bool:
    if packet.dst_port >= FIRST_EPHEMERAL_PORT:  # Nearly every response; these need no lookup.
        return False
    key = hash_pair(_hash_endpoint(packet, True), packet.protocol)
    endpoint = endpoints[key & len(endpoints) - 1]
    return endpoint.key == key and endpoint.peer_key == 0


@inline_kernel
def _resolve_direction(payload: Bytes, packet: StructRow, application: int, reversed_pairs: np.ndarray) -> None:
    """Invert `packet.is_to_server` for a pair in which the service endpoint is the master.

    Some responses repeat their request, so the pair keeps the roles of its last unambiguous request. A response never
    changes them: a sender could otherwise have its next command decoded as an echo.
    """
    key = hash_pair(_hash_endpoint(packet, packet.is_to_server), _hash_address(packet, not packet.is_to_server))
    index = key & len(reversed_pairs) - 1
    is_reversed = reversed_pairs[index] == key
    packet.is_to_server = packet.is_to_server != is_reversed
    if not packet.is_to_server and call_recogniser(RECOGNISER_INDEX[application], payload, packet) == REQUEST_MATCH:
        if not is_reversed and reversed_pairs[index] != 0:
            packet.evicted_caches |= PAIR_CACHE
        reversed_pairs[index], packet.is_to_server = 0 if is_reversed else key, True


@inline_kernel
def identify_application(
    payload: Bytes, packet: StructRow, endpoints: np.ndarray, reversed_pairs: np.ndarray
) -> tuple[int, int]:
    """Return the protocol's number or 0, and the index in `endpoints` of a recognised endpoint that sent this packet.

    The index is `NO_ENDPOINT` for any other sender. Sets `packet.is_to_server`.
    """
    packet.is_to_server, sender_index = packet.dst_port <= packet.src_port, NO_ENDPOINT
    if packet.protocol == TCP:
        dst_application, src_application = PROTOCOL_BY_TCP_PORT[packet.dst_port], PROTOCOL_BY_TCP_PORT[packet.src_port]
    elif packet.protocol == UDP:
        dst_application, src_application = PROTOCOL_BY_UDP_PORT[packet.dst_port], PROTOCOL_BY_UDP_PORT[packet.src_port]
    else:
        return PROTOCOL_BY_ETHER_TYPE[packet.ether_type], NO_ENDPOINT
    application = (
        _identify_by_port(packet, endpoints, dst_application, src_application)
        if dst_application or src_application
        else 0
    )
    if len(payload) == 0:
        return application, NO_ENDPOINT
    if application and not packet.is_to_server and _is_to_recognised_endpoint(packet, endpoints):
        application = 0  # The sender chose another protocol's port as its source port.
    index = NO_ENDPOINT if application else _identify_by_content(payload, packet, endpoints)
    if index != NO_ENDPOINT:
        application = endpoints[index].application
        sender_index = NO_ENDPOINT if packet.is_to_server else index
    if NEEDS_DIRECTION[application]:
        _resolve_direction(payload, packet, application, reversed_pairs)
    return application, sender_index
