"""The table on which a site trains and evaluates models."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from vedette.meter.records import FEATURE_NAMES, FEATURE_VERSION
from vedette.sensor.incident_examples import add_incident_examples
from vedette.storage.record_store import load_stored_records
from vedette.storage.training_labels import apply_incident_labels
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.table import Table


def load_site_table(
    directory: Path, data_paths: Sequence[str], read_options: ReadOptions, *, is_for_adoption: bool = False
) -> Table:
    """Return the rows of `data_paths`, or else the stored flow records, labelled by the site's incidents.

    With `is_for_adoption`, only rules and confirmations exclude rows, so a model cannot hide its own false alarms.
    """
    if data_paths:
        table = read_table(list(map(Path, data_paths)), read_options)
    else:
        records = load_stored_records(directory)
        features = pl.DataFrame({name: records[name] for name in FEATURE_NAMES}).fill_nan(None)
        table = Table(features, feature_version=FEATURE_VERSION, records=records)
    if table.records is not None:
        from vedette.sensor.traffic_screening import screen_table  # A site with tables needs no rule kernels.

        table = screen_table(table, directory, uses_model=not is_for_adoption)
    if table.records is not None:
        table = add_incident_examples(table, directory)
    return apply_incident_labels(table, directory, excludes_model_incidents=not is_for_adoption)
