"""Device identity: boot traffic, DHCP, routers, ARP, and links without MAC addresses."""

import pytest

from tests.detect.plant import (
    BROKER,
    CAMERA,
    EVENT_TIME,
    HMI,
    LAPTOP,
    MDNS,
    PLC,
    ROUTER,
    SENSOR,
    TRAINING_START,
    WATCH_START,
    build_boot_traffic,
    build_dhcp_lease,
    build_modbus_read,
    build_modbus_write,
    build_routed_host,
    build_routine_traffic,
    detect_in_records,
    detect_incidents,
    detect_kinds,
    get_training_traffic,
    learn_baseline,
    learn_plant_baseline,
    list_headline_kinds,
    meter_traffic,
    repeat_event,
)
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    Host,
    add_timestamps,
    build_arp,
    build_icmp,
    build_udp,
)


def test_routine_traffic_is_not_reported():
    assert detect_incidents() == []


def test_boot_of_known_device_is_not_reported():
    assert detect_incidents(build_boot_traffic(EVENT_TIME, SENSOR), build_boot_traffic(EVENT_TIME + 100, PLC)) == []


def test_boot_of_new_device_is_one_incident():
    (incident,) = detect_incidents(build_boot_traffic(EVENT_TIME, LAPTOP))
    assert (incident.headline.kind, incident.headline.source.mac) == ("new-device", LAPTOP.mac)
    assert incident.time - EVENT_TIME < 20


@pytest.mark.parametrize("uses_dhcp", [True, False])
def test_known_device_keeps_its_identity_at_new_address(uses_dhcp):
    sensor, time = Host("10.0.0.130", SENSOR.mac), WATCH_START - 1
    claim = build_dhcp_lease(time, sensor.mac, sensor.ip) if uses_dhcp else [(time, build_arp(sensor, sensor))]
    packets = claim + build_routine_traffic(sensor=sensor)
    assert detect_in_records(meter_traffic(packets)) == []
    (incident,) = detect_in_records(meter_traffic(packets, build_modbus_write(EVENT_TIME, sensor, PLC)))
    assert [finding.kind for finding in incident.findings] == ["first-write", "new-master"]
    assert incident.headline.source.address == sensor.ip


def test_connection_emitted_before_its_dhcp_lease_is_not_reported():
    hmi = Host("10.0.0.110", HMI.mac)
    lease = build_dhcp_lease(EVENT_TIME, hmi.mac, hmi.ip)
    assert detect_incidents(lease, build_modbus_read(EVENT_TIME + 1, hmi, PLC)) == []


def test_dhcp_client_keeps_its_identity_if_watch_missed_its_lease():
    baseline = learn_plant_baseline(build_dhcp_lease(TRAINING_START, SENSOR.mac, SENSOR.ip))
    records = meter_traffic(build_routine_traffic(sensor=Host("10.0.0.130", SENSOR.mac)))
    assert detect_in_records(records, baseline) == []


def test_dhcp_may_reassign_address_to_another_device():
    printer = Host("10.0.0.31")
    baseline = learn_plant_baseline(
        build_dhcp_lease(TRAINING_START, SENSOR.mac, SENSOR.ip),
        build_dhcp_lease(TRAINING_START + 5, printer.mac, printer.ip),
    )
    lease = build_dhcp_lease(WATCH_START - 20, SENSOR.mac, printer.ip)
    records = meter_traffic(lease, build_routine_traffic(sensor=Host(printer.ip, SENSOR.mac)))
    assert detect_in_records(records, baseline) == []


@pytest.mark.parametrize("attacker", [LAPTOP, CAMERA], ids=["new", "known"])
def test_arp_spoofing_is_one_incident_with_both_mac_addresses(attacker):
    replies = [build_arp(Host(owner.ip, attacker.mac), peer, reply=True) for owner, peer in ((PLC, HMI), (HMI, PLC))]
    (incident,) = detect_incidents(add_timestamps(replies * 60, EVENT_TIME, 1))
    headline = incident.headline
    assert (headline.kind, headline.severity.name, headline.technique.id) == ("arp-spoofing", "HIGH", "T0830")
    assert headline.evidence[0][1:3] == (attacker.mac, PLC.mac)
    assert incident.time - EVENT_TIME <= 10.1


def test_repeated_claims_of_unknown_address_are_reported():
    reply = build_arp(Host("10.0.0.254", CAMERA.mac), HMI, reply=True)
    assert detect_kinds(add_timestamps([reply] * 60, EVENT_TIME, 2)) == ["new-address"]


def test_known_mac_that_sends_from_another_devices_address_is_reported():
    reads = repeat_event(lambda time: build_modbus_read(time, Host(HMI.ip, CAMERA.mac), PLC), 8, 10)
    assert detect_kinds(reads) == ["borrowed-address"]


def test_spoofed_write_identifies_sender_and_address_owner():
    incidents = detect_incidents(build_modbus_write(EVENT_TIME, Host(HMI.ip, LAPTOP.mac), PLC))
    (write,) = (finding for incident in incidents for finding in incident.findings if finding.kind == "first-write")
    assert (write.source.mac, write.owner_macs) == (LAPTOP.mac, (HMI.mac, None))
    assert f"the sender was {LAPTOP.mac}, using the address of {HMI.mac}" in write.sentence
    assert detect_incidents(build_modbus_write(EVENT_TIME, HMI, PLC))[0].headline.owner_macs == (None, None)


@pytest.mark.parametrize("master_count", [1, 2])
def test_hosts_behind_router_are_separate_devices(master_count):
    masters = [build_routed_host(f"10.9.0.{index + 1}") for index in range(master_count)]
    times = range(TRAINING_START, TRAINING_START + 4000, 100)
    baseline = learn_plant_baseline(*(build_modbus_read(time, master, PLC) for master in masters for time in times))
    assert detect_incidents(build_modbus_read(EVENT_TIME, masters[0], PLC), baseline=baseline) == []
    new_master = build_routed_host("10.9.0.99")
    (incident,) = detect_incidents(build_modbus_read(EVENT_TIME, new_master, PLC), baseline=baseline)
    assert incident.headline.source[:2] == (new_master.ip, None)
    assert incident.headline.frame_macs[0] == ROUTER.mac


def test_ping_from_behind_router_is_not_new_device():
    pings = [build_icmp(build_routed_host("10.9.0.5"), BROKER, seq=index) for index in range(100)]
    assert detect_incidents(add_timestamps(pings, EVENT_TIME, 1)) == []


def meter_raw_ip(*parts):
    """Meter the IPv4 packets of `parts` without their Ethernet headers."""
    packets = [(time, frame[14:]) for part in parts for time, frame in part if frame[12:14] == b"\x08\x00"]
    return meter_traffic(packets, link=101)


@pytest.mark.parametrize(
    ("meter_training", "meter_watch"),
    [(meter_raw_ip, meter_raw_ip), (meter_raw_ip, meter_traffic), (meter_traffic, meter_raw_ip)],
)
def test_captures_with_and_without_mac_addresses_can_be_mixed(meter_training, meter_watch):
    baseline = learn_baseline(meter_training(get_training_traffic()))
    assert detect_in_records(meter_watch(build_routine_traffic()), baseline) == []
    records = meter_watch(build_routine_traffic(), build_modbus_write(EVENT_TIME, LAPTOP, PLC))
    assert list_headline_kinds(detect_in_records(records, baseline)) == ["first-write"]


@pytest.mark.parametrize("prefix", ["141.81.0.", "2001:db8:1::"])
def test_industrial_devices_with_public_addresses_are_internal(prefix):
    master, plc, other_plc = (Host(f"{prefix}{suffix}") for suffix in (10, 20, 21))
    times = range(TRAINING_START, TRAINING_START + 600, 5)
    polls = [build_modbus_read(time, master, server) for time in times for server in (plc, other_plc)]
    baseline = learn_baseline(meter_traffic(*polls))
    assert detect_in_records(meter_traffic(build_modbus_read(EVENT_TIME, master, plc)), baseline) == []
    records = meter_traffic(build_modbus_read(EVENT_TIME, other_plc, plc))
    assert list_headline_kinds(detect_in_records(records, baseline)) == ["new-master"]


def test_one_background_packet_is_new_device_only_after_long_training():
    query = [(EVENT_TIME, build_udp(LAPTOP, MDNS, 5353, 5353, messages.build_dns("laptop.local")))]
    short_baseline = learn_baseline(meter_traffic(build_routine_traffic(TRAINING_START, 400)))
    assert detect_incidents(query, baseline=short_baseline) == []
    assert detect_kinds(query) == ["new-device"]
