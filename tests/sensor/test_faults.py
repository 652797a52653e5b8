"""A `watch` subprocess on a pipe, which is interrupted, killed, or runs out of disk space."""

import resource
import signal
from contextlib import suppress

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import BROKER, CAMERA, EVENT_TIME, HMI, PLC, PUMP
from tests.incidents import read_eve
from tests.sensor.processes import read_until, start_vedette
from vedette.storage.database import open_site_database, query_scalar
from vedette.synthetic.packets import encode_pcap


@pytest.fixture
def watch_process(detector_directory):
    """A watch that has printed one alert, and whose input pipe is still open."""
    write_packets = plant.build_modbus_write(EVENT_TIME, PUMP, PLC)
    read_packets = plant.build_modbus_read(EVENT_TIME + 100, HMI, PLC)
    eve_path = detector_directory / "eve.json"
    with start_vedette("watch", "-", "--model", detector_directory, "--eve", eve_path) as process:
        try:
            process.stdin.write(encode_pcap(write_packets + read_packets))
            process.stdin.flush()
            read_until(process.stdout, "First write")
            yield process
        finally:
            process.kill()


def send_packets(process, packets):
    with suppress(BrokenPipeError):
        process.stdin.write(encode_pcap(packets)[24:])  # Without the file header.
        process.stdin.flush()


def list_stored_kinds(directory):
    """Deliver the queued alerts with another watch, check the database, and return the stored incidents' kinds."""
    vedette.watch(
        plant.meter_traffic(plant.build_modbus_read(EVENT_TIME, HMI, PLC)), directory, eve=directory / "eve.json"
    )
    with open_site_database(directory) as db:
        assert query_scalar(db, "PRAGMA integrity_check") == "ok"
    stored = {row["id"]: row["kind"] for row in vedette.incidents.list(directory)}
    assert {int(alert["alert"]["metadata"]["incident"][0]) for alert in read_eve(directory / "eve.json")} == set(stored)
    return [stored[number] for number in sorted(stored)]


@pytest.mark.parametrize(
    "stop_signal", [None, signal.SIGINT, signal.SIGTERM], ids=["end of input", "Ctrl-C", "SIGTERM"]
)
def test_graceful_shutdown_evaluates_the_flows_in_progress(watch_process, detector_directory, stop_signal):
    open_connection = plant.build_tcp_exchange(EVENT_TIME + 210, CAMERA, BROKER, 22)[:-3]
    send_packets(watch_process, [*plant.build_modbus_write(EVENT_TIME + 200, HMI, PUMP), *open_connection])
    read_until(watch_process.stdout, "First write")
    if stop_signal:
        watch_process.send_signal(stop_signal)
    else:
        watch_process.stdin.close()
    assert b"3 alerts for 3 incidents" in watch_process.stdout.read()
    assert watch_process.wait() == 0
    assert list_stored_kinds(detector_directory) == ["first-write", "first-write", "remote-access"]


def test_sigkill_loses_no_printed_incident(watch_process, detector_directory):
    writes = (plant.build_modbus_write(EVENT_TIME + 700 * index, PUMP, PLC) for index in range(1, 200))
    send_packets(watch_process, [packet for packets in writes for packet in packets])
    read_until(watch_process.stdout, "#2 ")
    watch_process.kill()
    assert watch_process.wait() == -signal.SIGKILL
    assert len(list_stored_kinds(detector_directory)) >= 2 + watch_process.stdout.read().count(b"First write")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
def test_watch_on_a_full_disk_alerts_and_reports_its_unsaved_incidents(watch_process, detector_directory):
    max_file_size = (detector_directory / "site.db-wal").stat().st_size
    resource.prlimit(watch_process.pid, resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    send_packets(watch_process, plant.build_modbus_write(EVENT_TIME + 700, HMI, PUMP))
    stdout, stderr = watch_process.communicate()
    assert (watch_process.returncode, b"#2" in stdout) == (2, True)
    assert b"could not store updates to 2 incidents" in stderr
    assert b"Traceback" not in stderr
    assert len(read_eve(detector_directory / "eve.json")) == 2
    with open_site_database(detector_directory) as db:
        assert query_scalar(db, "PRAGMA integrity_check") == "ok"
    assert [row["id"] for row in vedette.incidents.list(detector_directory)] == [1]
