"""The entry points: `read_table` reads inputs for training, and `read_for_model` reads them for inference."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import polars as pl

from vedette.meter.features import FEATURE_VERSION
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.support.plurals import format_count
from vedette.tables.cells import find_column, normalize_column_name
from vedette.tables.class_names import find_benign_classes
from vedette.tables.column_roles import ADDRESS
from vedette.tables.column_selection import build_table, convert_column, count_missing_cells
from vedette.tables.datasets.registry import get_dataset
from vedette.tables.datasets.spec import Subset
from vedette.tables.labels import extract_labels
from vedette.tables.loading import SPAN_LABEL_COLUMN, load_inputs
from vedette.tables.options import ReadOptions
from vedette.tables.sources import Inputs
from vedette.tables.table import Table


def _log_read_counts(table: Table, source_name: str, max_lines: int = 12) -> Table:
    """Log up to `max_lines` entries of `table.read_counts`, and return `table`."""
    for description, count in islice(table.read_counts.items(), max_lines):
        log.info("%s: %s: %s.", escape_unprintable(source_name), escape_unprintable(description), f"{count:,}")
    if len(table.read_counts) > max_lines:
        log.info(
            "%s: %s, which `vedette audit` lists.",
            escape_unprintable(source_name),
            format_count(len(table.read_counts) - max_lines, "more such count"),
        )
    return table


def read_table(
    inputs: Inputs, read_options: ReadOptions | None = None, *, published: bool = False, subset: Subset = "train"
) -> Table:
    """Return the training table for `inputs`: tables, logs or captures, as paths or data frames.

    Identifiers and second labels go to `Table.metadata`. With `published`, a data set keeps all of its other columns
    unmodified, so that a paper's preprocessing can be reproduced. `subset` selects among the files in a data set's
    directory.
    """
    read_options = read_options or ReadOptions()
    categorical_columns = (
        get_dataset(read_options.dataset).categorical_columns if published and read_options.dataset else ()
    )
    loaded = load_inputs(
        inputs, read_options, published=published, is_verbatim=categorical_columns.__contains__, subset=subset
    )
    table = build_table(loaded, read_options, published)
    address_count = list(table.excluded_columns.values()).count(ADDRESS)
    if table.records is None and not read_options.dataset and address_count >= 2:
        log.warning(
            "%s has address columns, but is read as a generic table: its model has no baseline and cannot watch "
            "traffic. For that, give captures, Zeek or Suricata logs, or the output of nfdump or Argus.",
            escape_unprintable(loaded.source_name),
        )
    return _log_read_counts(table, loaded.source_name)


def read_for_model(
    inputs: Inputs,
    read_options: ReadOptions,
    columns: Mapping[str, bool],
    classes: Iterable[str] = (),
    feature_version: int | None = None,
    subset: Subset = "all",
) -> Table:
    """Return every row of `inputs`, in order, with exactly a model's `columns` as features.

    `columns` maps each name to whether it is categorical. The label is read if present, and spelled as in `classes`.
    `feature_version` is set if the model was trained on flow records.
    """
    if feature_version not in (None, FEATURE_VERSION):
        raise UserError(
            f"The model was trained on flow features of version {feature_version}, but this Vedette measures version "
            f"{FEATURE_VERSION}. Train it again."
        )
    loaded = load_inputs(
        inputs, replace(read_options, per_class=None), as_flows=feature_version is not None, subset=subset
    )
    frame = loaded.frame
    names_by_key = {normalize_column_name(name): name for name in frame.columns}
    if missing_names := [name for name in columns if normalize_column_name(name) not in names_by_key]:
        expected_keys = {normalize_column_name(name) for name in columns}
        extra_names = [name for key, name in names_by_key.items() if key not in expected_keys]
        raise UserError(
            f"{loaded.source_name} lacks {len(missing_names)} of the model's {format_count(len(columns), 'column')}: "
            f"{format_list(missing_names, 20)}. "
            + (f"It has others: {format_list(extra_names, 20)}. " if extra_names else "")
            + "Give data with the columns that the model was trained on, or train on data like this."
        )
    model_names = {names_by_key[normalize_column_name(name)]: name for name in columns}
    features = [convert_column(frame[input_name], columns[name]) for input_name, name in model_names.items()]
    count_missing_cells(loaded, features)
    label = (
        SPAN_LABEL_COLUMN
        if read_options.labels
        else read_options.label and find_column(frame.columns, read_options.label)
    )
    labels = extract_labels(frame, label, loaded.counts, tuple(classes)) if label else None
    table = Table(
        pl.DataFrame(features).rename(model_names),
        labels,
        () if labels is None else find_benign_classes(labels.drop_nulls().unique(), read_options.benign),
        metadata=frame.drop(model_names),
        read_options=read_options,
        feature_version=feature_version,
        records=loaded.records,
        read_counts=dict(+loaded.counts),
    )
    return _log_read_counts(table, loaded.source_name)
