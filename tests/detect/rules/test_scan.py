"""A port scan or a sweep is one incident, and hides no other attack."""

import pytest

from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    HMI,
    LAPTOP,
    PLC,
    TRAINING_START,
    build_bacnet_request,
    build_modbus_read,
    build_port_scan,
    build_routed_host,
    build_routine_traffic,
    collect_updates,
    detect_in_records,
    detect_incidents,
    get_default_baseline,
    learn_baseline,
    list_findings,
    meter_traffic,
)
from vedette.detect.detectors import Detectors
from vedette.synthetic.packets import (
    SYN,
    Host,
    add_timestamps,
    build_arp,
    build_icmp,
    build_tcp,
)

SUBNET = [Host(f"10.0.0.{last_octet}") for last_octet in range(70, 250)]


@pytest.mark.parametrize("scanner", [LAPTOP, CAMERA, build_routed_host("45.9.9.9")], ids=["new", "known", "external"])
def test_port_scan_is_one_incident_with_one_alert(scanner):
    records = meter_traffic(build_routine_traffic(), build_port_scan(EVENT_TIME, scanner, PLC))
    updates = collect_updates(records, Detectors(get_default_baseline()))
    assert [update.incident.headline.kind for update in updates if update.raises_alert] == ["port-scan"]
    assert updates[-1].incident.headline.sentence == f"{scanner.ip} has probed 200 ports of 10.0.0.20"
    assert 190 < updates[-1].incident.flows == sum(len(update.records or ()) for update in updates) <= 200


def test_slow_port_scan_is_one_incident():
    scan = build_port_scan(EVENT_TIME, CAMERA, PLC, 20, interval_s=60)
    (incident,) = detect_in_records(meter_traffic(build_routine_traffic(duration_s=2000), scan))
    assert incident.headline.kind == "port-scan"


@pytest.mark.parametrize(
    "build_probe",
    [build_arp, build_icmp, lambda source, target: build_tcp(source, target, 6000, 502, SYN)],
    ids=["arp", "icmp", "tcp"],
)
def test_sweep_is_one_incident(build_probe):
    (incident,) = detect_incidents(add_timestamps([build_probe(CAMERA, host) for host in SUBNET], EVENT_TIME, 0.05))
    assert (incident.headline.kind, incident.headline.many_targets, incident.devices[0]) == ("sweep", True, CAMERA.ip)
    assert 10 < len(incident.devices) <= 32


def test_port_scans_of_many_hosts_are_one_incident():
    scans = [build_port_scan(EVENT_TIME + 3 * index, LAPTOP, host, 30) for index, host in enumerate(SUBNET[:60])]
    assert len(detect_incidents(*scans)) == 1


def test_retries_to_failed_known_servers_are_not_scan():
    schedule = [(offset_s, host) for offset_s in range(0, 600, 60) for host in SUBNET[:40]]
    polls = [build_modbus_read(TRAINING_START + offset_s, HMI, host) for offset_s, host in schedule]
    retries = [
        (EVENT_TIME + offset_s, build_tcp(HMI, host, 30_000 + offset_s, 502, SYN)) for offset_s, host in schedule
    ]
    assert detect_in_records(meter_traffic(retries), learn_baseline(meter_traffic(*polls))) == []


@pytest.mark.parametrize("scanner", [LAPTOP, CAMERA], ids=["new", "known"])
def test_scan_does_not_hide_scanners_unanswered_write(scanner):
    write = [(EVENT_TIME + 20, build_bacnet_request(scanner, "write_property"))]
    incidents = detect_incidents(build_port_scan(EVENT_TIME, scanner, PLC), write)
    assert {("port-scan", scanner.ip), ("first-write", scanner.ip)} <= list_findings(incidents)
