"""The append-only history, bulk actions, and the end of a mute, through Python, the command line and the console."""

import re
import time
from dataclasses import replace

import pytest

from tests.incidents import HMI, PLC, RTU, make_finding, make_incident, read_eve, save_incidents
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette import UserError, devices, incidents
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import Party
from vedette.storage.baseline import save_baseline
from vedette.storage.database import open_site_database
from vedette.storage.expiry import DAY_S, Retention, expire_rows
from vedette.storage.labels import load_confirmed_records
from vedette.web.app import create_app


@pytest.fixture
def site_directory(tmp_path):
    save_baseline(tmp_path, b"", [{"address": end.address, "mac": end.mac} for end in (RTU, PLC, HMI)])
    save_incidents(tmp_path, make_incident("a"), make_incident("b", kind="flood"), make_incident("c", source=HMI))
    return tmp_path


@pytest.fixture
def client(site_directory):
    return ConsoleClient(create_app(site_directory, TOKEN, METRICS_TOKEN))


def get_states(site_directory):
    return [incidents.show(site_directory, number)["state"] for number in (1, 2, 3)]


def is_muted(site_directory, **changes):
    with Dispatcher(site_directory) as dispatcher:
        return dispatcher.is_muted(make_finding(**changes))


def test_undo_appends_to_the_history(site_directory, client, cli):
    incidents.confirm(site_directory, 1, "sabotage")
    incidents.undo(site_directory, 1)
    confirmation, undo = incidents.show(site_directory, 1)["history"]
    assert (confirmation["label"], confirmation["undone"]) == ("sabotage", True)
    assert (undo["state"], undo["undoes"]) == ("undone", confirmation["id"])
    assert "Undo of \u201cConfirmed as sabotage\u201d" in client.read_text("/incidents/1")
    assert "undo of 'confirmed as sabotage'" in cli("incidents", "show", site_directory, 1).out


@pytest.mark.parametrize("action", [incidents.close, incidents.unmute, incidents.mute])
def test_undo_restores_the_mute_that_an_action_ended(site_directory, action):
    incidents.mute(site_directory, 1, scope="device", length="7d")
    expected = incidents.mutes(site_directory)
    action(site_directory, 1)
    assert not is_muted(site_directory, kind="flood")
    incidents.undo(site_directory, 1)
    assert (incidents.mutes(site_directory), get_states(site_directory)[0]) == (expected, "muted")
    assert is_muted(site_directory, kind="flood")


def test_unmute_restores_no_earlier_mute(site_directory, client):
    incidents.mute(site_directory, 1, scope="device")
    incidents.mute(site_directory, 1, length="1h")
    assert "/incidents/unmute" in client.get("/mutes")
    client.post("/incidents/unmute", incident=1)
    assert (incidents.mutes(site_directory), get_states(site_directory)[0]) == ([], "open")


def test_close_names_another_incidents_mute_instead_of_promising_alerts(site_directory, client, cli):
    assert "will alert again" in client.read_text("/incidents/2")
    incidents.mute(site_directory, 1, scope="device")
    assert "stays muted by #1" in client.read_text("/incidents/2")
    assert "will alert again" not in client.read_text("/incidents/2")
    assert "muted by incident 1" in cli("incidents", "close", site_directory, 2).out


def test_an_incident_is_open_once_its_mute_has_expired(site_directory, client, monkeypatch):
    incidents.mute(site_directory, 1, length="1h")
    assert incidents.count(site_directory)["muted"] == 1
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert get_states(site_directory) == ["open"] * 3
    assert (len(incidents.list(site_directory)), incidents.list(site_directory, state="muted")) == (3, [])
    assert incidents.count(site_directory)["open"] == 3
    assert 'vedette_open_incidents{severity="high"} 3' in client.get("/metrics")


@pytest.mark.parametrize("interface", ["python", "cli", "console"])
@pytest.mark.parametrize(("action", "new_state"), [("close", "closed"), ("learn", "learned")])
def test_a_bulk_action_skips_a_confirmed_attack_and_is_undone_exactly(
    site_directory, client, cli, interface, action, new_state
):
    incidents.close(site_directory, 1)
    incidents.confirm(site_directory, 2, "sabotage")
    if interface == "python":
        assert "it is confirmed" in getattr(incidents, action)(site_directory, [1, 2, 3])[1]["skipped"]
    elif interface == "cli":
        assert "Incident 2 is unchanged: it is confirmed" in cli("incidents", action, site_directory, 1, 2, 3).out
    else:
        page = client.post(f"/incidents/{action}", incident=[1, 2, 3])
        assert "Skipped #2: it is confirmed" in page
    assert get_states(site_directory) == [new_state, "confirmed", new_state]
    if interface == "python":
        incidents.undo(site_directory, [1, 2, 3])
    elif interface == "cli":
        cli("incidents", "undo", site_directory, 1, 2, 3)
    else:
        client.post("/undo", undo=re.findall('name="undo" value="(.*?)"', page))
    assert get_states(site_directory) == ["closed", "confirmed", "open"]


def test_a_selection_of_one_does_not_overrule_a_confirmation(site_directory, client):
    incidents.confirm(site_directory, 1, "sabotage")
    with pytest.raises(UserError, match="confirmed as sabotage"):
        incidents.learn(site_directory, [1])
    assert "is unchanged" in client.post("/incidents/learn", incident=1)
    assert 'name="override"' in client.get("/incidents/1")
    client.post("/incidents/learn", incident=1, override=1)
    assert get_states(site_directory)[0] == "learned"


def test_an_incident_without_its_records_is_confirmed_only_after_a_replay(site_directory, client):
    with open_site_database(site_directory) as db:
        expire_rows(db, Retention(record_days=1), time.time() + 2 * DAY_S)
    with pytest.raises(UserError, match="records have expired"):
        incidents.confirm(site_directory, 1, "sabotage")
    assert "Name the attack" not in client.get("/incidents/1")
    save_incidents(site_directory, make_incident("a"))
    assert [result["state"] for result in incidents.confirm(site_directory, [1, 2], "sabotage")] == [
        "confirmed",
        "open",
    ]
    assert load_confirmed_records(site_directory)[1] == ["sabotage"] * 3


def test_under_spoofing_names_and_mutes_follow_the_sender(site_directory, client, cli):
    devices.name(site_directory, HMI.address, "Laptop")
    devices.name(site_directory, RTU.address, "Master")
    spoofed = make_incident("d", source=RTU._replace(mac=HMI.mac), owner_macs=(RTU.mac, None))
    (number,) = save_incidents(site_directory, spoofed, eve=site_directory / "eve.json")
    expected = "Laptop (using the address of Master)"
    assert expected in cli("incidents", "show", site_directory, number).out
    page = client.read_text(f"/incidents/{number}")
    assert f"Source Laptop {HMI.mac}" in page
    assert f"Spoofed address Master {RTU.address}" in page
    incidents.mute(site_directory, number, scope="device")
    assert incidents.mutes(site_directory)[0]["silences"] == f"Everything from {HMI.mac} (Laptop)"
    assert [is_muted(site_directory, source=source) for source in (HMI, RTU, Party(RTU.address))] == [
        True,
        False,
        False,
    ]
    assert read_eve(site_directory / "eve.json")[0]["alert"]["metadata"]["source_name"] == [expected]


def test_a_reassigned_address_is_not_reported_as_spoofed(site_directory):
    (number,) = save_incidents(
        site_directory, make_incident("d", source=RTU._replace(mac=HMI.mac), owner_macs=(None, None))
    )
    assert incidents.show(site_directory, number)["source_owner_mac"] is None


def test_muting_a_scan_does_not_silence_every_new_device(site_directory):
    findings = [make_finding(kind="sweep"), make_finding(kind="new-device", many_sources=True, many_targets=True)]
    incidents.mute(site_directory, save_incidents(site_directory, replace(make_incident("d"), findings=findings)))
    assert [is_muted(site_directory, kind="new-device", source=source) for source in (RTU, HMI)] == [True, False]


@pytest.mark.parametrize(
    ("name", "search"), [("Ölpumpe", "öLP"), ("Straße", "STRASSE"), ("Шлюз", "шлюз"), ("É", "e\u0301")]
)
def test_search_ignores_case_in_any_script(site_directory, name, search):
    devices.name(site_directory, HMI.address, name)
    incidents.confirm(site_directory, 1, name)
    assert [device["address"] for device in devices.list(site_directory, search)] == [HMI.address]
    assert [incident["id"] for incident in incidents.list(site_directory, device=search)] == [3]
    assert [incident["id"] for incident in incidents.list(site_directory, state="all", kind=name.swapcase())] == [1]
