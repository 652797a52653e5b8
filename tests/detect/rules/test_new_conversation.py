"""Conversations that are not in the baseline, and the weight of their hits."""

import pytest

from tests.detect.plant import (
    BROKER,
    CAMERA,
    EVENT_TIME,
    HMI,
    PLC,
    PUMP,
    TRAINING_START,
    build_beacon,
    build_modbus_read,
    build_routed_host,
    build_tcp_exchange,
    detect_incidents,
    detect_kinds,
    learn_plant_baseline,
)
from vedette.synthetic.packets import (
    Host,
    TcpConnection,
    add_timestamps,
    build_udp,
)

EXTERNAL_HOST = build_routed_host("185.9.9.9")


@pytest.mark.parametrize(("port", "kind"), [(22, "remote-access"), (4444, "new-conversation"), (102, "new-master")])
def test_new_service_between_known_devices_alerts_on_first_use(port, kind):
    assert detect_kinds(build_tcp_exchange(EVENT_TIME, CAMERA, HMI, port)) == [kind]


def test_new_external_service_alerts_on_first_use():
    (incident,) = detect_incidents(build_beacon(CAMERA, EXTERNAL_HOST, 6667))
    assert (incident.headline.kind, incident.headline.target.mac) == ("new-outside-service", None)
    assert incident.time - EVENT_TIME < 15


def test_background_service_to_external_host_is_reported():
    ntp_request = build_udp(PLC, EXTERNAL_HOST, 123, 123, bytes(48))
    assert detect_kinds(add_timestamps([ntp_request] * 60, EVENT_TIME, 5)) == ["new-outside-service"]


def test_weak_hits_alert_only_after_they_accumulate():
    assert detect_incidents(build_beacon(CAMERA, EXTERNAL_HOST, 80, count=2)) == []
    (incident,) = detect_incidents(build_beacon(CAMERA, EXTERNAL_HOST, 80))
    assert incident.start == EVENT_TIME
    assert 90 < incident.time - EVENT_TIME < 110


def test_conversation_learned_with_reversed_roles_is_known():
    connection = TcpConnection(HMI, PLC, 1500, 5007)
    frames = [frame for _ in range(100) for frame in (connection.send_reply(b"value"), connection.send_request(b"ask"))]
    baseline = learn_plant_baseline(add_timestamps(frames, TRAINING_START, 1))
    assert detect_incidents(build_tcp_exchange(EVENT_TIME, HMI, PLC, 5007), baseline=baseline) == []


def test_client_with_changing_conversations_has_lower_weight_except_for_logins():
    late_start = TRAINING_START + 3000
    exchanges = [build_tcp_exchange(late_start + 100 * index, HMI, BROKER, 8000 + index) for index in range(6)]
    baseline = learn_plant_baseline(*exchanges)
    assert detect_incidents(build_tcp_exchange(EVENT_TIME, HMI, BROKER, 9000), baseline=baseline) == []
    assert detect_kinds(build_tcp_exchange(EVENT_TIME, HMI, BROKER, 22), baseline=baseline) == ["remote-access"]


def test_many_new_clients_are_aggregated_and_do_not_hide_known_device():
    clients = [Host(f"10.1.{index // 200}.{index % 200 + 1}") for index in range(300)]
    reads = [build_modbus_read(EVENT_TIME + 2 * index, client, PLC) for index, client in enumerate(clients)]
    incidents = detect_incidents(*reads, build_modbus_read(EVENT_TIME + 400, CAMERA, PUMP))
    assert len(incidents) <= 15
    assert any(incident.headline.many_sources for incident in incidents)
    assert CAMERA.ip in [incident.headline.source.address for incident in incidents]
