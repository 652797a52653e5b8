"""Write the fixture `release-0.1.0`: a hub and one of its sites, from synthetic traffic.

This script uses the API of Vedette 0.1.0. Run it from a checkout of commit 93beb05:

    PYTHONPATH=. python path/to/generate_release.py OUTPUT_DIRECTORY

It runs a hub and three sites on loopback. Private keys are removed from the output.
"""

import json
import shutil
import socket
import sqlite3
import sys
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

from vedette.detect.store.labels import confirmed_records
from vedette.fleet.store import stored_records

import vedette
from tests.fleet.fleets import Fleet
from vedette.fleet import ledger
from vedette.synthetic.packets import pcap
from vedette.synthetic.sites import traffic

START_TIME = 1_736_150_400
ATTACKS = [
    ("modbus write", "plc3", "plc1"),
    ("ssh brute force", "plc2", "server"),
    ("modbus sweep", "laptop", "plc2"),
    ("mqtt brute force", "plc4", "server"),
    ("modbus write", "visitor", "plc4"),
    ("ssh brute force", "historian", "laptop"),
    ("modbus write", "plc1", "plc3"),
]
SITES = ("north", "south", "west")
QUEUED_OPTIONS = {"method": "dnn", "hidden": (8, 4), "rounds": 3, "wait": "30s", "deadline": "2m", "most_sites": 3}


def compute_checksums(records):
    """Return the CRC-32 of each column of `records`, by its name in the output of `vedette flows`."""
    return {column.name: zlib.crc32(repr(column.to_list()).encode()) for column in records.to_frame()}


def write_capture(path, start_time, duration_s, **options):
    path.write_bytes(pcap(traffic("waterworks", start_time, duration_s, pace=0.1, **options)[0]))
    return path


def add_incidents(site_directory, capture):
    """Watch `capture` with a webhook that refuses connections, and put an incident into each state."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/"
        settings = f'sensor = "north"\n[outputs.tickets]\ntype = "webhook"\nurl = "{url}"\n'
        (site_directory / "vedette.toml").write_text(settings)
        (site_directory / "vedette.toml").chmod(0o600)
        numbers = list(vedette.watch(capture, site_directory).incidents)
    (site_directory / "vedette.toml").unlink()
    assert len(numbers) >= 7, numbers
    vedette.incidents.confirm(site_directory, numbers[0], "modbus write")
    vedette.incidents.confirm(site_directory, numbers[1], "SSH brute force")
    vedette.incidents.mute(site_directory, numbers[2], scope="device")
    vedette.incidents.mute(site_directory, numbers[3], until="2100-01-01T00:00:00+00:00")
    vedette.incidents.learn(site_directory, numbers[4])
    vedette.incidents.close(site_directory, numbers[5])
    vedette.devices.name(site_directory, "10.2.0.14", "Pump station")
    vedette.devices.name(site_directory, "10.2.0.50", "Überwachung")


def run_fleet(fleet):
    for seed, site in enumerate(SITES):
        fleet.join(site)
        capture = write_capture(fleet.home / f"{site}.pcap", START_TIME, 1200, seed=seed)
        vedette.train(capture, fleet.home / site, seed=0)
    add_incidents(
        fleet.home / "north", write_capture(fleet.home / "attacks.pcap", START_TIME + 3600, 2400, attacks=ATTACKS)
    )
    fleet.serve()
    for site in SITES:
        fleet.run(site, "--watch", f"{site}.pcap", cwd=fleet.home)  # A relative path, because site.db stores it.
    for site in SITES:
        fleet.wait_for_line(site, "The input has ended")
    fleet.wait_until(*SITES, online=True)
    vedette.hub.train(fleet.hub, trees=4, depth=5, seed=0)
    fleet.wait_until(*SITES, model=1)
    for name in (*SITES, "hub"):
        fleet.stop(name)
    vedette.hub.revoke(fleet.hub, "west")
    with ledger.opened(fleet.hub) as db:
        ledger.end_run(db, ledger.queue_run(db, {}), "cancelled")
        ledger.queue_run(db, QUEUED_OPTIONS)


def query_state(site_directory, hub_directory):
    incidents = vedette.incidents.list(site_directory, state="all")
    records, labels = confirmed_records(site_directory)
    with closing(sqlite3.connect(site_directory / "site.db")) as db:
        alerts = [json.loads(alert) for (alert,) in db.execute("SELECT alert FROM outbox ORDER BY id")]
    return {
        "incidents": [vedette.incidents.show(site_directory, incident["id"]) for incident in incidents],
        "mutes": vedette.incidents.mutes(site_directory),
        "devices": vedette.devices.list(site_directory),
        "conversations": vedette.devices.conversations(site_directory),
        "queued_alerts": alerts,
        "labels": {label: labels.count(label) for label in labels},
        "confirmed_records": compute_checksums(records),
        "stored_records": compute_checksums(stored_records(site_directory)),
        "predictions": vedette.predict(stored_records(site_directory).to_frame().head(20), site_directory).to_dict(
            as_series=False
        ),
        "hub": vedette.hub.status(hub_directory),
    }


def generate_fixture(output_directory, temporary_directory):
    with closing(Fleet(temporary_directory)) as fleet:
        run_fleet(fleet)
    expected = query_state(fleet.home / "north", fleet.hub)
    excluded = shutil.ignore_patterns(".*", "keys", "*.pem")
    shutil.copytree(fleet.hub, output_directory / "hub", ignore=excluded)
    shutil.copytree(fleet.home / "north", output_directory / "site", ignore=excluded)
    membership_path = output_directory / "site/fleet/membership.json"
    membership_path.write_text(json.dumps(json.loads(membership_path.read_text()) | {"key": ""}, indent=2) + "\n")
    (output_directory / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        generate_fixture(Path(sys.argv[1]), Path(directory))
