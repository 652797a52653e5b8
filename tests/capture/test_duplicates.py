import pytest

from tests.metering import (
    START_TIME,
    assert_fields,
    build_sample_frames,
    create_connection,
    create_flow_stream,
    create_hosts,
    meter_single_record,
    meter_to_frame,
)
from vedette.meter.records import Records
from vedette.synthetic.packets import Host, add_timestamps, add_vlan_tag, build_arp, build_ethernet, build_udp


def route_frame(frame):
    hop_limit = 22 if frame[12] == 0x08 else 21
    return add_vlan_tag(bytes(12) + frame[12:hop_limit] + b"\x3f" + frame[hop_limit + 1 :], 9)


@pytest.mark.parametrize("copy_frame", [bytes, route_frame])
def test_mirror_port_duplicates_are_skipped_and_counted(copy_frame):
    packets = add_timestamps([*build_sample_frames(), build_arp(*create_hosts())], gap=0.0002)
    copies = [(time + 0.0005, copy_frame(frame) if frame[13] != 0x06 else frame) for time, frame in packets]
    mirrored = create_flow_stream(sorted(packets + copies))
    assert Records.concat(mirrored).to_frame().equals(meter_to_frame(packets))
    assert mirrored.counts.skipped == {"duplicate": len(packets)}


def test_the_duplicate_window_is_longer_with_an_ip_identification():
    numbered, unnumbered = build_udp(*create_hosts(), 1, 2), build_udp(Host("2001:db8::1"), Host("2001:db8::2"), 1, 2)
    assert_fields(meter_single_record(add_timestamps([numbered] * 2, gap=0.006)), src_packets=1)
    assert_fields(meter_single_record(add_timestamps([unnumbered] * 2, gap=0.006)), src_packets=2)


def test_an_identical_retransmission_is_not_a_duplicate():
    segment = create_connection(80).send_request(b"GET /")
    assert_fields(
        meter_single_record([(START_TIME, segment), (START_TIME + 0.2, segment)]), src_packets=2, retransmissions=1
    )


@pytest.mark.parametrize("gap", [0, 0.00001, 0.0009, 0.009, 0.03, 0.08])
def test_a_flood_of_equal_packets_loses_none(gap):
    flood = create_flow_stream(add_timestamps([build_udp(*create_hosts(), 40000, 9999, b"x" * 100)] * 101, gap=gap))
    assert Records.concat(flood)["src_packets"].sum() == 101
    assert flood.counts.skipped == {}


@pytest.mark.parametrize("size", [41, 48, 55, 101, 256])
def test_frames_without_a_checksum_that_differ_in_any_one_byte_are_all_kept(size):
    client, server = create_hosts()
    bodies = [bytes(offset) + b"\1" + bytes(size - offset - 1) for offset in range(size)]
    samples = [build_ethernet(client.mac, server.mac, 0x88BA, body) for body in bodies]
    assert_fields(meter_single_record(add_timestamps(samples, gap=0.00025)), src_packets=size)
