"""Microaggregation: a site summarises groups of similar rows, and answers the hub from the summaries alone.

A group is assigned to a cluster as a whole, so no total and no difference of totals resolves less than a group. Groups
are winsorised first. Otherwise the hub could subtract a group's typical row from its mean, and obtain its outlier.
"""

import heapq
import itertools
from typing import NamedTuple

import numpy as np

from vedette.learn.novelty.space import find_nearest_centres
from vedette.support.threads import split_into_chunks

MAX_GROUPS = 2048
"""Bounds a large site's work. It allows about ten groups for each cluster of the model."""
REFINEMENT_PASSES = 2


class PointGroups(NamedTuple):
    """Statistics of groups of winsorised points, rounded to integers."""

    counts: np.ndarray
    means: np.ndarray
    """Shape (groups, axes), like `squares`."""
    squares: np.ndarray
    """The sum of the squared offsets from the group's mean."""
    scatter: np.ndarray
    """Shape (axes, axes): the sum of the outer products of those offsets, over all groups."""

    def select_groups(self, is_selected: np.ndarray) -> PointGroups:
        """Return the selected groups.

        `scatter` is scaled instead of recomputed, so that comparing two selections does not reveal one group's scatter.
        """
        fraction = self.counts[is_selected].sum() / max(self.counts.sum(), 1)
        scatter = np.rint(self.scatter * fraction)
        return PointGroups(self.counts[is_selected], self.means[is_selected], self.squares[is_selected], scatter)


def winsorise_columns(x: np.ndarray) -> np.ndarray:
    """Clip each column to its second lowest and second highest value. A column with under 3 values becomes NaN."""
    ordered, counts = np.sort(x, axis=0), np.count_nonzero(~np.isnan(x), axis=0)
    low, high = ordered[1], ordered[counts - 2, np.arange(x.shape[1])]
    return np.where(counts > 2, np.clip(x, low, high), np.nan)


def unlink_columns(x: np.ndarray, categorical: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle each column on its own, without the extreme numbers and the categories that only one row has."""
    columns = np.empty(x.shape[::-1], x.dtype)
    for index, column in enumerate(x.T):
        if categorical[index]:
            _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
            values = np.where(counts[inverse] > 1, column, np.nan)
        else:
            values = winsorise_columns(column[:, None])[:, 0]
        # Sorted first, because a hub that sets the seed could invert the permutation.
        columns[index] = rng.permutation(np.sort(values))
    return columns.T


def _bisect_groups(points: np.ndarray, partition: list[np.ndarray], min_group_rows: int) -> list[np.ndarray]:
    """Refine `partition`, which holds each group's row indices. The largest squared error is bisected first."""
    heap: list[tuple[float, int, np.ndarray, np.ndarray]] = []
    groups: list[np.ndarray] = []
    sequence = itertools.count()

    def add_group(indices: np.ndarray) -> None:
        if len(indices) >= 2 * min_group_rows:
            offsets = points[indices].astype(np.float64)
            offsets -= offsets.mean(axis=0)
            errors = np.einsum("ij,ij->j", offsets, offsets)
            if errors.any():
                # One power iteration from the widest axis approximates the principal component.
                projection = offsets @ (offsets[:, errors.argmax()] @ offsets)
                heapq.heappush(heap, (-float(errors.sum()), next(sequence), indices, projection))
                return
        groups.append(indices)

    for indices in partition:
        add_group(indices)
    while heap and len(heap) + len(groups) < MAX_GROUPS:
        _, _, indices, projection = heapq.heappop(heap)
        cut = np.clip(np.count_nonzero(projection < 0), min_group_rows, len(indices) - min_group_rows)
        for half in np.split(indices[projection.argsort(kind="stable")], [cut]):
            add_group(half)
    return groups + [indices for _, _, indices, _ in heap]


def _reassign_points(points: np.ndarray, partition: list[np.ndarray], min_group_rows: int) -> list[np.ndarray]:
    """One pass of Lloyd's algorithm. A group that falls below `min_group_rows` is dissolved into the others."""
    means = np.array([points[indices].mean(axis=0, dtype=np.float64) for indices in partition])

    def find_nearest(indices: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        centres = means[candidates]
        return candidates[
            np.concatenate(
                [
                    find_nearest_centres(points[indices[chunk]], centres)
                    for chunk in split_into_chunks(len(indices), 1024)
                ]
            )
        ]

    group = find_nearest(np.arange(len(points)), np.arange(len(means)))
    is_kept = np.bincount(group, minlength=len(means)) >= min_group_rows
    if len(orphans := np.flatnonzero(~is_kept[group])):
        group[orphans] = find_nearest(orphans, np.flatnonzero(is_kept))
    order = group.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)


def _partition_points(points: np.ndarray, min_group_rows: int) -> list[np.ndarray]:
    """Return each group's row indices. Bisection alone mixes unlike rows, which costs detection rate."""
    if len(points) < min_group_rows:
        return []
    partition = _bisect_groups(points, [np.arange(len(points))], min_group_rows)
    for _ in range(REFINEMENT_PASSES):
        partition = _bisect_groups(points, _reassign_points(points, partition, min_group_rows), min_group_rows)
    return partition


def aggregate_points(points: np.ndarray, min_group_rows: int) -> PointGroups:
    """Summarise `points` in groups of at least `min_group_rows`. With fewer points there is no group."""
    axis_count = points.shape[1]
    scatter = np.zeros((axis_count, axis_count))
    if min_group_rows == 1:
        return PointGroups(np.ones(len(points), np.int64), points, np.broadcast_to(0.0, points.shape), scatter)
    partition = _partition_points(points, min_group_rows)
    means, squares = np.empty((2, len(partition), axis_count))
    for group, indices in enumerate(partition):
        offsets = winsorise_columns(points[indices]).astype(np.float64)
        means[group] = np.rint(offsets.mean(axis=0))
        offsets -= means[group]
        squares[group] = np.einsum("ij,ij->j", offsets, offsets)
        scatter += offsets.T @ offsets
    return PointGroups(np.array(list(map(len, partition)), np.int64), means, squares, scatter)
