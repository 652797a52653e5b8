"""Helpers that train small networks. Tests share these layer sizes, because each new size takes a compilation."""

from dataclasses import replace

import numpy as np

from tests.samples import create_sample_table
from vedette.federation.simulation import simulate_federation
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions

SMALL_OPTIONS = {"method": "dnn", "hidden": (16,), "rounds": 4, "local_epochs": 3, "batch": 32, "seed": 0}


def make_site_tables(site_count=4, row_count=200, **extra_tables):
    return {f"site-{n}": create_sample_table(row_count, seed=n) for n in range(1, site_count + 1)} | extra_tables


def train_model(tables, *, conduct=None, masks=True, server=None, **options):
    return fit_model(
        simulate_federation(tables, masks=masks, conduct=conduct), TrainingOptions(**SMALL_OPTIONS | options), server
    )


def compute_accuracy(model, rows=None):
    rows = create_sample_table(300, seed=99) if rows is None else rows
    predicted = model.predict_probabilities(model.schema.encode_features(rows.features)).argmax(axis=1)
    return np.mean(predicted == model.schema.encode_labels(rows.labels))


def drop_labels(rows):
    return replace(rows, labels=None, benign=())


def tamper_with_updates(corrupt):
    """Return a `Conduct.tamper` hook that merges `corrupt(reply)` into each reply that holds an update."""
    return lambda step, arguments, reply: reply | corrupt(reply) if "change" in reply else reply
