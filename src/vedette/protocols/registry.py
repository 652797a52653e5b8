"""The list of decoded protocols, and the tables with which kernels dispatch to them."""

from collections.abc import Iterable

import numpy as np

from vedette.kernels.primitives import create_dispatcher
from vedette.protocols import arp, bacnet, coap, dhcp, dnp3, dns, enip, iec104, modbus, mqtt, s7, wifi
from vedette.protocols.spec import ProtocolSpec

PROTOCOLS = (
    ProtocolSpec("", title=""),
    arp.PROTOCOL,
    dhcp.PROTOCOL,
    dns.PROTOCOL,
    modbus.PROTOCOL,
    mqtt.PROTOCOL,
    dnp3.PROTOCOL,
    s7.PROTOCOL,
    iec104.PROTOCOL,
    enip.PROTOCOL,
    bacnet.PROTOCOL,
    coap.PROTOCOL,
    wifi.PROTOCOL,
)
"""A protocol's index is the number that records, baselines and models store, so add new ones at the end. 0 is none."""

PROTOCOL_NUMBERS = {protocol.name: number for number, protocol in enumerate(PROTOCOLS)}


def _build_port_table(ports_per_protocol: Iterable[tuple[int, ...]]) -> np.ndarray:
    table = np.zeros(1 << 16, np.uint8)
    for number, ports in enumerate(ports_per_protocol):
        table[list(ports)] = number
    return table


PROTOCOL_BY_TCP_PORT = _build_port_table(protocol.tcp_ports for protocol in PROTOCOLS)
PROTOCOL_BY_UDP_PORT = _build_port_table(protocol.udp_ports for protocol in PROTOCOLS)
PROTOCOL_BY_ETHER_TYPE = _build_port_table(protocol.ether_types for protocol in PROTOCOLS)

call_decoder = create_dispatcher([protocol.decoder for protocol in PROTOCOLS if protocol.decoder])
"""`call_decoder(number - 1, message, packet)` calls the decoder of protocol `number`."""

RECOGNISABLE_PROTOCOLS = tuple(number for number, protocol in enumerate(PROTOCOLS) if protocol.recogniser)
call_recogniser = create_dispatcher([protocol.recogniser for protocol in PROTOCOLS if protocol.recogniser])
"""`call_recogniser(index, payload, packet)` calls the recogniser of protocol `RECOGNISABLE_PROTOCOLS[index]`."""

RECOGNISER_INDEX = np.full(len(PROTOCOLS), -1)
RECOGNISER_INDEX[list(RECOGNISABLE_PROTOCOLS)] = range(len(RECOGNISABLE_PROTOCOLS))
NEEDS_DIRECTION = np.array([protocol.needs_direction for protocol in PROTOCOLS])
