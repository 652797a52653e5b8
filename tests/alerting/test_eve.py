"""The EVE record, the Community ID and the EVE file."""

import json

import jsonschema
import pytest

from tests.incidents import HMI, PLC, RTU, SPECIAL_CHARACTERS, make_incident, read_eve, save_incidents, write_settings
from vedette import UserError, devices, incidents
from vedette.alerting.community_id import compute_community_id
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import Evidence, Party, Severity

INCIDENT_VARIANTS = [
    {},
    {"source": Party("2001:db8::1", None, 5353), "target": Party("ff02::fb", None, 5353), "protocol": 17},
    {"source": RTU._replace(port=8), "target": PLC._replace(port=0), "protocol": 1, "application": None},
    {"source": Party(mac=RTU.mac), "target": Party(PLC.address), "protocol": None, "application": "arp"},
    {"source": Party(), "target": Party(), "protocol": None, "application": None, "evidence": (), "technique": None},
    {
        "kind": SPECIAL_CHARACTERS,
        "sentence": SPECIAL_CHARACTERS,
        "detector": "classifier",
        "evidence": (Evidence("x", float("nan")),),
    },
    {"protocol": 89, "many_sources": True, "time": 1e18, "start": -5.0},
]


def test_every_alert_variant_matches_the_suricata_schema(tmp_path, data):
    save_incidents(
        tmp_path,
        *(make_incident(str(key), **changes) for key, changes in enumerate(INCIDENT_VARIANTS)),
        eve=tmp_path / "eve.json",
    )
    validator = jsonschema.Draft7Validator(json.loads((data / "formats" / "eve-schema.json").read_text()))
    alerts = read_eve(tmp_path / "eve.json")
    assert len(alerts) == len(INCIDENT_VARIANTS)
    assert [error.message for alert in alerts for error in validator.iter_errors(alert)] == []


def test_alert_has_time_endpoints_signature_and_evidence(tmp_path):
    write_settings(tmp_path, 'sensor = "plant-1"')
    save_incidents(tmp_path)
    devices.name(tmp_path, PLC.mac, "Boiler PLC")
    save_incidents(tmp_path, make_incident(), eve=tmp_path / "eve.json")
    (alert,) = read_eve(tmp_path / "eve.json")
    assert (alert["timestamp"], alert["host"]) == ("2023-11-14T22:13:30.000000+0000", "plant-1")
    assert (alert["src_ip"], alert["dest_port"], alert["proto"]) == (RTU.address, 502, "TCP")
    assert alert["ether"] == {"src_mac": RTU.mac, "dest_mac": PLC.mac}
    assert alert["community_id"] == compute_community_id(PLC, RTU, 6)
    assert (alert["alert"]["signature"], alert["alert"]["severity"]) == ("Vedette: New operation", 1)
    assert alert["alert"]["metadata"]["evidence"][1] == "rate: 400 packets (usual: 10 packets)"
    assert alert["alert"]["metadata"]["target_name"] == ["Boiler PLC"]


@pytest.mark.parametrize(
    ("source", "target", "protocol", "expected"),
    [
        # As TShark 4.0 computes them.
        (("10.0.0.9", 40000), ("10.0.0.2", 502), 6, "1:isikoXf7ErKFm9r5wXVM880a53A="),
        (("10.0.0.2", 502), ("10.0.0.9", 40000), 6, "1:isikoXf7ErKFm9r5wXVM880a53A="),
        (("2001:db8::9", 5000), ("2001:db8::2", 5001), 17, "1:rcom2LZhboXaE5pLiVqeMoJ1x9g="),
        (("10.0.0.9", 8), ("10.0.0.2", 0), 1, "1:CY033dP3DADgM4FbS9Sk489wd8Y="),
        (("10.0.0.2", 0), ("10.0.0.9", 0), 1, "1:CY033dP3DADgM4FbS9Sk489wd8Y="),
        (("10.0.0.9", 3), ("10.0.0.2", 1), 1, "1:faUfuSN4GO2O3g5aLrre+YxnqiI="),
        (("2001:db8::9", 128), ("2001:db8::2", 0), 58, "1:e9hXp21cNAB4lrRtT9KS1keOau8="),
        (("10.0.0.9", None), ("10.0.0.2", None), 89, "1:lwMW3zXC8jKo1RQqeKbSMpRH4Jo="),
    ],
)
def test_community_id(source, target, protocol, expected):
    assert (
        compute_community_id(Party(source[0], port=source[1]), Party(target[0], port=target[1]), protocol) == expected
    )


def test_routed_host_has_the_mac_address_of_the_frame(tmp_path):
    routed_incident = make_incident(target=Party("203.0.113.5", port=443), frame_macs=(RTU.mac, HMI.mac))
    save_incidents(tmp_path, routed_incident, eve=tmp_path / "eve.json")
    assert read_eve(tmp_path / "eve.json")[0]["ether"] == {"src_mac": RTU.mac, "dest_mac": HMI.mac}


def test_file_is_created_before_the_first_alert(tmp_path):
    save_incidents(tmp_path, eve=tmp_path / "logs" / "eve.json")
    assert (tmp_path / "logs" / "eve.json").read_text() == ""


@pytest.mark.parametrize(
    "rotate",
    [lambda path: path.rename(path.with_suffix(".1")), lambda path: path.write_text(""), lambda path: path.unlink()],
)
def test_rotation_needs_no_signal(tmp_path, rotate):
    path = tmp_path / "eve.json"
    with Dispatcher(tmp_path, path) as dispatcher:
        dispatcher.save_updates([(make_incident("a"), None, True)])
        rotate(path)
        dispatcher.save_updates([(make_incident("b"), None, True)])
        assert [alert["alert"]["metadata"]["incident"] for alert in read_eve(path)] == [["2"]]


def test_alert_after_a_truncated_line_starts_a_new_line(tmp_path):
    (tmp_path / "eve.json").write_text('{"timestamp":"20')
    save_incidents(tmp_path, make_incident(), eve=tmp_path / "eve.json")
    assert json.loads((tmp_path / "eve.json").read_text().splitlines()[1])["event_type"] == "alert"


def test_file_of_another_format_is_refused_and_unchanged(tmp_path):
    (tmp_path / "quiet.pcap").write_bytes(b"\xd4\xc3\xb2\xa1")
    with pytest.raises(UserError, match="not an EVE log"):
        save_incidents(tmp_path, make_incident(), eve=tmp_path / "quiet.pcap")
    assert (tmp_path / "quiet.pcap").read_bytes() == b"\xd4\xc3\xb2\xa1"


def test_alerts_stay_queued_while_the_file_cannot_be_written(tmp_path):
    path = tmp_path / "eve.json"
    dispatcher = Dispatcher(tmp_path, path)
    path.unlink()
    path.mkdir()
    dispatcher.save_updates([(make_incident(), None, True)])
    with pytest.raises(UserError, match="Cannot write"):
        dispatcher.close()
    path.rmdir()
    save_incidents(tmp_path, eve=path)
    assert len(read_eve(path)) == 1


def test_the_severity_filter_and_mutes_apply(tmp_path):
    write_settings(tmp_path, '[outputs.urgent]\ntype = "eve"\npath = "urgent.json"\nseverity = "medium"')
    save_incidents(
        tmp_path, *(make_incident(severity.name, severity=severity) for severity in Severity), eve=tmp_path / "all.json"
    )
    incidents.mute(tmp_path, 1)
    save_incidents(tmp_path, make_incident("muted"), make_incident("other", source=HMI), eve=tmp_path / "all.json")
    assert [alert["alert"]["severity"] for alert in read_eve(tmp_path / "urgent.json")] == [1, 2, 1]
    assert len(read_eve(tmp_path / "all.json")) == 4
