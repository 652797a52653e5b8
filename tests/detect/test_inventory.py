"""The inventory counts each non-IP packet in exactly one row of its device. The traffic is synthetic."""

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import EVENT_TIME, HMI, PLC, ROUTER, SENSOR, TRAINING_START, WATCH_START
from vedette.detect.engine import RuleEngine
from vedette.detect.inventory import WatchInventory, build_inventory
from vedette.synthetic.packets import Host, add_timestamps, build_arp, build_ethernet, build_icmp

RELAY = Host("10.0.0.185", "00:00:23:00:00:01")
LLDP_MAC, LLDP_ETHER_TYPE = "01:80:c2:00:00:0e", 0x88CC


def build_non_ip_packets(host, start_time, packet_count):
    """Return `packet_count` LLDP frames from `host`, one per second."""
    frame = build_ethernet(host.mac, LLDP_MAC, LLDP_ETHER_TYPE, bytes(46))
    return add_timestamps([frame] * packet_count, start_time, 1)


def create_engine(*training_packets):
    return RuleEngine(plant.learn_baseline(plant.meter_traffic(plant.get_training_traffic(), *training_packets)))


def list_baseline_counts(engine):
    return {row["address"]: row["packets"] for row in build_inventory(engine.hosts, engine.conversations).devices}


def watch_batches(engine, *batches):
    """Evaluate each packet list in `batches`, with an inventory update after each. Return the last row by address."""
    inventory, rows = WatchInventory(engine.hosts, engine.conversations), {}
    for packets in batches:
        records = plant.meter_traffic(packets)
        inventory.extend_interval(records["end"])
        engine.evaluate_records(records)
        rows |= {row["address"]: row for row in inventory.take_changes(engine.hosts, engine.conversations).devices}
    return rows


@pytest.mark.parametrize("is_known", [True, False])
def test_mac_only_device_is_still_counted_after_it_uses_an_ip_address(is_known):
    engine = create_engine(build_non_ip_packets(RELAY, TRAINING_START, 50 * is_known))
    ip_packets = add_timestamps([build_arp(RELAY, HMI), *[build_icmp(RELAY, HMI)] * 4], EVENT_TIME, 1)
    first, second = build_non_ip_packets(RELAY, WATCH_START, 10), build_non_ip_packets(RELAY, EVENT_TIME + 100, 20)
    rows = watch_batches(engine, first, ip_packets, second)
    assert (rows[RELAY.mac]["packets"], rows[RELAY.mac]["known"]) == (30, is_known)
    assert rows[RELAY.mac]["last_seen"] == pytest.approx(EVENT_TIME + 119, abs=0.01, rel=0)
    assert rows[RELAY.ip]["packets"] == len(ip_packets)


def test_non_ip_packets_count_for_the_ip_address_of_their_device():
    ip_counts = list_baseline_counts(create_engine())
    engine = create_engine(build_non_ip_packets(PLC, TRAINING_START, 50))
    assert list_baseline_counts(engine) == ip_counts | {PLC.ip: ip_counts[PLC.ip] + 50}
    rows = watch_batches(engine, build_non_ip_packets(PLC, WATCH_START, 10), build_non_ip_packets(PLC, EVENT_TIME, 20))
    assert {address: row["packets"] for address, row in rows.items()} == {PLC.ip: 30}
    assert rows[PLC.ip]["last_seen"] == pytest.approx(EVENT_TIME + 19, abs=0.01, rel=0)


def test_non_ip_packets_count_once_when_their_device_changes_its_address():
    readdressed = Host("10.0.0.130", SENSOR.mac)
    later_packets = [(EVENT_TIME, build_arp(readdressed, readdressed)), *build_non_ip_packets(SENSOR, EVENT_TIME, 20)]
    rows = watch_batches(create_engine(), build_non_ip_packets(SENSOR, WATCH_START, 10), later_packets)
    assert (rows[SENSOR.ip]["packets"], rows[readdressed.ip]["packets"]) == (10, 21)


def test_non_ip_packets_of_a_router_do_not_count_for_a_host_behind_it():
    remote_host = Host("10.9.0.5", ROUTER.mac)
    remote_packets = plant.build_modbus_read(TRAINING_START - 60, remote_host, PLC)
    engine = create_engine(remote_packets, build_non_ip_packets(ROUTER, TRAINING_START, 50))
    assert list_baseline_counts(engine)[remote_host.ip] == len(remote_packets)


def test_goose_publisher_and_ptp_clock_in_a_real_capture(data, tmp_path):
    scenario = data / "scenarios" / "dnp3-mitm"
    vedette.train(scenario / "learn.pcap.gz", tmp_path)
    vedette.watch(scenario / "watch.pcap.gz", tmp_path)
    rows = {row["address"]: row for row in vedette.devices.list(tmp_path)}
    publisher = rows["00:00:23:06:c9:a5"]
    assert (publisher["packets"], publisher["last_seen"]) == (524_824, "2016-09-25T06:41:10Z")
    assert rows["192.168.10.20"]["packets"] == 21_589 + 43_141  # IP and ARP packets, and PTP packets.
