"""A flood from many sources is one incident, fills no table, and hides no other attack."""

import numpy as np
import pytest

from tests.detect.plant import (
    BROADCAST_HOST,
    BROKER,
    EVENT_TIME,
    HMI,
    LAPTOP,
    PLC,
    PUMP,
    build_bacnet_request,
    build_flood_records,
    build_modbus_read,
    build_modbus_write,
    build_port_scan,
    build_routed_host,
    build_routine_traffic,
    build_spoofed_flood,
    build_tcp_exchange,
    collect_updates,
    detect_incidents,
    detect_kinds,
    get_default_baseline,
    list_findings,
    list_headline_kinds,
    meter_traffic,
)
from vedette.detect.detectors import Detectors
from vedette.meter.records import Records
from vedette.synthetic.packets import (
    ACK,
    SYN,
    Host,
    add_timestamps,
    build_arp,
    build_tcp,
    build_udp,
)

INTRUDER = Host("10.0.0.77")
FORGED_SOURCES = [Host(f"11.1.{index // 250}.{index % 250 + 1}", LAPTOP.mac) for index in range(3000)]


def list_kinds(incidents):
    return {kind for kind, _ in list_findings(incidents)}


@pytest.mark.parametrize("first_octet", [10, 11], ids=["private", "public"])
def test_flood_is_one_incident_and_hides_no_write_or_login(first_octet):
    incidents = detect_incidents(
        build_spoofed_flood(EVENT_TIME, PLC, first_octet=first_octet),
        build_modbus_write(EVENT_TIME + 15, PUMP, PLC),
        build_tcp_exchange(EVENT_TIME + 16, build_routed_host("10.9.0.7"), BROKER, 22),
    )
    assert list_headline_kinds(incidents) == ["spoofed-flood", "first-write", "remote-access"]
    assert (incidents[0].headline.many_sources, incidents[0].devices[0]) == (True, PLC.ip)


def test_flood_does_not_hide_scan_of_its_victim():
    scan = build_port_scan(EVENT_TIME + 15, build_routed_host("10.9.0.7"), PLC)
    assert detect_kinds(build_spoofed_flood(EVENT_TIME, PLC), scan) == ["spoofed-flood", "port-scan"]


def test_reflected_responses_are_flood_and_not_sweep_by_victim():
    reflectors = [build_routed_host(f"20.{index // 250}.{index % 250}.9") for index in range(2000)]
    responses = [build_tcp(host, HMI, 80, 40_000 + index, SYN | ACK) for index, host in enumerate(reflectors)]
    (incident,) = detect_incidents(add_timestamps(responses, EVENT_TIME, 0.01))
    assert (incident.headline.kind, incident.headline.target.address) == ("spoofed-flood", HMI.ip)


def test_random_sources_and_targets_are_one_incident():
    hosts = [Host(f"10.{100 + index % 100}.{index // 100}.9") for index in range(4000)]
    frames = (build_tcp(source, target, 5555, 80, SYN) for source, target in zip(hosts[::2], hosts[1::2], strict=True))
    assert len(detect_incidents(add_timestamps(frames, EVENT_TIME))) == 1


def test_flood_fills_no_table_and_known_conversations_are_still_evaluated():
    detectors = Detectors(get_default_baseline())
    host_count, conversation_count = len(detectors.engine.hosts), len(detectors.engine.conversations)
    plant_records = meter_traffic(build_routine_traffic(), build_modbus_write(EVENT_TIME + 6, HMI, PLC))
    records = Records.concat([plant_records, build_flood_records(200_000, EVENT_TIME)])
    updates = collect_updates(records.take(np.argsort(records["time"], kind="stable")), detectors)
    incidents = list({update.incident.key: update.incident for update in updates}.values())
    assert list_headline_kinds(incidents) == ["spoofed-flood", "first-write"]
    assert incidents[0].flows > 199_900
    assert sum(len(update.records or ()) for update in updates) < 1100
    assert len(detectors.engine.hosts) < host_count + 100
    assert len(detectors.engine.conversations) < conversation_count + 100


@pytest.mark.parametrize(
    ("operation", "expected"),
    [("read_property", "new-master"), ("write_property", "first-write"), ("reinitialize_device", "control-command")],
)
def test_flood_does_not_hide_unknown_hosts_request_to_its_victim(operation, expected):
    request = [(EVENT_TIME + 15, build_bacnet_request(INTRUDER, operation))]
    incidents = detect_incidents(build_spoofed_flood(EVENT_TIME, PLC), request)
    assert (expected, INTRUDER.ip) in list_findings(incidents)
    assert list_headline_kinds(incidents)[0] == "spoofed-flood"
    # A read may join the flood's incident.
    assert expected in list_headline_kinds(incidents) or operation == "read_property"


@pytest.mark.parametrize(
    ("flood_operation", "operation", "expected"),
    [("read_property", "write_property", "first-write"), ("write_property", "reinitialize_device", "control-command")],
)
def test_flood_of_industrial_requests_hides_no_more_severe_request(flood_operation, operation, expected):
    flood = [build_bacnet_request(source, flood_operation) for source in FORGED_SOURCES]
    request = [(EVENT_TIME + 15, build_bacnet_request(INTRUDER, operation))]
    incidents = detect_incidents(add_timestamps(flood, EVENT_TIME, 0.01), request)
    assert "spoofed-flood" in list_kinds(incidents)
    assert (expected, INTRUDER.ip) in list_findings(incidents)
    assert len(incidents) <= 15


def test_broadcast_flood_does_not_hide_arp_spoofing_of_unknown_host():
    flood = [build_udp(source, BROADCAST_HOST, 5555, 9999) for source in FORGED_SOURCES]
    spoofer = Host(INTRUDER.ip, "02:00:00:00:00:99")
    announcements = [(EVENT_TIME + 12, build_arp(INTRUDER, INTRUDER)), (EVENT_TIME + 15, build_arp(spoofer, spoofer))]
    assert "arp-spoofing" in list_kinds(detect_incidents(add_timestamps(flood, EVENT_TIME, 0.01), announcements))


def test_flood_does_not_exempt_its_sender_as_router():
    spoofed_read = build_modbus_read(EVENT_TIME + 15, Host(HMI.ip, LAPTOP.mac), PUMP)
    assert "borrowed-address" in list_kinds(detect_incidents(build_spoofed_flood(EVENT_TIME, PLC), spoofed_read))
