"""Separation of loaded columns into the label, the features and the metadata."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from vedette.meter.features import FEATURE_INDEX, FEATURE_VERSION
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.tables import column_roles
from vedette.tables.cells import (
    find_non_numeric,
    is_numeric_column,
    normalize_column_name,
    normalize_text,
    parse_numbers,
)
from vedette.tables.class_names import find_benign_classes
from vedette.tables.label_spans import BENIGN
from vedette.tables.labels import extract_labels, require_column, select_label_column
from vedette.tables.loading import SPAN_LABEL_COLUMN, LoadedInputs
from vedette.tables.options import ReadOptions
from vedette.tables.sources import SOURCE_FILE_COLUMN
from vedette.tables.table import Table

_DROPPED_REASON = "named by --drop"
_QUANTITY_PATTERN = r"^(\p{Sc} ?[-+\d.,]+|\([\d.,]+\)|[-+]?\d[\d.,]* ?(\p{Sc}|-|[\pL°/]{1,6}))$"
_UNREPORTED_REASON = ""
"""Excludes a column without reporting it: the label, or an identity field of a flow record."""


def convert_column(column: pl.Series, is_text: bool) -> pl.Series:
    """Return `column` in the representation of `Table.features`: normalized text if `is_text`, or else floats."""
    return normalize_text(column, fold_case=True) if is_text else parse_numbers(column)


def count_missing_cells(loaded: LoadedInputs, features: Iterable[pl.Series]) -> None:
    """Add the null cells of `features` to `loaded.counts`. Flow records are skipped: logs lack some features."""
    for feature in features if loaded.records is None else ():
        if not feature.has_nulls():
            continue
        text = feature.clear() if feature.dtype == pl.String else find_non_numeric(loaded.frame[feature.name])
        loaded.counts["cells that are empty, infinite or marked as missing"] += feature.null_count() - len(text)
        if len(text):
            description = (
                f"cells of text (such as '{text[0][:40]}') in the number column '{feature.name}', read as missing"
            )
            loaded.counts[description] += len(text)


def _count_quantities(loaded: LoadedInputs, features: Iterable[pl.Series]) -> None:
    """Count the cells of columns with units, such as `12 ms` or `$4`, which lose their order as categories."""
    for feature in features:
        if feature.dtype != pl.String:
            continue
        sample = feature.head(column_roles.SAMPLE_ROWS).drop_nulls().unique(maintain_order=True)
        quantities = sample.filter(sample.str.contains(_QUANTITY_PATTERN))
        if len(quantities) >= max(column_roles.MIN_EVIDENCE_ROWS, len(sample) / 2):
            description = f"cells of '{feature.name}' read as categories, not numbers, since they are written like "
            loaded.counts[f"{description}'{quantities[0]}'. Save bare numbers, in one unit"] += feature.count()


def _resolve_options(loaded: LoadedInputs, read_options: ReadOptions) -> ReadOptions:
    """Return `read_options` with the label column and the benign classes filled in, as a model stores them."""
    if read_options.labels:
        return replace(
            read_options,
            label=SPAN_LABEL_COLUMN,
            labels=None,
            benign=read_options.benign and (*read_options.benign, BENIGN),
        )
    if loaded.kind == "capture" and read_options.label:
        raise UserError(
            f"{loaded.source_name} is a capture, and has no column '{read_options.label}'. Use --labels FILE."
        )
    label = select_label_column(loaded.frame, read_options, loaded.dataset, loaded.source_name)
    if label and loaded.frame[label].count() and not (read_options.label or loaded.dataset):
        log.info(
            "Taking the column '%s' as the label. --label names another; --drop leaves it out.",
            escape_unprintable(label),
        )
    return replace(
        read_options, label=label, benign=read_options.benign or (loaded.dataset.benign if loaded.dataset else ())
    )


def _extract_classes(loaded: LoadedInputs, read_options: ReadOptions) -> tuple[pl.Series | None, tuple[str, ...]]:
    """Return each row's class, or None without labels, and the names of the benign classes."""
    if read_options.label is None:
        return None, ()
    labels = extract_labels(loaded.frame, read_options.label, loaded.counts)
    if labels is None:
        log.warning(
            "The label column '%s' of %s is empty, so the rows have no labels.",
            *map(escape_unprintable, (read_options.label, loaded.source_name)),
        )
        return None, ()
    loaded.counts["rows without a label"] += labels.null_count()
    classes = labels.drop_nulls().unique().sort()
    benign = find_benign_classes(classes, read_options.benign)
    if read_options.benign and not benign and not loaded.dataset:
        log.warning(
            "--benign names no class of %s, so all are attacks: %s.",
            escape_unprintable(loaded.source_name),
            format_list(classes),
        )
    elif not benign and not loaded.dataset and not read_options.labels:
        log.warning(
            "No class of %s is benign, so all count as attacks, and false alarms cannot be measured: %s. "
            "If some are benign, name them with --benign.",
            escape_unprintable(loaded.source_name),
            format_list(classes),
        )
    return labels, benign


def _get_declared_exclusions(loaded: LoadedInputs, read_options: ReadOptions, published: bool) -> dict[str, str]:
    """Return the reason for each column that `read_options` or the data set's spec excludes."""
    names, dataset = loaded.frame.columns, loaded.dataset
    reasons = {SOURCE_FILE_COLUMN: _UNREPORTED_REASON}
    if dataset:
        reasons |= {} if published else dataset.leaking_columns
        reasons |= {**dataset.metadata_columns, **dict.fromkeys(dataset.label_columns, column_roles.SECOND_LABEL)}
    by_key = {normalize_column_name(name): reason for name, reason in reasons.items()}
    exclusions = {name: by_key[normalize_column_name(name)] for name in names if normalize_column_name(name) in by_key}
    for name in read_options.keep:
        exclusions.pop(require_column(names, name, "--keep", loaded.source_name), None)
    exclusions |= {
        require_column(names, name, "--drop", loaded.source_name): _DROPPED_REASON for name in read_options.drop
    }
    return exclusions | ({read_options.label: _UNREPORTED_REASON} if read_options.label else {})


def _infer_exclusion_reason(
    column: pl.Series, loaded: LoadedInputs, labels: pl.Series | None, benign: tuple[str, ...]
) -> str | None:
    """Return why the name or content of `column` excludes it from the features, or None if it is a feature."""
    if loaded.dataset and loaded.records is None:
        # Content is ignored, so that every part of a known data set has the same features.
        return column_roles.detect_identifier_by_name(column.name)
    if column_roles.is_label_name(column.name) or (
        labels is not None and column_roles.is_second_label(column, labels, benign)
    ):
        return column_roles.SECOND_LABEL
    if loaded.records is None:
        return column_roles.detect_identifier(column)
    return (loaded.kind == "log" and column_roles.detect_identifier(column)) or _UNREPORTED_REASON


def build_table(loaded: LoadedInputs, read_options: ReadOptions, published: bool = False) -> Table:
    """Return the training table. With `published`, identifiers and leaking columns remain features."""
    read_options = _resolve_options(loaded, read_options)
    labels, benign = _extract_classes(loaded, read_options)
    reasons = _get_declared_exclusions(loaded, read_options, published)
    kept_names = (
        {normalize_column_name(name) for name in read_options.keep} if loaded.records is None else FEATURE_INDEX
    )
    categorical_columns = loaded.dataset.categorical_columns if loaded.dataset else ()
    features = []
    for column in loaded.frame:
        name = column.name
        if loaded.kind == "capture" and name not in FEATURE_INDEX:
            reasons[name] = _UNREPORTED_REASON
        if name in reasons:
            continue
        if name not in categorical_columns:
            column = convert_column(column, not is_numeric_column(column))
        elif not published:
            column = convert_column(column, is_text=True)
        if name.startswith("unnamed_") and not column.count():
            reasons[name] = _UNREPORTED_REASON  # An empty column, caused by a trailing separator on each line.
        elif (
            published
            or normalize_column_name(name) in kept_names
            or (reason := _infer_exclusion_reason(column, loaded, labels, benign)) is None
        ):
            features.append(column)
        else:
            reasons[name] = reason
    excluded_columns = {name: reasons[name] for name in loaded.frame.columns if reasons.get(name)}
    if not features:
        explanation = (
            format_list(f"'{name}' is {reason}" for name, reason in excluded_columns.items()) or "it has only the label"
        )
        raise UserError(
            f"{loaded.source_name} has no column to learn from: {explanation}. Check its separator, or use --keep."
        )
    count_missing_cells(loaded, features)
    _count_quantities(loaded, features)
    return Table(
        pl.DataFrame(features),
        labels,
        benign,
        metadata=loaded.frame.drop(feature.name for feature in features),
        excluded_columns=excluded_columns,
        read_options=read_options,
        feature_version=None if loaded.records is None else FEATURE_VERSION,
        records=loaded.records,
        read_counts=dict(+loaded.counts),
    )
