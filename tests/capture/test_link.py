import struct

import pytest

from tests.metering import (
    assert_fields,
    build_sample_frames,
    create_hosts,
    decode_packets,
    drop_link_columns,
    meter_single_record,
    meter_to_frame,
)
from vedette.capture.packet import MAX_HEADERS
from vedette.synthetic.packets import add_vlan_tag, build_ethernet, build_udp, build_wifi_management

SNAP = bytes.fromhex("aaaa03000000")
RADIOTAP = struct.pack("<BBHI", 0, 0, 8, 0)
RADIOTAP_WITH_FCS = struct.pack("<BBHIIIQB", 0, 0, 25, 0x80000003, 0, 0, 0, 0x10)
ACCESS_POINT = bytes.fromhex("0200000000aa")


def build_ppp_payload(frame):
    return (b"\x00\x21" if frame[12] == 0x08 else b"\x00\x57") + frame[14:]


def build_wifi_frame(frame, control=b"\x88\x01", qos=b"\0\0"):
    return control + b"\0\0" + ACCESS_POINT + frame[6:12] + frame[:6] + b"\0\0" + qos + SNAP + frame[12:]


ENCAPSULATIONS = {
    "padded": (1, lambda frame: frame.ljust(60, b"\0")),
    "vlan": (1, lambda frame: add_vlan_tag(frame, 7)),
    "qinq": (1, lambda frame: add_vlan_tag(add_vlan_tag(frame, 7), 100, 0x88A8)),
    "mpls": (1, lambda frame: frame[:12] + bytes.fromhex("8847 00010040 00020140") + frame[14:]),
    "pseudowire": (1, lambda frame: frame[:12] + bytes.fromhex("8847 00020140 00000000") + frame),
    "pppoe": (
        1,
        lambda frame: (
            frame[:12] + struct.pack("!HBBHH", 0x8864, 0x11, 0, 1, len(frame) - 12) + build_ppp_payload(frame)
        ),
    ),
    "snap": (1, lambda frame: frame[:12] + struct.pack("!H", len(frame) - 6) + SNAP + frame[12:]),
    "cooked": (113, lambda frame: struct.pack("!HHH8s", 0, 1, 6, frame[6:12]) + frame[12:]),
    "cooked v2": (276, lambda frame: frame[12:14] + struct.pack("!HIHBB8s", 0, 2, 1, 0, 6, frame[6:12]) + frame[14:]),
    "raw": (101, lambda frame: frame[14:]),
    "null": (0, lambda frame: struct.pack("<I", 2 if frame[12] == 0x08 else 30) + frame[14:]),
    "loop": (108, lambda frame: struct.pack("!I", 2 if frame[12] == 0x08 else 24) + frame[14:]),
    "ppp": (9, lambda frame: b"\xff\x03" + build_ppp_payload(frame)),
    "hdlc": (104, lambda frame: b"\x0f\x00" + frame[12:]),
    "802.11": (105, lambda frame: build_wifi_frame(frame, b"\x08\x01", b"")),
    "radiotap": (127, lambda frame: RADIOTAP + build_wifi_frame(frame)),
    "radiotap with fcs": (127, lambda frame: RADIOTAP_WITH_FCS + build_wifi_frame(frame) + b"FCS!"),
    "a-msdu": (105, lambda frame: build_wifi_frame(frame, qos=b"\x80\0" + frame[:12] + b"\0\0")),
}


@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_the_same_packets_give_the_same_flows_on_every_link(name):
    link, encapsulate = ENCAPSULATIONS[name]
    plain, wrapped = (
        meter_to_frame(build_sample_frames()),
        meter_to_frame([*map(encapsulate, build_sample_frames())], link=link),
    )
    assert len(plain) == 4
    assert drop_link_columns(wrapped).equals(drop_link_columns(plain))
    if link not in (0, 9, 101, 104, 108):
        assert wrapped["src_mac"].equals(plain["src_mac"])


def test_the_innermost_vlan_is_recorded():
    assert_fields(
        meter_single_record([add_vlan_tag(add_vlan_tag(build_udp(*create_hosts(), 1, 2), 7), 100, 0x88A8)]), vlan=7
    )


def test_traffic_without_ip_forms_flows_by_mac_pair_and_type():
    client, server = (host.mac for host in create_hosts())
    frames = [
        build_ethernet(client, server, 0x8892, b"one"),
        build_ethernet(server, client, 0x8892, b"two!"),
        build_ethernet(client, server, 0x88B8, b"goose"),
    ]
    profinet, goose = meter_to_frame(frames).to_dicts()
    assert_fields(
        profinet, src_mac=client, dst_mac=server, src_ip=None, service=0x8892, src_bytes=3, dst_bytes=4, ip_protocol=0
    )
    assert_fields(goose, service=0x88B8, src_packets=1, dst_packets=0)


def test_encrypted_wifi_data_is_a_flow_between_its_stations():
    client, server = create_hosts()
    assert_fields(
        meter_single_record([build_wifi_frame(build_udp(client, server, 1, 2), b"\x88\x41")], link=105),
        src_mac=client.mac,
        dst_mac=server.mac,
        src_ip=None,
    )


def test_frames_that_cannot_be_read_are_counted_by_reason():
    frame = nested = build_udp(*create_hosts(), 1, 2)
    for _ in range(MAX_HEADERS):
        nested = add_vlan_tag(nested, 1)
    packets, skipped = decode_packets(
        [nested, add_vlan_tag(nested, 1), frame[:13], frame[:30], frame[:14] + b"\x41" + frame[15:]]
    )
    assert len(packets) == 1
    assert skipped == {"too_many_headers": 1, "truncated_link_header": 1, "truncated_ip_header": 1, "bad_ip_header": 1}


def test_a_wifi_frame_that_failed_its_checksum_is_skipped():
    frame = build_wifi_management("02:00:00:00:00:01", "02:00:00:00:00:02", 12)
    corrupt_frame = RADIOTAP_WITH_FCS[:-1] + b"\x50" + frame
    assert decode_packets([corrupt_frame, RADIOTAP + frame[:20]], link=127)[1] == {"corrupt_wifi_frame": 2}
