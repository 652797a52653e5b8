import shutil
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import vedette
from tests.incidents import make_incident, save_incidents
from vedette import UserError
from vedette.storage import database, state
from vedette.storage.baseline import load_baseline, save_baseline
from vedette.storage.database import DatabaseFormat, open_site_database, open_transaction, query_scalar
from vedette.storage.devices import update_inventory
from vedette.storage.expiry import DAY_S, Retention, expire_rows
from vedette.storage.labels import load_confirmed_records
from vedette.storage.site_schema import APPLICATION_ID, MIGRATIONS


def test_only_the_owner_can_read_it_or_its_side_files(tmp_path):
    with open_site_database(tmp_path, create=True) as db:
        state.set_value(db, "a", 1)
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == {"site.db": 0o600, "site.db-wal": 0o600, "site.db-shm": 0o600}


def test_a_missing_file_is_not_created_by_reading(tmp_path):
    with pytest.raises(UserError, match=r"has no site\.db"):
        vedette.incidents.list(tmp_path)
    assert load_baseline(tmp_path) is None
    assert not list(tmp_path.iterdir())


def test_a_later_format_is_refused_and_unchanged(tmp_path):
    with open_site_database(tmp_path, create=True) as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "site.db").read_bytes()
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        save_incidents(tmp_path, make_incident())
    assert (tmp_path / "site.db").read_bytes() == before


def test_a_migration_is_atomic(tmp_path, monkeypatch):
    save_incidents(tmp_path, make_incident())
    step = "ALTER TABLE incidents ADD COLUMN note TEXT;\n"
    monkeypatch.setattr(
        database, "SITE_FORMAT", DatabaseFormat((*MIGRATIONS, step + "CREATE TABLE state (taken);\n"), APPLICATION_ID)
    )
    with pytest.raises(sqlite3.OperationalError):
        database.connect_site_database(tmp_path)
    monkeypatch.setattr(database, "SITE_FORMAT", DatabaseFormat((*MIGRATIONS, step), APPLICATION_ID))
    with open_site_database(tmp_path) as db:
        assert query_scalar(db, "PRAGMA user_version") == len(MIGRATIONS) + 1
        assert [tuple(row) for row in db.execute("SELECT id, note FROM incidents")] == [(1, None)]


def test_other_files_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "site.db")) as other:
        other.execute("CREATE TABLE recipes (name)")
    with pytest.raises(UserError, match="another program's"):
        save_incidents(tmp_path)
    (tmp_path / "site.db").write_text("some notes\n" * 100)
    with pytest.raises(UserError, match="not a database"):
        save_incidents(tmp_path)


def test_concurrent_commands_create_one_file(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        numbers = pool.map(lambda key: save_incidents(tmp_path, make_incident(key))[0], "abcdef")
    assert sorted(numbers) == [1, 2, 3, 4, 5, 6]


def test_a_writer_blocks_no_reader_and_a_second_writer_times_out(tmp_path, monkeypatch):
    save_incidents(tmp_path, make_incident())
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.05)
    with open_site_database(tmp_path) as db, open_transaction(db):
        assert len(vedette.incidents.list(tmp_path)) == 1
        with pytest.raises(UserError, match=r"Another command is writing.*Wait"):
            vedette.incidents.close(tmp_path, 1)


def test_a_new_baseline_keeps_incidents_labels_mutes_and_names(tmp_path):
    save_baseline(tmp_path, b"old", [{"address": "10.0.0.1"}])
    save_incidents(tmp_path, make_incident("a"), make_incident("b"))
    vedette.incidents.confirm(tmp_path, 1, "sabotage")
    vedette.incidents.mute(tmp_path, 2)
    vedette.devices.name(tmp_path, "10.0.0.2", "Pump")
    save_baseline(tmp_path, b"new", [{"address": "10.0.0.2"}])
    assert load_baseline(tmp_path) == b"new"
    assert load_confirmed_records(tmp_path)[1] == ["sabotage"] * 3
    assert len(vedette.incidents.mutes(tmp_path)) == 1
    assert [(device["address"], device["name"]) for device in vedette.devices.list(tmp_path)] == [("10.0.0.2", "Pump")]


def test_a_copy_of_a_closed_file_is_complete(tmp_path):
    save_incidents(tmp_path / "a", make_incident())
    (tmp_path / "b").mkdir()
    shutil.copy(tmp_path / "a" / "site.db", tmp_path / "b")
    assert len(vedette.incidents.list(tmp_path / "b")) == 1


@pytest.mark.parametrize(("elapsed_days", "expected"), [(0, 1545), (91, 39)])
def test_packet_counts_survive_a_baseline_without_their_device_until_they_expire(tmp_path, elapsed_days, expected):
    def build_inventory(packets, start):
        counts = {"packets": packets, "first_seen": start, "last_seen": start + 10}
        return [{"address": "10.0.0.1", **counts}], [{"client": "10.0.0.1", "server": "b", "service": "ntp", **counts}]

    save_baseline(tmp_path, b"old", *build_inventory(39, 100))
    with open_site_database(tmp_path) as db:
        update_inventory(db, *build_inventory(1506, 200))
        save_baseline(tmp_path, b"new")
        assert vedette.devices.list(tmp_path) == vedette.devices.conversations(tmp_path) == []
        expire_rows(db, Retention(), time.time() + elapsed_days * DAY_S)
    save_baseline(tmp_path, b"old", *build_inventory(39, 100))
    rows = vedette.devices.list(tmp_path) + vedette.devices.conversations(tmp_path)
    assert [row["packets"] for row in rows] == [expected, expected]
