"""A hub that Vedette 0.1.0 wrote keeps opening. `hub-format-1` holds no private key, and nothing in it expires."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import vedette
from vedette.fleet.hub import hub_database
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.hub.publishing import publish_model, read_latest_signed_model
from vedette.fleet.invite import load_membership
from vedette.fleet.keys import verify_model
from vedette.learn.model import Model
from vedette.meter.records import Records
from vedette.storage.record_store import RecordStore, load_stored_records

VERIFICATION_KEY = "77efca3b159d432df497146a1f65edafe3cff4704fd74be1097637ef6a46d3b9"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(Path(__file__).with_name("hub-format-1"), tmp_path / "stored")


def test_a_stored_hub_keeps_its_sites_and_runs(cli, directory):
    status = cli("hub", "status", directory, "--json").json
    assert (status["serving"], status["address"], status["model"]) == (False, "hub.example.org:8002", 1)
    assert [(site["name"], site["online"], site["revoked"], site["model"]) for site in status["sites"]] == [
        ("east", False, True, None),
        *((name, False, False, 1) for name in ("north", "south", "west")),
    ]
    assert [(run["state"], run["sites"]) for run in status["runs"]] == [("done", ["north", "south", "west"])]


def test_a_stored_hub_serves_its_model_and_publishes_the_next(directory, tmp_path):
    model = verify_model(VERIFICATION_KEY, *read_latest_signed_model(directory))
    assert model == (directory / "models/1.safetensors").read_bytes()
    HubKeys(directory).create_files()
    with hub_database.open_database(directory) as db:
        assert publish_model(db, directory, Model.from_bytes(model)) == 2
    vedette.hub.invite(directory, "north", out=tmp_path / "invite")
    vedette.site.join(tmp_path / "invite", tmp_path / "north")
    assert load_membership(tmp_path / "north").identity == "site-af4cfe3cf91df550"


def test_records_are_appended_to_a_stored_record_store(directory):
    with closing(RecordStore(directory, 1, 86_400)) as store:
        store.add_records(Records.create_blank(5))
    assert len(load_stored_records(directory)) == 10 + 5
    with closing(sqlite3.connect(directory / "records.db")) as db:
        assert db.execute("SELECT rows FROM blocks").fetchall() == [(10,), (5,)]


def test_a_later_format_is_refused(cli, directory):
    with closing(sqlite3.connect(directory / "hub.db")) as db:
        db.execute("PRAGMA user_version = 2")
    assert "has format 2" in cli("hub", "status", directory, code=2).err


def test_an_empty_database_is_refused(cli, directory):
    (directory / "hub.db").write_bytes(b"")
    assert "hub.db is empty" in cli("hub", "status", directory, code=2).err
