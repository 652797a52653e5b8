"""Direction and TCP state."""

import pytest

from tests.metering import (
    START_TIME,
    assert_fields,
    create_connection,
    create_hosts,
    meter_single_record,
    meter_to_frame,
)
from vedette.synthetic.packets import (
    ACK,
    FIN,
    PSH,
    RST,
    SYN,
    URG,
    TcpConnection,
    add_timestamps,
    build_icmp,
    build_tcp,
    build_udp,
)

CLIENT, SERVER = "10.0.0.1", "10.0.0.2"


@pytest.mark.parametrize("by_client", [True, False])
def test_a_close_with_a_repeated_fin_and_a_last_ack_is_one_flow(by_client):
    connection = create_connection()
    opening, (fin, answer, last_ack) = connection.open(), connection.close(by_client)
    packets = [
        *add_timestamps([*opening, fin, answer]),
        (START_TIME + 3, answer),
        (START_TIME + 3.1, last_ack),
        (START_TIME + 99, build_icmp(*create_hosts())),
    ]
    (record,) = meter_to_frame(packets).filter(protocol=6).to_dicts()
    assert_fields(record, src_ip=CLIENT, closed=1, established=1, failed=0, retransmissions=1)
    assert record["src_packets"] + record["dst_packets"] == 7


@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0)])
def test_a_syn_stored_after_its_syn_ack_belongs_to_the_same_flow(order):
    packets = add_timestamps(TcpConnection(*create_hosts(), 2000, 50000).open())
    assert_fields(
        meter_single_record([packets[n] for n in order]),
        src_ip=CLIENT,
        dst_port=50000,
        src_syn=1,
        dst_syn=1,
        established=1,
    )


@pytest.mark.parametrize(
    ("client_port", "port"), [(49152, 502), (1030, 20000), (33000, 44818), (1023, 2404), (50000, 7001), (2000, 8883)]
)
def test_the_ports_identify_the_server_in_mid_connection(client_port, port):
    connection = create_connection(port, client_port)
    assert_fields(
        meter_single_record([connection.send_reply(b"x"), connection.send_request()]),
        src_ip=CLIENT,
        dst_port=port,
        handshake=0,
        established=1,
        failed=0,
    )


def test_a_reply_that_comes_first_does_not_make_its_sender_a_client():
    client, server = create_hosts()
    for reply in (
        build_udp(server, client, 123, 40000),
        build_icmp(server, client, 0),
        build_tcp(server, client, 50000, 2000, SYN | ACK),
    ):
        assert_fields(meter_single_record([reply]), src_ip=CLIENT, src_mac=client.mac, src_packets=0, dst_packets=1)


def test_a_ping_and_its_reply_are_one_flow_with_the_request_type():
    client, server = create_hosts()
    assert_fields(
        meter_single_record([build_icmp(client, server), build_icmp(server, client, 0)]),
        src_port=8,
        dst_port=0,
        service=8,
        service_port=8,
        answered=1,
    )


@pytest.mark.parametrize("sender", [0, 1])
def test_a_one_directional_capture_is_not_a_failed_connection(sender):
    connection = create_connection(80)
    frames = [*connection.open(), connection.send_request(b"GET"), connection.send_reply(b"200"), *connection.close()]
    record = meter_single_record([frame for frame in frames if frame[26:30] == create_hosts()[sender].packed_ip])
    assert_fields(record, src_ip=CLIENT, dst_port=80, established=1, failed=0, answered=0)


def test_a_new_connection_between_the_same_ports_is_a_new_flow():
    first, second = create_connection(seq=1), create_connection(seq=900_000)
    records = meter_to_frame([*first.open(), *first.close(), *second.open(), second.send_request(b"x")])
    assert records.select("continued", "closed", "src_syn", "retransmissions").rows() == [(0, 1, 1, 0), (0, 0, 1, 0)]


def test_a_repeated_syn_is_one_failed_attempt():
    syn, reset = create_connection().open_refused()
    assert_fields(
        meter_single_record(add_timestamps([syn, reset] * 3, gap=0.25)),
        src_syn=3,
        dst_rst=3,
        failed=1,
        closed=1,
        retransmissions=2,
    )


@pytest.mark.parametrize(
    ("flags", "expected_count"),
    [(SYN, 0), (0, 1), (FIN, 1), (FIN | PSH | URG, 1), (SYN | FIN, 1)],
    ids=lambda flags: f"{flags:#x}",
)
def test_a_probe_is_a_failed_flow_from_its_sender_regardless_of_ports(flags, expected_count):
    assert_fields(
        meter_single_record([build_tcp(*create_hosts(), 53, 50000, flags)]),
        src_ip=CLIENT,
        failed=1,
        odd_flags=expected_count,
        service_port=0,
        service=50000,
    )


def test_half_open_and_ack_scans_fail():
    connection, (client, server) = create_connection(), create_hosts()
    assert_fields(meter_single_record([*connection.open()[:2], connection.send(True, RST)]), failed=1, answered=1)
    assert_fields(
        meter_single_record([build_tcp(client, server, 40000, 80, ACK), build_tcp(server, client, 80, 40000, RST)]),
        failed=1,
    )


def test_a_connection_continues_after_an_ignored_reset():
    connection = create_connection(80)
    packets = [
        *add_timestamps([*connection.open(), connection.send(False, RST)]),
        (START_TIME + 30, connection.send_request(b"more")),
    ]
    assert meter_to_frame(packets)["closed"].to_list() == [1, 0]
