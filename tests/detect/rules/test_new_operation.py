"""First writes, control commands and other new operations."""

from tests.detect.plant import (
    EVENT_TIME,
    HMI,
    PLC,
    PUMP,
    TRAINING_START,
    build_modbus_read,
    build_modbus_write,
    build_mqtt_reconnect,
    build_tcp_exchange,
    detect_in_records,
    detect_incidents,
    detect_kinds,
    learn_baseline,
    meter_traffic,
)
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    TcpConnection,
    add_timestamps,
)


def test_first_write_alerts_immediately():
    (incident,) = detect_incidents(build_modbus_write(EVENT_TIME, PUMP, PLC))
    headline = incident.headline
    assert headline.sentence == "10.0.0.21 sent a Modbus write to 10.0.0.20; it had never written to any device"
    assert (headline.severity.name, headline.technique.id, headline.target.port) == ("HIGH", "T1692.001", 502)
    assert EVENT_TIME < headline.time < EVENT_TIME + 6
    assert incident.devices == [PUMP.ip, PLC.ip]


def test_first_write_of_known_master_is_reported_with_learned_operations():
    (incident,) = detect_incidents(build_modbus_write(EVENT_TIME, HMI, PLC))
    assert incident.headline.evidence[0][1:3] == ("write single register", "read holding registers")
    assert incident.series.usual > 0
    assert incident.series.start < EVENT_TIME - 150


def test_control_command_and_new_read_function_are_reported():
    restart = messages.build_modbus(8, b"\x00\x01\x00\x00")
    assert detect_kinds(build_tcp_exchange(EVENT_TIME, HMI, PLC, 502, restart, restart)) == ["control-command"]
    assert detect_kinds(build_modbus_read(EVENT_TIME, HMI, PLC, function=4)) == ["new-operation"]


def meter_long_session(start, first_write_s):
    """Return 900 s of one Modbus connection, with reads before `first_write_s` and writes from then on."""
    connection, packets = TcpConnection(HMI, PLC, 45_000, 502), []
    for second in range(900):
        is_write = second >= first_write_s
        request = messages.build_modbus_write(1, 1) if is_write else messages.build_modbus_read(0, 4)
        reply = request if is_write else messages.build_modbus_response(4)
        packets += add_timestamps([connection.send_request(request), connection.send_reply(reply)], start + second)
    return meter_traffic(packets)


def test_write_late_in_open_connection_alerts_within_one_record():
    baseline = learn_baseline(meter_long_session(TRAINING_START, 900))
    (incident,) = detect_in_records(meter_long_session(EVENT_TIME, 570), baseline)
    assert 570 < incident.time - EVENT_TIME <= 580.1


def test_mqtt_session_management_is_not_reported():
    assert detect_incidents(build_mqtt_reconnect(EVENT_TIME)) == []
