"""A `site.db` that Vedette 0.1.0 wrote from the synthetic plant's traffic, after these commands:

learn 1 2 (an outside service, a new device); mute 3 until 2030; mute 4; close 4; confirm 5 (a spoofed write); mute 5
by device; name 10.0.0.10 "HMI".
"""

import shutil
import time
from pathlib import Path

import pytest

from tests.detect import plant
from tests.detect.plant import EVENT_TIME, HMI, LAPTOP, PLC, build_routed_host, build_tcp_exchange
from vedette import devices, incidents
from vedette.alerting.dispatch import Dispatcher
from vedette.storage.database import open_site_database
from vedette.storage.devices import update_inventory

MUTE_END = 1_893_456_000


@pytest.fixture
def site_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: MUTE_END - 1)
    shutil.copy(Path(__file__).with_name("format-1") / "site.db", tmp_path)
    return tmp_path


def get_states(site_directory):
    return [incidents.show(site_directory, number)["state"] for number in range(1, 6)]


def test_states_and_mutes_are_preserved_and_can_be_undone(site_directory):
    assert get_states(site_directory) == ["learned", "learned", "muted", "closed", "confirmed"]
    assert [mute["incident"] for mute in incidents.mutes(site_directory)] == [5, 4, 3]
    incidents.undo(site_directory, [1, 2, 3, 4, 5])
    assert get_states(site_directory) == ["open", "open", "open", "muted", "confirmed"]
    assert [action["state"] for action in incidents.show(site_directory, 4)["history"]] == ["muted", "closed", "undone"]


def test_a_stored_mute_expires(site_directory, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: MUTE_END)
    assert incidents.show(site_directory, 3)["state"] == "open"


def test_a_stored_spoofed_finding_and_its_mute_name_the_sender(site_directory):
    assert incidents.show(site_directory, 5)["source_name"] == f"{LAPTOP.mac} (using the address of HMI)"
    assert incidents.mutes(site_directory)[0]["silences"].startswith(f"Everything from {LAPTOP.mac} (seen as {HMI.ip})")


def test_a_stored_allowlist_entry_covers_only_its_external_host(site_directory):
    with Dispatcher(site_directory) as dispatcher:
        entries = dispatcher.load_allowlist()
    for address, expected in (("203.0.113.5", []), ("203.0.113.6", ["new-outside-service"])):
        packets = build_tcp_exchange(EVENT_TIME, PLC, build_routed_host(address), 8443)
        assert plant.list_headline_kinds(plant.detect_incidents(packets, allowlist=entries)) == expected


def test_a_learned_device_is_known_and_its_count_continues(site_directory):
    with open_site_database(site_directory) as db:
        row = {"address": "10.0.0.77", "known": False, "packets": 5, "first_seen": 1.8e9, "last_seen": 1.8e9 + 9}
        update_inventory(db, [row])
    (device,) = devices.list(site_directory, "10.0.0.77")
    assert (device["known"], device["packets"]) == (True, 8 + 5)
