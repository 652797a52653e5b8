"""Grouping findings into incidents: batch independence, alert times, the allowlist, mutes and silence."""

import json

import numpy as np
import pytest

from tests.detect import plant
from tests.detect.plant import (
    BROKER,
    CAMERA,
    EVENT_TIME,
    HMI,
    LAPTOP,
    PLC,
    PUMP,
    SENSOR,
    TRAINING_START,
    WATCH_START,
    build_port_scan,
    build_routed_host,
    build_routine_traffic,
    collect_updates,
    detect_in_records,
    detect_incidents,
    get_default_baseline,
    learn_baseline,
    list_headline_kinds,
    meter_traffic,
)
from vedette.detect.baseline import Baseline
from vedette.detect.detectors import Detectors
from vedette.detect.engine import BaselineLearner
from vedette.meter.records import Records
from vedette.storage.incident_schema import INCIDENT_SCHEMA
from vedette.support.errors import UserError
from vedette.synthetic.packets import Host, add_timestamps, build_arp


def build_polls(start_time, count, interval_s):
    polls = (plant.build_modbus_read(start_time + index * interval_s, HMI, PLC) for index in range(count))
    return [packet for packets in polls for packet in packets]


def build_beacons(start_time, count, interval_s):
    server = build_routed_host("9.9.9.9")
    beacons = (plant.build_tcp_exchange(start_time + index * interval_s, CAMERA, server, 443) for index in range(count))
    return [packet for packets in beacons for packet in packets]


def round_trip_incident(incident):
    return INCIDENT_SCHEMA.decode(json.loads(json.dumps(INCIDENT_SCHEMA.encode(incident), allow_nan=False)))


EVENTS = {
    "write": lambda: plant.build_modbus_write(EVENT_TIME, PUMP, PLC),
    "new device": lambda: [
        (EVENT_TIME, build_arp(LAPTOP, LAPTOP)),
        *plant.build_tcp_exchange(EVENT_TIME + 1, LAPTOP, BROKER, 8080),
    ],
    "scan": lambda: build_port_scan(EVENT_TIME + 70, CAMERA, plant.ROUTER),
    "flood": lambda: plant.build_spoofed_flood(EVENT_TIME + 300, PUMP, 500),
    "volume": lambda: build_polls(EVENT_TIME + 100, 200, 0.5),
    "arp spoofing": lambda: add_timestamps(
        [build_arp(Host(BROKER.ip, "02:99:99:99:99:99"), SENSOR, reply=True)] * 9, EVENT_TIME + 500, 2
    ),
    "beacon": lambda: build_beacons(EVENT_TIME + 200, 6, 60),
}


@pytest.fixture(scope="module")
def attack_records():
    return meter_traffic(build_routine_traffic(), *(event() for event in EVENTS.values()))


def list_alerts(records, batch_size=16_384):
    updates = collect_updates(records, Detectors(get_default_baseline()), batch_size)
    return [(update.incident.key, update.incident.headline) for update in updates if update.raises_alert]


def test_alerts_do_not_depend_on_the_size_of_batches(attack_records):
    assert len({key for key, _ in list_alerts(attack_records)}) == len(EVENTS)
    assert list_alerts(attack_records, 1) == list_alerts(attack_records, 37) == list_alerts(attack_records)


def test_alert_depends_on_no_record_after_its_time(attack_records):
    for key, headline in list_alerts(attack_records):
        prefix_alerts = list_alerts(attack_records.take(attack_records["time"] <= headline.time))
        assert (key, headline.kind) in [(other_key, other.kind) for other_key, other in prefix_alerts]


@pytest.mark.parametrize("batch_size", [1, 16_384])
def test_updates_contain_each_record_of_an_incident_once(attack_records, batch_size):
    updates = collect_updates(attack_records, Detectors(get_default_baseline()), batch_size)
    for key, incident in {update.incident.key: update.incident for update in updates}.items():
        records = Records.concat(update.records for update in updates if update.incident.key == key and update.records)
        assert len(np.unique(records.identity)) == len(records) == incident.flows > 0
        first, last = incident.coverage
        assert first <= min(incident.start, records["start"].min()) <= max(incident.end, records["end"].max()) == last
        assert sum(incident.series.packets) > 0
        assert round_trip_incident(incident) == incident


@pytest.mark.parametrize(("gap_s", "expected"), [(540, 1), (660, 4)])
def test_gap_beyond_the_idle_timeout_opens_a_new_incident(gap_s, expected):
    writes = [plant.build_modbus_write(EVENT_TIME + gap_s * step, PUMP, PLC) for step in range(4)]
    assert len(detect_in_records(meter_traffic(build_routine_traffic(duration_s=2400), *writes))) == expected


def test_another_kind_of_attack_by_the_same_source_is_another_incident():
    incidents = detect_incidents(
        build_port_scan(EVENT_TIME, LAPTOP, PLC), plant.build_modbus_write(EVENT_TIME + 20, LAPTOP, PLC)
    )
    assert list_headline_kinds(incidents) == ["port-scan", "first-write"]


def test_incident_alerts_again_when_its_severity_rises():
    records = meter_traffic(
        build_routine_traffic(),
        plant.build_modbus_read(EVENT_TIME, PUMP, PLC),
        plant.build_modbus_write(EVENT_TIME + 30, PUMP, PLC),
    )
    (key, first), (same_key, second) = list_alerts(records)
    assert (first.kind, second.kind, key) == ("new-master", "first-write", same_key)
    assert second.time > EVENT_TIME + 30


def test_backward_clock_step_raises_no_volume_incident():
    current = meter_traffic(build_routine_traffic(), plant.build_modbus_write(EVENT_TIME, PUMP, PLC))
    earlier = meter_traffic(
        build_routine_traffic(WATCH_START - 50_000), plant.build_modbus_write(EVENT_TIME - 50_000, PUMP, PLC)
    )
    incidents = detect_in_records(
        Records.concat([current, earlier, meter_traffic(build_routine_traffic(WATCH_START - 90_000))])
    )
    assert [round(incident.time - EVENT_TIME, -1) for incident in incidents] == [10, -49_990]


def test_a_muted_kind_hides_no_other():
    detectors = Detectors(get_default_baseline(), is_muted=lambda finding: finding.kind == "first-write")
    updates = collect_updates(
        meter_traffic(build_routine_traffic(), plant.build_modbus_write(EVENT_TIME, PUMP, PLC)), detectors
    )
    assert {finding.kind for update in updates for finding in update.incident.findings} == {"new-master"}
    assert detectors.correlator.muted_finding_count == 1


@pytest.mark.parametrize("event", EVENTS)
def test_allowlisted_traffic_raises_no_incident(event):
    (incident,) = detect_incidents(EVENTS[event]())
    assert detect_incidents(EVENTS[event](), allowlist=round_trip_incident(incident).allowlist_entries) == []


def test_allowlist_entry_covers_no_more_than_its_incident():
    (volume,) = detect_incidents(EVENTS["volume"]())
    (read,) = detect_incidents(plant.build_modbus_read(EVENT_TIME, PUMP, PLC))
    allowlist = volume.allowlist_entries + read.allowlist_entries
    for packets, expected_kind in (
        (build_polls(EVENT_TIME, 600, 1 / 8), "unusual-volume"),
        (plant.build_modbus_write(EVENT_TIME, PUMP, PLC), "first-write"),
        (plant.build_modbus_read(EVENT_TIME, CAMERA, PLC), "new-master"),
    ):
        assert list_headline_kinds(detect_incidents(packets, allowlist=allowlist)) == [expected_kind]


def test_allowlist_entry_applies_to_its_devices_new_address_after_retraining():
    (incident,) = detect_incidents(plant.build_modbus_read(EVENT_TIME, SENSOR, PLC))
    readdressed = Host("10.0.0.130", SENSOR.mac)
    baseline = learn_baseline(meter_traffic(build_routine_traffic(TRAINING_START, 900, sensor=readdressed)))
    records = meter_traffic(
        build_routine_traffic(sensor=readdressed), plant.build_modbus_read(EVENT_TIME, readdressed, PLC)
    )
    assert len(detect_in_records(records, baseline)) == 1
    assert detect_in_records(records, baseline, allowlist=incident.allowlist_entries) == []


def test_silence_is_reported_once_and_only_on_a_live_source():
    def collect_live_updates(is_live):
        detectors, records = Detectors(get_default_baseline()), meter_traffic(build_routine_traffic())
        empty_batches = [Records.create_blank(0, records.clock + second) for second in range(0, 1000, 10)]
        batches = [records, *empty_batches, meter_traffic(build_routine_traffic(WATCH_START + 2000, 60))]
        return [update for batch in batches for update in detectors.process_batch(batch, is_live=is_live)]

    alert, ended = collect_live_updates(is_live=True)
    assert (alert.raises_alert, ended.raises_alert, alert.incident.headline.kind) == (True, False, "silence")
    assert 120 < alert.incident.time - alert.incident.start <= 140
    assert ended.incident.end == WATCH_START + 2000
    assert collect_live_updates(is_live=False) == []


def test_baseline_resumed_from_a_checkpoint_detects_the_same_incidents(attack_records):
    records, first = meter_traffic(plant.get_training_traffic()), BaselineLearner()
    first.add_records(records.take(slice(700)))
    second = BaselineLearner(Baseline.from_bytes(first.build_baseline().to_bytes()))
    second.add_records(records.take(slice(700, None)))
    assert second.learned_s == pytest.approx(get_default_baseline().learned_s, abs=10)
    expected = list_headline_kinds(detect_in_records(attack_records))
    assert list_headline_kinds(detect_in_records(attack_records, second.build_baseline())) == expected


def test_baseline_is_deterministic_and_a_truncated_one_is_refused():
    blob = learn_baseline(meter_traffic(plant.get_training_traffic())).to_bytes()
    assert learn_baseline(meter_traffic(plant.get_training_traffic())).to_bytes() == blob
    with pytest.raises(UserError, match="damaged"):
        Baseline.from_bytes(blob[:-20])
