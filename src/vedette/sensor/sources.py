"""The inputs of a watch, each as batches of flow records: captures, interfaces, logs, record files and `Records`."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from vedette.capture.files import is_capture
from vedette.capture.live import list_interfaces
from vedette.meter.records import Records
from vedette.meter.stream import FlowStream, StreamCounts, meter_captures, meter_interface
from vedette.sensor.input_progress import InputProgress
from vedette.support.errors import UserError
from vedette.support.messages import format_list

if TYPE_CHECKING:  # A watch on packets does not import the log and table readers.
    from vedette.tables.logs import LogStream

TrafficInput = str | Path | Sequence[str | Path] | Records | Iterable[Records]


class TrafficSource:
    """Call `start`, then iterate once for the batches of the stream that `open_stream` returns.

    `title` names the source in messages, and `files` are the paths that it reads. `is_live` says that the traffic
    arrives in real time.
    """

    def __init__(
        self,
        title: str,
        open_stream: Callable[[], Iterable[Records]],
        *,
        is_live: bool = False,
        files: Sequence[Path] = (),
    ) -> None:
        self.title, self.is_live, self.files = title, is_live, files
        self._open_stream, self._record_count, self._is_stopped = open_stream, 0, False
        self.flow_stream: FlowStream | None = None
        """After `start`, the meter's stream if the source reads packets."""

    def start(self, duration_s: float | None = None, stop_event: threading.Event | None = None) -> None:
        """Open the stream, which begins a live capture. It stops after `duration_s`, or when `stop_event` is set."""
        self._stream = self._open_stream()
        self.flow_stream = self._stream if isinstance(self._stream, FlowStream) else None
        self._deadline, self._stop_event = time.monotonic() + (duration_s or math.inf), stop_event or threading.Event()

    def resume_from(self, progress: InputProgress) -> None:
        """Skip the input that `progress` records as read. Only a source of logs can, so this does nothing."""

    def stop(self) -> None:
        """End the iteration, after the records of all flows in progress. Safe to call in a signal handler."""
        self._is_stopped = True
        if self.flow_stream:
            self.flow_stream.stop()

    def _generate_batches(self) -> Iterator[Records]:
        for records in self._stream:
            yield records
            if self._is_stopped and not self.flow_stream:  # A meter first yields its flows in progress.
                return

    def __iter__(self) -> Iterator[Records]:
        for records in self._generate_batches():
            self._record_count += len(records)
            yield records
            if self._is_stopped or time.monotonic() >= self._deadline or self._stop_event.is_set():
                self.stop()

    @property
    def counts(self) -> StreamCounts:
        return self.flow_stream.counts if self.flow_stream else StreamCounts(flows=self._record_count)


class _LogSource(TrafficSource):
    """Flow logs, which can resume after the last line that an earlier run processed."""

    def __init__(self, title: str, log_stream: LogStream, *, is_live: bool, files: Sequence[Path]) -> None:
        super().__init__(title, lambda: log_stream, is_live=is_live, files=files)
        self._log_stream, self._resumed_clock = log_stream, 0.0

    def resume_from(self, progress: InputProgress) -> None:
        self._log_stream.positions, self._resumed_clock = progress.log_positions, progress.clock

    def stop(self) -> None:
        super().stop()
        self._log_stream.stop()

    def _generate_batches(self) -> Iterator[Records]:
        started_at = time.monotonic()
        for records in self._log_stream:
            if self._resumed_clock and not records.clock:  # A resumed log has no clock until its first new line.
                records = replace(records, clock=self._resumed_clock + time.monotonic() - started_at)
            yield records

    @property
    def counts(self) -> StreamCounts:
        skip_counts = {reason: count for reason, count in self._log_stream.skipped.items() if count}
        return StreamCounts(flows=self._record_count, skipped=skip_counts)


def _open_record_files(files: list[Path]) -> TrafficSource:
    from vedette.tables.loading import read_record_tables

    batches = read_record_tables(files)
    first_batches = list(islice(batches, 1))  # Reject any other table now, before the watch writes to its directory.
    return TrafficSource(format_list(files, 3), lambda: chain(first_batches, batches), files=files)


def _find_current_log(directory: Path, logs: list[Path]) -> Path:
    """Return the file to follow for `directory`: the newest of `logs`, or the empty file that replaced it."""
    newest = max((path for path in logs if path.is_relative_to(directory)), key=lambda path: path.stat().st_mtime)
    unrotated = newest.with_name(re.sub(r"[.-]\d+(\.\w+)?$", "", newest.name))
    return unrotated if unrotated.is_file() else newest


def _open_logs_or_tables(paths: list[Path], follow: bool | None) -> TrafficSource:
    from vedette.tables.detection import classify_inputs, detect_log_syntax
    from vedette.tables.logs import LogStream

    # A log that is to be followed may not exist yet, or be empty.
    is_live = follow is not False
    is_last_log_pending = is_live and not (paths[-1].exists() and paths[-1].stat().st_size)
    inputs = classify_inputs(paths[:-1] if is_last_log_pending else paths)
    files = [path for path, kind in inputs if kind != "empty"]
    if any(kind == "table" for _, kind in inputs):
        if follow or is_last_log_pending:
            raise UserError(f"--follow is for Zeek and Suricata logs, and {files[0]} is a table. Leave it out.")
        return _open_record_files(files)
    if is_live and files and not is_last_log_pending and detect_log_syntax(files[-1]) not in ("zeek", "json lines"):
        if follow:
            raise UserError(f"--follow is for Zeek and Suricata logs, and {files[-1]} is a flow export. Leave it out.")
        is_live = False
    if is_live and (is_last_log_pending or paths[-1].is_dir()):
        current_log = _find_current_log(paths[-1], files) if paths[-1].is_dir() else paths[-1]
        files = [*(path for path in files if path != current_log), current_log]
    return _LogSource(format_list(paths, 3), LogStream(files, follow=is_live), is_live=is_live, files=files)


def open_source(
    inputs: TrafficInput | None, interface: str | Sequence[str] | None = None, *, follow: bool | None = False
) -> TrafficSource:
    """Validate `inputs` or `interface`, of which exactly one must be given, and return their source.

    If `follow` is True, the last log is read as it grows, and any other input is an error. If it is None, a log is
    followed and any other input is read to its end.
    """
    if isinstance(inputs, str | Path | Records):
        inputs = cast("TrafficInput", [inputs])
    if (interface is None) == (not inputs):
        raise UserError("Give one thing to watch: captures or logs, - for a pipe, or --interface NAME.")
    if interface is not None:
        if follow:
            raise UserError("--follow is for a growing log, and an interface is always watched live. Leave it out.")
        return TrafficSource(", ".join(list_interfaces(interface)), lambda: meter_interface(interface), is_live=True)
    if not isinstance(inputs, Sequence) or isinstance(inputs[0], Records):
        return TrafficSource("flow records", lambda: cast("Iterable[Records]", inputs))
    paths = [Path(path_like) for path_like in cast("Sequence[str | Path]", inputs)]
    for path in paths:
        if not (path.exists() or str(path) == "-" or (follow and path == paths[-1] and path.parent.is_dir())):
            raise UserError(f"{path} does not exist. Check the path.")
    captures = [path for path in paths if (path.exists() or str(path) == "-") and is_capture(path)]
    if not captures:
        return _open_logs_or_tables(paths, follow)
    if len(captures) < len(paths):
        from vedette.tables.detection import classify_inputs

        paths = [path for path, _ in classify_inputs(paths)]
    if follow:
        raise UserError(
            f"--follow is for logs, and {paths[-1]} is a capture. For one that grows, run: "
            "tail -c +1 -f FILE | vedette watch - --model DIR"
        )
    stream = meter_captures(paths)
    title = "standard input" if str(paths[0]) == "-" else format_list(paths, 3)
    return TrafficSource(title, lambda: stream, is_live=stream.is_live, files=stream.inputs)
