"""`vedette.watch`: runs a detector on traffic, and returns the incidents."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from vedette.detect.incident import Incident
from vedette.meter.stream import StreamCounts
from vedette.sensor.own_traffic import parse_endpoints
from vedette.sensor.sources import TrafficInput
from vedette.sensor.watch import run_watch
from vedette.support.arguments import validate_arguments
from vedette.support.durations import parse_duration
from vedette.support.errors import UserError

MAX_RETURNED_INCIDENTS = 1000


@dataclass(frozen=True)
class WatchResult(StreamCounts):
    """The counts of the input, and the incidents of one watch."""

    alerts: int = 0
    """The number of alerts. An incident alerts when it opens, and again when its headline finding changes."""
    incident_count: int = 0
    """The number of incidents that raised an alert."""
    muted: int = 0
    """The number of findings that a mute suppressed."""
    incidents: dict[int, Incident] = field(default_factory=dict)
    """The latest 1,000 incidents of this watch, by number. The detector directory stores all of them."""


@validate_arguments()
def watch(
    inputs: TrafficInput | None = None,
    model: str | Path | None = None,
    *,
    interface: str | Sequence[str] | None = None,
    eve: str | Path | None = None,
    follow: bool = False,
    duration: str | None = None,
    ignore: Iterable[str] = (),
    on_alert: Callable[[int, Incident], None] | None = None,
    stop: threading.Event | None = None,
) -> WatchResult:
    """Run the detector in the directory `model` on `inputs` or on `interface`, and store the incidents there.

    The watch ends at the end of the input, after `duration`, when `stop` is set, or on Ctrl-C or SIGTERM. None of these
    loses an incident.

    Args:
        inputs: Paths of captures, logs or flow record files, `-` for standard input, or batches of `Records`.
        model: The detector directory, as written by `train`.
        interface: The name of a network interface, or a list of names to capture from together.
        eve: An EVE file that receives the alerts, in addition to the outputs in the directory's settings.
        follow: Whether to keep reading the last log as it grows.
        duration: The maximum running time, such as "1h".
        ignore: `HOST:PORT` endpoints whose traffic is excluded from detection.
        on_alert: Called on the watch's thread with the number and the incident of each alert.
        stop: An event that ends the watch when it is set.
    """
    if model is None:
        raise UserError("model is missing. Give the detector directory, as in: watch('today.pcap', model='plant')")
    incidents: dict[int, Incident] = {}
    alert_count = incident_count = 0

    def record_update(number: int, incident: Incident, has_alert: bool) -> None:
        nonlocal alert_count, incident_count
        alert_count += has_alert
        incident_count += has_alert and number not in incidents
        incidents[number] = incident
        if len(incidents) > MAX_RETURNED_INCIDENTS:
            del incidents[next(iter(incidents))]
        if has_alert and on_alert:
            on_alert(number, incident)

    summary = run_watch(
        Path(model),
        inputs=inputs,
        interface=interface,
        follow=follow,
        eve_path=eve,
        duration_s=None if duration is None else parse_duration(duration),
        ignored_endpoints=parse_endpoints(ignore),
        stop_event=stop,
        on_update=record_update,
    )
    return WatchResult(
        **asdict(summary.counts),
        alerts=alert_count,
        incident_count=incident_count,
        muted=summary.muted_finding_count,
        incidents=incidents,
    )
