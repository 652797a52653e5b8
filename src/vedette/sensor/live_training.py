"""Captures flow records from network interfaces for `train --interface`."""

import time
from collections.abc import Sequence

import polars as pl

from vedette.capture.live import list_interfaces
from vedette.meter.records import Records
from vedette.meter.stream import meter_interface
from vedette.support.durations import format_duration, parse_duration
from vedette.support.errors import UserError
from vedette.support.messages import log
from vedette.support.plurals import format_count
from vedette.support.signals import handle_interrupt

MAX_RECORDS = 10_000_000
"""The capture ends at this many records, which are held in memory at about 500 bytes each."""
_BATCHES_PER_CHUNK = 256
_PROGRESS_REPORT_COUNT = 24


def capture_training_records(interfaces: str | Sequence[str], duration: str) -> pl.DataFrame:
    """Return the flow records of `interfaces` during `duration`, such as "24h".

    SIGINT or SIGTERM ends the capture early, and keeps the records so far.
    """
    duration_s = parse_duration(duration)
    stream, title = meter_interface(interfaces, duration_s), ", ".join(list_interfaces(interfaces))
    started_at = reported_at = time.monotonic()
    chunks: list[Records] = []
    batches: list[Records] = []
    with handle_interrupt(stream.stop):
        log.info("Learning from %s for %s. Press Ctrl-C to end early.", title, format_duration(duration_s))
        for records in stream:
            batches.append(records)
            if len(batches) == _BATCHES_PER_CHUNK:
                chunks, batches = [*chunks, Records.concat(batches)], []
            if stream.counts.flows >= MAX_RECORDS > stream.counts.flows - len(records):
                log.warning("Learning ends early, at the limit of %s flow records.", f"{MAX_RECORDS:,}")
                stream.stop()
            if time.monotonic() - reported_at >= max(duration_s / _PROGRESS_REPORT_COUNT, 10):
                reported_at = time.monotonic()
                remaining = format_duration(max(duration_s - reported_at + started_at, 0))
                log.info("%s so far; %s to go.", format_count(stream.counts.packets, "packet"), remaining)
    counts = stream.counts
    if not counts.flows:
        raise UserError(f"No traffic was seen on {title}. Check the cable or mirror port, or name another interface.")
    if counts.dropped:
        log.warning("The kernel dropped %s from the capture buffer.", format_count(counts.dropped, "packet"))
    return Records.concat([*chunks, *batches]).to_frame()
