"""Reading of complete or growing flow logs, as blocks of rows or as a stream of flow records."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from vedette.meter.records import Records
from vedette.support.errors import UserError
from vedette.tables.delimited import read_delimited_blocks
from vedette.tables.detection import detect_log_syntax
from vedette.tables.files import HEAD_BYTES, ZEEK_HEADER_PREFIXES, open_as_utf8, read_line_blocks
from vedette.tables.json_log import JsonLogParser, NfdumpJsonParser
from vedette.tables.layout import detect_layout
from vedette.tables.log_records import convert_log_rows
from vedette.tables.tail import LogPositions, create_line_filter, tail_file
from vedette.tables.zeek import ZeekLogParser

POLL_INTERVAL_S = 0.25
_SORT_SAMPLE_ROWS = 1000


class _LogParser:
    """Selects the TSV or the JSON parser from the first non-blank block."""

    def __init__(self, path: Path, counts: Counter[str]) -> None:
        self._path, self._counts = path, counts
        self._parser: JsonLogParser | ZeekLogParser | None = None

    def parse_block(self, block: bytes) -> list[pl.DataFrame]:
        if self._parser is None and block.strip():
            is_zeek = block.lstrip().startswith(ZEEK_HEADER_PREFIXES)
            self._parser = ZeekLogParser(str(self._path), self._counts) if is_zeek else JsonLogParser(self._counts)
        return self._parser.parse_block(block) if self._parser else []


def read_log_blocks(path: Path, counts: Counter[str], positions: LogPositions | None = None) -> Iterator[pl.DataFrame]:
    """Yield the flows of the log `path`, with the log's fields as columns. Skipped lines are added to `counts`.

    Lines that `positions` records as read are omitted.
    """
    match detect_log_syntax(path):
        case None:
            raise UserError(
                f"{path} is neither a Zeek conn.log nor a Suricata EVE log, nor the output of nfdump or Argus. "
                "Give one of those, or CSV or Parquet."
            )
        case "delimited":
            yield from read_delimited_blocks(path, detect_layout(path), counts, lambda _: False)
        case "nfdump json":
            yield from chain.from_iterable(map(NfdumpJsonParser(counts).parse_block, read_line_blocks(path)))
        case _:
            blocks = map(create_line_filter(positions), read_line_blocks(path))
            yield from chain.from_iterable(map(_LogParser(path, counts).parse_block, blocks))


def create_no_flows_error(source_name: object) -> UserError:
    return UserError(
        f"{source_name} holds no flows. Give Zeek's conn.log, an EVE log from a Suricata that logs 'flow' events, "
        "or a flow export with IP addresses and times such as 2025-01-06 09:12:00."
    )


class LogMeter:
    """Turns the blocks of one sensor's logs into flow records with host context."""

    def __init__(self, counts: Counter[str]) -> None:
        # Only logs need these kernels, and Numba is slow to import.
        from vedette.meter.context import HostContext
        from vedette.meter.log_clock import LogClock

        self._counts, self._context, self._log_clock, self.clock = counts, HostContext(), LogClock(), 0.0

    def measure_block(
        self, rows: pl.DataFrame, source_name: str, max_gap_s: float = math.inf
    ) -> tuple[Records, np.ndarray]:
        """Return the records of a block in emission order, and the index of each one's row.

        For a followed log, `max_gap_s` is the real time since the previous block.
        """
        records, row_indices = convert_log_rows(rows, source_name, self._counts)
        order, times = self._log_clock.order_flows(records["start"], records["end"], max_gap_s)
        self.clock = float(times[-1]) if len(times) else self.clock
        records = replace(records.take(order), clock=self.clock)
        records.identity["time"] = times
        self._context.add_records(records)
        return records, row_indices[order]


class LogStream:
    """An iterable of the flow records in the files `paths`. With `follow`, the last is followed until `stop`."""

    def __init__(self, paths: Iterable[str | Path], *, follow: bool = False) -> None:
        self._paths = list(map(Path, paths))
        self._followed_path = self._paths.pop() if follow else None
        self._is_stopped = False
        self.positions: LogPositions | None = None
        """If set before iteration, the lines that it counts as read are skipped."""
        self.flows = 0
        self.skipped: Counter[str] = Counter()
        """The number of lines that produced no record, by reason."""

    def stop(self) -> None:
        """End the iteration after the current batch. Safe to call from a signal handler or another thread."""
        self._is_stopped = True

    def __iter__(self) -> Iterator[Records]:
        meter = LogMeter(self.skipped)
        for path in sort_logs_by_time(self._paths):
            for rows in read_log_blocks(path, self.skipped, self.positions):
                yield self._measure_block(meter, rows, path)
                if self._is_stopped:
                    return
        if self._followed_path:
            yield from self._follow_log(meter, self._followed_path)
        elif not self.flows and self.skipped.total():
            raise create_no_flows_error(self._paths[0])

    def _measure_block(self, meter: LogMeter, rows: pl.DataFrame, path: Path, max_gap_s: float = math.inf) -> Records:
        records = meter.measure_block(rows, str(path), max_gap_s)[0]
        self.flows += len(records)
        return records

    def _follow_log(self, meter: LogMeter, path: Path) -> Iterator[Records]:
        parser, last_data_time = _LogParser(path, self.skipped), time.monotonic()
        for block in tail_file(path, self.positions):
            for rows in parser.parse_block(block):
                yield self._measure_block(meter, rows, path, time.monotonic() - last_data_time)
                last_data_time = time.monotonic()
            if self._is_stopped:
                return
            if not block:
                time.sleep(POLL_INTERVAL_S)
                # An idle log does not advance the clock, so an empty batch advances it by the elapsed real time.
                yield Records.create_blank(0, meter.clock and meter.clock + time.monotonic() - last_data_time)


def sort_logs_by_time(paths: Sequence[Path]) -> list[Path]:
    """Sort `paths` by the end time of their first flow. By name, `eve.json` would precede its older rotations."""

    def get_first_end_time(path: Path) -> float:
        if detect_log_syntax(path) in ("zeek", "json lines"):
            with open_as_utf8(path) as stream:
                blocks = _LogParser(path, Counter()).parse_block(stream.read(HEAD_BYTES))
        else:
            blocks = [rows.head(_SORT_SAMPLE_ROWS) for rows in islice(read_log_blocks(path, Counter()), 1)]
        ends = [convert_log_rows(rows, str(path), Counter())[0]["end"] for rows in blocks]
        return min((float(times.min(initial=np.inf)) for times in ends), default=np.inf)

    return sorted(paths, key=get_first_end_time) if len(paths) > 1 else list(paths)
