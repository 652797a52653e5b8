"""Read stored state as a release with one more feature would: `python -m tests.stored.added_feature SITE TABLE OUT`.

The feature is declared before any other module is imported. It comes first, so every stored column changes its index.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from vedette.meter import features

ADDED_FEATURE = "added_feature"


def declare_feature():
    features.FEATURES = (features.FEATURES[0]._replace(name=ADDED_FEATURE), *features.FEATURES)
    features.FEATURE_NAMES = (ADDED_FEATURE, *features.FEATURE_NAMES)
    features.FEATURE_INDEX = {name: index for index, name in enumerate(features.FEATURE_NAMES)}
    features.FEATURE_ROW = np.dtype((np.record, [(name, np.float32) for name in features.FEATURE_NAMES]))


def read_stored_state(site_directory, table_path):
    """Return the feature matrix of each kind of stored records, and the results of the stored model."""
    from vedette.detect.baseline import Baseline
    from vedette.detect.scoring import FlowScorer
    from vedette.learn.model import load_model
    from vedette.storage.baseline import load_baseline
    from vedette.storage.labels import load_confirmed_records
    from vedette.storage.record_store import load_stored_records
    from vedette.storage.training_labels import apply_incident_labels
    from vedette.tables.read import read_table

    baseline, table = Baseline.from_bytes(load_baseline(site_directory)), read_table(table_path)
    evidence = load_confirmed_records(site_directory)[0].features
    return {
        "evidence": evidence,
        "blocks": load_stored_records(site_directory).features,
        "sample": baseline.sample,
        "table": table.records.features,
        "predictions": FlowScorer(load_model(site_directory), baseline).predict_records(evidence),
        "training_columns": np.array(apply_incident_labels(table, site_directory).features.columns),
    }


def append_record(site_directory):
    """Store a record whose features are 0, 1, 2 and so on, and return the feature matrix of the whole store."""
    from vedette.meter.records import Records
    from vedette.storage.record_store import RecordStore, load_stored_records

    record = Records.create_blank(1)
    record.features[0] = range(len(features.FEATURE_NAMES))
    with closing(RecordStore(site_directory, 100, 86_400)) as store:
        store.add_records(record)
    return load_stored_records(site_directory).features


if __name__ == "__main__":
    declare_feature()
    site_directory, table_path, output_path = map(Path, sys.argv[1:])
    np.savez(output_path, **read_stored_state(site_directory, table_path), appended=append_record(site_directory))
