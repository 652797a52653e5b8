import csv

import pytest

from tests.incidents import HMI, PLC, RTU, SPECIAL_CHARACTERS, START_TIME, make_incident, save_incidents, write_settings
from vedette.detect.incident import Severity
from vedette.storage.baseline import save_baseline


@pytest.fixture
def site(tmp_path):
    devices = [{"address": party.address, "mac": party.mac, "packets": 5} for party in (RTU, PLC, HMI)]
    conversation = {"client": HMI.address, "server": PLC.address, "service": "modbus", "operations": ["read_coils"]}
    save_baseline(tmp_path, b"", devices, [conversation])
    save_incidents(
        tmp_path,
        make_incident("old"),
        make_incident("low", severity=Severity.LOW, time=START_TIME + 90, source=HMI, kind="novelty"),
        make_incident("new", time=START_TIME + 50),
    )
    return tmp_path


def list_incident_numbers(cli, site, *options):
    return [incident["id"] for incident in cli("incidents", "list", site, "--json", *options).json["incidents"]]


def test_the_list_is_ordered_and_filtered(cli, site):
    cli("devices", "name", site, HMI.address, "Control room")
    cli("incidents", "confirm", site, 1, "--as", "Sabotage")
    assert list_incident_numbers(cli, site) == [3, 2]
    assert list_incident_numbers(cli, site, "--state", "all") == [3, 1, 2]
    assert list_incident_numbers(cli, site, "--order", "newest", "--limit", 1) == [2]
    assert list_incident_numbers(cli, site, "--kind", "novelty") == [2]
    assert list_incident_numbers(cli, site, "--kind", "sabotage", "--state", "all") == [1]
    for device in (HMI.address, HMI.mac.upper().replace(":", "-"), "control"):
        assert list_incident_numbers(cli, site, "--device", device) == [2]
    assert list_incident_numbers(cli, site, "--device", "192.168.1.10") == []
    assert "give --state all" in cli("incidents", "list", site, "--state", "muted").out


def test_a_name_that_many_devices_share_finds_the_same_incidents(cli, site, monkeypatch):
    monkeypatch.setattr("vedette.storage.incidents._MAX_INDEXED_ADDRESSES", 0)
    cli("devices", "name", site, RTU.address, "Pump 1")
    assert list_incident_numbers(cli, site, "--device", "pump") == [3, 1]


def test_each_action_prints_its_outcome(cli, site):
    assert (
        "confirmed as Sabotage. The next training takes its 3"
        in cli("incidents", "confirm", site, 1, "--as", "Sabotage").out
    )
    assert cli("incidents", "learn", site, 2).out == "Incident 2 is learned.\n"
    assert cli("incidents", "mute", site, 3, "--until", "2999-01-01T00:00Z").out == "Incident 3 is muted.\n"
    assert (
        "2999-01-01T00:00:00Z  New operation from 02:00:00:00:01:01 (seen as 192.168.1.101) to"
        in cli("incidents", "mutes", site).out
    )
    assert cli("incidents", "undo", site, 2, 3).out == "Incident 2 is open.\nIncident 3 is open.\n"
    assert cli("incidents", "close", site, 3, "--json").json["incidents"][0]["state"] == "closed"
    output = cli("incidents", "show", site, 1).out
    for part in ("rate: 400 packets (usual: 10 packets)", "ip.addr == 192.168.1.101", "confirmed as Sabotage at"):
        assert part in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("incidents show . 9", "no incident 9"),
        ("incidents learn . 99999999999999999999999", "no incident"),
        ("incidents list . --state new", "'new' is not a state"),
        ("incidents list nowhere", "nowhere has no site.db"),
        ("incidents mute . 1 --for 3", "'3' is not a length of time"),
        ("incidents mute . 1 --scope all", "Give one of: incident, pair, device, kind"),
        ("incidents export . --out site.db", "does not end in .csv"),
        ("devices name . pump Pump", "'pump' is not an IP or MAC address"),
        ("outputs test .", "no output to test"),
        ("console nowhere", "is not a detector, site or hub directory"),
    ],
)
def test_an_invalid_argument_gives_one_message(cli, site, monkeypatch, command, message):
    monkeypatch.chdir(site)
    assert message in cli(*command.split(), code=2).err


def test_a_name_follows_its_device_to_a_new_address(cli, site):
    cli("devices", "name", site, RTU.address, "Pump 1")
    save_baseline(site, b"", [{"address": "192.168.1.200", "mac": RTU.mac}])
    assert cli("devices", "list", site, "--search", "pump", "--json").json["devices"][0]["address"] == "192.168.1.200"
    assert list_incident_numbers(cli, site, "--device", "192.168.1.200") == [3, 1]
    assert cli("devices", "name", site, RTU.mac, "").out == "192.168.1.200 has no name.\n"


def test_the_inventory_is_sorted_by_address(cli, site):
    assert [line.split()[0] for line in cli("devices", "list", site).out.splitlines()[1:]] == [HMI[0], RTU[0], PLC[0]]
    assert "read_coils" in cli("devices", "conversations", site, "--device", PLC.mac).out
    assert "None found" in cli("devices", "conversations", site, "--device", RTU.address).out


def test_special_characters_are_escaped_in_exports_and_terminals(cli, site):
    save_incidents(
        site,
        make_incident("odd", kind=SPECIAL_CHARACTERS, sentence=SPECIAL_CHARACTERS + "\x1b[2J", time=START_TIME + 99),
    )
    cli("devices", "name", site, RTU.address, SPECIAL_CHARACTERS)
    cli("incidents", "confirm", site, 4, "--as", SPECIAL_CHARACTERS)
    for command_group, count, columns in (
        ("incidents", 4, ("kind", "label", "sentence", "source_name")),
        ("devices", 3, ("name",)),
    ):
        assert cli(command_group, "export", site, "--out", site / "out.csv", "--json").json == {"rows": count}
        lines = (site / "out.csv").read_text(encoding="utf-8-sig").splitlines()
        row = next(row for row in csv.DictReader(lines) if row[columns[0]])
        assert len(lines) == count + 1
        assert all(row[column].startswith('\'=1+2 <b id="x">') for column in columns)
    output = cli("incidents", "show", site, 4).out + cli("incidents", "list", site, "--state", "all").out
    assert "\\x1b[2J" in output
    assert not {"\x1b", "\r"} & set(output)


def test_outputs_are_checked_and_tested(cli, site):
    write_settings(site, '[outputs.log]\ntype = "eve"\npath = "eve.json"')
    assert "Sent a test alert to log" in cli("outputs", "test", site, "log").out
    assert "test alert" in (site / "eve.json").read_text()
    assert "Give one of: log" in cli("outputs", "test", site, "lug", code=2).err
    assert cli("outputs", "status", site, "--json").json["outputs"][0]["waiting"] == 0


def test_a_mute_without_an_expiry_is_listed_with_no_end(cli, site):
    cli("incidents", "mute", site, 1)
    assert cli("incidents", "mutes", site).out.splitlines()[1].split()[:3] == ["1", "no", "end"]
