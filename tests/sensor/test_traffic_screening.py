"""Attacks and muted traffic stay out of the baseline and of the benign training rows."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import EVENT_TIME, HMI, LAPTOP, PLC, PUMP
from vedette.detect.baseline import Baseline
from vedette.detect.detectors import Detectors
from vedette.fleet.site.training_data import load_site_table
from vedette.learn.adoption import AdoptionLimits, decide_adoption
from vedette.meter.addresses import parse_ip
from vedette.sensor.baseline_training import BaselineTrainer
from vedette.sensor.traffic_screening import count_benign_incidents
from vedette.storage.baseline import load_baseline
from vedette.storage.versions import install_model
from vedette.synthetic.packets import SYN, Host, add_timestamps, build_arp, build_tcp
from vedette.tables.options import ReadOptions


@cache
def get_routine_traffic():
    return plant.build_routine_traffic(duration_s=600)


def write_capture(path, *events):
    return plant.write_traffic_capture(path, get_routine_traffic(), *events)


def build_scan(start_time=EVENT_TIME, port_count=200):
    return plant.build_port_scan(start_time, LAPTOP, PLC, port_count, 0.2)


def build_logins(count, interval_s):
    return plant.repeat_event(lambda time: plant.build_tcp_exchange(time, LAPTOP, PLC, 22), count, interval_s)


def load_table(directory, capture, **options):
    return load_site_table(directory, [str(capture)], ReadOptions(), **options)


def count_laptop_rows(table):
    return int((table.records["src_lo"] == parse_ip(LAPTOP.ip)[1]).sum())


ATTACKS = {
    "port-scan": build_scan,
    "brute-force": lambda: build_logins(30, 1),
    "flood": lambda: add_timestamps([build_tcp(LAPTOP, PLC, 5555, 502, SYN)] * 5000, EVENT_TIME, 0.001),
    "spoofed-flood": lambda: plant.build_spoofed_flood(EVENT_TIME, PLC, 1000),
    "arp-spoofing": lambda: add_timestamps([build_arp(Host(PUMP.ip, LAPTOP.mac), HMI, reply=True)], EVENT_TIME),
}


def detect_without_baseline(*events):
    updates = plant.collect_updates(plant.meter_traffic(get_routine_traffic(), *events), Detectors())
    return {update.incident.headline.kind for update in updates}


@pytest.mark.parametrize("kind", ATTACKS)
def test_attack_is_reported_without_a_baseline(kind):
    assert detect_without_baseline(ATTACKS[kind]()) == {kind}


def test_traffic_under_the_fixed_limits_is_not_reported():
    assert detect_without_baseline(build_scan(port_count=30), build_logins(30, 10)) == set()


def test_scan_in_training_is_an_incident_until_it_is_learned(tmp_path):
    capture, directory = write_capture(tmp_path / "learn.pcap", build_scan()), tmp_path / "site"
    for _ in range(2):
        vedette.train(capture, directory)
        assert [incident["kind"] for incident in vedette.incidents.list(directory)] == ["port-scan"]
        assert Baseline.from_bytes(load_baseline(directory)).hosts["peak_failed_ports"].max() == 0
    assert count_laptop_rows(load_table(directory, capture)) == 0

    vedette.incidents.learn(directory, 1)
    vedette.train(capture, directory)
    assert vedette.incidents.list(directory) == []
    assert Baseline.from_bytes(load_baseline(directory)).hosts["peak_failed_ports"].max() > 100


def test_muted_traffic_is_not_a_benign_row(tmp_path):
    directory = tmp_path / "site"
    vedette.train(write_capture(tmp_path / "learn.pcap"), directory)
    vedette.watch(write_capture(tmp_path / "first.pcap", build_scan(port_count=30)), directory)
    later_capture = write_capture(tmp_path / "later.pcap", build_scan(EVENT_TIME + 200, 30))
    unmuted_table = load_table(directory, later_capture)
    assert count_laptop_rows(unmuted_table) == 30

    vedette.incidents.mute(directory, 1)
    muted_table = load_table(directory, later_capture)
    assert count_laptop_rows(muted_table) == 0
    assert len(muted_table) == len(unmuted_table) - 30

    vedette.incidents.undo(directory, 1)
    assert count_laptop_rows(load_table(directory, later_capture)) == 30


def test_learning_period_excludes_the_probes_before_the_limit():
    records = plant.meter_traffic(get_routine_traffic(), build_scan())
    detectors, trainer = Detectors(), BaselineTrainer(None, 500)
    for indices in np.array_split(np.arange(len(records)), 40):
        batch = replace(records.take(indices), clock=float(records["time"][indices].max()))
        incidents = [update.incident for update in detectors.process_batch(batch)]
        if trainer.result is None:
            trainer.add_records(batch, detectors.flagged_indices, incidents)
    baseline = Baseline.from_bytes(trainer.result)
    assert baseline.learned_s >= 500
    assert baseline.hosts["peak_failed_ports"].max() == 0


def test_adoption_check_counts_incidents_and_keeps_the_rows_that_a_model_flagged(tmp_path):
    capture, directory = write_capture(tmp_path / "learn.pcap"), tmp_path / "site"
    current_model = vedette.train(capture, directory).model
    table = load_table(directory, capture, is_for_adoption=True)
    assert count_benign_incidents(table, directory, current_model) == 0

    frame = plant.meter_traffic(get_routine_traffic()).to_frame()
    labels = np.where(table.records["dst_port"] == 502, "poll attack", "benign")
    bad_model = replace(vedette.train(frame.with_columns(label=labels)).model, prototypes=None)
    install_model(directory, bad_model.to_bytes())
    assert vedette.watch(capture, directory).incident_count > 0
    assert len(load_table(directory, capture)) < len(table)
    assert len(load_table(directory, capture, is_for_adoption=True)) == len(table)
    assert count_benign_incidents(table, directory, bad_model) > 0

    for added_count, is_adopted in ((2, True), (3, False)):
        decision = decide_adoption(
            current_model, None, table, AdoptionLimits(), lambda model, count=added_count: 1 + count * bool(model)
        )
        assert decision.is_adopted == is_adopted
        assert f"raises {1 + added_count} incidents" in decision.reason
