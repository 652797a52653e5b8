import struct

import pytest

from tests.metering import (
    assert_fields,
    build_sample_frames,
    create_connection,
    create_hosts,
    decode_packets,
    meter_single_record,
    meter_to_frame,
)
from vedette.capture.packet import MAX_HEADERS
from vedette.synthetic import messages
from vedette.synthetic.packets import TCP, UDP, Host, build_ip, build_udp

DATAGRAM = struct.pack("!4H", 40000, 9999, 8 + 72, 0) + bytes(72)


def create_ipv6_hosts():
    return Host("2001:db8::1"), Host("2001:db8::2")


def test_ipv4_fragments_with_equal_content_join_the_flow_of_their_datagram():
    client, server = create_hosts()
    fragments = [
        build_ip(client, server, UDP, DATAGRAM[offset : offset + 16], fragment=(offset < 64) << 13 | offset // 8)
        for offset in range(0, 80, 16)
    ]
    assert_fields(meter_single_record(fragments), dst_port=9999, src_packets=5, fragments=5, src_payload=72)


def test_ipv6_fragments_join_their_datagrams_flow():
    client, server = create_ipv6_hosts()
    fragments = [
        build_ip(
            client, server, 44, struct.pack("!BxHI", UDP, offset | (offset == 0), 77) + DATAGRAM[offset : offset + 40]
        )
        for offset in (0, 40)
    ]
    assert_fields(
        meter_single_record(fragments), protocol=UDP, dst_port=9999, src_packets=2, fragments=2, src_payload=72
    )


def test_a_fragment_without_its_first_is_still_metered():
    assert_fields(
        meter_single_record([build_ip(*create_hosts(), TCP, bytes(40), fragment=5)]),
        dst_port=0,
        fragments=1,
        odd_flags=0,
        failed=0,
    )


def test_ipv6_extension_headers_are_skipped_up_to_a_limit():
    def build_with_options(count):
        return build_ip(
            *create_ipv6_hosts(), 60, (bytes([60]) + bytes(7)) * (count - 1) + bytes([UDP]) + bytes(7) + DATAGRAM
        )

    assert_fields(meter_single_record([build_with_options(MAX_HEADERS)]), protocol=UDP, dst_port=9999, src_payload=72)
    assert decode_packets([build_with_options(MAX_HEADERS + 1)])[1] == {"too_many_headers": 1}


def test_segmentation_offload_takes_its_length_from_the_link():
    frame = create_connection(80).send_request(bytes(3000))
    assert_fields(
        meter_single_record([frame[:16] + bytes(2) + frame[18:]], snap_length=96), src_bytes=3040, src_payload=3000
    )


@pytest.mark.parametrize("snap_length", [62, 68, 96])
def test_a_snap_length_changes_no_size_time_or_state(snap_length):
    complete, truncated = (
        meter_to_frame(build_sample_frames()),
        meter_to_frame(build_sample_frames(), snap_length=snap_length),
    )
    columns = [name for name in complete.columns if not name.startswith("app_") and name != "domain"]
    assert truncated.select(columns).equals(complete.select(columns))
    assert truncated["app_malformed"].sum() == 0


def test_a_truncated_tcp_header_is_not_counted_as_a_probe():
    connection = create_connection()
    record = meter_single_record(
        [*connection.open(), connection.send_request(messages.build_modbus_read(0, 1))], snap_length=40
    )
    assert_fields(record, dst_port=502, src_packets=3, odd_flags=0, failed=0)


@pytest.mark.parametrize(
    ("host", "multicast"),
    [
        (Host("224.0.0.251"), 1),
        (Host("255.255.255.255"), 1),
        (Host("10.0.0.255", "ff:ff:ff:ff:ff:ff"), 1),
        (Host("ff02::fb"), 1),
        (Host("10.0.0.255"), 0),
    ],
)
def test_multicast_and_broadcast_destinations_set_the_multicast_feature(host, multicast):
    assert_fields(
        meter_single_record([build_udp(Host("fe80::1" if ":" in host.ip else "10.0.0.1"), host, 1900, 40000)]),
        multicast=multicast,
    )
