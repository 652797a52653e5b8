"""Helpers for tests that turn frames into records. `packets` is a list of frames or of (time, frame) pairs."""

import numpy as np

from vedette.capture.reader import read_frames
from vedette.meter.records import Records
from vedette.meter.stream import FlowStream
from vedette.protocols.pipeline import PacketDecoder
from vedette.synthetic import messages
from vedette.synthetic.packets import Host, TcpConnection, add_timestamps, build_icmp, build_udp, encode_pcap

START_TIME = 1_700_000_000.0


def create_hosts():
    return Host("10.0.0.1"), Host("10.0.0.2")


def create_connection(port=502, client_port=49152, seq=1000):
    return TcpConnection(*create_hosts(), client_port, port, seq)


def build_sample_frames():
    """Return the frames of a Modbus poll, a DNS lookup, a ping and an IPv6 datagram."""
    (client, server), connection = create_hosts(), create_connection()
    return [
        *connection.open(),
        connection.send_request(messages.build_modbus_read(0, 10)),
        connection.send_reply(messages.build_modbus_response(10)),
        *connection.close(),
        build_udp(client, server, 40000, 53, messages.build_dns("example.org")),
        build_udp(server, client, 53, 40000, messages.build_dns("example.org", ["192.0.2.1"])),
        build_icmp(client, server),
        build_icmp(server, client, 0),
        build_udp(Host("2001:db8::1"), Host("2001:db8::2"), 40000, 9999, b"hello"),
    ]


def _read_batches(packets, **pcap_options):
    timed_frames = packets if packets and isinstance(packets[0], tuple) else add_timestamps(packets)
    return read_frames("test", iter([encode_pcap(timed_frames, **pcap_options)]))


def decode_packets(packets, **pcap_options):
    """Return the `PACKET` rows of `packets`, and the number of skipped frames by reason."""
    decoder = PacketDecoder()
    batches = [decoder.decode_frames(frames) for frames in _read_batches(packets, **pcap_options)]
    return np.concatenate(batches), dict(decoder.skip_counts)


def create_flow_stream(packets, meter=None, **pcap_options):
    return FlowStream(_read_batches(packets, **pcap_options), meter=meter)


def meter_to_frame(packets, meter=None, **pcap_options):
    """Return the records of `packets` as a data frame."""
    return Records.concat(create_flow_stream(packets, meter, **pcap_options)).to_frame()


def meter_single_record(packets, **pcap_options):
    """Return the record of `packets` as a dict. There must be exactly one."""
    (record,) = meter_to_frame(packets, **pcap_options).to_dicts()
    return record


def assert_fields(record, **expected):
    assert {name: record[name] for name in expected} == expected


def drop_link_columns(frame):
    return frame.drop("src_mac", "dst_mac", "vlan")
