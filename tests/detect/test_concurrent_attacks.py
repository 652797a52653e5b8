"""An attack is reported on its own while a flood or a scan is in progress. The captures are synthetic."""

import pytest

from tests.detect import plant
from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    HMI,
    LAPTOP,
    PLC,
    PUMP,
    ROUTER,
    SENSOR,
    build_routed_host,
    build_tcp_exchange,
    detect_incidents,
    list_headline_kinds,
)
from tests.tshark import assert_incident_matches
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.synthetic.packets import Host, add_timestamps, build_arp, build_udp, write_pcap

NEW_HOST, ATTACK_TIME = Host("10.0.0.77"), EVENT_TIME + 15
BACNET_READ = bytes.fromhex("810a001101040005010c0c004000011955")
BACNET_WRITE = bytes.fromhex("810a001a01040005010f0c0040000119553e4442c800003f4908")


def build_udp_flood(port, payload):
    sources = (Host(f"11.1.{index // 250}.{index % 250 + 1}", ROUTER.mac) for index in range(1500))
    return add_timestamps((build_udp(source, PLC, 5555, port, payload) for source in sources), EVENT_TIME, 0.02)


FLOODS = {
    "syn": lambda: plant.build_spoofed_flood(EVENT_TIME, PLC),
    "udp": lambda: build_udp_flood(9999, bytes(20)),
    "udp-on-bacnet-port": lambda: build_udp_flood(47808, bytes(20)),
}


def get_finding_kinds(incident, host):
    return {finding.kind for finding in incident.findings if finding.source.address == host.ip}


@pytest.mark.parametrize("source", [NEW_HOST, SENSOR], ids=["new", "known"])
@pytest.mark.parametrize("flood", FLOODS)
def test_a_single_udp_read_during_a_flood_is_a_separate_incident(flood, source):
    incidents = detect_incidents(FLOODS[flood](), [(ATTACK_TIME, build_udp(source, PLC, 47808, 47808, BACNET_READ))])
    assert list_headline_kinds(incidents) == ["spoofed-flood", "new-master"]
    assert incidents[1].headline.source.address == source.ip
    assert not get_finding_kinds(incidents[0], source)


def test_a_flood_of_reads_is_one_incident():
    assert list_headline_kinds(detect_incidents(build_udp_flood(47808, BACNET_READ))) == ["spoofed-flood"]


@pytest.mark.parametrize(
    ("kind", "attack"),
    [
        ("first-write", [(ATTACK_TIME, build_udp(NEW_HOST, PLC, 47808, 47808, BACNET_WRITE))]),
        ("port-scan", plant.build_port_scan(ATTACK_TIME, NEW_HOST, PLC, 100)),
    ],
)
def test_a_new_device_finding_joins_that_devices_attack(kind, attack):
    flood, incident = detect_incidents(FLOODS["syn"](), attack)
    assert incident.headline.kind == kind
    assert "new-device" in get_finding_kinds(incident, NEW_HOST)
    assert not get_finding_kinds(flood, NEW_HOST)


def test_a_scan_by_a_floods_target_is_reported():
    incidents = detect_incidents(FLOODS["syn"](), plant.build_port_scan(ATTACK_TIME, PLC, PUMP, 100))
    assert list_headline_kinds(incidents) == ["spoofed-flood", "port-scan"]
    assert incidents[1].headline.source.address == PLC.ip


def test_arp_requests_by_a_floods_target_are_no_sweep():
    requests = add_timestamps((build_arp(PLC, Host(f"10.0.0.{last}")) for last in range(100, 200)), ATTACK_TIME, 0.05)
    assert "sweep" not in list_headline_kinds(detect_incidents(FLOODS["syn"](), requests))


@pytest.mark.parametrize(
    ("kind", "attack"),
    [
        ("port-scan", plant.build_port_scan(ATTACK_TIME, PLC, PUMP, 100)),
        ("new-outside-service", build_tcp_exchange(ATTACK_TIME, PLC, build_routed_host("185.9.9.9"), 6667)),
    ],
)
def test_an_attack_by_the_target_of_a_new_devices_scan_is_a_separate_incident(kind, attack):
    incidents = detect_incidents(plant.build_port_scan(EVENT_TIME, LAPTOP, PLC, 300, 0.1), attack)
    headlines = [(incident.headline.kind, incident.headline.source.address) for incident in incidents]
    assert headlines == [("port-scan", LAPTOP.ip), (kind, PLC.ip)]


@pytest.mark.parametrize("step_s", [-3600, -365 * 86_400])
def test_a_backward_clock_step_keeps_the_count_of_the_packets_before_it(tmp_path, step_s):
    logins = [packet for index in range(40) for packet in build_tcp_exchange(EVENT_TIME + 2 * index, CAMERA, HMI, 22)]
    packets = [
        (time + step_s * (time > EVENT_TIME + 41), frame)
        for time, frame in sorted(plant.build_routine_traffic() + logins)
    ]
    path = write_pcap(tmp_path / "a.pcap", packets)
    (incident,) = plant.detect_in_records(Records.concat(meter_captures(path)))
    assert incident.headline.sentence.endswith(": 21 connections within 41 seconds")
    assert_incident_matches(path, incident)
