"""A restarted site learns and stores no record of its input twice, and misses none."""

import gzip
import threading

import pytest

from tests.detect import plant
from tests.detect.plant import WATCH_START
from tests.sensor.test_logs import LOG_FORMATS, build_polls
from vedette.meter.records import Records
from vedette.sensor.loop import SiteMode
from vedette.sensor.watch import run_watch
from vedette.storage.database import open_site_database
from vedette.storage.health import read_health


def run_site(directory, inputs):
    """Run until the input is idle. Return the records that `on_records` received, and the seconds learned so far."""
    batches, stop = [], threading.Event()

    def collect_batch(records):
        batches.append(records)
        if not len(records):
            stop.set()

    run_watch(directory, inputs=inputs, stop_event=stop, site=SiteMode(on_records=collect_batch))
    with open_site_database(directory) as db:
        return Records.concat(batches), read_health(db).values["learning_progress"] * 86_400


@pytest.mark.parametrize(("header", "format_lines"), LOG_FORMATS)
def test_a_followed_log_resumes_after_its_last_line_also_across_rotation(tmp_path, header, format_lines):
    site, log, rotated = tmp_path / "site", tmp_path / "current.log", tmp_path / "rotated.log.gz"
    log.write_text(header + format_lines(build_polls(WATCH_START, 1000)))
    records, learned_s = run_site(site, log)
    assert (len(records), learned_s) == (400, pytest.approx(1000, abs=10))
    records, relearned_s = run_site(site, log)
    assert (len(records), relearned_s) == (0, learned_s)
    assert records.clock >= WATCH_START + 995  # The silence rule needs a clock even if no line follows.

    with log.open("a") as file:
        file.write(format_lines(build_polls(WATCH_START + 1000, 100)))
    assert len(run_site(site, log)[0]) == 40

    rotated.write_bytes(gzip.compress((log.read_text() + format_lines(build_polls(WATCH_START + 1100, 50))).encode()))
    log.write_text(header + format_lines(build_polls(WATCH_START + 1150, 1500)))
    records, learned_s = run_site(site, [rotated, log])
    assert (len(records), learned_s) == (620, pytest.approx(2650, abs=30))


def test_a_replayed_capture_is_learned_once(tmp_path):
    site = tmp_path / "site"
    capture = plant.write_traffic_capture(tmp_path / "first.pcap", plant.build_routine_traffic())
    records, learned_s = run_site(site, capture)
    assert len(records)
    records, relearned_s = run_site(site, capture)
    assert (len(records), relearned_s) == (0, learned_s)
    later = plant.write_traffic_capture(tmp_path / "later.pcap", plant.build_routine_traffic(WATCH_START + 1000))
    records, total_s = run_site(site, [capture, later])
    assert (records["start"].min() >= WATCH_START + 1000, total_s) == (True, pytest.approx(2 * learned_s, rel=0.1))
