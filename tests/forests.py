"""Small synthetic tables for the forest's tests, and simulated sites that record or alter their replies."""

import numpy as np
import polars as pl

from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions
from vedette.tables.table import Table


def make_table(labels, **columns):
    features = pl.DataFrame(columns).with_columns(pl.selectors.numeric().cast(pl.Float64).fill_nan(None))
    return Table(features, pl.Series("label", list(map(str, labels))), ("normal",))


def make_cluster_table(row_count=1500, seed=0, classes=("normal", "dos", "scan"), separation=4.0):
    """Return one Gaussian cluster per class, at a fixed position, with a text column and one with missing values."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, row_count)
    class_indices = np.array([("normal", "dos", "scan", "worm").index(label) for label in labels])
    x = rng.normal(size=(row_count, 4)) + separation * np.eye(4)[class_indices]
    return make_table(
        labels,
        rate=np.exp(x[:, 0]),
        size=np.rint(20 * x[:, 1]),
        gap=np.where(rng.random(row_count) < 0.1, np.nan, x[:, 2]),
        jitter=x[:, 3],
        service=[f"service {number}" for number in class_indices + rng.integers(6, size=row_count)],
    )


def train_model(tables, sites=1, split="iid", *, masks=False, conduct=None, seed=0, **options):
    tables = tables if isinstance(tables, dict) else partition_table(tables, sites=sites, split=split)
    return fit_model(
        simulate_federation(tables, seed=seed, masks=masks, conduct=conduct), TrainingOptions(seed=seed, **options)
    )


def predict_table_probabilities(model, table):
    return model.predict_probabilities(model.schema.encode_features(table.features))


def predict_labels(model, table):
    return np.array(model.schema.classes)[predict_table_probabilities(model, table).argmax(axis=1)]


def compute_accuracy(model, table):
    return np.mean(predict_labels(model, table) == table.labels.to_numpy())


def create_recording_conduct(calls):
    """Return an honest site's conduct, which appends each step's short name, arguments and reply to `calls`."""

    def record_call(step, arguments, reply):
        calls.append((step.partition(":")[2], arguments, reply))
        return reply

    return Conduct(tamper=record_call)


def create_tampering_conduct(step_name, change):
    """Return a conduct that applies `change` to the reply arrays of the step `step_name`, or of all steps for ""."""

    def tamper_reply(step, arguments, reply):
        if not step.endswith(step_name):
            return reply
        return {name: np.asarray(change(array.copy()), array.dtype) for name, array in reply.items()}

    return Conduct(tamper=tamper_reply)
