"""Loading of all inputs of a command, whether tables, logs or captures, into one frame."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from vedette.meter.features import FEATURE_NAMES, FEATURE_VERSION
from vedette.meter.record_schema import ADDED_FEATURE_NAMES, add_missing_features
from vedette.meter.records import IDENTITY, Records
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.tables.cells import concat_blocks, find_column, normalize_column_name, parse_numbers
from vedette.tables.class_names import find_benign_classes, normalize_labels
from vedette.tables.column_roles import detect_identifier, is_label_name
from vedette.tables.datasets.registry import get_dataset
from vedette.tables.datasets.spec import DatasetSpec, Subset
from vedette.tables.detection import classify_inputs, detect_log_syntax
from vedette.tables.label_spans import check_span_times, label_records, read_spans
from vedette.tables.labels import extract_labels, select_label_column
from vedette.tables.log_records import find_unread_columns, has_flow_log_columns
from vedette.tables.logs import LogMeter, create_no_flows_error, sort_logs_by_time
from vedette.tables.options import ReadOptions
from vedette.tables.sources import (
    SOURCE_FILE_COLUMN,
    BlockLoader,
    Inputs,
    TableSource,
    describe_source,
    resolve_sources,
    sample_per_class,
)

SPAN_LABEL_COLUMN = "label"
"""The column to which the classes from a label file are written."""

_IDENTITY_COLUMN = "\0identity"
_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class LoadedInputs:
    """The rows of all inputs, before their columns are assigned roles."""

    frame: pl.DataFrame
    source_name: str
    """The name of the inputs in messages."""
    kind: str
    """`capture`, `log` or `table`."""
    dataset: DatasetSpec | None
    counts: Counter[str]
    records: Records | None = None
    """Set if the rows are flow records. In that case `frame` has a column for each flow feature."""


def _classify_sources(sources: list[TableSource]) -> tuple[list[TableSource], str]:
    """Return the files and frames to read for `sources`, and their common kind: `capture`, `log` or `table`."""
    if all(isinstance(source, Path) for source in sources):
        inputs = classify_inputs([source for source in sources if isinstance(source, Path)])
        return [path for path, _ in inputs], inputs[0][1] if inputs[0][1] in ("capture", "log") else "table"
    tables: list[TableSource] = []
    for source in sources:
        files, kind = _classify_sources([source]) if isinstance(source, Path) else ([source], "table")
        if kind != "table":
            raise UserError(f"{source} is a {kind}, but the data frame is a table. Give inputs of one kind.")
        tables += files
    return tables, "table"


def _meter_capture_files(paths: list[Path], source_name: str, counts: Counter[str]) -> Records:
    from vedette.meter.stream import meter_captures  # Numba is slow to import, and only captures need it.

    stream = meter_captures(paths)
    records = Records.concat(stream)
    counts.update({f"packets skipped: {reason}": count for reason, count in stream.counts.skipped.items()})
    if not len(records):
        raise UserError(f"{source_name} holds no flows. Give a capture with packets in it.")
    return records


def _add_flow_features(
    blocks: Iterable[pl.DataFrame], source_name: str, counts: Counter[str]
) -> Iterator[pl.DataFrame]:
    """Add the flow features to `blocks` of log rows. Identities are added as a byte column, to survive sampling."""
    meter = None
    for block in blocks:
        if not has_flow_log_columns(block.columns):
            yield block
            continue
        meter = meter or LogMeter(counts)
        records, row_indices = meter.measure_block(block, source_name)
        records = records.take(np.argsort(row_indices))
        identity = records.identity.view(np.uint8).reshape(-1, IDENTITY.itemsize)
        features = pl.from_numpy(records.features, FEATURE_NAMES, orient="row")
        yield block[np.sort(row_indices)].with_columns(*features, pl.Series(_IDENTITY_COLUMN, identity))


def _extract_flow_records(frame: pl.DataFrame, source_name: str) -> tuple[pl.DataFrame, Records | None]:
    """Return `frame` and its flow records. The records are None unless it came from a log or `vedette flows`."""
    if _IDENTITY_COLUMN in frame.columns:
        if frame[_IDENTITY_COLUMN].has_nulls():
            raise UserError(f"{source_name} mixes logs and tables. Give inputs of one kind.")
        identity = np.ascontiguousarray(frame[_IDENTITY_COLUMN].to_numpy(writable=True)).view(IDENTITY).ravel()
        features = frame.select(FEATURE_NAMES).to_numpy(order="c", writable=True)
        return frame.drop(_IDENTITY_COLUMN), Records(identity, features, float(identity["time"].max()))
    version_column = find_column(frame.columns, "feature_version")
    if version_column is None:
        return frame, None
    from vedette.meter.table import IDENTITY_COLUMNS

    record_columns = {*FEATURE_NAMES, *IDENTITY_COLUMNS}
    if other_versions := set(parse_numbers(frame[version_column]).drop_nulls().unique()) - {FEATURE_VERSION}:
        raise UserError(
            f"{source_name} holds flow records of feature version {min(other_versions):g}, "
            f"but this Vedette measures version {FEATURE_VERSION}. Run `vedette flows` on the captures again."
        )
    frame = frame.rename(
        {name: normalize_column_name(name) for name in frame.columns if normalize_column_name(name) in record_columns}
    )
    if not record_columns <= {*frame.columns, *ADDED_FEATURE_NAMES}:
        return frame, None  # Columns were removed, so this is an ordinary table.
    frame = add_missing_features(frame)
    frame = frame.with_columns(parse_numbers(parse_numbers(frame[name]).cast(pl.Float32)) for name in FEATURE_NAMES)
    return frame, Records.from_frame(frame)


def read_record_tables(paths: list[Path]) -> Iterator[Records]:
    """Yield batches of the flow records in `paths`, which are tables that `vedette flows` wrote."""
    for path in paths:
        for block in BlockLoader(Counter(), None, lambda _: False).read_blocks(path):
            for rows in block.iter_slices(_BATCH_ROWS):
                if (records := _extract_flow_records(rows, str(path))[1]) is None:
                    raise UserError(
                        f"{path} is not traffic. Give captures, a Zeek conn.log, a Suricata EVE log, a flow export, "
                        "or what 'vedette flows' wrote. For another table, use 'vedette predict'."
                    )
                yield records


def _apply_label_file(loaded: LoadedInputs, path: Path) -> LoadedInputs:
    """Return `loaded` with the classes from the label file `path`, and without the records that it ignores."""
    if loaded.records is None:
        raise UserError(
            f"--labels is for captures, logs and flow records, but {loaded.source_name} is a table. Use --label COLUMN."
        )
    spans = read_spans(path, loaded.counts)
    check_span_times(spans, loaded.records, path)
    labels = label_records(loaded.records, spans, loaded.counts).alias(SPAN_LABEL_COLUMN)
    has_label = labels.is_not_null()
    if not has_label.any():
        raise UserError(f"{path} says to ignore every record of {loaded.source_name}. Narrow its 'ignore' rows.")
    loaded.counts["flow records left out, as the label file says"] += labels.null_count()
    frame = loaded.frame.with_columns(labels).filter(has_label)
    return replace(loaded, frame=frame, records=loaded.records.take(has_label.to_numpy()))


def _lacks_benign_class(frame: pl.DataFrame, read_options: ReadOptions, source_name: str) -> bool:
    """Return whether `frame` has labels, and none of its classes has a default benign name."""
    label = select_label_column(frame, read_options, None, source_name)
    labels = extract_labels(frame, label, Counter()) if label else None
    return labels is not None and not find_benign_classes(labels.drop_nulls().unique())


def _warn_of_unread_columns(frame: pl.DataFrame, read_options: ReadOptions, source_name: str) -> None:
    """Log the columns of a delimited log that could be features of a generic table, but that flow records omit."""
    ignored_names = (*FEATURE_NAMES, SOURCE_FILE_COLUMN, read_options.label or "", *read_options.drop)
    ignored_keys = set(map(normalize_column_name, ignored_names))
    names = [
        name
        for name in find_unread_columns(frame.head(1), source_name)
        if normalize_column_name(name) not in ignored_keys
        and not is_label_name(name)
        and frame[name].ne_missing(frame[name][0]).any()
        and not detect_identifier(frame[name])
    ]
    if names:
        log.warning(
            "%s is read as a flow log, whose features do not include these columns: %s. "
            "To read it as a generic table with its own columns and no baseline, name one of them with --keep.",
            *map(escape_unprintable, (source_name, format_list(names, 20))),
        )


def load_inputs(
    inputs: Inputs,
    read_options: ReadOptions,
    *,
    as_flows: bool | None = None,
    published: bool = False,
    is_verbatim: Callable[[str], bool] | None = None,
    subset: Subset = "all",
) -> LoadedInputs:
    """Read `inputs`, and apply the label file in `read_options`, if any.

    `as_flows` converts rows with a log's fields to flow records; by default that applies to logs without `--dataset`,
    except for delimited files with `--keep` or with labels but no benign class.
    `published` skips a data set's `clean_block`. Columns whose name satisfies `is_verbatim` keep their original text.
    `subset` selects among a data set's files in a directory.
    """
    dataset = get_dataset(read_options.dataset) if read_options.dataset else None
    sources, kind = _classify_sources(resolve_sources(inputs, dataset, subset))
    paths = [source for source in sources if isinstance(source, Path)]
    if dataset and subset == "train" and (test_files := [str(path) for path in paths if dataset.is_test_file(path)]):
        log.warning(
            "Training on a published test file, so results on it will be inflated: %s.", format_list(test_files)
        )
    source_name = describe_source(sources[0]) + (f" (with {len(sources) - 1} more)" if len(sources) > 1 else "")
    counts = Counter[str]()
    if read_options.labels:
        read_spans(read_options.labels, Counter())  # Validate the label file before reading the captures.
    if kind == "capture":
        if dataset:
            raise UserError(f"{source_name} is a capture, but --dataset names a layout of tables. Omit it.")
        captured_records = _meter_capture_files(paths, source_name, counts)
        loaded = LoadedInputs(captured_records.to_frame(), source_name, kind, None, counts, captured_records)
        return _apply_label_file(loaded, read_options.labels) if read_options.labels else loaded

    def is_verbatim_column(name: str) -> bool:
        return normalize_column_name(name) == normalize_column_name(read_options.label or "") or bool(
            is_verbatim and is_verbatim(name)
        )

    is_delimited_log = False
    if as_flows is None and kind == "log" and not dataset:
        is_delimited_log = all(detect_log_syntax(path) == "delimited" for path in paths)
        if as_flows := not (is_delimited_log and read_options.keep):
            sources = [*sort_logs_by_time(paths)]
    blocks = BlockLoader(counts, dataset, is_verbatim_column).read_aligned_blocks(sources)
    if dataset and not published:
        blocks = (dataset.clean_block(block, read_options.keep) for block in blocks)
    if as_flows or read_options.labels:
        blocks = _add_flow_features(blocks, source_name, counts)
    if read_options.per_class and not read_options.labels:
        frame = sample_per_class(
            blocks,
            lambda block: _get_sampling_classes(block, read_options, dataset, source_name),
            read_options.per_class,
            counts,
        )
    else:
        frame = concat_blocks(blocks)
    if frame.is_empty():
        raise (
            create_no_flows_error(source_name)
            if kind == "log"
            else UserError(f"{source_name} has no rows below its header. Check the file.")
        )
    frame, records = _extract_flow_records(frame, source_name)
    if is_delimited_log and as_flows:
        if not (read_options.labels or read_options.benign) and _lacks_benign_class(frame, read_options, source_name):
            log.warning(
                "%s has no benign rows to learn a baseline from, so it is not read as a flow log without --benign.",
                escape_unprintable(source_name),
            )
            return load_inputs(paths, read_options, as_flows=False, is_verbatim=is_verbatim)
        _warn_of_unread_columns(frame, read_options, source_name)
    loaded = LoadedInputs(frame, source_name, kind, dataset, counts, records)
    return _apply_label_file(loaded, read_options.labels) if read_options.labels else loaded


def _get_sampling_classes(
    block: pl.DataFrame, read_options: ReadOptions, dataset: DatasetSpec | None, source_name: str
) -> pl.Series:
    label = select_label_column(block, read_options, dataset, source_name)
    return normalize_labels(block[label]).str.to_lowercase() if label else pl.repeat("", block.height, eager=True)
