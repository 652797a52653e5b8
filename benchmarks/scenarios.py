"""Attacks found and false incidents on real captures, under default settings: each detector alone, and together."""

import argparse
import json
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import vedette
from benchmarks.harness import DATA_DIRECTORY
from benchmarks.scoring import Score, read_truth, score_alerts
from vedette.alerting.eve import build_eve_alert
from vedette.cli.printing import print_table
from vedette.detect.baseline import Baseline
from vedette.detect.detectors import Detectors
from vedette.learn.model import Model, load_model
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.storage.baseline import load_baseline
from vedette.support.durations import format_duration

SCENARIOS = sorted(DATA_DIRECTORY.glob("scenarios/*/"))
ATTACKS = {
    "attacks/syn-scan.pcapng.gz": "port scan",
    "attacks/ssh-brute-force.pcap.gz": "ssh brute force",
    "attacks/dns-amplification.pcap.gz": "reflection",
    "attacks/synack-reflection.pcap.gz": "reflection",
    "mqttset/bruteforce.pcapng.gz": "mqtt brute force",
    "mqttset/malariados.pcap.gz": "mqtt flood",
    "mqttset/slowite.pcap.gz": "mqtt flood",
}
"""Captures from other networks than the scenarios'. Each is labelled as a whole, by what its publisher recorded."""
BENIGN_CAPTURES = (
    "captures/ics-benign/EthernetIP-CIP.pcap.gz",
    "captures/ics-benign/ModbusTCP.pcap.gz",
    "captures/ics-benign/cip_only.pcap.gz",
    "captures/ics-benign/mb2.pcap.gz",
    "captures/ics-benign/melsoft_variant_clean.pcap.gz",
    "captures/ics-benign/wincc_s400_production.pcap.gz",
    "captures/mqttset/benign-5mb-train.pcapng.gz",
    "captures/mqttset/benign-5mb-test.pcapng.gz",
    "captures/modbus-long.pcapng.gz",
)


@cache
def read_records(capture: Path) -> Records:
    return Records.concat(meter_captures(capture))


def read_labelled_records(capture: Path, label: str = "benign") -> pl.DataFrame:
    return read_records(capture).to_frame().with_columns(label=pl.lit(label))


def read_labelled_attacks() -> pl.DataFrame:
    return pl.concat(
        read_labelled_records(DATA_DIRECTORY / "captures" / name, label) for name, label in ATTACKS.items()
    )


def score_default_detector(scenario: Path, directory: Path) -> Score:
    """Run `train` on the scenario's benign capture and `watch` on the other, with default settings."""
    vedette.train(scenario / "learn.pcap.gz", directory)
    vedette.watch(scenario / "watch.pcap.gz", directory, eve=directory / "eve.json")
    alerts = map(json.loads, (directory / "eve.json").read_text().splitlines())
    return score_alerts(alerts, read_truth(scenario / "truth.csv"))


def collect_alerts(records: Records, baseline: Baseline | None, model: Model | None) -> list[dict[str, Any]]:
    detectors = Detectors(baseline, model)
    return [
        build_eve_alert(item.incident, 0)
        for item in [*detectors.process_batch(records), *detectors.close_incidents()]
        if item.raises_alert
    ]


def _load_detectors(directory: Path) -> tuple[Baseline, Model]:
    return Baseline.from_bytes(load_baseline(directory) or b""), load_model(directory)


def _train_detectors(records: Records, directory: Path) -> tuple[Baseline, Model]:
    vedette.train(records.to_frame(), directory)
    return _load_detectors(directory)


def _format_cell(scores: Iterable[Score]) -> str:
    found, false = np.sum([(item.found_count, item.false_count) for item in scores], axis=0)
    return f"{found} / {false}"


def print_scores(header: tuple[str, ...], scores: dict[str, list[Score]]) -> None:
    rows = [
        (name, scenario_scores[0].attack_count, *(_format_cell([item]) for item in scenario_scores))
        for name, scenario_scores in scores.items()
    ]
    total = ("All", sum(row[1] for row in rows), *map(_format_cell, zip(*scores.values(), strict=True)))
    print_table(("Found / false", "Attacks", *header), [*rows, total])


def benchmark_each_detector(work_directory: Path) -> None:
    """The scenarios have no labels, so the classifier comes from a federation with a site that has `ATTACKS`."""
    sites = {scenario.name: read_labelled_records(scenario / "learn.pcap.gz") for scenario in SCENARIOS}
    shared = vedette.train(site={**sites, "elsewhere": read_labelled_attacks()}, alone=0).model
    classifier = Model(shared.schema, shared.classifier, training=shared.training)
    scores = {}
    for scenario in SCENARIOS:
        default = score_default_detector(scenario, work_directory / scenario.name)
        baseline, novelty = _load_detectors(work_directory / scenario.name)
        records, truth = read_records(scenario / "watch.pcap.gz"), read_truth(scenario / "truth.csv")
        others = ((baseline, None), (None, novelty), (None, classifier), (baseline, shared))
        scores[scenario.name] = [default, *(score_alerts(collect_alerts(records, *parts), truth) for parts in others)]
    print_scores(("Default", "Baseline", "Novelty, no baseline", "Classifier, no baseline", "All three"), scores)
    print()
    rows = [
        (name, f"{max(scenario_scores.delays, default=0):.0f} s", scenario_scores.true_alert_count)
        for name, (scenario_scores, *_) in scores.items()
    ]
    print_table(("By default", "Slowest first alert", "Alerts, false ones aside"), rows)


def split_by_time(records: Records, fraction: float) -> tuple[Records, Records]:
    """Return the records before and after `fraction` of the capture's duration."""
    before = records["start"] < records["start"].min() + fraction * np.ptp(records["start"])
    return records.take(before), records.take(~before)


def benchmark_held_out(work_directory: Path) -> None:
    scores = {}
    for scenario in SCENARIOS:
        learn, watch = (read_records(scenario / f"{name}.pcap.gz") for name in ("learn", "watch"))
        shorter = (
            _train_detectors(split_by_time(learn, fraction)[0], work_directory / scenario.name)
            for fraction in (1 / 2, 1 / 4)
        )
        truth = read_truth(scenario / "truth.csv")
        scores[scenario.name] = [score_alerts(collect_alerts(watch, *parts), truth) for parts in shorter]
    print_scores(("Half the learning", "A quarter"), scores)
    print()
    rows = []
    for name in BENIGN_CAPTURES:
        first, second = split_by_time(read_records(DATA_DIRECTORY / name), 1 / 2)
        false = score_alerts(collect_alerts(second, *_train_detectors(first, work_directory / "quiet"))).false_count
        rows.append((Path(name).name, format_duration(np.ptp(read_records(DATA_DIRECTORY / name)["start"]) / 2), false))
    print_table(("Quiet capture, in halves", "Each half", "False incidents"), rows)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--held-out", action="store_true", help="try shorter learning and other networks instead")
    with tempfile.TemporaryDirectory() as temporary_directory:
        (benchmark_held_out if options.parse_args().held_out else benchmark_each_detector)(Path(temporary_directory))
