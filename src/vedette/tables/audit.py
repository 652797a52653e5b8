"""The audit of a table: duplicates, label leakage, imbalance and other causes of inflated scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

import polars as pl

from vedette.support.messages import format_list
from vedette.support.plurals import format_count
from vedette.tables import column_roles
from vedette.tables.leakage import (
    LEAKAGE_THRESHOLD,
    MIN_CLASS_ROWS,
    draw_balanced_sample,
    find_leaking_spelling,
    score_single_column,
)
from vedette.tables.sources import SOURCE_FILE_COLUMN
from vedette.tables.table import Table

IMBALANCE_RATIO = 10
"""Classes are imbalanced once the largest has this many times the rows of the smallest."""

_LEAKAGE_ADVICE = {  # By whether the column is a feature.
    True: "Use --drop on any that would not generalize to another network.",
    False: "Training leaves it out.",
}


class ClassSize(TypedDict):
    rows: int
    distinct_rows: int


@dataclass(frozen=True)
class AuditFinding:
    """One defect. `kind` is a name from docs/tables.md, and `columns` is empty if the defect concerns rows."""

    kind: str
    columns: list[str]
    message: str


@dataclass(frozen=True)
class Audit:
    """The result of `vedette.audit`. `rows` and `features` are counts, and `label` is the label column's name."""

    rows: int
    features: int
    label: str | None
    classes: dict[str, ClassSize]
    """By class name, largest first."""
    benign: list[str]
    duplicates: int
    """Rows whose features and label repeat an earlier row's."""
    conflicts: int
    """Rows whose features also occur under another label."""
    findings: list[AuditFinding]
    counts: dict[str, int]
    """The number of rows or cells that were skipped or repaired in reading, by description."""


def _report_excluded_columns(table: Table) -> Iterator[AuditFinding]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in table.excluded_columns.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        kind = (
            "identifier"
            if reason in column_roles.IDENTIFIER_ROLES
            else "second label"
            if reason == column_roles.SECOND_LABEL
            else "left out"
        )
        yield AuditFinding(kind, names, f"{format_list(names, 20)}: left out of training as {reason}.")


def _find_suspicious_features(table: Table) -> Iterator[AuditFinding]:
    """Report constant features, and numeric features in which at least 2% of the values resemble Unix times."""
    if constant := [column.name for column in table.features if (column.eq_missing(column[:1])).all()]:
        yield AuditFinding("constant", constant, f"{format_list(constant)}: the same in every row.")
    for column in table.features.select(pl.col(pl.Float32, pl.Float64)):
        fraction = column_roles.get_timestamp_fraction(column.drop_nulls().to_numpy())
        if fraction >= 0.02:
            yield AuditFinding(
                "clock", [column.name], f"{column.name}: {fraction:.0%} of its values look like Unix times."
            )


def _binarize_labels(labels: pl.Series, benign: tuple[str, ...]) -> pl.Series:
    return labels.is_in(list(benign)).replace_strict({True: "benign", False: "attack"}, return_dtype=pl.String)


def _find_leaking_columns(table: Table, labels: pl.Series) -> Iterator[AuditFinding]:
    """Report the columns that alone predict the class, or else whether a row is benign."""
    label_names = {
        table.read_options.label,
        SOURCE_FILE_COLUMN,
        *(name for name, reason in table.excluded_columns.items() if reason == column_roles.SECOND_LABEL),
    }
    columns = {column.name: column for column in (*table.features, *table.metadata) if column.name not in label_names}
    for description, target in (
        ("the classes", labels),
        ("attacks from benign rows", _binarize_labels(labels, table.benign)),
    ):
        if (sample := draw_balanced_sample(target)) is None:
            continue
        accuracies = {name: score_single_column(column[sample[0]], sample[1]) for name, column in columns.items()}
        names = sorted(
            (name for name in columns if accuracies[name] >= LEAKAGE_THRESHOLD), key=lambda name: -accuracies[name]
        )
        columns = {name: column for name, column in columns.items() if name not in names}
        for is_feature, advice in _LEAKAGE_ADVICE.items():
            if matching_names := [name for name in names if (name in table.features) == is_feature]:
                scored = format_list((f"{name} ({accuracies[name]:.1%})" for name in matching_names), 20)
                message = f"{scored}: label leakage. Each of these columns alone separates {description}"
                yield AuditFinding("giveaway", matching_names, f"{message} at that balanced accuracy. {advice}")


def _find_leaking_spellings(raw_sample: pl.DataFrame, labels: pl.Series, table: Table) -> Iterator[AuditFinding]:
    """Report the text columns of `raw_sample` in which the spelling of one value predicts `labels`."""
    by_pattern: dict[str, list[str]] = {}
    for column in raw_sample.select(pl.col(pl.String)):
        if column.name != table.read_options.label and (class_by_spelling := find_leaking_spelling(column, labels)):
            pattern = ", and ".join(
                f"'{spelling}' goes with {name}" for spelling, name in sorted(class_by_spelling.items())
            )
            by_pattern.setdefault(pattern, []).append(column.name)
    for pattern, names in by_pattern.items():
        message = f"{format_list(names, 20)}: the spelling {pattern}."
        yield AuditFinding(
            "spelling", names, f"{message} Vedette reads one value; other tools may learn the label from it."
        )


def _find_imbalance(classes: dict[str, ClassSize]) -> Iterator[AuditFinding]:
    sizes = {name: counts["rows"] for name, counts in classes.items()}
    largest, smallest = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    if len(sizes) == 1:
        yield AuditFinding("imbalance", [], f"Every labelled row is '{largest}', so there is nothing to classify.")
    elif sizes[largest] >= IMBALANCE_RATIO * sizes[smallest]:
        yield AuditFinding(
            "imbalance",
            [],
            f"'{largest}' has {sizes[largest] / sizes[smallest]:,.0f} times the rows of '{smallest}'. "
            f"Always predicting '{largest}' is {sizes[largest] / sum(sizes.values()):.1%} accurate, "
            "so evaluate by macro-F1.",
        )
    if rare_classes := [name for name, counts in classes.items() if counts["distinct_rows"] < MIN_CLASS_ROWS]:
        yield AuditFinding(
            "imbalance", [], f"{format_list(rare_classes)}: under {MIN_CLASS_ROWS} distinct rows, too few to test on."
        )


def _report_conflicts(conflicting: pl.DataFrame) -> AuditFinding:
    """Summarize `conflicting`, which counts (`len`) each `label` of the feature hashes (`row`) that have several."""
    groups = conflicting.group_by("row").agg(pl.col("label").sort(), min_errors=pl.sum("len") - pl.max("len"))
    worst = (
        groups.group_by("label")
        .agg(pl.sum("min_errors"))
        .sort("min_errors", pl.col("label").list.join(""), descending=True)
    )
    return AuditFinding(
        "conflict",
        [],
        f"{conflicting['len'].sum():,} rows have equal features but different labels, most often "
        f"{format_list(worst['label'][0], 4)}. Any model gets at least {groups['min_errors'].sum():,} of them wrong.",
    )


def audit_table(table: Table, raw_sample: pl.DataFrame, raw_labels: pl.Series | None) -> Audit:
    """Return the audit of `table`. `raw_sample` is a sample of its rows as unparsed text, with classes `raw_labels`."""
    labels = table.labels if table.labels is not None else pl.repeat(None, len(table), dtype=pl.String, eager=True)
    distinct = pl.DataFrame({"row": table.features.hash_rows(), "label": labels}).group_by("row", "label").len()
    labelled = distinct.drop_nulls("label")
    sizes = (
        labelled.group_by("label")
        .agg(rows=pl.sum("len"), distinct=pl.len())
        .sort("rows", "label", descending=[True, False])
    )
    classes = {name: ClassSize(rows=total, distinct_rows=unique) for name, total, unique in sizes.rows()}
    conflicting = labelled.filter(pl.len().over("row") > 1)
    findings = []
    if duplicates := len(table) - distinct.height:
        message = (
            f"{format_count(duplicates, 'row')} ({duplicates / len(table):.1%}) "
            f"{'duplicates another' if duplicates == 1 else 'are duplicates of others'}, ignoring identifiers."
        )
        message += " A random split would test on rows that it trained on; Vedette's hold-out keeps copies together."
        findings.append(AuditFinding("duplicates", [], message))
    if conflicting.height:
        findings.append(_report_conflicts(conflicting))
    if classes:
        findings += [*_find_imbalance(classes), *_find_leaking_columns(table, labels)]
    if raw_labels is not None:
        findings += _find_leaking_spellings(raw_sample, raw_labels, table)
    findings += [*_report_excluded_columns(table), *_find_suspicious_features(table)]
    return Audit(
        rows=len(table),
        features=table.features.width,
        label=table.read_options.label,
        classes=classes,
        benign=list(table.benign),
        duplicates=duplicates,
        conflicts=int(conflicting["len"].sum()),
        findings=findings,
        counts=table.read_counts,
    )
