"""Selection of the label column, and extraction of each row's class."""

from collections import Counter
from difflib import get_close_matches

import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.tables.cells import find_column, normalize_column_name, normalize_text
from vedette.tables.class_names import is_benign, normalize_labels
from vedette.tables.column_roles import find_label_columns, is_label_name
from vedette.tables.datasets.spec import DatasetSpec
from vedette.tables.options import ReadOptions


def require_column(names: list[str], target_name: str, option: str, source_name: str) -> str:
    """Return the one of `names` that matches `target_name`, or raise a UserError that cites the flag `option`."""
    if (column_name := find_column(names, target_name)) is not None:
        return column_name
    keys = {normalize_column_name(name): name for name in names}
    close_matches = get_close_matches(normalize_column_name(target_name), keys, n=1)
    hint = (
        f"Did you mean '{keys[close_matches[0]]}'?"
        if close_matches
        else f"Give one of its columns: {format_list(names, 60)}."
    )
    raise UserError(f"{source_name} has no column '{target_name}' ({option}). {hint}")


def select_label_column(
    frame: pl.DataFrame, read_options: ReadOptions, dataset: DatasetSpec | None, source_name: str
) -> str | None:
    """Return the column that `--label` or `--dataset` specifies, or else the detected label column, or None."""
    if read_options.label is not None:
        return require_column(frame.columns, read_options.label, "--label", source_name)
    excluded_keys = {normalize_column_name(name) for name in (*read_options.drop, *read_options.keep)}
    names = [name for name in frame.columns if normalize_column_name(name) not in excluded_keys]
    if dataset:
        return next(filter(None, (find_column(names, name) for name in dataset.label_columns)), None)
    candidates = find_label_columns(frame[name] for name in names)
    candidates = [name for name in candidates if frame[name].count()] or candidates[:1]
    if len(candidates) > 1 and not find_column(candidates, "label"):
        raise UserError(
            f"{source_name} has several columns that look like labels: {format_list(candidates)}. "
            f"Choose one with --label, or learn without labels with --drop '{','.join(candidates)}'."
        )
    return find_column(candidates, "label") or next(iter(candidates), None)


def extract_labels(
    frame: pl.DataFrame, label: str, counts: Counter[str], known_classes: tuple[str, ...] = ()
) -> pl.Series | None:
    """Return each row's class from the column `label`, spelled as in `known_classes` where it occurs there.

    Many data sets name only the attacks in `label`. A row without a class is benign if another label column says so.
    Return None if no row has a class.
    """
    labels = normalize_labels(frame[label], known_classes)
    for name in frame.columns if labels.has_nulls() else ():
        if name == label or not is_label_name(name):
            continue
        other_labels = normalize_text(frame[name])
        is_benign_row = other_labels.is_in(
            [value for value in other_labels.drop_nulls().unique().head(100) if is_benign(value)]
        )
        needs_label = labels.is_null() & is_benign_row.fill_null(False)
        if needs_label.any() and normalize_column_name(name) not in ("benign", "is_benign"):
            benign_class = next(filter(is_benign, (*labels.drop_nulls().unique().sort(), *known_classes)), None)
            benign_value = other_labels.filter(needs_label).sort()[0]
            labels = labels.set(
                needs_label,
                benign_class or (benign_value if benign_value[0].isalpha() and benign_value != "false" else "benign"),
            )
            counts[f"rows without a '{label}' that '{name}' calls benign, read as benign"] += int(needs_label.sum())
    return labels if labels.count() else None
