"""The pipeline from a frame source to batches of flow records, for files, pipes and interfaces alike."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from vedette.capture.files import find_capture_files, is_pipe, read_files
from vedette.capture.live import LiveCapture
from vedette.capture.packet import FrameBatch, create_idle_batch
from vedette.capture.pipe import read_pipe
from vedette.meter.flows import FlowMeter
from vedette.meter.records import Records
from vedette.meter.visibility import VisibilityMonitor, VisibilityReport
from vedette.protocols.pipeline import PacketDecoder
from vedette.support.errors import UserError
from vedette.support.messages import log
from vedette.support.prefetch import prefetch_items

_LIVE_DELAY_S, _LIVE_TICK_S = 0.2, 1.0
_IDLE_GRACE_S, _BUSY_GRACE_S = 0.25, 1.0
_VISIBILITY_INTERVAL_S = 60.0


@dataclass(frozen=True)
class StreamCounts:
    """A stream's totals so far. The field names are keys of `vedette flows --json`."""

    packets: int = 0
    ip_packets: int = 0
    flows: int = 0
    """The number of flow records."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Packets that are in no record, by reason."""
    evicted: int = 0
    """Flows evicted from the full flow table. Their packets are still in records."""
    dropped: int = 0
    """Packets that the kernel dropped before they could be read. They are not among `packets`."""


class FlowStream:
    """A single-use iterable of batches of records. A background thread decodes and meters the frames of `source`.

    The last batch, and about one per second from a live source, is yielded even if it is empty, to advance the clock.
    """

    def __init__(
        self,
        source: Iterable[FrameBatch],
        *,
        is_live: bool = False,
        inputs: Sequence[Path] = (),
        meter: FlowMeter | None = None,
    ) -> None:
        self.is_live = is_live
        self.inputs = inputs
        """The files that the stream reads, with directories expanded."""
        self._source = source
        self._decoder, self._meter = PacketDecoder(), meter or FlowMeter()
        self._record_count = 0
        self._stop_time = math.inf
        self._monitor = VisibilityMonitor(self._decoder, is_live=is_live)
        self._warned_kinds: set[str] = set()
        self.visibility = VisibilityReport()
        """Updated every `_VISIBILITY_INTERVAL_S` of a live source's clock, and at the end of any source."""

    @property
    def counts(self) -> StreamCounts:
        decoder, dropped = self._decoder, getattr(self._source, "dropped_count", 0)
        return StreamCounts(
            decoder.packet_count,
            decoder.ip_packet_count,
            self._record_count,
            dict(decoder.skip_counts),
            self._meter.eviction_counts["flows"],
            dropped,
        )

    @property
    def eviction_counts(self) -> dict[str, int]:
        """The number of entries evicted from each table of the decoder and the meter, by the table's name."""
        return self._decoder.eviction_counts | self._meter.eviction_counts

    @property
    def table_utilization(self) -> float:
        """The fraction of the flow table that is in use."""
        return self._meter.table_utilization

    @property
    def link_faults(self) -> dict[str, str]:
        """A message for each captured interface that cannot receive."""
        return getattr(self._source, "link_faults", {})

    def stop(self, delay_s: float = 0.0) -> None:
        """End the stream after `delay_s`, and flush all open flows. Safe in a signal handler or another thread."""
        self._stop_time = min(self._stop_time, time.monotonic() + delay_s)

    def _update_visibility(self) -> None:
        """Replace `visibility`, and log each kind of warning the first time that it occurs."""
        self.visibility = self._monitor.create_report()
        for kind, message in self.visibility.warnings.items():
            if kind not in self._warned_kinds:
                self._warned_kinds.add(kind)
                log.warning("Warning: %s", message)

    def _monitor_batches(self) -> Iterator[Records]:
        """Yield the batches and update `visibility`, on the decoder's thread so that its counts match the records."""
        report_time = 0.0
        for records in self._generate_batches():
            self._monitor.add_records(records)
            report_time = report_time or records.clock
            if self.is_live and abs(records.clock - report_time) >= _VISIBILITY_INTERVAL_S:
                report_time = records.clock
                self._update_visibility()
            yield records
        self._update_visibility()

    def __iter__(self) -> Iterator[Records]:
        with closing(prefetch_items(self._monitor_batches())) as batches:
            try:
                for records in batches:
                    self._record_count += len(records)
                    yield records
            finally:
                self._stop_time = -math.inf

    def compile_kernels(self) -> None:
        """Load or compile the kernels before capture starts, so that no packet waits for them."""
        list(self._meter.add_packets(self._decoder.decode_frames(create_idle_batch(0))))
        self._monitor.add_records(self._meter.drain_records())

    def _should_stop(self, frames: FrameBatch) -> bool:
        """Return whether the stop time has passed, plus a grace period for a live source's undelivered frames."""
        grace_s = 0.0 if not self.is_live else _BUSY_GRACE_S if len(frames.rows) else _IDLE_GRACE_S
        return time.monotonic() >= self._stop_time + grace_s

    def _generate_batches(self) -> Iterator[Records]:
        meter, last_drain_time = self._meter, time.monotonic()
        for frames in self._source:
            yield from (
                meter.advance_time(frames.idle_until_ns)
                if frames.idle_until_ns
                else meter.add_packets(self._decoder.decode_frames(frames))
            )
            if self._should_stop(frames):
                break
            if self.is_live and time.monotonic() - last_drain_time >= (
                _LIVE_DELAY_S if meter.pending_count else _LIVE_TICK_S
            ):
                last_drain_time = time.monotonic()
                if (records := meter.drain_records()).clock:
                    yield records
        yield from meter.flush_flows()
        yield meter.drain_records()


def meter_captures(paths: str | Path | Sequence[str | Path]) -> FlowStream:
    """Return one stream, in time order, for the capture files and directories `paths`, or for one pipe or `-`."""
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    if not paths:
        raise UserError("No capture was given. Expected a pcap or pcapng file, a directory, or - for standard input.")
    if not any(map(is_pipe, paths)):
        files = find_capture_files(paths)
        return FlowStream(read_files(files), inputs=files)
    if len(paths) > 1:
        raise UserError(
            f"{next(filter(is_pipe, paths))} is a pipe, which must be the only input. Save it to a file first."
        )
    return FlowStream(
        read_pipe(paths[0]), is_live=True, inputs=[Path("/dev/stdin" if str(paths[0]) == "-" else paths[0])]
    )


def meter_interface(names: str | Sequence[str], duration_s: float | None = None) -> FlowStream:
    """Start capturing on the interfaces `names`, and return a stream that runs until `stop` or for `duration_s`."""
    capture = LiveCapture(names)
    stream = FlowStream(capture, is_live=True)
    stream.compile_kernels()
    capture.start()
    if duration_s is not None:
        stream.stop(duration_s)
    return stream
