"""Community ID, version 1 with seed 0: the flow hash that Suricata, Zeek and Wireshark also compute.

Specification: https://github.com/corelight/community-id-spec
"""

import base64
import hashlib
import struct
from ipaddress import ip_address

from vedette.detect.incident import Party

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
PORT_PROTOCOLS = (TCP, UDP, SCTP)

# (request, reply) message types. The hash uses such a pair as the two ports, so both directions agree.
_ICMP_TYPE_PAIRS = {
    ICMP: [(8, 0), (13, 14), (15, 16), (10, 9), (17, 18)],
    ICMPV6: [(128, 129), (133, 134), (135, 136), (130, 131), (139, 140), (144, 145)],
}
_ICMP_COUNTERPARTS = {
    protocol: {**dict(pairs), **{reply: request for request, reply in pairs}}
    for protocol, pairs in _ICMP_TYPE_PAIRS.items()
}


def compute_community_id(source: Party, target: Party, protocol: int | None) -> str | None:
    """Return the Community ID of a flow, or None if it is not an IP flow or its ports are unknown.

    `protocol` is the IP protocol number. For ICMP, `source.port` holds the message type and `target.port` the code.
    """
    if protocol is None or not source.address or not target.address:
        return None
    has_ports, is_one_way = protocol in PORT_PROTOCOLS or protocol in _ICMP_COUNTERPARTS, False
    if has_ports and (source.port is None or target.port is None):
        return None
    ports = [source.port or 0, target.port or 0]
    if protocol in _ICMP_COUNTERPARTS:
        is_one_way = ports[0] not in _ICMP_COUNTERPARTS[protocol]
        ports[1] = _ICMP_COUNTERPARTS[protocol].get(ports[0], ports[1])
    endpoints = [(ip_address(source.address).packed, ports[0]), (ip_address(target.address).packed, ports[1])]
    (first_address, first_port), (second_address, second_port) = endpoints if is_one_way else sorted(endpoints)
    seed = bytes(2)
    hash_input = seed + first_address + second_address + struct.pack("!Bx", protocol)
    hash_input += struct.pack("!HH", first_port, second_port) if has_ports else b""
    return "1:" + base64.b64encode(hashlib.sha1(hash_input, usedforsecurity=False).digest()).decode()
