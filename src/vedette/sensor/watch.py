"""One watch from start to end: locks the directory, opens the source and the outputs, and runs the loop."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import Incident
from vedette.learn.model import MODEL_FILE
from vedette.meter.stream import StreamCounts
from vedette.sensor.loop import SiteMode, UpdateCallback, WatchLoop
from vedette.sensor.own_traffic import Endpoint
from vedette.sensor.sources import TrafficInput, TrafficSource, open_source
from vedette.storage.baseline import load_baseline
from vedette.support.errors import UserError
from vedette.support.files import check_output_path, lock_directory
from vedette.support.messages import escape_unprintable, log
from vedette.support.signals import handle_interrupt


class WatchSummary(NamedTuple):
    counts: StreamCounts
    muted_finding_count: int
    is_interrupted: bool  # Whether SIGINT or SIGTERM ended the watch.


def _require_detector(directory: Path) -> None:
    """Raise `UserError` unless `directory` contains a model or a baseline."""
    if directory.is_file():
        raise UserError(f"{directory} is a file. Give the detector directory, which holds the baseline and incidents.")
    if not (directory / MODEL_FILE).is_file() and not (directory.is_dir() and load_baseline(directory)):
        raise UserError(f"There is no detector in {directory}. Make one with: vedette train CAPTURE --out {directory}")


def _log_start(source: TrafficSource, loop: WatchLoop, directory: Path, *, is_site: bool) -> None:
    if is_site:
        log.info("Watching %s.", source.title)
        return
    if "baseline" not in loop.detector_names:
        log.info("%s has no baseline, so only its model and fixed limits apply. Train to add one.", directory)
    if source.is_live:
        log.info("Watching %s with: %s. Press Ctrl-C to stop.", source.title, ", ".join(loop.detector_names))


def _log_alert(number: int, incident: Incident, has_alert: bool) -> None:
    if has_alert:
        log.warning("Incident %s: %s.", number, escape_unprintable(incident.headline.sentence))


def run_watch(
    directory: Path,
    *,
    inputs: TrafficInput | None = None,
    interface: str | Sequence[str] | None = None,
    follow: bool = False,
    eve_path: str | Path | None = None,
    ignored_endpoints: Iterable[Endpoint] = (),
    duration_s: float | None = None,
    stop_event: threading.Event | None = None,
    on_update: UpdateCallback = _log_alert,
    site: SiteMode | None = None,
) -> WatchSummary:
    """Run the detectors in `directory` on `inputs` or on `interface`, and store the incidents there.

    Alerts go to the directory's outputs and to the file `eve_path`. With `follow`, or at a `site`, the last log in
    `inputs` is read as it grows. Flows with `ignored_endpoints` are excluded. `on_update` receives each incident
    update, and by default logs the alerts.

    The watch ends at the end of the input, after `duration_s`, when `stop_event` is set, or on SIGINT or SIGTERM. In
    each case it first evaluates the flows in progress and stores every incident.
    """
    if site is None:
        _require_detector(directory)
    interrupt_event = threading.Event()

    def stop_on_signal() -> None:
        interrupt_event.set()
        source.stop()

    with lock_directory(directory, "watch"):
        source = open_source(inputs, interface, follow=None if site else follow)
        if eve_path is not None:
            check_output_path(Path(eve_path), source.files)
        with Dispatcher(directory, eve_path) as dispatcher:
            loop = WatchLoop(dispatcher, ignored_endpoints=ignored_endpoints, on_update=on_update, site=site)
            with handle_interrupt(stop_on_signal):
                source.start(duration_s, stop_event)
                _log_start(source, loop, directory, is_site=site is not None)
                loop.run(source)
    return WatchSummary(source.counts, loop.detectors.correlator.muted_finding_count, interrupt_event.is_set())
