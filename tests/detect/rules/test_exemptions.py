"""Routine traffic that the rules exempt, and the attacks that those exemptions must not hide."""

import pytest

from tests.detect import plant
from tests.detect.plant import CAMERA, EVENT_TIME, HMI, LAPTOP, PLC, SENSOR, SSDP, TRAINING_START
from vedette.synthetic.packets import build_udp


def build_udp_session(start_time, client, server, client_port, server_port):
    return [
        packet
        for index in range(20)
        for packet in (
            (start_time + index, build_udp(client, server, client_port, server_port, b"request %d" % index)),
            (start_time + index + 0.1, build_udp(server, client, server_port, client_port, b"reply %d" % index)),
        )
    ]


def build_probes(source, target, ports):
    return [(EVENT_TIME + 1 + port % 1000 / 100, build_udp(source, target, 23_000, port, b"probe")) for port in ports]


def build_discovery_query(host):
    return [(EVENT_TIME, build_udp(host, SSDP, 50_123, 1900, b"M-SEARCH * HTTP/1.1"))]


def build_discovery_replies(source, target):
    return [(EVENT_TIME + 1 + n / 10, build_udp(source, target, 20_000 + n, 50_123, b"200 OK")) for n in range(30)]


@pytest.fixture(scope="module")
def baseline():
    pairs = ((SENSOR, CAMERA), (HMI, PLC))
    return plant.learn_plant_baseline(
        *(build_udp_session(TRAINING_START + 50, *pair, 12_000, 14_000) for pair in pairs)
    )


def test_session_on_new_ports_between_the_same_devices_is_routine(baseline):
    assert plant.detect_kinds(build_udp_session(EVENT_TIME, SENSOR, CAMERA, 16_000, 18_000), baseline=baseline) == []


@pytest.mark.parametrize(
    ("client", "server", "server_port", "expected"),
    [
        (SENSOR, CAMERA, 4444, "new-conversation"),
        (HMI, PLC, 18_000, "new-conversation"),
        (LAPTOP, CAMERA, 18_000, "new-device"),
    ],
    ids=["low-port", "industrial-devices", "unknown-device"],
)
def test_other_udp_sessions_are_reported(baseline, client, server, server_port, expected):
    session = build_udp_session(EVENT_TIME, client, server, 16_000, server_port)
    assert plant.detect_kinds(session, baseline=baseline) == [expected]


def test_learned_session_does_not_hide_a_scan_of_high_ports(baseline):
    assert plant.detect_kinds(build_probes(SENSOR, CAMERA, range(20_000, 20_200)), baseline=baseline) == ["port-scan"]


def test_replies_to_a_multicast_query_add_no_incident():
    query, replies = build_discovery_query(HMI), build_discovery_replies(CAMERA, HMI)
    assert plant.detect_kinds(query, replies) == plant.detect_kinds(query)


def test_multicast_query_hides_neither_a_scan_nor_a_new_device():
    query = build_discovery_query(HMI)
    assert "port-scan" in plant.detect_kinds(query, build_probes(CAMERA, HMI, range(50_000, 50_200)))
    assert "new-device" in plant.detect_kinds(query, build_discovery_replies(LAPTOP, HMI))
