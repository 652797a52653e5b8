import time

from tests.incidents import make_incident, save_incidents, write_settings
from vedette import devices, incidents
from vedette.alerting.dispatch import Dispatcher
from vedette.storage.database import open_site_database
from vedette.storage.devices import update_inventory
from vedette.storage.expiry import DAY_S, Retention, expire_rows
from vedette.storage.labels import load_confirmed_records


def expire_after(directory, days, **retention):
    with open_site_database(directory) as db:
        while expire_rows(db, Retention(**retention), time.time() + days * DAY_S):
            pass
    return {
        incident["id"]: incidents.show(directory, incident["id"])["records"]
        for incident in incidents.list(directory, state="all")
    }


def test_incidents_with_a_verdict_or_an_active_mute_never_expire(tmp_path):
    save_incidents(tmp_path, *map(make_incident, "abcdef"))
    incidents.confirm(tmp_path, 1, "sabotage")
    incidents.learn(tmp_path, 2)
    incidents.mute(tmp_path, 3)
    incidents.mute(tmp_path, 4, length="1d")
    incidents.close(tmp_path, 5)
    assert expire_after(tmp_path, 89) == dict.fromkeys(range(1, 7), 3)
    assert expire_after(tmp_path, 31, record_days=30) == {1: 3, 2: 0, 3: 0, 4: 0, 5: 0, 6: 0}
    assert expire_after(tmp_path, 9999, incidents=1) == {1: 3, 2: 0, 3: 0}
    assert load_confirmed_records(tmp_path)[1] == ["sabotage"] * 3
    assert [mute["incident"] for mute in incidents.mutes(tmp_path)] == [3]


def test_the_oldest_incidents_expire_above_the_count_limit(tmp_path):
    save_incidents(tmp_path, *(make_incident(str(key), flows=0) for key in range(1_200)))
    assert sorted(expire_after(tmp_path, 0, incidents=3)) == [1198, 1199, 1200]


def test_the_oldest_records_expire_above_the_size_limit(tmp_path):
    save_incidents(tmp_path, *map(make_incident, "abcde"))
    incidents.confirm(tmp_path, 1, "sabotage")
    with open_site_database(tmp_path) as db:
        (size,) = db.execute("SELECT max(length(records)) FROM evidence").fetchone()
    assert expire_after(tmp_path, 0, record_megabytes=2.5 * size / 1e6) == {1: 3, 2: 0, 3: 0, 4: 3, 5: 3}


def test_only_devices_outside_the_baseline_expire(tmp_path):
    with open_site_database(tmp_path, create=True) as db:
        update_inventory(db, [{"address": "10.0.0.1"}, {"address": "10.0.0.2", "known": False}])
    expire_after(tmp_path, 91)
    assert [device["address"] for device in devices.list(tmp_path)] == ["10.0.0.1"]


def test_a_watch_expires_by_the_settings(tmp_path):
    write_settings(tmp_path, "[keep]\nmost_incidents = 1")
    save_incidents(tmp_path, make_incident("a"), make_incident("b"))
    with Dispatcher(tmp_path) as watch:
        watch.set_health({})
    assert [incident["id"] for incident in incidents.list(tmp_path)] == [2]
