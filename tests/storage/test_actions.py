import time
from dataclasses import replace

import numpy as np
import pytest

from tests.incidents import (
    HMI,
    PLC,
    RTU,
    START_TIME,
    make_finding,
    make_incident,
    make_records,
    read_eve,
    save_incidents,
)
from vedette import UserError, incidents
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import AllowlistEntry, Party, Severity
from vedette.meter.addresses import parse_ip
from vedette.storage import evidence
from vedette.storage.labels import is_within_spans, load_confirmed_records, load_incident_spans

ACTIONS = {
    "confirm": lambda directory: incidents.confirm(directory, 1, "sabotage"),
    "rename": lambda directory: incidents.confirm(directory, 1, "tampering"),
    "learn": lambda directory: incidents.learn(directory, 1),
    "mute": lambda directory: incidents.mute(directory, 1),
    "close": lambda directory: incidents.close(directory, 1),
}


def get_effects(directory):
    """Return what an action can change: the state, the labels, the allowlist, and whether the finding is muted."""
    with Dispatcher(directory) as dispatcher:
        state = incidents.show(directory, 1)["state"]
        return (
            state,
            load_confirmed_records(directory)[1],
            dispatcher.load_allowlist(),
            dispatcher.is_muted(make_finding()),
        )


@pytest.fixture
def site_directory(tmp_path):
    save_incidents(tmp_path, make_incident())
    return tmp_path


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("confirm", ("confirmed", ["sabotage"] * 3, [], False)),
        ("learn", ("learned", [], [AllowlistEntry(incident_key="a")], False)),
        ("mute", ("muted", [], [], True)),
        ("close", ("closed", [], [], False)),
    ],
)
def test_each_action_is_idempotent_and_can_be_undone(site_directory, action, expected):
    ACTIONS[action](site_directory)
    ACTIONS[action](site_directory)
    assert get_effects(site_directory) == expected
    incidents.undo(site_directory, 1)
    assert get_effects(site_directory) == ("open", [], [], False)
    with pytest.raises(UserError, match="nothing to undo"):
        incidents.undo(site_directory, 1)


@pytest.mark.parametrize("names", ["close confirm rename learn mute", "mute close learn confirm", "confirm mute learn"])
def test_undo_reverts_a_series_of_actions_in_order(site_directory, names):
    before = []
    for name in names.split():
        before.append(get_effects(site_directory))
        ACTIONS[name](site_directory)
    for expected in reversed(before):
        incidents.undo(site_directory, 1)
        assert get_effects(site_directory) == expected


def test_muting_or_closing_keeps_the_label(site_directory):
    incidents.confirm(site_directory, 1, "sabotage")
    incidents.mute(site_directory, 1)
    with pytest.raises(UserError, match="is confirmed"):
        incidents.close(site_directory, 1)
    assert get_effects(site_directory) == ("confirmed", ["sabotage"] * 3, [], True)


def test_a_bulk_action_is_atomic(site_directory):
    with pytest.raises(UserError, match="no incident 7"):
        incidents.close(site_directory, [1, 7])
    assert get_effects(site_directory)[0] == "open"


@pytest.mark.parametrize("name", ["", "  ", "?", "Benign", "normal ", "0", "IGNORE", "x" * 121])
def test_names_that_training_would_misread_are_refused(site_directory, name):
    with pytest.raises(UserError):
        incidents.confirm(site_directory, 1, name)


def test_an_attack_keeps_its_first_spelling(site_directory):
    save_incidents(site_directory, make_incident("b"))
    incidents.confirm(site_directory, 1, "SSH brute force")
    assert incidents.confirm(site_directory, 2, " ssh  Brute force")[0]["label"] == "SSH brute force"


@pytest.mark.parametrize(
    ("scope", "expected_names"),
    [
        ("incident", {"same", "new lease"}),
        ("pair", {"same", "new lease", "other kind", "reversed"}),
        ("device", {"same", "new lease", "other kind", "other target"}),
        ("kind", {"same", "new lease", "other target", "other source", "reversed", "borrowed address"}),
    ],
)
def test_a_mute_matches_exactly_its_scope(site_directory, scope, expected_names):
    findings = {
        "same": make_finding(source=RTU._replace(port=1)),
        "new lease": make_finding(source=RTU._replace(address="192.168.1.200")),
        "borrowed address": make_finding(source=RTU._replace(mac=HMI.mac)),
        "other kind": make_finding(kind="flood"),
        "other target": make_finding(target=HMI),
        "other source": make_finding(source=HMI),
        "reversed": make_finding(source=PLC, target=RTU),
    }
    incidents.mute(site_directory, 1, scope=scope)
    with Dispatcher(site_directory) as dispatcher:
        assert {name for name, finding in findings.items() if dispatcher.is_muted(finding)} == expected_names


def test_a_mute_covers_every_detector_in_the_incident(tmp_path):
    findings = [
        make_finding(),
        make_finding(detector="novelty", kind="novelty"),
        make_finding(detector="classifier", kind="sabotage"),
    ]
    save_incidents(tmp_path, replace(make_incident(), findings=findings))
    incidents.mute(tmp_path, 1)
    with Dispatcher(tmp_path) as dispatcher:
        assert all(map(dispatcher.is_muted, findings))


def test_a_spoofed_flood_is_muted_by_its_target(tmp_path):
    save_incidents(tmp_path, make_incident(kind="spoofed-flood", many_sources=True))
    with pytest.raises(UserError, match="incident, kind"):
        incidents.mute(tmp_path, 1, scope="device")
    incidents.mute(tmp_path, 1)
    with Dispatcher(tmp_path) as dispatcher:
        assert dispatcher.is_muted(make_finding(kind="spoofed-flood", source=Party("10.9.9.9")))
        assert not dispatcher.is_muted(make_finding(kind="spoofed-flood", target=HMI))


def test_a_mute_reaches_a_running_watch_and_ends_on_time(site_directory, monkeypatch):
    with Dispatcher(site_directory) as dispatcher:
        before = dispatcher.refresh_revision()
        incidents.mute(site_directory, 1, length="1h")
        assert dispatcher.refresh_revision() != before
        assert dispatcher.is_muted(make_finding())
        later = time.time() + 3601
        monkeypatch.setattr(time, "time", lambda: later)
        assert not dispatcher.is_muted(make_finding())
        assert incidents.mutes(site_directory) == []


def test_an_incident_that_outlasts_its_mute_alerts_once_more(site_directory, monkeypatch):
    incidents.mute(site_directory, 1, length="1h")
    with Dispatcher(site_directory, site_directory / "eve.json") as dispatcher:
        dispatcher.save_updates([(make_incident(flows=4), None, False)])
        assert read_eve(site_directory / "eve.json") == []
        later = time.time() + 3601
        monkeypatch.setattr(time, "time", lambda: later)
        dispatcher.save_updates([(make_incident(flows=flows), None, False) for flows in (5, 6)])
    assert [alert["timestamp"][:19] for alert in read_eve(site_directory / "eve.json")] == ["2023-11-14T22:13:40"]
    assert incidents.show(site_directory, 1)["state"] == "open"


@pytest.mark.parametrize(
    "end", [{"length": "5"}, {"until": "2001-01-01"}, {"until": "soon"}, {"length": "1h", "until": "2999-01-01"}]
)
def test_a_mute_needs_one_valid_end_time_in_the_future(site_directory, end):
    with pytest.raises(UserError):
        incidents.mute(site_directory, 1, **end)


def test_a_replay_adds_nothing_and_keeps_the_verdict(site_directory):
    incidents.confirm(site_directory, 1, "sabotage")
    assert save_incidents(site_directory, make_incident()) == [1]
    assert get_effects(site_directory)[:2] == ("confirmed", ["sabotage"] * 3)


def test_a_learned_incident_gains_no_allowlist_entries(site_directory):
    incidents.learn(site_directory, 1)
    grown = replace(make_incident(kind="flood"), allowlist_entries=[AllowlistEntry(incident_key="a flood")])
    with Dispatcher(site_directory) as dispatcher:
        assert dispatcher.save_updates([(grown, None, False), (grown, None, True)]) == [1, 2]
        assert dispatcher.load_allowlist() == [AllowlistEntry(incident_key="a")]
    assert [incident["kind"] for incident in incidents.list(site_directory)] == ["flood"]


def test_a_closed_incident_reopens_only_for_a_new_alert(site_directory):
    incidents.close(site_directory, 1)
    save_incidents(site_directory, make_incident(flows=9))
    assert get_effects(site_directory)[0] == "closed"
    save_incidents(site_directory, make_incident(kind="sabotage", severity=Severity.HIGH))
    assert get_effects(site_directory)[0] == "open"


def test_evidence_is_stored_exactly_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_RECORDS_PER_INCIDENT", 5)
    with Dispatcher(tmp_path) as dispatcher:
        for batch in range(3):
            dispatcher.save_updates(
                [(make_incident(flows=3 * batch + 3), make_records(3, START_TIME + 3 * batch), batch == 0)]
            )
    incidents.confirm(tmp_path, 1, "sabotage")
    loaded = load_confirmed_records(tmp_path)[0]
    assert np.array_equal(loaded.features, make_records(5).features)
    assert np.array_equal(loaded.identity, make_records(5).identity)


def test_records_of_another_feature_version_are_skipped_with_a_warning(site_directory, monkeypatch, caplog):
    incidents.confirm(site_directory, 1, "sabotage")
    monkeypatch.setattr(evidence, "FEATURE_VERSION", 999)
    assert load_confirmed_records(site_directory)[1] == []
    assert "another feature version" in caplog.text


def test_only_learned_incidents_count_as_benign_traffic(site_directory):
    traffic = make_records(3)
    traffic.identity["start"] = traffic.identity["end"] = [START_TIME + 5, START_TIME + 5, START_TIME + 500]
    traffic.identity["src_lo"] = [parse_ip(end.address)[1] for end in (RTU, HMI, RTU)]

    def get_excluded_mask():
        return is_within_spans(load_incident_spans(site_directory), traffic).tolist()

    assert get_excluded_mask() == [True, False, False]
    incidents.learn(site_directory, 1)
    assert get_excluded_mask() == [False, False, False]
    incidents.confirm(site_directory, 1, "sabotage")
    incidents.mute(site_directory, 1)
    assert get_excluded_mask() == [True, False, True]
