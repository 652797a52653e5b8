"""A classifier class with the same name as a rule is kept distinct from that rule."""

import polars as pl
import pytest

import vedette
from tests.detect import plant
from tests.incidents import make_incident, read_eve, save_incidents
from vedette import incidents
from vedette.alerting.cef import format_cef_line
from vedette.alerting.eve import build_eve_alert
from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.learn.model import load_model


@pytest.mark.parametrize("name", [*KIND_SPECS_BY_NAME, "class:flood"])
def test_class_has_its_own_signature_id_and_title(name):
    alert = build_eve_alert(make_incident(detector="classifier", kind=name), 1)
    signature_id = alert["alert"]["signature_id"]
    assert 9_100_000 <= signature_id < 10_000_000
    assert (alert["alert"]["signature"], alert["alert"]["metadata"]["kind"]) == (f"Vedette: {name}", [name])
    assert f"|{signature_id}|Vedette: {name}|" in format_cef_line(alert)


@pytest.mark.parametrize(("muted", "unmuted"), [("baseline", "classifier"), ("classifier", "baseline")])
@pytest.mark.parametrize("scope", ["kind", "incident"])
def test_mute_distinguishes_class_from_rule(tmp_path, muted, unmuted, scope):
    save_incidents(tmp_path, make_incident("a", detector=muted, kind="flood"))
    incidents.mute(tmp_path, 1, scope=scope)
    later_incidents = [make_incident(detector, detector=detector, kind="flood") for detector in (muted, unmuted)]
    save_incidents(tmp_path, *later_incidents, eve=tmp_path / "eve.json")
    assert [alert["alert"]["metadata"]["detector"] for alert in read_eve(tmp_path / "eve.json")] == [[unmuted]]


def test_incident_list_titles_class_by_its_name(tmp_path):
    save_incidents(tmp_path, make_incident("a", kind="flood"), make_incident("b", detector="classifier", kind="flood"))
    assert {row["id"]: row["title"] for row in incidents.list(tmp_path)} == {1: "Flood", 2: "flood"}


def test_incident_keeps_findings_of_class_and_rule_with_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr("vedette.learn.fit.train_prototypes", lambda run: None)  # As in a model of release 0.1.0.
    scan_packets = plant.build_port_scan(plant.EVENT_TIME, plant.CAMERA, plant.PLC)
    records_by_label = {
        "benign": plant.meter_traffic(plant.build_routine_traffic()),
        "port-scan": plant.meter_traffic(scan_packets),
    }
    table = pl.concat(part.to_frame().with_columns(label=pl.lit(label)) for label, part in records_by_label.items())
    vedette.train(table, tmp_path, label="label")
    (incident,) = plant.detect_incidents(
        scan_packets, baseline=plant.get_default_baseline(), model=load_model(tmp_path)
    )
    assert {finding.detector for finding in incident.findings if finding.kind == "port-scan"} == {
        "baseline",
        "classifier",
    }
