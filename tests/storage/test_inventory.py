"""The inventory across watches, allowlisting, retraining and expiry."""

import time

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import BROKER, EVENT_TIME, HMI, LAPTOP, PLC, WATCH_START
from vedette import devices, incidents
from vedette.detect.engine import RuleEngine
from vedette.detect.inventory import build_inventory
from vedette.storage.baseline import save_baseline
from vedette.storage.database import open_site_database
from vedette.storage.expiry import DAY_S, Retention, expire_rows
from vedette.storage.packet_counts import MAX_INTERVALS, IntervalCount, merge_count


def install_baseline(directory, baseline):
    engine = RuleEngine(baseline)
    save_baseline(directory, baseline.to_bytes(), *build_inventory(engine.hosts, engine.conversations))


def watch_packets(directory, *parts):
    return vedette.watch(plant.write_traffic_capture(directory / "traffic.pcap", *parts), directory)


def get_rows(directory, host):
    """Return the device row of `host`, and then its conversations."""
    rows = [device for device in devices.list(directory) if device["address"] == host.ip]
    return rows + [row for row in devices.conversations(directory) if host.ip in (row["client"], row["server"])]


@pytest.fixture
def site_directory(tmp_path):
    install_baseline(tmp_path, plant.get_default_baseline())
    return tmp_path


def test_packet_counts_add_up_across_watches_and_count_a_replay_once(site_directory):
    def get_counts():
        conversation = next(row for row in get_rows(site_directory, PLC)[1:] if row["client"] == HMI.ip)
        return get_rows(site_directory, PLC)[0]["packets"], conversation["packets"]

    monday, tuesday, before_training = (
        [packet for offset in range(0, 100, 5) for packet in plant.build_modbus_read(start + offset, HMI, PLC)]
        for start in (WATCH_START, WATCH_START + 86_400, plant.TRAINING_START - 86_400)
    )
    initial = get_counts()
    watches = [
        (monday, 1),
        (tuesday, 2),
        (monday, 2),
        (monday + tuesday, 2),
        (plant.get_training_traffic(), 2),
        (before_training, 3),
    ]
    for packets, capture_count in watches:
        watch_packets(site_directory, packets)
        assert get_counts() == tuple(count + capture_count * len(monday) for count in initial)


def test_the_number_of_intervals_is_bounded_and_keeps_the_total():
    counts = []
    for index in range(100):
        counts = merge_count(counts, IntervalCount(index * 10, index * 10 + 11, 7))
    assert (len(counts), sum(count.packets for count in counts)) == (MAX_INTERVALS, 700)


def test_a_learned_device_is_known_at_once_until_that_is_undone(site_directory):
    (number,) = watch_packets(site_directory, plant.build_tcp_exchange(EVENT_TIME, LAPTOP, BROKER, 9999)).incidents
    for action, expected in ((incidents.learn, True), (incidents.undo, False)):
        action(site_directory, number)
        assert [row["known"] for row in get_rows(site_directory, LAPTOP)] == [expected, expected]


def test_a_named_device_outside_the_baseline_survives_retraining_and_expiry(site_directory):
    watch_packets(site_directory, plant.build_tcp_exchange(EVENT_TIME, LAPTOP, BROKER, 9999))
    devices.name(site_directory, LAPTOP.ip, "Laptop")
    devices.name(site_directory, plant.CAMERA.ip, "Camera")
    expected = [row | {"known": False} for host in (LAPTOP, plant.CAMERA) for row in get_rows(site_directory, host)]
    install_baseline(
        site_directory, plant.learn_baseline(plant.meter_traffic(plant.build_modbus_read(WATCH_START, HMI, PLC)))
    )
    assert get_rows(site_directory, plant.PUMP) == []
    with open_site_database(site_directory) as db:
        expire_rows(db, Retention(), time.time() + 999 * DAY_S)
    assert get_rows(site_directory, LAPTOP) + get_rows(site_directory, plant.CAMERA) == expected


@pytest.mark.parametrize(("first_seen", "expected"), [(0, ["10.0.0.1", "10.0.0.2"]), (300, ["10.0.0.2"])])
def test_retraining_keeps_a_named_address_unless_its_device_has_moved(tmp_path, first_seen, expected):
    mac = "02:00:00:00:00:01"
    save_baseline(tmp_path, b"old", [{"address": "10.0.0.1", "mac": mac, "first_seen": 100, "last_seen": 200}])
    devices.name(tmp_path, "10.0.0.1", "Router")
    save_baseline(tmp_path, b"new", [{"address": "10.0.0.2", "mac": mac, "first_seen": first_seen, "last_seen": 400}])
    assert [device["address"] for device in devices.list(tmp_path)] == expected
