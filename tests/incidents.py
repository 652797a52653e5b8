"""Synthetic findings, incidents and records, for tests of storage, outputs and the console."""

import json
import time

from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import (
    AllowlistEntry,
    Evidence,
    Finding,
    Incident,
    PacketSeries,
    Party,
    Severity,
    Technique,
)
from vedette.meter.records import Records

START_TIME = 1_700_000_000.0
RTU = Party("192.168.1.101", "02:00:00:00:01:01", 49152)
PLC = Party("192.168.1.102", "02:00:00:00:01:02", 502)
HMI = Party("192.168.1.9", "02:00:00:00:01:09", 50000)

# Markup, quotes, a line break, a formula, and what CEF and SQL treat as special.
SPECIAL_CHARACTERS = "=1+2 <b id=\"x\">'bold'</b>\r\nCEF:0|a\\|b src=9.9.9.9; --"


def make_finding(**changes):
    defaults = {
        "time": START_TIME + 10,
        "start": START_TIME,
        "detector": "baseline",
        "kind": "new-operation",
        "severity": Severity.HIGH,
        "sentence": "192.168.1.101 sent a Modbus write to 192.168.1.102; it had never written to any device",
        "source": RTU,
        "target": PLC,
        "protocol": 6,
        "application": "modbus",
        "evidence": (
            Evidence("operation", "write_single_coil", "reads only"),
            Evidence("rate", 400.0, 10.0, "packets"),
        ),
        "technique": Technique("T0855", "Unauthorized Command Message"),
    }
    return Finding(**defaults | changes)


def make_incident(key="a", flows=3, **changes):
    headline = make_finding(**changes)
    devices = [party.name for party in (headline.source, headline.target)]
    series = PacketSeries(headline.start - 60, 10.0, [8, 9, 8, 10, 9, 8, 400, 380], 10.0)
    return Incident(
        key,
        headline.time,
        headline.start,
        headline.start + 20,
        [headline],
        flows,
        devices,
        series,
        [AllowlistEntry(incident_key=key)],
    )


def make_records(count, start=START_TIME):
    """Return `count` records, one per second from `start`, whose features are their seconds since `START_TIME`."""
    batch = Records.create_blank(count)
    batch.identity["start"] = [start + second for second in range(count)]
    batch.features[:] = batch["start"][:, None] - START_TIME
    return batch


def save_incidents(directory, *incidents, eve=None):
    """Store and alert on `incidents` as one watch would, and return their numbers."""
    with Dispatcher(directory, eve) as dispatcher:
        return dispatcher.save_updates([(incident, make_records(incident.flows), True) for incident in incidents])


def write_settings(directory, text):
    directory.mkdir(exist_ok=True)
    (directory / "vedette.toml").write_text(text)
    (directory / "vedette.toml").chmod(0o600)


def read_eve(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s} s"
        time.sleep(0.02)
    return result
