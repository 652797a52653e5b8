"""Console processes that are killed, run out of disk space, or share a directory with other processes."""

import resource
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

from tests.incidents import make_incident, make_records, read_eve, save_incidents, wait_until
from tests.needs import ROOT
from tests.web.consoles import serve_console
from vedette import UserError, incidents
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import AllowlistEntry
from vedette.storage.database import open_site_database, query_scalar
from vedette.storage.labels import load_confirmed_records


def send_request(console, path, **form):
    connection = HTTPConnection(urlsplit(console.url).netloc, timeout=60)
    headers = {"Authorization": f"Bearer {console.token}", "Content-Type": "application/x-www-form-urlencoded"}
    try:
        connection.request("POST" if form else "GET", path, urlencode(form, doseq=True), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def assert_database_intact(directory):
    with open_site_database(directory) as db:
        assert query_scalar(db, "PRAGMA integrity_check") == "ok"


def test_a_killed_console_keeps_every_acknowledged_label_and_no_partial_bulk_action(tmp_path):
    save_incidents(tmp_path, *(make_incident(str(key), flows=1) for key in range(600)))
    acknowledged = []

    def confirm_incidents(console, first_number):
        for number in range(first_number, 600, 15):
            try:
                numbers = range(number, number + 5)
                assert send_request(console, "/incidents/confirm", incident=numbers, name="Sabotage")[0] == 303
            except OSError, HTTPException:
                return
            acknowledged.extend(numbers)

    with serve_console(tmp_path) as console:
        threads = [threading.Thread(target=confirm_incidents, args=(console, number)) for number in (1, 6, 11)]
        for thread in threads:
            thread.start()
        wait_until(lambda: len(acknowledged) >= 30)
        console.process.kill()
        for thread in threads:
            thread.join()
    assert_database_intact(tmp_path)
    confirmed = {incident["id"] for incident in incidents.list(tmp_path, state="confirmed")}
    assert confirmed >= set(acknowledged)
    assert len(confirmed) % 5 == 0
    assert len(load_confirmed_records(tmp_path)[1]) == len(confirmed)


@pytest.mark.parametrize(
    ("patch_target", "statement"),
    [
        ("vedette.storage.actions._derive_incident_state", "vedette.incidents.mute(directory, 1)"),
        (
            "vedette.alerting.sinks.eve.EveFileSink._ends_in_partial_line",
            "save_incidents(directory, make_incident('b'), eve=directory + '/eve.json')",
        ),
    ],
)
def test_a_kill_between_two_writes_loses_nothing_and_leaves_no_partial_change(tmp_path, patch_target, statement):
    save_incidents(tmp_path, make_incident(), eve=tmp_path / "eve.json")
    script = f"""
import os, sys, unittest.mock, vedette
from tests.incidents import make_incident, save_incidents
directory = sys.argv[1]
with unittest.mock.patch({patch_target!r}, lambda *_: os.kill(os.getpid(), 9)):
    {statement}
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == -9
    save_incidents(tmp_path, eve=tmp_path / "eve.json")
    assert_database_intact(tmp_path)
    assert incidents.show(tmp_path, 1)["history"] == []
    assert len(read_eve(tmp_path / "eve.json")) == incidents.count(tmp_path)["open"]


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="needs Linux, to stop another process's files from growing"
)
def test_on_a_full_disk_the_console_reports_it_and_corrupts_nothing(site):
    with serve_console(site) as console:
        assert send_request(console, "/incidents/confirm", incident=1, name="Sabotage")[0] == 303
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(
            console.process.pid, resource.RLIMIT_FSIZE, ((site / "site.db-wal").stat().st_size, original_limits[1])
        )
        status, page = send_request(console, "/incidents/learn", incident=2)
        assert (status, "The disk may be full" in page) == (400, True)
        assert "Sabotage" in send_request(console, "/?state=all")[1]
        resource.prlimit(console.process.pid, resource.RLIMIT_FSIZE, original_limits)
        assert send_request(console, "/incidents/close", incident=2)[0] == 303
    assert console.process.returncode == 0
    assert_database_intact(site)
    assert [incident["state"] for incident in incidents.list(site, state="all")] == ["closed", "confirmed"]


def test_on_a_full_disk_a_watch_alerts_and_leaves_no_partial_incident(site):
    records = make_records(4000)
    records.features[:] = np.random.default_rng(0).random(records.features.shape)  # Too large for the free space.
    dispatcher = Dispatcher(site, site / "eve.json")
    dispatcher._db.execute("PRAGMA max_page_count = 1")
    assert dispatcher.save_updates([(make_incident("c", flows=4000), records, True)]) == [3]
    with pytest.raises(UserError, match="could not store updates to 1 incident"):
        dispatcher.close()
    assert_database_intact(site)
    assert (incidents.count(site)["open"], len(read_eve(site / "eve.json"))) == (2, 1)


def test_a_watch_a_console_and_a_command_share_one_directory(site):
    with serve_console(site) as console, Dispatcher(site) as dispatcher:
        command = subprocess.Popen(
            [sys.executable, "-m", "vedette", "incidents", "learn", site, "1"], stdout=subprocess.PIPE
        )
        closed_count = 0
        while command.poll() is None and closed_count < 50:
            (number,) = dispatcher.save_updates([(make_incident(f"live {closed_count}"), make_records(3), True)])
            assert send_request(console, "/incidents/close", incident=number)[0] == 303
            closed_count += 1
        assert command.communicate()[0] == b"Incident 1 is learned.\n"
        assert dispatcher.load_allowlist() == [AllowlistEntry(incident_key="a")]
    assert incidents.count(site) == {"open": 1, "confirmed": 0, "learned": 1, "muted": 0, "closed": closed_count}
    assert (site / "metrics.token").stat().st_mode & 0o777 == 0o600


def test_a_port_in_use_gets_a_message(site, cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Choose another with --port" in cli("console", site, "--port", listener.getsockname()[1], code=2).err
