"""A hub and a site that release 0.1.0 wrote open without loss. `generate_release.py` wrote the fixture."""

import json
import zlib
from collections import Counter

import polars as pl
from polars.testing import assert_frame_equal

import vedette
from tests.incidents import read_eve, write_settings
from tests.stored.comparison import assert_site_unchanged, restrict_to_stored_keys
from vedette.alerting.dispatch import Dispatcher
from vedette.fleet.hub import hub_database
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.hub.publishing import read_latest_signed_model
from vedette.fleet.hub.run_options import deserialize_keywords, parse_run_options
from vedette.fleet.invite import get_membership_path, load_membership
from vedette.fleet.keys import generate_key, serialize_private_key, serialize_public_key, verify_model
from vedette.fleet.site.status import load_last_evaluated_model
from vedette.storage.database import query_scalar
from vedette.storage.incidents import INCIDENT_STATES
from vedette.storage.labels import load_confirmed_records
from vedette.storage.record_store import load_stored_records


def assert_checksums(records, expected_checksums):
    frame = records.to_frame()
    assert {name: zlib.crc32(repr(frame[name].to_list()).encode()) for name in expected_checksums} == expected_checksums


def test_incidents_in_every_state_mutes_and_names_are_preserved(site_directory, expected):
    assert {incident["state"] for incident in expected["incidents"]} == set(INCIDENT_STATES)
    assert len(expected["mutes"]) == sum(bool(device["name"]) for device in expected["devices"]) == 2
    assert_site_unchanged(site_directory, expected)


def test_labels_keep_every_value_of_their_records(site_directory, expected):
    records, labels = load_confirmed_records(site_directory)
    assert Counter(labels) == expected["labels"]
    assert_checksums(records, expected["confirmed_records"])


def test_the_record_store_keeps_every_value(site_directory, expected):
    assert_checksums(load_stored_records(site_directory), expected["stored_records"])


def test_queued_alerts_are_delivered(site_directory, expected):
    write_settings(site_directory, '[outputs.tickets]\ntype = "eve"\npath = "eve.json"')
    with Dispatcher(site_directory):
        pass
    assert read_eve(site_directory / "eve.json") == expected["queued_alerts"] != []


def test_the_model_predicts_as_before_and_can_be_rolled_back(site_directory, expected):
    predictions = vedette.predict(load_stored_records(site_directory).to_frame().head(20), site_directory)
    assert_frame_equal(predictions, pl.DataFrame(expected["predictions"]), check_dtypes=False, abs_tol=1e-4)
    assert vedette.rollback(site_directory) == 1


def test_the_hub_keeps_its_sites_reports_and_runs(hub_directory, expected):
    del expected["hub"]["version"]
    for site in expected["hub"]["sites"]:
        del site["note"]  # It depends on today's date and on the hub's version.
    assert restrict_to_stored_keys(expected["hub"], vedette.hub.status(hub_directory)) == expected["hub"]


def test_a_queued_run_keeps_its_options(hub_directory):
    with hub_database.open_database(hub_directory) as db:
        keywords = deserialize_keywords(query_scalar(db, "SELECT plan FROM runs WHERE state = 'queued'"))
    expected = {"method": "dnn", "hidden": (8, 4), "rounds": 3, "wait": "30s", "deadline": "2m", "most_sites": 3}
    assert parse_run_options(keywords) == parse_run_options(expected)


def test_the_membership_opens_and_verifies_the_hubs_model(site_directory, hub_directory):
    # The fixture has no private key, so the key and both certificates are generated again.
    path, hub_keys, key = get_membership_path(site_directory), HubKeys(hub_directory), generate_key()
    hub_keys.create_files()
    stored = json.loads(path.read_text())
    stored["key"], stored["authority"] = serialize_private_key(key), (hub_directory / "keys/authority.crt").read_text()
    stored["certificate"] = hub_keys.issue_certificate(stored["identity"], serialize_public_key(key))
    path.write_text(json.dumps(stored))
    load_membership(site_directory).write(path)
    assert json.loads(path.read_text()) == stored
    model = verify_model(stored["signer"], *read_latest_signed_model(hub_directory))
    assert model == (site_directory / "model.safetensors").read_bytes()
    assert load_last_evaluated_model(site_directory, stored["signer"]) == 1
