"""A nearest-centroid classifier: the example of "Adding a method" in docs/architecture.md."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun
from vedette.learn.schema import Schema
from vedette.support.bundle import Arrays


@register_step(lambda class_count, is_numeric: {"sums": ArraySpec(np.float64, (class_count, len(is_numeric) + 1))})
def sum_class_rows(site: SiteContext, *, class_count: int, is_numeric: np.ndarray) -> Arrays:
    """Return the sum of each class's rows, with the row count as the last column."""
    rows = get_training_rows(site).select_labelled()
    if site.dropout_count:  # A retry over the same rows would reveal the dropped site's sums.
        rows = rows.take(site.create_rng(site.dropout_count).random(len(rows)) < 0.75)
    x = np.nan_to_num(rows.x) * is_numeric
    return {"sums": np.eye(class_count)[rows.y].T @ np.column_stack([x, np.ones(len(rows))])}


def train_centroids(run: TrainingRun) -> CentroidClassifier:
    is_numeric = ~np.array(run.schema.categorical)
    sums = run.federation.retry_on_dropout(
        lambda: run.federation.sum(sum_class_rows, class_count=len(run.schema.classes), is_numeric=is_numeric)
    )["sums"]
    return CentroidClassifier(sums[:, :-1] / np.maximum(sums[:, -1:], 1), is_numeric)


@dataclass(frozen=True)
class CentroidClassifier:
    centroids: np.ndarray
    is_numeric: np.ndarray
    kind = "centroids"

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(features) * self.is_numeric
        similarities = 1 / (1 + np.linalg.norm(x[:, None] - self.centroids, axis=2))
        return similarities / similarities.sum(axis=1, keepdims=True)

    def compute_contributions(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(features) * self.is_numeric
        return (x - self.centroids.mean(axis=0)) ** 2 - (x - self.centroids[classes]) ** 2

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        return {}, {"centroids": self.centroids}

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> Self:
        centroids = arrays["centroids"]
        if centroids.shape != (len(schema.classes), len(schema.columns)) or not np.isfinite(centroids).all():
            raise ValueError("its centroids do not fit its columns and classes")
        return cls(centroids, ~np.array(schema.categorical))
