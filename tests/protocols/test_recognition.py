"""Identification of protocols and roles by content, on any port and whichever peer connected."""

import random

import pytest

from fuzz._protocol_samples import SAMPLES, build_enip, build_iec104
from tests.metering import (
    assert_fields,
    create_connection,
    create_hosts,
    decode_packets,
    meter_single_record,
    meter_to_frame,
)
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.synthetic.messages import (
    build_modbus,
    build_modbus_read,
    build_modbus_response,
    build_modbus_write,
    build_mqtt_connect,
)
from vedette.synthetic.packets import Host, TcpConnection, build_udp

INDUSTRIAL_NAMES = [protocol.name for protocol in PROTOCOLS if protocol.is_industrial and protocol.recogniser]


def build_exchange(name, port, *, master_connects=True):
    """Return frames with every sample of protocol `name`, between a client and the service on `port`."""
    samples = [sample for sample in SAMPLES if sample.protocol == name]
    samples.sort(key=lambda sample: sample.operations not in ("read_variable", "interrogation", "get_attribute"))
    messages = [(sample.to_server == master_connects, sample.message) for sample in samples]
    if name == "bacnet":
        client, server = create_hosts()
        endpoints = {True: (client, server, 49152, port), False: (server, client, port, 49152)}
        return [build_udp(*endpoints[from_client], message) for from_client, message in messages]
    connection = create_connection(port)
    return [
        *connection.open(),
        *(
            (connection.send_request if from_client else connection.send_reply)(message)
            for from_client, message in messages
        ),
    ]


def get_standard_port(name):
    protocol = PROTOCOLS[PROTOCOL_NUMBERS[name]]
    return (protocol.tcp_ports or protocol.udp_ports)[0]


def select_application_columns(record):
    return {name: value for name, value in record.items() if name.startswith("app") or name.endswith("operations")}


@pytest.mark.parametrize("port", [443, 503, 5020, 47809, 60000])
@pytest.mark.parametrize("name", INDUSTRIAL_NAMES)
def test_an_industrial_protocol_decodes_the_same_on_any_port(name, port):
    expected = select_application_columns(meter_single_record(build_exchange(name, get_standard_port(name))))
    assert expected["application"] == name
    assert select_application_columns(meter_single_record(build_exchange(name, port))) == expected


@pytest.mark.parametrize("port", [None, 5020])
@pytest.mark.parametrize("name", [name for name in INDUSTRIAL_NAMES if PROTOCOLS[PROTOCOL_NUMBERS[name]].tcp_ports])
def test_operations_belong_to_their_sender_when_the_outstation_connects(name, port):
    port = port or get_standard_port(name)
    expected = select_application_columns(meter_single_record(build_exchange(name, port)))
    expected["src_operations"], expected["dst_operations"] = expected["dst_operations"], expected["src_operations"]
    assert (
        select_application_columns(meter_single_record(build_exchange(name, port, master_connects=False))) == expected
    )


@pytest.mark.parametrize(
    ("request_bytes", "expected"),
    [
        (build_modbus(90, bytes.fromhex("0041ff00")), "umas"),
        (build_modbus(43, bytes.fromhex("0e0100")), "read_device_identification"),
        (build_modbus(8, bytes.fromhex("00010000")), "restart_communications"),
        (build_modbus_read(0, 1) + build_modbus_write(1, 2), "read_holding_registers write_single_register"),
        (build_enip(0x63), "list_identity"),
    ],
)
def test_a_first_request_on_another_port_is_decoded(request_bytes, expected):
    assert_fields(meter_single_record([create_connection(5020).send_request(request_bytes)]), src_operations=expected)


def test_roles_persist_across_a_reconnection():
    first, second = create_connection(502), create_connection(502, 49153)
    frames = [first.send_reply(build_modbus_read(0, 2)), first.send_request(build_modbus_response(2))]
    frames += [
        *second.open(),
        second.send_reply(build_modbus_write(1, 2)),
        second.send_request(build_modbus_write(1, 2)),
    ]
    assert_fields(
        meter_to_frame(frames).row(1, named=True), src_operations=None, dst_operations="write_single_register"
    )


@pytest.mark.parametrize(
    ("port", "response", "command"),
    [(502, build_modbus_response(2), build_modbus_write(1, 2)), (2404, build_iec104(1, 3), build_iec104(45, 7))],
)
def test_a_client_cannot_disguise_its_command_by_first_sending_a_response(port, response, command):
    connection = create_connection(port)
    record = meter_single_record(
        [*connection.open(), connection.send_request(response), connection.send_request(command)]
    )
    assert record["app_writes"] + record["app_controls"] == 1


@pytest.mark.parametrize("source_port", [53, 1883, 49153])
def test_a_confirmed_server_decodes_any_request_from_any_client(source_port):
    poller, intruder = create_connection(5020), TcpConnection(Host("10.0.0.9"), create_hosts()[1], source_port, 5020)
    frames = [poller.send_request(build_modbus_read(0, 2)), poller.send_reply(build_modbus_response(2))]
    records = meter_to_frame([*frames, *intruder.open(), intruder.send_request(build_modbus(21, bytes(10)))])
    assert records["src_operations"].to_list() == ["read_holding_registers", "write_file_record"]


@pytest.mark.parametrize("probe", [build_modbus_read(0, 1), build_mqtt_connect("probe")])
def test_a_probe_does_not_change_how_other_clients_of_a_server_are_decoded(probe):
    scanner, browser = TcpConnection(Host("10.0.0.9"), create_hosts()[1], 49153, 8080), create_connection(8080)
    frames = [scanner.send_request(probe), scanner.send_reply(b"HTTP/1.1 400 Bad Request\r\n\r\n")]
    records = meter_to_frame(
        [*frames, browser.send_request(b"GET / HTTP/1.1\r\n\r\n"), browser.send_reply(b"HTTP/1.1 200 OK\r\n\r\n")]
    )
    assert_fields(records.row(1, named=True), application=None, app_malformed=0)


def test_random_payloads_with_a_protocols_prefix_are_not_recognised():
    generator, (client, server), connection = random.Random(1), create_hosts(), create_connection(8443)
    prefixes = [b"", bytes(4), b"\x05\x64", b"\x68", b"\x03\x00", b"\x6f\x00", b"\x81"]
    payloads = [prefix + generator.randbytes(generator.randrange(2, 40)) for prefix in prefixes for _ in range(1000)]
    frames = [
        frame
        for data in payloads
        for frame in (connection.send_request(data), build_udp(client, server, 49152, 4500, data))
    ]
    packets, _ = decode_packets(frames)
    assert len(packets) == len(frames)
    assert not packets["application"].any()
