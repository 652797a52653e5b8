"""The headers and copies that remote mirrors, redundant rings and Linux capture interfaces add."""

import struct
import subprocess

import pytest

from tests.metering import build_sample_frames, create_flow_stream, create_hosts, drop_link_columns, meter_to_frame
from tests.needs import require_program
from vedette.meter.records import Records
from vedette.synthetic.packets import Host, add_timestamps, add_vlan_tag, build_udp, write_pcap

SWITCH, SENSOR = Host("192.0.2.1"), Host("192.0.2.2")
NFLOG, LINUX_SLL, LINUX_SLL2 = 239, 113, 276


def build_tunnel(port, header, payload):
    return build_udp(SWITCH, SENSOR, 51000, port, bytes.fromhex(header) + payload)


def build_gtp_u(flags, optional_fields, frame):
    body = bytes.fromhex(optional_fields) + frame[14:]
    return build_tunnel(2152, f"{flags}ff {len(body):04x} 00000007", body)


def build_nflog(frame, byte_order="<"):
    attributes = {1: frame[12:14] + bytes(2), 10: b"DROP\0", 8: b"\0\6\0\0" + frame[6:12] + bytes(2), 9: frame[14:]}
    return bytes([2 if frame[12] == 8 else 10, 0, 0, 5]) + b"".join(
        struct.pack(f"{byte_order}HH", 4 + len(value), attribute_type) + value + bytes(-len(value) % 4)
        for attribute_type, value in attributes.items()
    )


ENCAPSULATIONS = {
    "tzsp": lambda frame: build_tunnel(37008, "01000001 01", frame),
    "tzsp with tags": lambda frame: build_tunnel(37008, "01000001 00 0a01c8 280400000001 01", frame),
    "hp_erm": lambda frame: build_tunnel(7932, "00" * 12, frame),
    "hp_erm on another port": lambda frame: build_tunnel(9999, "00" * 12, add_vlan_tag(frame.ljust(60, b"\0"), 5)),
    "gtp": lambda frame: build_gtp_u("30", "", frame),
    "gtp with a sequence number": lambda frame: build_gtp_u("32", "00010085", frame),
    "gtp with extension headers": lambda frame: build_gtp_u("34", "00000040 01086885 01000900", frame),
    "vntag": lambda frame: frame[:12] + bytes.fromhex("8926 80010002") + add_vlan_tag(frame, 5)[12:],
    "hsr": lambda frame: frame[:12] + struct.pack("!3H", 0x892F, len(frame) - 8, 1) + frame[12:],
    "ieee8021ah": lambda frame: bytes(range(12)) + bytes.fromhex("88e7 00000123") + frame,
    "ieee8021ad with a PBB tag": lambda frame: bytes(range(12)) + bytes.fromhex("88a8 0064 88e7 00000123") + frame,
    "nflog": build_nflog,
    "nflog in big-endian order": lambda frame: build_nflog(frame, ">"),
}


@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_the_inner_traffic_is_metered(name):
    frames = [*map(ENCAPSULATIONS[name], build_sample_frames())]
    inner = meter_to_frame(frames, link=NFLOG if name.startswith("nflog") else 1)
    assert drop_link_columns(inner).equals(drop_link_columns(meter_to_frame(build_sample_frames())))


@pytest.mark.parametrize("link", [1, NFLOG])
def test_tshark_finds_the_same_layers(link, tmp_path):
    require_program("tshark")
    names = ["nflog"] if link == NFLOG else [name for name in ENCAPSULATIONS if not name.startswith("nflog")]
    frames = [ENCAPSULATIONS[name](build_sample_frames()[-5]) for name in names]
    path = write_pcap(tmp_path / "a.pcap", add_timestamps(frames), link)
    options = ["-d", "udp.port==7932,hp_erm", "-d", "udp.port==9999,hp_erm", "-T", "fields", "-e", "frame.protocols"]
    output = subprocess.run(["tshark", "-nr", path, *options], capture_output=True, text=True, check=True).stdout
    for name, line in zip(names, output.splitlines(), strict=True):
        assert name.split()[0] in line.split(":")
        assert line.endswith("ip:udp:dns")


@pytest.mark.parametrize(
    ("port", "header"),
    [(37008, "01040001 01"), (37008, "01000001 0aff"), (2152, "34ff0000 00000007 00000085 00"), (47808, "00" * 12)],
    ids=["tzsp keepalive", "tzsp tag too long", "gtp extension of length 0", "port of a decoded protocol"],
)
def test_any_other_datagram_is_metered_as_the_outer_packet(port, header):
    assert meter_to_frame([build_tunnel(port, header, build_sample_frames()[0])])["dst_port"].to_list() == [port]


def test_hp_erm_is_recognised_by_the_mirrored_frame():
    goose = build_tunnel(7932, "00" * 12, bytes(range(12)) + b"\x88\xb8" + bytes(50))
    assert meter_to_frame([goose])["ether_type"].to_list() == [0x88B8]
    assert meter_to_frame([build_tunnel(7932, "41" * 80, b"")])["dst_port"].to_list() == [7932]


def copy_to_interfaces(frames, link, interface_count):
    def build_cooked(frame, index):
        if link == LINUX_SLL2:
            return frame[12:14] + struct.pack("!2xIHBB8s", index + 1, 1, 0, 6, frame[6:12]) + frame[14:]
        return struct.pack("!3H8s", (3, 0, 4)[index], 1, 6, frame[6:12]) + frame[12:]

    return [
        (time + index * 1e-5, build_cooked(frame, index)) for time, frame in frames for index in range(interface_count)
    ]


@pytest.mark.parametrize(("link", "interface_count"), [(LINUX_SLL2, 3), (LINUX_SLL2, 6), (LINUX_SLL, 3)])
def test_a_packet_on_several_interfaces_counts_once_even_in_a_flood(link, interface_count):
    frames = add_timestamps(build_sample_frames() + [build_udp(*create_hosts(), 40000, 9999)] * 21, gap=0.0005)
    stream = create_flow_stream(copy_to_interfaces(frames, link, interface_count), link=link)
    assert Records.concat(stream).to_frame().equals(meter_to_frame(copy_to_interfaces(frames, link, 1), link=link))
    assert stream.counts.skipped == {"duplicate": len(frames) * (interface_count - 1)}
