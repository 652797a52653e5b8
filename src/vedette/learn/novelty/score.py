"""The novelty score: how far a row is from all benign rows.

Benign rows form clusters, and a row has two scores against the nearest one. The *local* score is its squared distance
relative to that cluster's radius, which detects a small deviation from very regular traffic. The *joint* score is a
squared Mahalanobis distance under the within-cluster covariance, which detects unusual combinations of values. Each is
scaled so that about one benign row in 200 exceeds 1, and the novelty score is the larger.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from vedette.learn.novelty.space import SPACE_SCHEMA, FeatureSpace, find_nearest_centres
from vedette.learn.schema import Schema
from vedette.support.bundle import Arrays
from vedette.support.stored_format import RecordSchema
from vedette.support.threads import split_into_chunks

TARGET_FALSE_ALARM_RATE = 0.01
"""The default fraction of benign rows that exceed a threshold."""


@dataclass(frozen=True)
class NoveltyDetector:
    kind: ClassVar[str] = "clusters"

    space: FeatureSpace
    centres: np.ndarray
    radii: np.ndarray
    """Per cluster: the squared distance at which the local score is 1."""
    whitening: np.ndarray
    """Shape (axes, axes): the joint score is the squared norm of an offset multiplied by this matrix."""
    threshold: float = 1.0
    """The score that `TARGET_FALSE_ALARM_RATE` of all sites' hold-out exceeds. See also `compute_threshold`."""

    def compute_offsets(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest cluster, and its offset from that centre. A missing value has offset zero."""
        points = self.space.transform(x)
        is_missing = np.isnan(points)
        points[is_missing] = 0
        cluster = find_nearest_centres(points, self.centres)
        points -= self.centres[cluster]
        points[is_missing] = 0
        return cluster, points

    def compute_distances(self, x: np.ndarray) -> np.ndarray:
        """Return the local and joint scores of `x`, with shape (2, rows)."""
        distances = np.empty((2, len(x)), np.float32)
        for chunk in split_into_chunks(len(x)):
            cluster, offsets = self.compute_offsets(x[chunk])
            whitened = offsets @ self.whitening
            distances[0, chunk] = np.vecdot(offsets, offsets) / self.radii[cluster]
            distances[1, chunk] = np.vecdot(whitened, whitened)
        return distances

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        """Return the novelty score of each row of `x`."""
        return self.compute_distances(x).max(axis=0)

    def compute_threshold(self, benign_rows: np.ndarray, false_alarm_rate: float = TARGET_FALSE_ALARM_RATE) -> float:
        """Return the score that `false_alarm_rate` of `benign_rows`, one site's held-out rows, exceed.

        With too few rows to estimate it, return the larger of their highest score and `threshold`.
        """
        scores = self.compute_scores(benign_rows)
        if len(scores) * false_alarm_rate < 1:
            return max(float(scores.max(initial=0)), self.threshold)
        # If all of a site's rows are alike, a threshold near zero would flag rounding noise.
        return max(float(np.quantile(scores, 1 - false_alarm_rate, method="higher")), self.threshold / 10)

    def compute_contributions(self, x: np.ndarray) -> np.ndarray:
        """Return each value's squared offset from the nearest centre, with shape (rows, columns)."""
        contributions = np.zeros(x.shape, np.float32)
        np.add.at(contributions.T, self.space.column, self.compute_offsets(x)[1].T ** 2)
        return contributions

    def get_typical_values(self, x: np.ndarray) -> np.ndarray:
        """Return the feature values of each row's nearest centre, as (rows, columns). Categorical columns are NaN."""
        return self.space.inverse_transform(self.centres[self.compute_offsets(x)[0]], x.shape[1])

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        arrays = SPACE_SCHEMA.encode(self.space) | NOVELTY_SCHEMA.encode(self)
        return {"threshold": arrays.pop("threshold")}, arrays

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> NoveltyDetector:
        """Restore a stored detector. Raise ValueError if its arrays are malformed or do not fit `schema`."""
        cluster_count, axis_count = arrays["centres"].shape
        shapes = {
            "centres": (cluster_count, axis_count),
            "radii": (cluster_count,),
            "whitening": (axis_count, axis_count),
        }
        shapes |= dict.fromkeys(SPACE_SCHEMA.fields, (axis_count,))
        space = SPACE_SCHEMA.decode(arrays)
        threshold = float(settings["threshold"])
        if not (
            cluster_count
            and axis_count
            and all(arrays[name].shape == shape and np.isfinite(arrays[name]).all() for name, shape in shapes.items())
            and all(arrays[name].dtype == (np.int32 if name == "column" else np.float32) for name in shapes)
            and all((arrays[name] > 0).all() for name in ("radii", "unit", "spread"))
            and 0 <= space.column.min() <= space.column.max() < len(schema.columns)
            and 0 < threshold < np.inf
        ):
            raise ValueError("its novelty detector is malformed")
        return NOVELTY_SCHEMA.decode({**arrays, "threshold": threshold}, space=space)


NOVELTY_SCHEMA = RecordSchema(
    NoveltyDetector,
    {"centres": "centres", "radii": "radii", "whitening": "whitening", "threshold": "threshold"},
    excluded=("space",),
)
