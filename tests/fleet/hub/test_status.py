"""`hub status` and the Fleet page report as current only what a running hub has confirmed."""

import time

import pytest

import vedette
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette.fleet.hub import hub_database
from vedette.fleet.protocol import SiteReport
from vedette.web.app import create_app

LOW_MEMORY = "it has under 300 MB of memory free"


@pytest.fixture
def hub_directory(tmp_path):
    """The state that a hub leaves when it is killed during a run, with one site online."""
    hub_database.create_database(tmp_path, "hub.example", 8002)
    report = SiteReport(version=vedette.__version__, unavailable_reason=LOW_MEMORY).to_json()
    with hub_database.open_database(tmp_path) as db:
        db.execute("INSERT INTO sites VALUES ('plant', 'site-1', 4e9, 1, ?, ?)", (time.time() + 3600, report))
        hub_database.enqueue_run(db, {})
        db.execute("UPDATE runs SET state = 'running', started = ?", (time.time(),))
    return tmp_path


def get_states(hub_directory):
    status = vedette.hub.status(hub_directory)
    return status["runs"][0]["state"], status["sites"][0]["online"], status["sites"][0]["note"]


def test_a_run_is_interrupted_and_no_site_is_online_while_the_hub_is_down(cli, hub_directory):
    with hub_database.hold_serving_lock(hub_directory):
        assert get_states(hub_directory) == ("running", True, LOW_MEMORY)
    assert get_states(hub_directory) == ("interrupted", False, None)
    assert " interrupted " in cli("hub", "status", hub_directory).out
    page = ConsoleClient(create_app(hub_directory, TOKEN, METRICS_TOKEN)).read_text("/fleet")
    assert "Interrupted" in page
    assert "Running" not in page


def test_a_site_is_offline_once_a_stalled_hub_stops_recording_it(hub_directory):
    with hub_database.open_database(hub_directory) as db, hub_database.hold_serving_lock(hub_directory):
        db.execute("UPDATE sites SET last_seen = ?", (time.time() - 120,))
        assert not vedette.hub.status(hub_directory)["sites"][0]["online"]
