"""Slices, timers, clock steps and the capacity of the flow table."""

import random

import numpy as np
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
from vedette.capture.packet import FrameBatch, create_idle_batch
from vedette.capture.reader import read_frames
from vedette.meter import flows
from vedette.meter.flows import MAX_FLOWS, FlowMeter
from vedette.meter.records import Records
from vedette.meter.stream import FlowStream
from vedette.synthetic.messages import build_modbus_read, build_modbus_write
from vedette.synthetic.packets import (
    SYN,
    Host,
    TcpConnection,
    add_timestamps,
    build_arp,
    build_icmp,
    build_tcp,
    build_udp,
    encode_pcap,
)

YEAR_S = 365 * 86400


def build_busy_traffic(seed=0):
    """Return many overlapping connections, with duplicates, slight reordering and a backward clock step."""
    rng, packets = random.Random(seed), []
    for _ in range(120):
        connection = TcpConnection(Host(f"10.0.1.{rng.randrange(20)}"), Host("10.0.0.2"), 40000 + rng.randrange(9), 502)
        polls = [connection.send_request(build_modbus_read(rng.randrange(9), 1)) for _ in range(rng.randrange(9))]
        frames = [*connection.open(), *polls, *connection.close()[: rng.randrange(4)]]
        packets += add_timestamps(frames, START_TIME + rng.uniform(0, 300), rng.choice([0.001, 3]))
    packets = sorted(packets + packets[::7], key=lambda packet: packet[0] + rng.uniform(0, 0.01))
    return packets + add_timestamps(build_sample_frames(), START_TIME - 1000)


@pytest.mark.parametrize("max_flows", [8, MAX_FLOWS])
def test_records_depend_on_neither_batch_size_nor_hash_seed(max_flows, monkeypatch):
    ((data, rows, _),) = read_frames("test", iter([encode_pcap(build_busy_traffic())]))

    def meter_in_batches(size, seed):
        batches = [FrameBatch(data, rows[offset : offset + size]) for offset in range(0, len(rows), size)]
        return Records.concat(FlowStream(batches, meter=FlowMeter(max_flows, seed))).to_frame()

    expected = meter_in_batches(10_000, seed=1)
    assert len(expected) > 120
    assert meter_in_batches(1, seed=2).equals(expected)
    monkeypatch.setattr(flows, "BATCH_RECORDS", 3)
    assert meter_in_batches(7, seed=None).equals(expected)


def test_ticks_between_packets_change_no_record():
    ((data, rows, _),) = read_frames("test", iter([encode_pcap(sorted(build_busy_traffic()))]))
    batches_with_ticks = [
        batch
        for n in range(len(rows))
        for batch in (create_idle_batch(rows["time_ns"][n] - 1), FrameBatch(data, rows[n : n + 1]))
    ]
    assert (
        Records.concat(FlowStream(batches_with_ticks)).to_frame().equals(meter_to_frame(sorted(build_busy_traffic())))
    )


@pytest.mark.parametrize(
    "frame",
    [
        build_udp(*create_hosts(), 1, 2),
        build_icmp(*create_hosts()),
        build_arp(*create_hosts()),
        build_udp(Host("::"), Host("ff02::1"), 1, 2),
    ],
    ids=["udp", "icmp", "arp", "ipv6"],
)
def test_a_single_packet_has_a_record(frame):
    record = meter_single_record([frame])
    assert_fields(record, src_packets=1, dst_packets=0, duration=0, time=START_TIME, answered=0)
    assert record["src_ip"] in ("10.0.0.1", "::")


def test_a_records_time_is_its_slice_deadline():
    connection, (client, server) = create_connection(), create_hosts()
    packets = [
        (START_TIME, build_udp(client, server, 1, 2)),
        *add_timestamps([*connection.open(), *connection.close()], START_TIME + 1, 0.25),
        (START_TIME + 3600, build_icmp(client, server)),
    ]
    assert meter_to_frame(packets).select("protocol", "time").rows() == [
        (6, START_TIME + 2 + 5),
        (17, START_TIME + 10),
        (1, START_TIME + 3600),
    ]


def test_a_write_on_a_long_connection_is_emitted_within_one_slice():
    connection = create_connection()
    polls = [
        connection.send_request(build_modbus_write(0, 1) if second == 570 else build_modbus_read(0, 1))
        for second in range(700)
    ]
    records = meter_to_frame(add_timestamps(connection.open(), START_TIME - 1) + add_timestamps(polls, START_TIME, 1))
    (write,) = records.filter(app_writes=1).to_dicts()
    assert 570 <= write["time"] - START_TIME <= 580
    assert_fields(write, continued=1, established=1, handshake=1, opened=START_TIME - 1, src_syn=0, idle_before=1)
    assert (len(records), records["app_reads"].sum()) == (71, 699)


def test_a_udp_flow_times_out_sooner_than_a_tcp_connection():
    connection, (client, server) = TcpConnection(*create_hosts(), 2000, 50000), create_hosts()
    early = add_timestamps([*connection.open(), build_udp(client, server, 5000, 6000)])
    late = add_timestamps(
        [connection.send_reply(b"still here"), build_udp(server, client, 6000, 5000)], START_TIME + 7200
    )
    _, _, connected, datagram = meter_to_frame(early + late).to_dicts()
    assert_fields(connected, src_ip=client.ip, continued=1, dst_packets=1)
    assert_fields(datagram, src_ip=server.ip, continued=0)


@pytest.mark.parametrize("jump", [0, -0.5, -9, -3600, -YEAR_S, YEAR_S])
def test_a_stopped_or_stepping_clock_gives_valid_records_without_stalling(jump):
    client, server = create_hosts()
    times = [START_TIME, START_TIME, START_TIME + 1] + [START_TIME + 1 + jump + second for second in range(60)]
    records = Records.concat(create_flow_stream([(time, build_udp(client, server, 1, 2)) for time in times]))
    assert np.isfinite(records.features).all()
    assert (records.features >= 0).all()
    assert records["src_packets"].sum() == len(times)
    assert records["src_packets"].max() <= 21
    assert (records["time"] >= records["end"]).all()
    assert records.clock == times[-1]


@pytest.mark.parametrize("wrong_time", [0.0, START_TIME + YEAR_S])
def test_one_wrong_timestamp_does_not_reset_a_connections_direction(wrong_time):
    connection = TcpConnection(*create_hosts(), 2000, 50000)
    packets = [
        *add_timestamps(connection.open()),
        (wrong_time, build_udp(*create_hosts(), 1, 2)),
        (START_TIME + 1, connection.send_reply(b"data")),
    ]
    assert_fields(meter_to_frame(packets).row(-1, named=True), dst_port=50000, continued=1, start=START_TIME + 1)


def test_a_million_one_packet_flows_do_not_evict_an_established_connection():
    connection, count = TcpConnection(*create_hosts(), 2000, 50000), 1_000_000
    ((data, (row,), _),) = read_frames(
        "test", iter([encode_pcap([(START_TIME + 1, build_tcp(Host("11.0.0.0"), create_hosts()[1], 1, 80, SYN))])])
    )

    def generate_batches():
        yield from read_frames("test", iter([encode_pcap(add_timestamps(connection.open()))]))
        for first in range(0, count, 50_000):
            numbers, rows = np.arange(first, first + 50_000), np.full(50_000, row)
            frames = np.tile(data[row["offset"] :], (50_000, 1))
            frames[:, 26:30] = (numbers[:, None] + (11 << 24)).astype(">u4").view(np.uint8)
            rows["offset"], rows["time_ns"] = np.arange(50_000) * frames.shape[1], row["time_ns"] + numbers * 1000
            yield FrameBatch(frames.ravel(), rows)
        yield from read_frames("test", iter([encode_pcap([(START_TIME + 3, connection.send_reply(b"data"))])]))

    flood = FlowStream(generate_batches())
    connection_records = Records.concat(records.take(records["dst_port"] != 80) for records in flood)
    assert (flood.counts.flows, flood.counts.evicted) == (count + 2, count + 1 - MAX_FLOWS)
    assert_fields(
        connection_records.to_frame().row(1, named=True), dst_port=50000, continued=1, established=1, dst_payload=4
    )


def test_a_table_full_of_open_connections_accepts_new_flows():
    packets = [frame for port in range(40) for frame in create_connection(client_port=40000 + port).open()]
    full_stream = create_flow_stream(add_timestamps(packets, gap=1), FlowMeter(max_flows=4))
    records = Records.concat(full_stream)
    assert records["src_packets"].sum() + records["dst_packets"].sum() == 120
    assert full_stream.counts.evicted == 36
    assert full_stream.table_utilization == 1
