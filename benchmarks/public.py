"""Loading, splitting and scoring the public tables for the accuracy benchmarks."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import DATA_DIRECTORY, install_peer_python
from vedette.learn.metrics import compute_confusion_matrix, summarise_confusion
from vedette.learn.model import Model
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.table import Table

SOURCES = {
    "NSL-KDD": ("nsl-kdd/KDDTrain+.txt.gz", ReadOptions(dataset="nsl-kdd")),
    "Edge-IIoTset": ("edge-iiotset/sample.csv.gz", ReadOptions(dataset="edge-iiotset")),
    "RT-IoT2022": ("rt-iot2022/RT_IOT2022.csv.gz", ReadOptions(dataset="rt-iot2022")),
    "BoT-IoT": ("bot-iot/sample", ReadOptions(dataset="bot-iot")),
    "WUSTL-EHMS": (
        "wustl-ehms-2020/wustl-ehms-2020_with_attacks_categories.csv.gz",
        ReadOptions(label="Attack Category"),
    ),
    "Edge-IIoTset, raw columns": ("edge-iiotset/sample.csv.gz", ReadOptions(label="Attack_type")),
}
LARGE_SOURCES = {
    "Edge-IIoTset, complete": (
        "../tables-complete/edge-iiotset/ML-EdgeIIoT-dataset.csv.gz",
        ReadOptions(dataset="edge-iiotset"),
    ),
}
MIN_CLASS_ROWS = 10


def load_prepared_table(name: str) -> Table:
    """Load a table without identifiers, duplicates (NSL-KDD has none) or classes under `MIN_CLASS_ROWS`."""
    path, reading = (SOURCES | LARGE_SOURCES)[name]
    table = read_table(DATA_DIRECTORY / "tables" / path, reading)
    if name != "NSL-KDD":
        distinct = table.features.with_columns(table.labels.alias("class")).select(pl.struct("*").is_first_distinct())
        table = table.take(np.flatnonzero(distinct.to_series()))
    common = table.labels.to_frame("class").select(pl.len().over("class") >= MIN_CLASS_ROWS)
    return table.take(np.flatnonzero(common.to_series()))


def split_train_test(table: Table, seed: int) -> tuple[Table, Table]:
    """Return a stratified 80/20 split of `table`."""
    rng, labels = np.random.default_rng(seed), table.labels.to_numpy()
    is_test_row = np.zeros(len(table), bool)
    for name in sorted(set(labels)):
        rows = np.flatnonzero(labels == name)
        is_test_row[rng.choice(rows, round(len(rows) / 5), replace=False)] = True
    return table.take(np.flatnonzero(~is_test_row)), table.take(np.flatnonzero(is_test_row))


def compute_macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return the macro-F1 in percent, from two arrays of class names."""
    classes, class_indices = np.unique(np.concatenate([truth, predicted]).astype(str), return_inverse=True)
    confusion = compute_confusion_matrix(class_indices[: len(truth)], class_indices[len(truth) :], len(classes))
    return 100 * summarise_confusion(confusion, list(classes))["macro_f1"]


def score_model(model: Model, test: Table) -> float:
    best = model.predict_probabilities(model.schema.encode_features(test.features)).argmax(axis=1)
    return compute_macro_f1(test.labels.to_numpy(), np.array(model.schema.classes)[best])


def to_labelled_frame(table: Table) -> pl.DataFrame:
    return table.features.with_columns(label=table.labels)


def build_xgboost_command() -> list[object]:
    """Return the peer's command prefix. `-I` keeps the modules in this directory from shadowing libraries."""
    return [
        install_peer_python("xgboost", "xgboost-cpu==3.4.1", "polars"),
        "-I",
        Path(__file__).with_name("forest_peer.py"),
    ]
