"""The decoded fields other than operations: units, targets, address bindings and names."""

from tests.metering import assert_fields, create_connection, create_hosts, meter_single_record, meter_to_frame
from vedette.synthetic.messages import build_dhcp, build_dns, build_modbus_read, build_mqtt_publish
from vedette.synthetic.packets import BROADCAST_MAC, Host, TcpConnection, build_arp, build_udp, build_wifi_management


def test_modbus_units_and_registers_are_counted():
    connection = create_connection()
    assert_fields(
        meter_single_record([connection.send_request(build_modbus_read(0, 1, unit=unit)) for unit in range(1, 21)]),
        app_units=20,
        unit=20,
    )
    assert_fields(
        meter_single_record([connection.send_request(build_modbus_read(0, 1, transaction=n)) for n in range(20)]),
        app_units=1,
        app_targets=1,
    )
    assert (
        meter_single_record([connection.send_request(build_modbus_read(address, 1)) for address in range(20)])[
            "app_targets"
        ]
        >= 14
    )


def test_mqtt_topics_are_counted_and_not_stored():
    connection = create_connection(1883)
    record = meter_single_record(
        [connection.send_request(build_mqtt_publish(f"secret/{n % 2}", b"%d" % n)) for n in range(9)]
    )
    assert_fields(record, app_writes=9, app_targets=2)
    assert "secret" not in str(record)


def test_each_arp_binding_has_a_record():
    client, server = create_hosts()
    spoofer = Host(server.ip, "02:00:00:00:00:66")
    records = meter_to_frame(
        [
            build_arp(client, server),
            build_arp(server, client, reply=True),
            build_arp(spoofer, client, reply=True).ljust(60, b"\0"),
        ]
    )
    assert records.select("src_operations", "bound_ip", "bound_mac", "dst_ip", "src_bytes").rows() == [
        ("request", client.ip, client.mac, server.ip, 28),
        ("reply", server.ip, server.mac, client.ip, 28),
        ("reply", server.ip, spoofer.mac, client.ip, 28),
    ]


def test_only_a_dhcp_ack_binds_an_address_and_each_client_has_its_own_record():
    server, broadcast = Host("10.0.0.1"), Host("255.255.255.255", BROADCAST_MAC)
    macs = [f"02:00:00:00:00:0{number}" for number in (1, 2, 3)]
    replies = [
        build_dhcp(5, macs[0], "10.0.0.11"),
        build_dhcp(5, macs[1], "10.0.0.12"),
        build_dhcp(2, macs[2], "10.0.0.13"),
    ]
    records = meter_to_frame([build_udp(server, broadcast, 67, 68, reply) for reply in replies])
    assert records.select("bound_mac", "bound_ip").rows() == [*zip(macs, ["10.0.0.11", "10.0.0.12", None], strict=True)]


def test_flows_to_rotating_cloud_addresses_share_their_domain():
    device, resolver = create_hosts()
    names = {"a.cloud.example": "192.0.2.1", "B.Cloud.example": "192.0.2.2", "a.other.example": "192.0.2.3"}
    frames = [build_udp(resolver, device, 53, 40000, build_dns(name, ["192.0.2.99", ip])) for name, ip in names.items()]
    for address in (*names.values(), "192.0.2.4"):
        frames += TcpConnection(device, Host(address), 50000, 443).open()
    first, second, other, unresolved = meter_to_frame(frames).filter(dst_port=443)["domain"]
    assert first == second != other
    assert (first > 0, other > 0, unresolved) == (True, True, 0)


def test_dns_gives_the_longest_name_over_udp_and_tcp():
    query = build_dns("x" * 60 + ".example.org")
    assert_fields(meter_single_record([build_udp(*create_hosts(), 40000, 53, query)]), app_name_length=72)
    assert_fields(
        meter_single_record([create_connection(53).send_request(len(query).to_bytes(2) + query)]),
        app_name_length=72,
        src_operations="query",
    )


def test_a_dns_compression_pointer_loop_terminates():
    looped_response = build_dns("a", ["192.0.2.1"])[:12] + b"\xc0\x0c" + bytes.fromhex("00010001 c012")
    assert_fields(
        meter_single_record([build_udp(*create_hosts(), 53, 40000, looped_response)]), dst_operations="response"
    )


def test_wifi_deauthentications_are_control_commands():
    client, server = create_hosts()
    record = meter_single_record(
        [build_wifi_management(client.mac, server.mac, subtype) for subtype in (12, 12, 10, 5)], link=105
    )
    assert_fields(record, src_mac=client.mac, application="wifi", app_controls=3)
    assert_fields(record, src_operations="probe_response disassociation deauthentication")
