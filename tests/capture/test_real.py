"""Real captures, compared with TShark's counts and dpkt's parsing."""

import csv
import gzip

import dpkt
import numpy as np
import pytest

import vedette
from tests.metering import meter_to_frame
from vedette.capture.files import read_files
from vedette.capture.packet import IPV4_PREFIX, NS_PER_SECOND
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.protocols.pipeline import PacketDecoder
from vedette.protocols.registry import PROTOCOLS


def check_records(stream):
    records, counts = Records.concat(stream), stream.counts
    assert records["src_packets"].sum() + records["dst_packets"].sum() + sum(counts.skipped.values()) == counts.packets
    assert np.isfinite(records.features).all()
    assert (records.features >= 0).all()
    assert (records["start"] <= records["end"]).all()
    assert (records["end"] <= records["time"]).all()
    assert (records["time"] <= records["start"] + 15.001).all()
    return records


def test_every_sample_format_gives_tsharks_counts(data):
    with (data / "formats" / "expected.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    assert len(expected) > 50
    for row in expected:
        stream = meter_captures(data / "formats" / row["file"])
        if row["link_type"] == "netlink":
            with pytest.raises(vedette.UserError, match=r"link type 253 \(netlink\)"):
                list(stream)
            continue
        check_records(stream)
        assert (stream.counts.packets, stream.counts.ip_packets) == (int(row["packets"]), int(row["ip_packets"])), row
        assert set(stream.counts.skipped) <= {"duplicate", "corrupt_wifi_frame"}, row


def test_every_real_capture_is_read_completely_with_nothing_malformed(data):
    captures = sorted(data.glob("captures/**/*.gz"))
    assert len(captures) > 15
    for capture in captures:
        stream = meter_captures(capture)
        assert check_records(stream)["app_malformed"].sum() == 0, capture
        assert set(stream.counts.skipped) <= {"duplicate"}, capture


def parse_with_dpkt(time, frame):
    ethernet = dpkt.ethernet.Ethernet(frame)
    ip, inner = ethernet.data, ethernet.data.data
    is_ipv4, is_tcp = isinstance(ip, dpkt.ip.IP), isinstance(inner, dpkt.tcp.TCP)
    prefix = IPV4_PREFIX if is_ipv4 else 0
    return {
        "microseconds": round(float(time) * 1e6),
        "macs": (int.from_bytes(ethernet.src), int.from_bytes(ethernet.dst)),
        "addresses": (prefix | int.from_bytes(ip.src), prefix | int.from_bytes(ip.dst)),
        "sizes": (ip.len if is_ipv4 else ip.plen + 40, len(inner.data)),
        "ports": (ip.p, inner.sport, inner.dport),
        "tcp": (inner.seq, inner.flags & 0xFF, inner.win) if is_tcp else (0, 0, 0),
    }


def select_header_fields(packet):
    def get_address(side):
        return packet[f"{side}_hi"] % 2**64 << 64 | packet[f"{side}_lo"] % 2**64

    return {
        "microseconds": packet["time_ns"] * 10**6 // NS_PER_SECOND,
        "macs": (packet["src_mac"], packet["dst_mac"]),
        "addresses": (get_address("src"), get_address("dst")),
        "sizes": (packet["wire_size"], packet["payload_size"]),
        "ports": (packet["protocol"], packet["src_port"], packet["dst_port"]),
        "tcp": (packet["seq"], packet["tcp_flags"], packet["window"]),
    }


@pytest.mark.parametrize(
    "name",
    [
        "formats/zeek-wikipedia.pcap",
        "formats/pp-DnsPackets.pcap",
        "formats/nf-ps_vue.pcap",
        "formats/ws-dns-icmp.pcapng.gz",
        "formats/zeek-modbusSmall.pcap",
        "captures/attacks/syn-scan.pcapng.gz",
    ],
)
def test_header_fields_agree_with_dpkt(data, name):
    with (gzip.open if name.endswith(".gz") else open)(data / name, "rb") as file:
        frames = list(dpkt.pcap.UniversalReader(file))
    transport_types = (dpkt.tcp.TCP, dpkt.udp.UDP)
    expected = [
        parse_with_dpkt(time, frame)
        for time, frame in frames
        if isinstance(getattr(dpkt.ethernet.Ethernet(frame).data, "data", 0), transport_types)
    ]
    decoder = PacketDecoder()
    rows = np.concatenate([decoder.decode_frames(batch).copy() for batch in read_files([data / name])])
    packets = [dict(zip(rows.dtype.names, row, strict=True)) for row in rows.tolist()]
    assert expected
    assert [select_header_fields(packet) for packet in packets if packet["protocol"] in (6, 17)] == expected


@pytest.mark.parametrize(
    ("name", "operations"),
    [
        ("formats/zeek-dnp3.pcap", "read select cold_restart stop_application response"),
        ("formats/nf-s7comm.pcap", "download_block plc_control read_cpu_status"),
        ("formats/nf-iec60780-5-104.pcap", "interrogation single_command double_command report"),
        ("formats/iti-bacnet_test.pcap", "read_property ack"),
        ("formats/nf-coap_mqtt.pcap", "get put post delete publish"),
        ("captures/ics-benign/EthernetIP-CIP.pcap.gz", "get_attribute read_tag write_tag"),
        ("captures/mqttset/bruteforce.pcapng.gz", "connect connection_refused"),
        ("captures/attacks/wifi-deauth.pcap.gz", "beacon deauthentication"),
    ],
)
def test_real_devices_operations_are_found(data, name, operations):
    table = vedette.flows(data / name).table
    operation_text = " ".join([*table["src_operations"].drop_nulls(), *table["dst_operations"].drop_nulls()])
    assert set(operation_text.split()) >= set(operations.split())


@pytest.mark.parametrize(
    ("name", "reads", "writes", "controls"),
    [
        ("captures/ics-benign/ModbusTCP.pcap.gz", 5861, 2129, 0),
        ("captures/ics-benign/cip_only.pcap.gz", 103, 4, 2),
        ("captures/mqttset/malariados.pcap.gz", 0, 4579, 0),
        ("captures/attacks/wifi-deauth.pcap.gz", 0, 0, 4590),
        ("formats/zeek-dnp3.pcap", 9, 0, 13),
        ("formats/nf-iec60780-5-104.pcap", 1, 0, 5),
    ],
)
def test_reads_writes_and_commands_add_up_to_tsharks_function_codes(data, name, reads, writes, controls):
    table = vedette.flows(data / name).table
    assert table.select("app_reads", "app_writes", "app_controls").sum().row(0) == (reads, writes, controls)


@pytest.mark.parametrize(
    ("name", "port"),
    [
        ("captures/ics-benign/ModbusTCP.pcap.gz", 502),
        ("captures/ics-benign/EthernetIP-CIP.pcap.gz", 44818),
        ("captures/ics-benign/wincc_s400_production.pcap.gz", 102),
        ("formats/zeek-dnp3.pcap", 20000),
        ("formats/nf-iec60780-5-104.pcap", 2404),
        ("formats/iti-bacnet_test.pcap", 47808),
    ],
)
def test_real_requests_are_counted_the_same_on_another_port_and_with_the_ports_exchanged(data, name, port):
    with (gzip.open if name.endswith(".gz") else open)(data / name, "rb") as file:
        frames = [(float(time), dpkt.ethernet.Ethernet(frame)) for time, frame in dpkt.pcap.UniversalReader(file)]
    segments = [(time, frame, getattr(frame.data, "data", None)) for time, frame in frames]
    segments = [(*row, (row[2].sport, row[2].dport)) for row in segments if hasattr(row[2], "sport")]

    def count_requests(map_ports):
        for _, _, segment, ports in segments:
            segment.sport, segment.dport = map_ports(ports) if port in ports else ports
        records = meter_to_frame([(time, bytes(frame)) for time, frame, _, _ in segments])
        return records.select("app_reads", "app_writes", "app_controls", "app_errors").sum().row(0)

    expected = count_requests(tuple)
    assert expected[0] > 0
    assert count_requests(lambda ports: [5020 if number == port else number for number in ports]) == expected
    assert count_requests(reversed) == expected


def test_no_real_capture_has_an_industrial_protocol_recognised_on_another_port(data):
    captures = [*data.glob("captures/**/*.gz"), *data.glob("protocols/*.pcap*"), *data.glob("formats/[nwz]*.pcap*")]
    assert len(captures) > 60
    for capture in captures:
        records = Records.concat(meter_captures(capture))
        for number in (number for number, protocol in enumerate(PROTOCOLS) if protocol.is_industrial):
            rows, ports = (
                records.identity[records["application"] == number],
                PROTOCOLS[number].tcp_ports + PROTOCOLS[number].udp_ports,
            )
            assert (np.isin(rows["src_port"], ports) | np.isin(rows["dst_port"], ports)).all(), capture
