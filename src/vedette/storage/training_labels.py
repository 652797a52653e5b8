"""Applies a site's incidents to the table on which it trains."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from vedette.meter.record_schema import ADDED_FEATURE_NAMES
from vedette.meter.records import Records
from vedette.storage.labels import is_within_spans, load_confirmed_records, load_incident_spans
from vedette.support.messages import format_list, log
from vedette.support.plurals import format_count
from vedette.tables.class_names import normalize_labels
from vedette.tables.table import Table


def find_benign_rows(table: Table) -> np.ndarray:
    """Return a boolean mask of the benign rows of `table`. Without labels, all rows are benign."""
    if table.labels is None:
        return np.ones(len(table), bool)
    return table.labels.is_in(table.benign).fill_null(False).to_numpy()


def _find_unmeasured_features(confirmed: Records, attack_names: list[str]) -> list[str]:
    """Return the added features that all records of some attack lack. A classifier would learn the gap as its sign."""
    labels = np.array(attack_names)
    return [
        name for name in ADDED_FEATURE_NAMES if set(labels[~np.isnan(confirmed[name])].tolist()) != set(attack_names)
    ]


def apply_incident_labels(table: Table, directory: Path, *, excludes_model_incidents: bool = True) -> Table:
    """Return `table` without the benign rows in incident spans, and with the confirmed attacks of `directory`.

    Without `excludes_model_incidents`, the rows of unconfirmed incidents that only a model raised stay benign.
    """
    if table.records is None:
        return table
    spans = load_incident_spans(directory, include_model_incidents=excludes_model_incidents)
    is_excluded = is_within_spans(spans, table.records) & find_benign_rows(table)
    if is_excluded.any():
        log.info("Left out %s of incidents that were not learned as normal.", format_count(is_excluded.sum(), "record"))
        table = table.take(np.flatnonzero(~is_excluded))
    confirmed, attack_names = load_confirmed_records(directory)
    if not attack_names:
        return table
    log.info("Added %s of confirmed incidents as attacks.", format_count(len(attack_names), "record"))
    if unmeasured := _find_unmeasured_features(confirmed, attack_names):
        log.info("Left out the features %s: a confirmed attack has no record with them.", format_list(unmeasured))
        table = replace(table, features=table.features.drop(unmeasured, strict=False))
    assert table.records is not None
    benign = table.benign or ("benign",)
    labels = pl.repeat(benign[0], len(table), eager=True) if table.labels is None else table.labels
    features = pl.DataFrame({name: confirmed[name] for name in table.features.columns}).fill_nan(None)
    return replace(
        table,
        features=pl.concat([table.features, features], how="vertical_relaxed"),
        labels=pl.concat([labels, normalize_labels(pl.Series(attack_names), labels.unique().drop_nulls())]),
        benign=benign,
        metadata=pl.DataFrame(),
        records=Records.concat([table.records, confirmed]),
    )
