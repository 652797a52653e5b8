"""The coordinates of novelty detection: standardised logarithms of numbers, and one axis per category value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vedette.support.stored_format import RecordSchema

NUMERIC_AXIS = -1.0


@dataclass(frozen=True)
class FeatureSpace:
    """Each array has one entry per axis. A number x maps to (sign(x) log(1 + |x| / unit) - mean) / spread."""

    column: np.ndarray
    bucket: np.ndarray
    """The hash bucket of the category that the axis indicates, or `NUMERIC_AXIS`."""
    unit: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @cached_property
    def _category_axes(self) -> np.ndarray:
        return np.flatnonzero(self.bucket != NUMERIC_AXIS)

    def transform(self, x: np.ndarray) -> np.ndarray:
        """Return the points of the rows `x` as float32, with shape (rows, axes). A missing number stays NaN."""
        values = x.take(self.column, axis=1)
        points = np.abs(values).clip(max=self.unit * np.float32(1e38))
        points /= self.unit
        np.copysign(np.log1p(points, out=points), values, out=points)
        points[:, self._category_axes] = values[:, self._category_axes] == self.bucket[self._category_axes]
        points -= self.mean
        points /= self.spread
        return points

    def inverse_transform(self, points: np.ndarray, column_count: int) -> np.ndarray:
        """Return the feature values of `points`, with shape (rows, column_count). Categorical columns are NaN."""
        logarithms = points.astype(np.float64) * self.spread + self.mean
        is_numeric = self.bucket == NUMERIC_AXIS
        x = np.full((len(points), column_count), np.nan)
        x[:, self.column[is_numeric]] = (np.copysign(np.expm1(np.abs(logarithms)), logarithms) * self.unit)[
            :, is_numeric
        ]
        return x


SPACE_SCHEMA = RecordSchema(
    FeatureSpace, {"column": "column", "bucket": "bucket", "unit": "unit", "mean": "mean", "spread": "spread"}
)


def find_nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index of each point's nearest centre."""
    closeness = points @ centres.T
    closeness -= np.einsum("ij,ij->i", centres, centres) / 2
    return closeness.argmax(axis=1)
