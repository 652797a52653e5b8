"""`vedette.flows`: convert packet captures or flow logs to a table of flow records."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

import polars as pl

from vedette.capture.files import is_capture
from vedette.meter.records import Records
from vedette.meter.stream import StreamCounts, meter_captures
from vedette.meter.writer import check_output_format, write_records
from vedette.support.arguments import validate_arguments
from vedette.support.files import check_output_path
from vedette.support.signals import handle_interrupt


@dataclass(frozen=True)
class FlowsResult(StreamCounts):
    """The packet and flow counters, and the records."""

    table: pl.DataFrame | None = field(default=None, repr=False, compare=False)
    """One row per record. None if the records were written to a file."""


def _convert_logs(files: list[Path], out: str | Path | None) -> FlowsResult:
    from vedette.tables.logs import LogStream  # This import is slow, and captures do not need it.

    stream = LogStream(files)
    table = _write_or_collect(chain(stream, [Records.create_blank(0)]), out, files)
    return FlowsResult(flows=stream.flows, skipped=dict(+stream.skipped), table=table)


def _write_or_collect(
    batches: Iterable[Records], out: str | Path | None, inputs: Sequence[Path], *, incremental: bool = False
) -> pl.DataFrame | None:
    if out is None:
        return pl.concat(map(Records.to_frame, batches))
    check_output_path(Path(out), inputs)
    check_output_format(Path(out))
    write_records(batches, Path(out), incremental=incremental)
    return None


@validate_arguments()
def flows(captures: str | Path | Sequence[str | Path], out: str | Path | None = None) -> FlowsResult:
    """Convert `captures` to flow records. Write them to the .parquet or .csv file `out`, or else return them.

    `captures` are pcap or pcapng files, flow logs, directories of either, or "-" for standard input. They are read as
    one stream in time order. On a pipe, Ctrl-C stops reading and keeps every record.
    """
    paths = [Path(captures)] if isinstance(captures, str | Path) else list(map(Path, captures))
    if all(map(Path.exists, paths)) and not all(map(is_capture, paths)):
        from vedette.tables.detection import classify_inputs

        inputs = classify_inputs(paths)
        paths = [path for path, _ in inputs]
        if inputs[0][1] == "log":
            return _convert_logs(paths, out)
    stream = meter_captures(paths)
    with handle_interrupt(stream.stop) if stream.is_live else nullcontext():
        table = _write_or_collect(stream, out, stream.inputs, incremental=stream.is_live)
    return FlowsResult(**asdict(stream.counts), table=table)
