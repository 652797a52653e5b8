"""New external hosts in known conversations: domains, networks and connections that predate the watch."""

import pytest

from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    HMI,
    PLC,
    SENSOR,
    TRAINING_START,
    WATCH_START,
    build_beacon,
    build_dns_lookup,
    build_modbus_read,
    build_routed_host,
    build_routine_traffic,
    build_tcp_exchange,
    detect_in_records,
    detect_incidents,
    detect_kinds,
    learn_plant_baseline,
    list_findings,
    list_headline_kinds,
    meter_traffic,
    repeat_event,
)
from vedette.synthetic.packets import (
    TcpConnection,
    add_timestamps,
)

NEW_HOST = build_routed_host("185.9.9.9")


def build_visit(start, name, address):
    """Return the sensor's DNS lookup of `name`, and its HTTPS connection to the resulting `address`."""
    connection = build_tcp_exchange(start + 1, SENSOR, build_routed_host(address), 443)
    return build_dns_lookup(start, SENSOR, name, address) + connection


def build_repeated_visits(start, name, address):
    return repeat_event(lambda time: build_visit(time, name, address), 10, 60, start)


def build_distinct_visits(start, site_numbers):
    """Return visits 20 s apart, each to another domain in another network."""
    return [
        packet
        for index, number in enumerate(site_numbers)
        for packet in build_visit(start + 20 * index, f"www.site{number}.example{number}", f"31.{number}.0.1")
    ]


def build_open_connection(client, server, port, start=WATCH_START, exchange_count=10, interval_s=30):
    """Return packets of a connection whose handshake is not in the capture."""
    connection = TcpConnection(client, server, 45_000, port)
    exchanges = [(connection.send_request(b"hello"), connection.send_reply(b"hello")) for _ in range(exchange_count)]
    return add_timestamps([frame for exchange in exchanges for frame in exchange], start, interval_s)


def test_address_rotation_under_one_domain_is_not_reported():
    periods = [
        build_routine_traffic(WATCH_START + 300 * index, 300, cloud_ip=f"{30 + index}.7.7.7") for index in range(12)
    ]
    assert detect_in_records(meter_traffic(*periods)) == []


def test_beacon_on_known_service_is_reported():
    assert detect_kinds(build_beacon(CAMERA, NEW_HOST, 443, interval_s=60)) == ["new-outside-host"]


def test_beacon_every_half_hour_accumulates():
    assert detect_kinds(build_beacon(CAMERA, NEW_HOST, 443, count=6, interval_s=1800)) == ["new-outside-host"]


def test_device_with_many_domains_is_reported_only_for_unresolved_host():
    baseline = learn_plant_baseline(build_distinct_visits(TRAINING_START, range(30)))
    visits = build_distinct_visits(EVENT_TIME - 50, range(100, 108))
    assert detect_incidents(visits, build_beacon(SENSOR, build_routed_host("31.100.0.1"), 443), baseline=baseline) == []
    assert detect_kinds(build_beacon(SENSOR, NEW_HOST, 443), baseline=baseline) == ["new-outside-host"]


@pytest.mark.parametrize(("network_count", "expected"), [(1, ["new-outside-host"]), (6, [])])
def test_device_without_dns_is_reported_only_if_its_peers_are_fixed(network_count, expected):
    peers = [build_routed_host(f"31.{index % network_count}.0.1") for index in range(30)]
    exchanges = [
        build_tcp_exchange(TRAINING_START + 100 * index, SENSOR, peer, 443) for index, peer in enumerate(peers)
    ]
    baseline = learn_plant_baseline(*exchanges)
    assert detect_kinds(build_beacon(SENSOR, NEW_HOST, 443, interval_s=100), baseline=baseline) == expected


@pytest.mark.parametrize(("delay_s", "expected"), [(0, []), (2000, ["new-outside-host"])])
def test_connection_without_handshake_is_exempt_only_early_in_watch(delay_s, expected):
    connection = build_open_connection(CAMERA, NEW_HOST, 443, EVENT_TIME + delay_s, exchange_count=8, interval_s=300)
    polls = repeat_event(lambda time: build_modbus_read(time, HMI, PLC), 70, 100)
    assert list_headline_kinds(detect_in_records(meter_traffic(polls, connection))) == expected


@pytest.mark.parametrize("address", ["185.9.9.9", "185.9.200.1"], ids=["host", "network"])
def test_connection_that_predates_watch_exempts_no_other_connection(address):
    connection = build_open_connection(CAMERA, NEW_HOST, 443)
    beacon = build_beacon(CAMERA, build_routed_host(address), 443, interval_s=60)
    assert ("new-outside-host", CAMERA.ip) not in list_findings(detect_incidents(connection))
    assert ("new-outside-host", CAMERA.ip) in list_findings(detect_incidents(connection, beacon))


def test_inbound_login_that_predates_watch_is_reported():
    baseline = learn_plant_baseline(build_tcp_exchange(TRAINING_START, build_routed_host("31.0.0.1"), HMI, 22))
    assert detect_kinds(build_open_connection(NEW_HOST, HMI, 22), baseline=baseline) == ["new-outside-host"]


@pytest.mark.parametrize("suffix", ["com", "co.uk", "duckdns.org"])
def test_other_domain_under_same_public_suffix_is_reported(suffix):
    baseline = learn_plant_baseline(build_repeated_visits(TRAINING_START, f"api.vendor.{suffix}", "31.0.0.1"))
    same_domain = build_repeated_visits(EVENT_TIME, f"eu.vendor.{suffix}", "45.0.0.1")
    other_domain = build_repeated_visits(EVENT_TIME, f"api.other.{suffix}", "45.0.0.1")
    assert detect_incidents(same_domain, baseline=baseline) == []
    assert detect_kinds(other_domain, baseline=baseline) == ["new-outside-host"]


@pytest.mark.parametrize("suffix", ["co.uk", "com.np"])
def test_baseline_with_only_last_two_labels_still_allows_its_domain(suffix):
    # Version 0.1.0 hashed every name under `suffix` as this version hashes `suffix` itself.
    baseline = learn_plant_baseline(build_repeated_visits(TRAINING_START, suffix, "31.0.0.1"))
    same_suffix = build_repeated_visits(EVENT_TIME, f"api.vendor.{suffix}", "45.0.0.1")
    other_suffix = build_repeated_visits(EVENT_TIME, "api.vendor.org.uk", "45.0.0.1")
    assert detect_incidents(same_suffix, baseline=baseline) == []
    assert detect_kinds(other_suffix, baseline=baseline) == ["new-outside-host"]
