from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metering import assert_fields, create_connection, create_hosts, meter_single_record
from vedette.synthetic.messages import (
    build_modbus,
    build_modbus_read,
    build_modbus_write,
    build_mqtt,
    build_mqtt_connack,
    build_mqtt_connect,
    build_mqtt_publish,
    build_mqtt_subscribe,
)
from vedette.synthetic.packets import ACK, build_tcp

STREAMS = {
    502: (
        build_modbus_read(0, 1) + build_modbus(16, bytes(200)) + build_modbus_write(1, 2) + build_modbus_read(9, 1),
        2,
        2,
    ),
    1883: (
        build_mqtt_connect("a")
        + build_mqtt_publish("t/1", build_mqtt_subscribe("x") * 60)
        + build_mqtt(12)
        + build_mqtt_subscribe("#"),
        1,
        1,
    ),
}


@pytest.mark.parametrize("port", STREAMS)
@given(cuts=st.sets(st.floats(0, 1), max_size=12))
def test_messages_do_not_depend_on_segment_boundaries(port, cuts):
    (content, reads, writes), connection = STREAMS[port], create_connection(port, seq=2**32 - 100)
    bounds = sorted({0, len(content), *(int(cut * len(content)) for cut in cuts)})
    record = meter_single_record(
        [*connection.open(), *(connection.send_request(content[start:end]) for start, end in pairwise(bounds))]
    )
    assert_fields(record, app_messages=4, app_reads=reads, app_writes=writes, app_malformed=0)


def test_a_write_in_one_byte_segments_is_decoded():
    connection = create_connection()
    assert_fields(
        meter_single_record([connection.send_request(bytes([byte])) for byte in build_modbus_write(1, 2)]),
        src_operations="write_single_register",
    )


def test_a_keep_alive_byte_is_not_part_of_the_next_message():
    connection = create_connection(seq=1000)
    keep_alives = [build_tcp(*create_hosts(), 49152, 502, ACK, b"\0", seq=seq) for seq in (999, 1011)]
    frames = [
        keep_alives[0],
        connection.send_request(build_modbus_read(0, 1)),
        keep_alives[1],
        connection.send_request(build_modbus_write(0, 1)),
    ]
    assert_fields(meter_single_record(frames), app_reads=1, app_writes=1, app_malformed=0)


def test_another_protocol_on_a_known_port_is_malformed_and_has_no_operation():
    assert_fields(
        meter_single_record([create_connection().send_request(b"GET / HTTP/1.1\r\n\r\n")]),
        application=None,
        app_malformed=1,
        app_messages=0,
    )


def test_modbus_is_recognised_on_another_port():
    connection = create_connection(5020)
    record = meter_single_record(
        [
            connection.send_request(build_modbus_write(1, 2)),
            connection.send_reply(build_modbus_write(1, 2)),
            connection.send_reply(build_modbus(0x86, b"\2")),
        ]
    )
    assert_fields(record, application="modbus", app_writes=1, dst_operations="illegal_data_address")


@pytest.mark.parametrize("first", [build_mqtt_connect("sensor"), build_mqtt_publish("plant/1", b"20")])
def test_mqtt_is_recognised_on_another_port_even_in_mid_connection(first):
    connection = create_connection(11883)
    assert_fields(
        meter_single_record([connection.send_request(first), connection.send_reply(build_mqtt_connack(5))]),
        application="mqtt",
        app_errors=1,
    )


@pytest.mark.parametrize(
    "payload", [b"0123456789ab", bytes(12), build_modbus(6, bytes(9)), build_mqtt(3, b"\0\3\1\2\3")]
)
def test_unknown_payloads_on_other_ports_are_not_decoded(payload):
    assert_fields(
        meter_single_record([create_connection(5020).send_request(payload)]), application=None, app_malformed=0
    )


@pytest.mark.parametrize("client_port", [80, 102, 1883, 2404, 44818])
def test_a_client_that_has_another_protocols_port_is_still_decoded(client_port):
    connection = create_connection(502, client_port)
    record = meter_single_record(
        [
            *connection.open(),
            connection.send_request(build_modbus_write(1, 2)),
            connection.send_reply(build_modbus_write(1, 2)),
        ]
    )
    assert_fields(record, application="modbus", app_messages=2, app_writes=1, app_malformed=0)


def test_a_web_client_with_a_protocols_source_port_is_not_decoded():
    connection = create_connection(443, 44818)
    assert_fields(
        meter_single_record([*connection.open(), connection.send_request(b"hello"), connection.send_reply(b"hello")]),
        application=None,
        app_malformed=0,
    )
