"""Writing a stream of flow records to Parquet or CSV, one batch at a time."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from vedette.meter.features import FEATURE_GROUPS, FEATURE_NAMES
from vedette.meter.records import Records
from vedette.support.errors import UserError
from vedette.support.files import open_atomic, open_private

_ROW_GROUP_SIZE, _MIN_FRAME_ROWS = 1 << 16, 1 << 10
_FRACTIONAL_FEATURES = {feature.name for feature in (*FEATURE_GROUPS["Timing"], *FEATURE_GROUPS["Host context"])}
_INTEGER_DTYPES: dict[Any, Any] = {
    name: pl.Int64
    for name in FEATURE_NAMES
    if name not in _FRACTIONAL_FEATURES and not name.endswith(("_mean", "_std"))
}
"""In CSV, only these features have no decimal point, so that types inferred from the first rows are right."""


def _is_stream(output_path: Path) -> bool:
    """Return whether `output_path` is a pipe or a device. Standard output counts even if it is redirected to a file."""
    return str(output_path) == "/dev/stdout" or (output_path.exists() and not output_path.is_file())


def check_output_format(output_path: Path) -> None:
    """Raise UserError unless `output_path` has a supported suffix, or is a pipe or a device."""
    if output_path.suffix.lower() not in (".parquet", ".csv") and not _is_stream(output_path):
        raise UserError(
            f"Cannot tell the format of {output_path}. Use the suffix .parquet or .csv, or /dev/stdout for CSV."
        )


def _write_csv(batches: Iterable[Records], file: BinaryIO) -> None:
    for batch_index, records in enumerate(batches):
        if len(records) or batch_index == 0:
            records.to_frame().cast(_INTEGER_DTYPES).write_csv(file, include_header=batch_index == 0)
            file.flush()


def _coalesce_batches(batches: Iterable[Records]) -> Iterator[Records]:
    """Concatenate small `batches`. Until a row group is full, each data frame costs the overhead of 100 columns."""
    pending: list[Records] = []
    for records in filter(len, batches):
        pending.append(records)
        if sum(map(len, pending)) >= _MIN_FRAME_ROWS:
            yield pending[0] if len(pending) == 1 else Records.concat(pending)
            pending = []
    yield Records.concat(pending)


def _write_parquet(batches: Iterable[Records], file: BinaryIO) -> None:
    failures: list[BaseException] = []  # Polars would wrap these in its own exceptions.

    def generate_frames(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            for records in _coalesce_batches(batches):
                if failures:
                    return
                yield records.to_frame()
        except Exception as error:
            failures.append(error)

    class ErrorRecordingFile(io.RawIOBase):
        def write(self, content: Any) -> int:
            try:
                return file.write(content)
            except OSError as error:
                failures.append(error)
                raise

    frames = register_io_source(generate_frames, schema=Records.create_blank().to_frame().schema)
    sink = ErrorRecordingFile()
    options = {"compression": "lz4", "statistics": False, "row_group_size": _ROW_GROUP_SIZE}
    with ThreadPoolExecutor(1) as executor:  # This thread stays in Python, where signals are handled.
        try:
            executor.submit(frames.sink_parquet, sink, **options).result()  # type: ignore[arg-type]
        except BaseException as error:
            failures.append(error)
    if failures:
        raise failures[0]


def write_records(batches: Iterable[Records], output_path: Path, *, incremental: bool = False) -> None:
    """Write `batches` to `output_path` atomically. With `incremental`, write CSV in place, so that it can be tailed."""
    remaining = iter(batches)
    batches = chain([next(remaining)], remaining)  # An unreadable input fails here, before the output is opened.
    write_batches = _write_parquet if output_path.suffix.lower() == ".parquet" else _write_csv
    output_path.parent.mkdir(parents=True, exist_ok=True)
    is_stream = _is_stream(output_path)
    is_written_directly = is_stream or (incremental and write_batches is _write_csv)
    with (
        nullcontext(output_path) if is_written_directly else open_atomic(output_path) as path,
        path.open("ab") if is_stream else open(path, "wb", opener=open_private) as file,
    ):
        write_batches(batches, file)
