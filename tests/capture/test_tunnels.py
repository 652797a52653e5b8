import struct

import pytest

from tests.metering import (
    assert_fields,
    build_sample_frames,
    create_hosts,
    drop_link_columns,
    meter_single_record,
    meter_to_frame,
)
from vedette.capture.tunnels import MAX_TUNNELS
from vedette.synthetic.packets import Host, build_ip, build_udp

TUNNEL_SRC, TUNNEL_DST = Host("192.0.2.1"), Host("192.0.2.2")
GRE = 47


def build_vxlan(frame):
    return build_udp(TUNNEL_SRC, TUNNEL_DST, 51000, 4789, struct.pack("!II", 0x08000000, 7 << 8) + frame)


TUNNELS = {
    "ip in ip": lambda frame: build_ip(TUNNEL_SRC, TUNNEL_DST, 4 if frame[12] == 0x08 else 41, frame[14:]),
    "in ipv6": lambda frame: build_ip(
        Host("2001:db8::a"), Host("2001:db8::b"), 4 if frame[12] == 0x08 else 41, frame[14:]
    ),
    "gre": lambda frame: build_ip(TUNNEL_SRC, TUNNEL_DST, GRE, bytes(2) + frame[12:]),
    "gre with checksum, key and sequence": lambda frame: build_ip(
        TUNNEL_SRC, TUNNEL_DST, GRE, b"\xb0\x00" + frame[12:14] + bytes(12) + frame[14:]
    ),
    "gre bridging": lambda frame: build_ip(TUNNEL_SRC, TUNNEL_DST, GRE, struct.pack("!HH", 0, 0x6558) + frame),
    "erspan 1": lambda frame: build_ip(TUNNEL_SRC, TUNNEL_DST, GRE, struct.pack("!HH", 0, 0x88BE) + frame),
    "erspan 2": lambda frame: build_ip(
        TUNNEL_SRC, TUNNEL_DST, GRE, struct.pack("!HHIH6x", 0x1000, 0x88BE, 1, 0x1000) + frame
    ),
    "erspan 3": lambda frame: build_ip(
        TUNNEL_SRC, TUNNEL_DST, GRE, struct.pack("!HHIH10x", 0x1000, 0x22EB, 1, 0x2000) + frame
    ),
    "erspan 3 with subheader": lambda frame: build_ip(
        TUNNEL_SRC, TUNNEL_DST, GRE, struct.pack("!HHH9xB8x", 0, 0x22EB, 0x2000, 1) + frame
    ),
    "vxlan": build_vxlan,
    "geneve with options": lambda frame: build_udp(
        TUNNEL_SRC, TUNNEL_DST, 51000, 6081, struct.pack("!BBH12x", 2, 0, 0x6558) + frame
    ),
}


@pytest.mark.parametrize("name", TUNNELS)
def test_the_inner_traffic_is_metered(name):
    inner = meter_to_frame([*map(TUNNELS[name], build_sample_frames())])
    assert drop_link_columns(inner).equals(drop_link_columns(meter_to_frame(build_sample_frames())))
    assert TUNNEL_SRC.mac not in inner["src_mac"]


def test_tunnels_are_decapsulated_up_to_max_tunnels():
    frame = build_udp(*create_hosts(), 40000, 9999)
    for _ in range(MAX_TUNNELS):
        frame = build_vxlan(frame)
    assert_fields(meter_single_record([frame]), src_ip="10.0.0.1", dst_port=9999)
    assert_fields(meter_single_record([build_vxlan(frame)]), src_ip=TUNNEL_SRC.ip, dst_port=4789)


@pytest.mark.parametrize("invalid_frame", [b"", b"short", bytes(12) + b"\x08\x00" + b"\xff" * 40])
def test_an_invalid_inner_packet_is_metered_as_its_outer_packet(invalid_frame):
    assert_fields(
        meter_single_record([build_vxlan(invalid_frame)]),
        src_ip=TUNNEL_SRC.ip,
        src_mac=TUNNEL_SRC.mac,
        dst_port=4789,
        src_payload=8 + len(invalid_frame),
    )
