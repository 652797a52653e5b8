"""`vedette.demo`: three synthetic sites train a federated detector, and one is tested on attacks new to it."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from vedette.api.train import train
from vedette.api.watch import watch
from vedette.detect.incident import Finding, Incident
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError
from vedette.support.files import lock_directory, open_atomic, write_atomically
from vedette.support.messages import format_list, log
from vedette.synthetic.packets import encode_pcap
from vedette.synthetic.sites import SITES, AttackLabel, generate_traffic
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

WATCHED_SITE = "waterworks"
START_TIME, HOUR_S = 1_736_150_400, 3_600  # 2025-01-06 08:00 UTC.

TRAINING_ATTACKS = {
    "greenhouse": [("mqtt brute force", source, "server") for source in ("laptop", "sensor3", "sensor6")]
    + [("syn flood", source, "server") for source in ("sensor1", "laptop", "sensor4")],
    "waterworks": [("port scan", "laptop", target) for target in ("plc1", "server", "plc3")]
    + [("modbus sweep", "laptop", target) for target in ("plc2", "plc4", "plc1")],
    "warehouse": [("slow ssh brute force", "visitor", target) for target in ("server", "server", "camera1") * 2]
    + [("ssh brute force", source, "server") for source in ("camera2", "laptop")],
}
"""The labelled attacks in each site's training capture, as (kind, source, target)."""
TEST_ATTACKS = [("ssh brute force", "laptop", "server"), ("modbus write", "plc3", "plc1")]

DETECTOR_DIRECTORIES = {"label-free": "label-free", "alone": "alone", "federated": f"federated/sites/{WATCHED_SITE}"}
"""The detector directory of each training mode, relative to the output directory."""
_MARKER_FILE = "ABOUT-THIS-DEMO.txt"
_FILE_DESCRIPTIONS = {
    **{f"{name}.pcap": f"an hour at the {name}, with attacks" for name in SITES},
    "labels.csv": "when those attacks ran, and from where",
    "quiet.pcap": f"an hour at the {WATCHED_SITE} without any",
    "today.pcap": f"a later half hour at the {WATCHED_SITE}, with two attacks",
    "today-labels.csv": "when those ran",
    "flows.csv": "the three sites' flow records, with the columns label and site",
    "today.csv": "today's flow records, in the same form",
    "label-free": "a detector trained on quiet.pcap",
    "alone": f"a detector trained on {WATCHED_SITE}.pcap and its labels",
    "federated": "a detector trained by all three sites; sites/ holds each site's own directory",
    "eve.json": "the alerts that the federated detector raised on today.pcap",
}


@dataclass(frozen=True)
class DetectorOutcome:
    """One detector's results on today.pcap."""

    findings: dict[str, Finding | None]
    """By attack label: the finding of that kind, else the first finding on the attack, or None if it was missed."""
    false_incidents: int
    """The number of incidents that match no attack in address and time."""
    attack_names: dict[str, str | None]
    """By attack label: the name that its incident was given, or None."""


@dataclass(frozen=True)
class DemoResult:
    """The result of `vedette.demo`."""

    out: Path
    """The output directory."""
    seen: dict[str, list[str]]
    """By site name: the attack labels in its training capture."""
    outcomes: dict[str, DetectorOutcome]
    """By training mode: "label-free", "alone" and "federated"."""
    console: Path
    """The detector directory that holds the federated detector's incidents."""


@contextmanager
def _suppress_info_logs() -> Iterator[None]:
    """Drop INFO records, which would obscure the demo's output. Warnings and compilation notices pass."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or record.module == "jit"

    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)


def _check_output_directory(output_directory: Path) -> None:
    """Raise UserError if the demo would overwrite a file that no earlier demo wrote."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. Give the demo a directory with --out.")
    existing = [name for name in _FILE_DESCRIPTIONS if (output_directory / name).exists()]
    if existing and not (output_directory / _MARKER_FILE).is_file():
        raise UserError(
            f"{output_directory} already holds {format_list(existing)}, which the demo would replace. "
            "Give another directory with --out."
        )


def _reset_output_directory(output_directory: Path) -> None:
    """Write the marker file, and delete the incidents and alerts of an earlier run."""
    lines = ["`vedette demo` wrote these, and replaces them each time it runs. All of the traffic is synthetic.", ""]
    lines += [f"{name:<18}{description}" for name, description in _FILE_DESCRIPTIONS.items()]
    write_atomically(output_directory / _MARKER_FILE, "\n".join([*lines, ""]).encode(), private=False)
    for directory in (*DETECTOR_DIRECTORIES.values(), "federated", *(f"federated/sites/{name}" for name in SITES)):
        for path in (output_directory / directory).glob("site.db*"):
            path.unlink()
    (output_directory / "eve.json").unlink(missing_ok=True)


def _write_labels(path: Path, attacks: Iterable[AttackLabel]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([AttackLabel._fields, *attacks])
    write_atomically(path, text.getvalue().encode(), private=False)


def _write_flows(path: Path, captures: Mapping[str, Path], labels: Path) -> None:
    tables = {site: read_table(capture, ReadOptions(labels=labels)) for site, capture in captures.items()}
    frames = (table.metadata.hstack(table.features).with_columns(site=pl.lit(site)) for site, table in tables.items())
    with open_atomic(path, private=False) as temporary_path:
        pl.concat(frames).select(pl.exclude("site", "label"), "site", "label").write_csv(temporary_path)


def _write_traffic(output_directory: Path, seed: int) -> list[AttackLabel]:
    """Write the captures and their label files. Return the attacks in today.pcap."""

    def write_capture(
        name: str, site: str, hour: int, duration_s: int, attacks: list[tuple[str, str, str]]
    ) -> list[AttackLabel]:
        packets, labels = generate_traffic(site, START_TIME + hour * HOUR_S, duration_s, attacks=attacks, seed=seed)
        write_atomically(output_directory / f"{name}.pcap", encode_pcap(packets), private=False)
        return labels

    write_capture("quiet", WATCHED_SITE, 0, HOUR_S, [])
    _write_labels(
        output_directory / "labels.csv",
        [attack for site in SITES for attack in write_capture(site, site, 1, HOUR_S, TRAINING_ATTACKS[site])],
    )
    today = write_capture("today", WATCHED_SITE, 2, HOUR_S // 2, TEST_ATTACKS)
    _write_labels(output_directory / "today-labels.csv", today)
    return today


def _summarise_incidents(incidents: Iterable[Incident], attacks: list[AttackLabel]) -> DetectorOutcome:
    findings_by_attack: dict[str, list[Finding]] = {attack.label: [] for attack in attacks}
    attack_names: dict[str, str | None] = dict.fromkeys(findings_by_attack)
    false_count = 0
    for incident in incidents:
        matching_attacks = [
            attack
            for attack in attacks
            if attack.address in incident.devices and attack.start <= incident.end and incident.start <= attack.end
        ]
        false_count += not matching_attacks
        for attack in matching_attacks:
            findings_by_attack[attack.label] += incident.findings
            attack_names[attack.label] = attack_names[attack.label] or incident.attack_name
    best_findings = {
        name: min(findings, key=lambda finding: finding.kind != name, default=None)
        for name, findings in findings_by_attack.items()
    }
    return DetectorOutcome(best_findings, false_count, attack_names)


@validate_arguments()
def demo(out: str | Path = "demo", seed: int = 0) -> DemoResult:
    """Write synthetic captures to the directory `out`, train three detectors, and run each on a test capture.

    The detectors are trained without labels, on one site's labels, and as a federation of three sites. `seed`
    determines the traffic and the training. Raises UserError if `out` holds files that the demo would overwrite and did
    not write.
    """
    out = Path(out)
    captures, labels = {name: out / f"{name}.pcap" for name in SITES}, out / "labels.csv"
    _check_output_directory(out)
    with lock_directory(out, "demo"):
        _reset_output_directory(out)
        log.info("Writing synthetic captures for %s sites to %s.", len(SITES), out)
        attacks = _write_traffic(out, seed)
        log.info("Training without labels, alone, and as a federation.")
        with _suppress_info_logs():
            _write_flows(out / "flows.csv", captures, labels)
            _write_flows(out / "today.csv", {WATCHED_SITE: out / "today.pcap"}, out / "today-labels.csv")
            train(out / "quiet.pcap", out / "label-free", seed=seed)
            train(captures[WATCHED_SITE], out / "alone", labels=labels, seed=seed)
            train(site=captures, out=out / "federated", labels=labels, seed=seed, alone=0)
        log.info("Watching a fresh capture with each.")
        outcomes = {}
        for name, directory in DETECTOR_DIRECTORIES.items():
            watched = watch(out / "today.pcap", out / directory, eve=out / "eve.json" if name == "federated" else None)
            outcomes[name] = _summarise_incidents(watched.incidents.values(), attacks)
    labels_by_site = {
        site: list(dict.fromkeys(kind.removeprefix("slow ") for kind, _, _ in site_attacks))
        for site, site_attacks in TRAINING_ATTACKS.items()
    }
    return DemoResult(out, labels_by_site, outcomes, out / DETECTOR_DIRECTORIES["federated"])
