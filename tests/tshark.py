"""TShark as the oracle for an incident's times and counts."""

import re
import subprocess
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import pytest

from tests.needs import require_program

FIELDS = (
    *("frame.time_epoch", "eth.dst.ig", "wlan.fc.subtype", "arp.src.proto_ipv4", "arp.dst.proto_ipv4"),
    *("ip.src", "ip.dst", "ipv6.src", "ipv6.dst", "udp.dstport", "udp.stream", "udp.length"),
    *("tcp.flags.syn", "tcp.flags.ack", "tcp.dstport", "tcp.stream", "tcp.len"),
    *("modbus.func_code", "modbus.exception_code", "modbus.reference_num", "mbtcp.unit_id"),
    *("mqtt.conack.val", "dns.qry.name"),
)
TRUE_VALUES = ("1", "True")  # Versions of TShark differ in how they print a Boolean.


class Packet(NamedTuple):
    time: float
    source: str
    target: str
    fields: dict[str, str]


def read_packets(path, display_filter):
    """Return the packets of the capture at `path` that `display_filter` selects."""
    options = [option for field in FIELDS for option in ("-e", field)]
    command = [require_program("tshark"), "-n", "-r", path, "-Y", display_filter, "-T", "fields", "-E", "occurrence=f"]
    packets = []
    for line in subprocess.run([*command, *options], capture_output=True, check=True, text=True).stdout.splitlines():
        fields = dict(zip(FIELDS, line.split("\t"), strict=True))
        addresses = (
            fields[f"ip.{side}"] or fields[f"ipv6.{side}"] or fields[f"arp.{side}.proto_ipv4"]
            for side in ("src", "dst")
        )
        packets.append(Packet(float(fields["frame.time_epoch"]), *addresses, fields))
    return packets


def opens_connection(fields):
    is_syn = fields["tcp.flags.syn"] in TRUE_VALUES and fields["tcp.flags.ack"] not in TRUE_VALUES
    return is_syn or bool(fields["udp.stream"])


def count_measure(name, finding, packets):
    """Return the value of the evidence `name` in `packets`, or None if `name` is no count."""
    source_packets = [packet for packet in packets if packet.source == finding.source.address]
    rows = [packet.fields for packet in packets]
    match name:
        case "connections":
            return len({(row["tcp.stream"], row["udp.stream"]) for row in rows if opens_connection(row)})
        case "SYN packets of incomplete handshakes":
            completed_streams = {row["tcp.stream"] for row in rows if row["tcp.len"] != "0"}
            return sum(opens_connection(row) and row["tcp.stream"] not in completed_streams for row in rows)
        case "packets":
            return len(rows)
        case "messages":
            return sum(bool(row["dns.qry.name"] or row["modbus.func_code"]) for row in rows)
        case "frames":
            return sum(row["wlan.fc.subtype"] in ("10", "12") for row in rows)
        case "writes and commands":
            return sum(packet.fields["modbus.func_code"] in ("5", "6", "15", "16") for packet in source_packets)
        case "errors":
            return sum(bool(row["modbus.exception_code"]) or row["mqtt.conack.val"] not in ("", "0") for row in rows)
        case "bytes sent":
            return sum(
                int(packet.fields["tcp.len"] or int(packet.fields["udp.length"]) - 8) for packet in source_packets
            )
        case "bytes received":
            return sum(int(packet.fields["tcp.len"]) for packet in packets if packet.target == finding.source.address)
        case "different points":
            return len({packet.fields["modbus.reference_num"] for packet in source_packets} - {""})
        case "ports tried":
            probes = [
                packet.fields
                for packet in source_packets
                if packet.target == finding.target.address and opens_connection(packet.fields)
            ]
            return len({(row["tcp.dstport"], row["udp.dstport"]) for row in probes})
        case "addresses tried":
            unicast = (
                packet
                for packet in source_packets
                if packet.fields["arp.src.proto_ipv4"] or packet.fields["eth.dst.ig"] not in TRUE_VALUES
            )
            return len({packet.target for packet in unicast} - {finding.source.address})
        case "sources":
            return len({packet.source for packet in packets if packet.target == finding.target.address})
        case "different units":
            return len({packet.fields["mbtcp.unit_id"] for packet in source_packets} - {""})
        case "length of name":
            return max(len(row["dns.qry.name"]) for row in rows)
    return None


def assert_finding_matches(finding, packets):
    """Assert that every number in the evidence of `finding` is true of `packets`, and that its sentence agrees."""
    evidence = {item.name: item.observed for item in finding.evidence}
    if period := evidence.pop("period", None):
        times = period.removesuffix(" UTC").split(" to ")
        start, end = (datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp() for time in times)
        packets = [packet for packet in packets if start - 1e-6 <= packet.time <= end + 1e-6]
        assert (packets[0].time, packets[-1].time) == pytest.approx((start, end), abs=2e-6, rel=0)
        assert ("at least" in finding.sentence) == finding.evidence[0].name.endswith(", at least")
        assert f"{finding.evidence[0].observed:,} " in finding.sentence
        if duration_match := re.search(r"within (\d+) (second|minute)", finding.sentence):
            assert -1e-5 <= int(duration_match[1]) - (end - start) / (1 if duration_match[2] == "second" else 60) <= 1
    for name, observed in evidence.items():
        if name == "time between messages":
            times = [packet.time for packet in packets if packet.source == finding.source.address]
            assert observed in {round(later - earlier, 1) for earlier, later in pairwise(times)}
        elif not isinstance(observed, str) and finding.detector == "baseline":
            expected = count_measure(name.removesuffix(", at least"), finding, packets)
            assert expected is not None, f"count_measure has no case for {name!r}"
            assert 0 < observed <= expected if name.endswith(", at least") else observed == expected, (
                expected,
                finding,
            )


def assert_incident_matches(path, incident):
    """Assert the times and counts of `incident` against the capture at `path`, and return its filter's packets."""
    packets = read_packets(path, incident.display_filter)
    assert (packets[0].time, packets[-1].time) == pytest.approx((incident.start, incident.end), abs=2e-6, rel=0)
    assert_finding_matches(incident.headline, packets)
    for finding in incident.findings[1:]:
        if any(item.name == "period" for item in finding.evidence):
            assert_finding_matches(finding, read_packets(path, finding.display_filter))
    return packets
