"""A watch on a full tmpfs keeps detecting and alerting, reports the fault, and stores its backlog afterwards."""

import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import EVENT_TIME, HMI, LAPTOP, PLC, PUMP, WATCH_START
from tests.incidents import make_incident, make_records, read_eve, save_incidents, wait_until, write_settings
from tests.needs import require_condition, require_program
from tests.receivers import WebhookServer
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette import UserError
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import Severity
from vedette.sensor import loop
from vedette.sensor.loop import SiteMode
from vedette.sensor.watch import run_watch
from vedette.storage import backlog
from vedette.storage.baseline import load_baseline
from vedette.storage.database import open_site_database
from vedette.storage.evidence import count_records
from vedette.storage.health import read_health
from vedette.web.app import create_app


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The mount point of a small file system."""
    monkeypatch.setattr(loop, "HEALTH_INTERVAL_S", 0.0)
    (mount_point := tmp_path / "disk").mkdir()
    command = [require_program("mount"), "-t", "tmpfs", "-o", "size=16m", "none", mount_point]
    require_condition(subprocess.run(command, capture_output=True).returncode == 0, "mounting a tmpfs needs root")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def fill_disk(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 16))


def free_disk(disk):
    (disk / "filler").unlink()


def get_faults(directory):
    with open_site_database(directory) as db:
        return read_health(db).faults


@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_a_full_disk_stops_neither_detection_nor_alerts(detector_directory, disk, tmp_path, is_full_at_start):
    directory, eve = shutil.copytree(detector_directory, disk / "plant"), tmp_path / "eve.json"
    with WebhookServer(tmp_path / "web", "tcp") as web:
        write_settings(directory, f"[outputs.web]\n{web.settings}")
        vedette.watch(plant.meter_traffic(plant.build_modbus_write(EVENT_TIME, PUMP, PLC)), directory)
        console_client = ConsoleClient(create_app(directory, TOKEN, METRICS_TOKEN))

        def generate_batches():
            fill_disk(disk)
            yield plant.meter_traffic(plant.build_modbus_write(EVENT_TIME + 1000, HMI, PUMP))
            wait_until(lambda: web.get_incident_numbers() == [1, 2])
            assert len(read_eve(eve)) == 1
            page, metrics = console_client.read_text("/health"), console_client.read_metrics()
            assert ("Sensor fault" in page, "Incidents are held in memory" in page) == (True, True)
            expected = {"vedette_healthy": 0, 'vedette_fault{component="site.db"}': 1, "vedette_incidents_unsaved": 1}
            assert expected.items() <= metrics.items()
            free_disk(disk)
            yield plant.meter_traffic(plant.build_modbus_read(EVENT_TIME + 1100, HMI, PLC))
            assert console_client.read_metrics()["vedette_healthy"] == 1

        if is_full_at_start:
            fill_disk(disk)
        vedette.watch(generate_batches(), directory, eve=eve)
        assert web.get_incident_numbers() == [1, 2]
    assert sorted(row["id"] for row in vedette.incidents.list(directory)) == [1, 2]
    assert len(read_eve(eve)) == 1
    status = next(output for output in vedette.outputs.status(directory) if output["name"] == "web")
    assert (status["delivered"], status["waiting"]) == (2, 0)
    with open_site_database(directory) as db:
        assert count_records(db, 2)


def test_queued_alerts_are_sent_once_on_a_full_disk_and_undelivered_ones_are_stored_later(disk, tmp_path):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        write_settings(disk, f"[outputs.web]\n{web.settings}")
        web.answering.clear()
        with Dispatcher(disk, disk / "eve.json") as dispatcher:
            dispatcher.save_updates([(make_incident(key), None, True) for key in "ab"])
            wait_until(lambda: web.requests)
            fill_disk(disk)
            keys = [str(number) for number in range(20)]  # More than the EVE file's last page holds.
            assert dispatcher.save_updates([(make_incident(key), None, True) for key in keys]) == list(range(3, 23))
            web.answering.set()
            wait_until(lambda: len(web.get_incident_numbers()) >= 22)
            dispatcher.set_health({})
            assert set(get_faults(disk)) == {"site.db", f"output {disk / 'eve.json'}"}
            free_disk(disk)
        assert web.get_incident_numbers() == list(range(1, 23))
    logged_numbers = [int(alert["alert"]["metadata"]["incident"][0]) for alert in read_eve(disk / "eve.json")]
    assert logged_numbers == web.get_incident_numbers()


def test_the_backlog_is_bounded_and_keeps_the_assigned_numbers_and_the_latest_updates(disk, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG_INCIDENTS", 3)
    save_incidents(disk, make_incident("stored"))
    dispatcher = Dispatcher(disk)
    fill_disk(disk)
    updates = [
        make_incident("a"),
        make_incident("b", severity=Severity.LOW),
        make_incident("stored", 9),
        make_incident("c"),
    ]
    assert dispatcher.save_updates([(incident, make_records(3), True) for incident in updates]) == [2, 3, 1, 4]
    assert dispatcher.save_updates([(make_incident("a", 5), make_records(2), False)]) == [2]
    free_disk(disk)
    dispatcher.set_health({})
    assert dispatcher.save_updates([(make_incident("d"), None, True)]) == [5]
    with pytest.raises(UserError, match="could not store updates to 1 incident"):
        dispatcher.close()
    assert {row["id"]: row["flows"] for row in vedette.incidents.list(disk)} == {1: 9, 2: 5, 4: 3, 5: 3}
    with open_site_database(disk) as db:
        assert [count_records(db, number) for number in (1, 2, 4)] == [6, 5, 3]


def test_the_first_watch_reports_a_disk_that_was_already_full(disk):
    with open_site_database(disk, create=True):
        pass
    fill_disk(disk)
    with Dispatcher(disk) as dispatcher:
        dispatcher.set_health({})
        assert "disk is full" in get_faults(disk)["site.db"]
        free_disk(disk)
        dispatcher.set_health({})
        assert get_faults(disk) == {}


def test_standard_output_on_a_full_disk_does_not_end_the_watch(detector_directory, write_attack_capture, disk):
    capture = write_attack_capture(
        plant.build_modbus_write(EVENT_TIME, PUMP, PLC), plant.build_modbus_write(EVENT_TIME + 600, HMI, PUMP)
    )
    fill_disk(disk)
    with (disk / "watch.log").open("wb") as output:
        command = [sys.executable, "-m", "vedette", "watch", capture, "--model", detector_directory]
        errors = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True).stderr
    assert "Cannot print the alert of incident 2" in errors
    assert len(vedette.incidents.list(detector_directory)) == 2


def test_a_baseline_that_cannot_be_stored_is_used_and_stored_later(disk, caplog):
    write_settings(disk, '[site]\nlearning_period = "20m"')

    def generate_batches():
        fill_disk(disk)
        yield plant.meter_traffic(
            plant.build_routine_traffic(WATCH_START - 1300, 2200), plant.build_modbus_write(EVENT_TIME, LAPTOP, PLC)
        )
        assert load_baseline(disk) is None
        assert "Incident 1:" in caplog.text
        free_disk(disk)
        yield plant.meter_traffic(plant.build_routine_traffic(WATCH_START + 900))

    run_watch(disk, inputs=generate_batches(), site=SiteMode())
    assert load_baseline(disk)
    assert [row["kind"] for row in vedette.incidents.list(disk)] == ["first-write"]
    assert get_faults(disk) == {}
