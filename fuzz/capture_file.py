"""Capture files: pcap and pcapng, compressed or not, with their link layers, IP headers and tunnels."""

import bz2
import gzip
import io
import lzma
import struct
import zipfile
from compression import zstd
from contextlib import suppress

import lz4.frame

from fuzz._metering import meter_and_check
from vedette.capture.decompression import read_blocks
from vedette.capture.reader import read_frames
from vedette.support.errors import UserError
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    Host,
    TcpConnection,
    add_timestamps,
    add_vlan_tag,
    build_arp,
    build_icmp,
    build_ip,
    build_udp,
    encode_pcap,
    encode_pcapng,
    encode_pcapng_block,
)


def create_seeds() -> list[bytes]:
    a, b, a6, b6 = Host("10.0.0.1"), Host("10.0.0.2"), Host("2001:db8::1"), Host("2001:db8::2")
    connection, datagram, datagram6 = (
        TcpConnection(a, b, 40000, 502),
        build_udp(a, b, 1, 2, bytes(16)),
        build_udp(a6, b6, 1, 2, bytes(16)),
    )
    session = add_timestamps(
        [
            *connection.open(),
            connection.send_request(messages.build_modbus_read(0, 1)),
            *connection.close(),
            datagram,
            datagram,
        ],
        gap=2,
    )
    wifi = b"\x88\x01" + bytes(range(22)) + bytes.fromhex("0000 aaaa03000000") + datagram[12:]
    ethernet_frames = [
        [
            build_arp(a, b),
            build_icmp(a, b),
            build_icmp(b6, a6, 129),
            add_vlan_tag(add_vlan_tag(datagram, 1), 2, 0x88A8),
        ],
        [
            datagram[:12] + bytes.fromhex(tags) + datagram[14:]
            for tags in ("8847 00010040 00020140", "8864 110000010020 0021")
        ],
        [build_ip(a, b, 17, datagram[34:50], fragment=0x2000), build_ip(a, b, 17, datagram[50:], fragment=2)],
        [build_ip(a6, b6, 0, bytes([44]) + bytes(7) + struct.pack("!BxHI", 17, 1, 7) + datagram6[54:])],
        [build_ip(a, b, 41, datagram6[14:]), build_ip(a, b, 47, bytes.fromhex("1000 88be") + bytes(12) + datagram)],
        [
            build_ip(a, b, 47, bytes.fromhex("0000 22eb") + bytes(12) + datagram),
            build_ip(a, b, 47, bytes(2) + datagram[12:]),
        ],
        [
            build_udp(a, b, 1, 4789, b"\x08" + bytes(7) + datagram),
            build_udp(a, b, 1, 6081, bytes.fromhex("0000 6558 00000000") + datagram),
        ],
        [
            build_udp(a, b, 1, 37008, bytes.fromhex("01000001 00 0a01c8 01") + datagram),
            build_udp(a, b, 1, 2152, bytes.fromhex("34ff0000 00000001 00000085 01000900") + datagram6[14:]),
            build_udp(a, b, 1, 9000, bytes(12) + session[0][1]),
        ],
        [
            datagram[:12] + bytes.fromhex("8926 00010002 892f 00300001") + datagram[12:],
            datagram[:12] + bytes.fromhex("88e7 00000001") + datagram6,
            datagram[:12] + bytes.fromhex("8999 0000") + datagram[14:],
        ],
    ]
    other_links = {
        0: bytes(4) + datagram[14:],
        9: b"\xff\x03\x00\x21" + datagram[14:],
        101: datagram6[14:],
        105: b"\xc0" + bytes(25),
        113: struct.pack("!HHH8x", 0, 1, 6) + datagram[12:],
        127: struct.pack("<BBHIQB", 0, 0, 17, 3, 0, 0x10) + wifi + bytes(4),
        239: struct.pack("<B3xHH4xHH", 2, 8, 1, len(datagram) - 10, 9) + datagram[14:],
        276: datagram[12:14] + struct.pack("!8xBB8x", 0, 6) + datagram[14:],
    }
    interface = encode_pcapng_block(1, struct.pack("<HHIHHB3xHHq", 1, 0, 0, 9, 1, 9, 14, 8, 1000))
    simple = encode_pcapng_block(3, struct.pack("<I", len(datagram)) + datagram)
    obsolete = encode_pcapng_block(2, struct.pack("<5I", 1, 0, 0, len(datagram), len(datagram)) + datagram)
    with zipfile.ZipFile(zip_buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.pcap"), encode_pcap(session), zipfile.ZIP_DEFLATED)
    return [
        encode_pcap(session),
        zip_buffer.getvalue(),
        *(module.compress(encode_pcap(session)) for module in (bz2, lzma, lz4.frame)),
        encode_pcapng(session[:2]) + interface + simple + obsolete + encode_pcapng(session[2:]),
        gzip.compress(encode_pcapng(session), mtime=0),
        zstd.compress(encode_pcap(session)),
        *(encode_pcap(add_timestamps(frames)) for frames in ethernet_frames),
        *(encode_pcap(add_timestamps([frame]), link) for link, frame in other_links.items()),
    ]


def check_input(data: bytes) -> None:
    with suppress(UserError):
        meter_and_check(read_frames("fuzzed", read_blocks(io.BytesIO(data))))
