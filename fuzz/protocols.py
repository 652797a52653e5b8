"""The application decoders. The first three bytes select the protocol, the transport flags and a split offset."""

from fuzz._metering import meter_and_check
from fuzz._protocol_samples import SAMPLES
from vedette.capture.reader import read_frames
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.synthetic.packets import (
    ACK,
    Host,
    TcpConnection,
    add_timestamps,
    build_arp,
    build_ethernet,
    build_udp,
    build_wifi_management,
    encode_pcap,
)

_FROM_SERVER, _OVER_UDP, _OTHER_PORT, _SNAPPED = 1, 2, 4, 8


def create_seeds() -> list[bytes]:
    a, b = Host("10.0.0.1"), Host("10.0.0.2")
    return [
        *(
            bytes([PROTOCOL_NUMBERS[s.protocol], (not s.to_server) | _OVER_UDP * (s.protocol == "dns"), 0]) + s.message
            for s in SAMPLES
        ),
        *(bytes([PROTOCOL_NUMBERS[s.protocol], _OTHER_PORT, 5]) + s.message * 2 for s in SAMPLES[:14]),
        bytes([PROTOCOL_NUMBERS["arp"], 0, 0]) + build_arp(a, b)[14:],
        bytes([PROTOCOL_NUMBERS["wifi"], 0, 0]) + build_wifi_management(a.mac, b.mac, 12),
    ]


def check_input(data: bytes) -> None:
    (number, flags, split_offset), message = data[:3].ljust(3, b"\0"), data[3:60_000]
    protocol, a, b = PROTOCOLS[number % len(PROTOCOLS)], Host("10.0.0.1"), Host("10.0.0.2")
    if protocol.udp_ports and (flags & _OVER_UDP or not protocol.tcp_ports):
        port = protocol.udp_ports[0]
        frames = [
            build_udp(b, a, port, 40000, message) if flags & _FROM_SERVER else build_udp(a, b, 40000, port, message)
        ]
    elif protocol.tcp_ports:
        connection = TcpConnection(a, b, 40000, 5020 if flags & _OTHER_PORT else protocol.tcp_ports[0])
        frames = [
            connection.send(not flags & _FROM_SERVER, ACK, segment)
            for segment in (message[:split_offset], message[split_offset:])
        ]
    else:
        frames = [message if protocol.name == "wifi" else build_ethernet(a.mac, b.mac, 0x0806, message)]
    capture = encode_pcap(
        add_timestamps(frames),
        105 if protocol.name == "wifi" else 1,
        42 + split_offset if flags & _SNAPPED else 1 << 16,
    )
    meter_and_check(read_frames("fuzzed", iter([capture])))
