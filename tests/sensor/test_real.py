"""Real attacks in real traffic, under default settings."""

import json

import jsonschema
import numpy as np

import vedette
from benchmarks.scenarios import score_default_detector
from benchmarks.scoring import read_truth
from tests.incidents import read_eve
from vedette.capture.files import read_files
from vedette.capture.packet import NS_PER_SECOND
from vedette.storage.training_labels import find_benign_rows
from vedette.synthetic.packets import write_pcap
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

SLOW_SCENARIOS = ("home-botnet-port-443", "mqtt-extra-messages")


def assert_valid_eve(eve, data):
    validator = jsonschema.Draft7Validator(json.loads((data / "formats" / "eve-schema.json").read_text()))
    assert [error.message for alert in read_eve(eve) for error in validator.iter_errors(alert)] == []


def test_every_attack_is_found_in_time_without_labels_and_with_few_alerts(data, tmp_path):
    scores = {
        scenario.name: score_default_detector(scenario, tmp_path / scenario.name)
        for scenario in data.glob("scenarios/*/")
    }
    assert sum(score.attack_count for score in scores.values()) == 20
    assert sum(score.found_count for score in scores.values()) == 20
    assert sum(score.false_count for score in scores.values()) <= 4
    for name, score in scores.items():
        assert max(score.delays, default=0) <= (900 if name in SLOW_SCENARIOS else 60), name
        assert score.true_alert_count <= 10 * score.attack_count, name
        assert_valid_eve(tmp_path / name / "eve.json", data)


def test_labels_for_the_first_half_of_a_capture_name_the_scans_in_the_second(data, tmp_path):
    scenario, directory, eve = data / "scenarios" / "router-scan-ssh", tmp_path / "site", tmp_path / "eve.json"
    span, *events = read_truth(scenario / "truth.csv")
    middle, labels = (span.start + span.end) / 2, scenario / "labels.csv"
    packets = [
        (time / NS_PER_SECOND, frames.data[offset : offset + size].tobytes())
        for frames in read_files([scenario / "watch.pcap.gz"])
        for time, offset, size in frames.rows[["time_ns", "offset", "captured_size"]].tolist()
    ]
    first_half = write_pcap(tmp_path / "first.pcap", [packet for packet in packets if packet[0] < middle])
    second_half = write_pcap(tmp_path / "second.pcap", [packet for packet in packets if packet[0] >= middle])
    vedette.train(first_half, directory, labels=labels)

    incidents = vedette.watch(second_half, directory, eve=eve).incidents.values()
    alerts = [(item.time, frozenset(item.devices)) for item in incidents if item.attack_name == "port scan"]
    scans = [event for event in events if event.kind == "attack" and event.start > middle]
    assert [any(scan.covers_alert(*alert) for alert in alerts) for scan in scans] == [True, True]
    assert_valid_eve(eve, data)

    table = read_table(second_half, ReadOptions(labels=labels))
    is_benign = find_benign_rows(table)
    predicted = vedette.predict(table.features, directory)["prediction"].to_numpy()
    assert is_benign.sum() > 100
    assert np.mean(predicted[is_benign] != table.benign[0]) < 0.01


def test_label_of_one_confirmed_scan_is_not_applied_to_other_attacks(data, tmp_path):
    training_capture, watch_capture = (
        data / "scenarios" / "dnp3-mitm" / f"{name}.pcap.gz" for name in ("learn", "watch")
    )
    vedette.train(training_capture, tmp_path)
    initial_kinds = [incident.headline.kind for incident in vedette.watch(watch_capture, tmp_path).incidents.values()]
    vedette.incidents.confirm(tmp_path, 1, "nmap")
    vedette.train(training_capture, tmp_path)
    retrained = vedette.watch(watch_capture, tmp_path).incidents.values()
    assert initial_kinds[0] == "sweep"
    assert [incident.headline.kind for incident in retrained] == initial_kinds
    assert [incident.attack_name for incident in retrained] == ["nmap", *[None] * (len(initial_kinds) - 1)]
