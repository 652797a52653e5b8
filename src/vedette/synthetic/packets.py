"""Builders of frames and capture files. Application payloads come from `messages`.

plc, hmi = Host("10.0.0.2"), Host("10.0.0.1")
connection = TcpConnection(hmi, plc, 49152, 502)
frames = [*connection.open(), connection.send_request(build_modbus_read(0, 10)), *connection.close()]
write_pcap(path, add_timestamps(frames, start=1_700_000_000))
"""

import gzip
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address
from pathlib import Path

FIN, SYN, RST, PSH, ACK, URG = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"

TimedFrame = tuple[float, bytes]
"""A Unix time in seconds, and the frame's bytes."""


@dataclass
class Host:
    """An IPv4 or IPv6 endpoint. By default, `mac` is derived from the last four bytes of `ip`."""

    ip: str
    mac: str = ""
    ttl: int = 64
    window: int = 64240
    ip_id: int = 0
    """The IPv4 identification field of the host's most recent packet."""
    packed_ip: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.packed_ip = ip_address(self.ip).packed
        self.mac = self.mac or (b"\x02\x00" + self.packed_ip[-4:]).hex(":")


@cache
def encode_mac(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _insert_checksum(data: bytes, offset: int, pseudo_header: bytes = b"") -> bytes:
    """Return `data` with its Internet checksum at `offset`: minus the sum of all 16-bit words, modulo 0xFFFF."""
    total = int.from_bytes(pseudo_header + data + bytes(len(data) % 2))
    return data[:offset] + (-total % 0xFFFF).to_bytes(2) + data[offset + 2 :]


def build_ethernet(src_mac: str, dst_mac: str, ether_type: int, payload: bytes) -> bytes:
    return encode_mac(dst_mac) + encode_mac(src_mac) + ether_type.to_bytes(2) + payload


def add_vlan_tag(frame: bytes, vlan: int, tpid: int = 0x8100) -> bytes:
    """Return the Ethernet `frame` with a VLAN tag inserted after the MAC addresses."""
    return frame[:12] + struct.pack("!HH", tpid, vlan) + frame[12:]


def build_ip(src: Host, dst: Host, protocol: int, payload: bytes, *, fragment: int = 0x4000) -> bytes:
    """Return an Ethernet frame whose IP packet begins at byte 14. `fragment` is IPv4's flags and offset field."""
    if len(src.packed_ip) == 16:
        header = struct.pack("!IHBB", 6 << 28, len(payload), protocol, src.ttl) + src.packed_ip + dst.packed_ip
        return build_ethernet(src.mac, dst.mac, 0x86DD, header + payload)
    src.ip_id = (src.ip_id + (fragment & 0x1FFF == 0)) & 0xFFFF
    fields = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(payload), src.ip_id, fragment, src.ttl, protocol, 0)
    return build_ethernet(
        src.mac, dst.mac, 0x0800, _insert_checksum(fields + src.packed_ip + dst.packed_ip, 10) + payload
    )


def _build_transport(src: Host, dst: Host, protocol: int, segment: bytes, checksum_offset: int) -> bytes:
    pseudo_header = (
        b"" if protocol == ICMP else src.packed_ip + dst.packed_ip + struct.pack("!HH", protocol, len(segment))
    )
    return build_ip(src, dst, protocol, _insert_checksum(segment, checksum_offset, pseudo_header))


def build_tcp(
    src: Host, dst: Host, src_port: int, dst_port: int, flags: int, payload: bytes = b"", *, seq: int = 0, ack: int = 0
) -> bytes:
    header = struct.pack("!HHIIBBHI", src_port, dst_port, seq % 2**32, ack % 2**32, 5 << 4, flags, src.window, 0)
    return _build_transport(src, dst, TCP, header + payload, 16)


def build_udp(src: Host, dst: Host, src_port: int, dst_port: int, payload: bytes = b"") -> bytes:
    return _build_transport(src, dst, UDP, struct.pack("!4H", src_port, dst_port, 8 + len(payload), 0) + payload, 6)


def build_icmp(src: Host, dst: Host, icmp_type: int = 8, code: int = 0, payload: bytes = b"", *, seq: int = 0) -> bytes:
    """Return an ICMP frame, or ICMPv6 between IPv6 hosts. In IPv4, type 8 is an echo request and 0 its reply."""
    message = struct.pack("!BBHHH", icmp_type, code, 0, 1, seq & 0xFFFF) + payload
    return _build_transport(src, dst, ICMP if len(src.packed_ip) == 4 else ICMPV6, message, 2)


def build_arp(src: Host, dst: Host, *, reply: bool = False) -> bytes:
    """Return a broadcast ARP request from `src` for `dst.ip`, or with `reply` a unicast reply to `dst`."""
    target_mac = encode_mac(dst.mac) if reply else bytes(6)
    body = (
        struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1 + reply)
        + encode_mac(src.mac)
        + src.packed_ip
        + target_mac
        + dst.packed_ip
    )
    return build_ethernet(src.mac, dst.mac if reply else BROADCAST_MAC, 0x0806, body)


def build_wifi_management(src_mac: str, dst_mac: str, subtype: int, body: bytes = b"\x07\x00") -> bytes:
    """Return an 802.11 management frame, for link type 105. `subtype` 12 is a deauthentication."""
    return bytes([subtype << 4, 0, 0, 0]) + encode_mac(dst_mac) + encode_mac(src_mac) * 2 + bytes(2) + body


class TcpConnection:
    """Both directions of a TCP connection, with consistent sequence numbers. Methods return frames, and do no I/O."""

    def __init__(self, client: Host, server: Host, client_port: int, server_port: int, seq: int = 1000) -> None:
        self._endpoints = ((client, client_port), (server, server_port))
        self._sequence_numbers = [seq, seq * 7 + 5000]

    def send(self, from_client: bool, flags: int, payload: bytes = b"") -> bytes:
        sender, peer = (0, 1) if from_client else (1, 0)
        (src, src_port), (dst, dst_port) = self._endpoints[sender], self._endpoints[peer]
        ack = self._sequence_numbers[peer] if flags & ACK else 0
        frame = build_tcp(src, dst, src_port, dst_port, flags, payload, seq=self._sequence_numbers[sender], ack=ack)
        self._sequence_numbers[sender] += len(payload) + bool(flags & (SYN | FIN))
        return frame

    def open(self) -> list[bytes]:
        return [self.send(True, SYN), self.send(False, SYN | ACK), self.send(True, ACK)]

    def open_refused(self) -> list[bytes]:
        """Return a SYN and the server's RST."""
        return [self.send(True, SYN), self.send(False, RST | ACK)]

    def send_request(self, payload: bytes = b"") -> bytes:
        """Return a client segment with `payload`, or a bare ACK if `payload` is empty."""
        return self.send(True, ACK | PSH if payload else ACK, payload)

    def send_reply(self, payload: bytes = b"") -> bytes:
        """Return a server segment with `payload`, or a bare ACK if `payload` is empty."""
        return self.send(False, ACK | PSH if payload else ACK, payload)

    def close(self, by_client: bool = True) -> list[bytes]:
        return [self.send(by_client, FIN | ACK), self.send(not by_client, FIN | ACK), self.send(by_client, ACK)]


def add_timestamps(frames: Iterable[bytes], start: float = 1_700_000_000.0, gap: float = 0.002) -> list[TimedFrame]:
    """Return `frames` with timestamps `gap` seconds apart, beginning at the Unix time `start`."""
    return [(start + index * gap, frame) for index, frame in enumerate(frames)]


def encode_pcap(packets: Iterable[TimedFrame], link: int = 1, snap_length: int = 262_144) -> bytes:
    """Return a pcap file of link type `link` with `packets` in the given order. The file header is 24 bytes."""
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap_length, link)]
    for time, frame in packets:
        captured = frame[:snap_length]
        parts += struct.pack("<4I", *divmod(round(time * 1e6), 1_000_000), len(captured), len(frame)), captured
    return b"".join(parts)


def encode_pcapng_block(block_type: int, body: bytes) -> bytes:
    size = struct.pack("<I", 12 + len(body) + -len(body) % 4)
    return struct.pack("<I", block_type) + size + body + bytes(-len(body) % 4) + size


def encode_pcapng(packets: Iterable[TimedFrame], link: int = 1, snap_length: int = 262_144) -> bytes:
    """Return a pcapng file with one interface of link type `link`."""
    blocks = [encode_pcapng_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    blocks.append(encode_pcapng_block(1, struct.pack("<HHI", link, 0, snap_length)))
    for time, frame in packets:
        captured = frame[:snap_length]
        blocks.append(
            encode_pcapng_block(
                6, struct.pack("<5I", 0, *divmod(round(time * 1e6), 2**32), len(captured), len(frame)) + captured
            )
        )
    return b"".join(blocks)


def write_pcap(path: Path, packets: Iterable[TimedFrame], link: int = 1, snap_length: int = 262_144) -> Path:
    """Write `packets` to `path`, and return it. The suffix .pcapng selects that format, and .gz adds gzip."""
    content = (encode_pcapng if ".pcapng" in path.suffixes else encode_pcap)(packets, link, snap_length)
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
    return path
