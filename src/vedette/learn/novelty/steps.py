"""The sites' side of fitting the novelty detector. Every sum is of integers.

A site selects and groups its rows once in a run, whatever the hub requests later. `count_column_values` and
`sum_axis_moments` read unlinked columns, and `assign_clusters` reads groups. Only `count_scores` reads single rows, a
limited number of times.
"""

from dataclasses import dataclass

import numpy as np

from vedette.federation.steps import (
    ArraySpec,
    ReplySpec,
    RequestRefusedError,
    SiteContext,
    create_zero_arrays,
    register_step,
)
from vedette.learn.novelty.microaggregation import PointGroups, aggregate_points, unlink_columns
from vedette.learn.novelty.score import NoveltyDetector
from vedette.learn.novelty.space import NUMERIC_AXIS, FeatureSpace, find_nearest_centres
from vedette.learn.rows import EncodedRows, get_holdout_rows, get_training_rows
from vedette.learn.schema import CATEGORY_BUCKET_COUNT, UNLABELLED
from vedette.support.bundle import Arrays
from vedette.support.threads import split_into_chunks

EXPONENT_COUNT = 256
"""The number of values of a float32's exponent field. The value 127 means a magnitude from 1 to 2."""
LOG_SCALE = 4096
"""Logarithms are multiplied by this and rounded, so that their sums are exact."""
POINT_SCALE = 256
"""The same factor for standardised points."""
SCORE_EDGES = 2.0 ** (np.arange(-20 * 32, 30 * 32) / 32)
MAX_SCORE_REQUESTS = 8
"""How often a site answers `count_scores` in a run. An attempt needs 2, and unlimited requests could locate a row."""


@dataclass
class _NoveltyRows:
    """Site state: the benign rows that the detector is fitted to. They are selected once in a run."""

    training: np.ndarray
    holdout: np.ndarray
    unlinked: np.ndarray
    """`training` after `unlink_columns`."""
    unlinked_sample: np.ndarray
    """The rows of `unlinked` that the current attempt uses."""
    score_request_count: int = 0


@dataclass
class _NoveltyGroups:
    """Site state: the groups of the training rows. They are formed once in a run."""

    groups: PointGroups
    sample: PointGroups
    """The groups that the current attempt uses."""


def _select_benign_rows(site: SiteContext, rows: EncodedRows, is_benign: np.ndarray) -> EncodedRows:
    """Return the benign `rows`. An unlabelled row counts as benign only at a site that has no labels at all."""
    return rows.take(np.where(rows.y == UNLABELLED, site.table.labels is None, np.append(is_benign, False)[rows.y]))


def _read_space(arrays: Arrays) -> FeatureSpace:
    return FeatureSpace(**{name: arrays[name] for name in ("column", "bucket", "unit", "mean", "spread")})


def _draw_retry_sample(site: SiteContext, count: int) -> np.ndarray:
    """Return a mask of a random 75% of `count` items, so that a retry's totals do not reveal the dropped site's."""
    return site.create_rng(site.dropout_count).random(count) < 0.75


def _select_rows(
    site: SiteContext, categorical: np.ndarray, is_benign: np.ndarray, sample_fraction: float
) -> _NoveltyRows:
    rows, holdout = (
        _select_benign_rows(site, subset, is_benign) for subset in (get_training_rows(site), get_holdout_rows(site))
    )
    x = rows.x if sample_fraction >= 1 else rows.x[(rows.hashes >> np.uint64(32)) < sample_fraction * 2**32]
    if len(x) < site.min_group_rows:
        x = x[:0]
    columns = unlink_columns(x, categorical, site.create_rng()) if len(x) and site.min_group_rows > 1 else x
    return _NoveltyRows(training=x, holdout=holdout.x, unlinked=columns, unlinked_sample=columns)


def _get_value_count_spec(categorical: np.ndarray, **_: object) -> ReplySpec:
    return {
        "rows": ArraySpec(np.int64),
        "buckets": ArraySpec(np.uint32, (int(categorical.sum()), CATEGORY_BUCKET_COUNT)),
        "exponents": ArraySpec(np.uint32, (int((~categorical).sum()), EXPONENT_COUNT)),
    }


@register_step(_get_value_count_spec)
def count_column_values(
    site: SiteContext, *, categorical: np.ndarray, is_benign: np.ndarray, sample_fraction: float, is_retry: bool
) -> Arrays:
    """Select `sample_fraction` of the benign rows, and count their categories and their numbers' binary exponents."""
    if _NoveltyRows not in site.state:  # The totals of two selections could differ by one row.
        site.state[_NoveltyRows] = _select_rows(site, categorical, is_benign, sample_fraction)
    rows = site.state[_NoveltyRows]
    x = rows.unlinked_sample = (
        rows.unlinked[_draw_retry_sample(site, len(rows.unlinked))] if is_retry else rows.unlinked
    )
    reply = create_zero_arrays(_get_value_count_spec(categorical))
    for counts, column in zip(reply["buckets"], x.T[categorical], strict=True):
        counts[:] = np.bincount(column[~np.isnan(column)].astype(np.int64), minlength=CATEGORY_BUCKET_COUNT)
    for counts, column in zip(reply["exponents"], x.T[~categorical], strict=True):
        counts[:] = np.bincount((column.view(np.int32) >> 23) & 0xFF, minlength=EXPONENT_COUNT)
    return reply | {"rows": np.array(len(x), np.int64)}


@register_step(lambda column, **_: {"moments": ArraySpec(np.int64, (3, len(column)))})
def sum_axis_moments(site: SiteContext, **space: np.ndarray) -> Arrays:
    """Return the count, sum and sum of squares of the non-missing values on each axis of `space`."""
    x, totals = site.state[_NoveltyRows].unlinked_sample, np.zeros((3, len(space["column"])), np.int64)
    for chunk in split_into_chunks(len(x)):
        points = np.rint(_read_space(space).transform(x[chunk]) * LOG_SCALE)
        integers = np.nan_to_num(points).astype(np.int64)
        totals += (~np.isnan(points)).sum(axis=0), integers.sum(axis=0), (integers * integers).sum(axis=0)
    return {"moments": totals}


@register_step(lambda **_: {"rows": ArraySpec(np.int64)})
def group_rows(site: SiteContext, *, is_retry: bool, **arrays: np.ndarray) -> Arrays:
    """Group the rows in the space that `arrays` define, and return the number of grouped rows.

    Points are rounded to integers, which keeps even floating-point matrix products exact.
    """
    if _NoveltyGroups not in site.state:  # Several spaces would give a group's higher moments, and so its values.
        space, x = _read_space(arrays), site.state[_NoveltyRows].training
        numeric_columns = space.column[space.bucket == NUMERIC_AXIS] % x.shape[1]
        if len(np.unique(numeric_columns)) < len(numeric_columns):
            raise RequestRefusedError("the novelty space has more than one axis for a numeric column")
        points = np.rint(np.nan_to_num(space.transform(x)) * POINT_SCALE)
        groups = aggregate_points(points, site.min_group_rows)
        site.state[_NoveltyGroups] = _NoveltyGroups(groups, sample=groups)
    groups = site.state[_NoveltyGroups].groups
    if is_retry:
        groups = groups.select_groups(_draw_retry_sample(site, len(groups.counts)))
    site.state[_NoveltyGroups].sample = groups
    return {"rows": groups.counts.sum()}


def _get_cluster_spec(centres: np.ndarray, with_scatter: bool) -> ReplySpec:
    spec = {name: ArraySpec(np.int64, centres.shape) for name in ("sums", "squares")}
    spec["counts"] = ArraySpec(np.int64, centres.shape[:1])
    return spec | ({"scatter": ArraySpec(np.int64, centres.shape[1:] * 2)} if with_scatter else {})


@register_step(_get_cluster_spec)
def assign_clusters(site: SiteContext, *, centres: np.ndarray, with_scatter: bool) -> Arrays:
    """Assign each group to the nearest of `centres`, and return each cluster's row count, offset sums and squares.

    With `with_scatter`, also return the sum of the outer products of all offsets.
    """
    totals = create_zero_arrays(_get_cluster_spec(centres, with_scatter))
    groups, centres = site.state[_NoveltyGroups].sample, centres.astype(np.float64)
    for chunk in split_into_chunks(len(groups.counts), 4096):
        means = groups.means[chunk].astype(np.float64)
        cluster = find_nearest_centres(means, centres)
        order = np.argsort(cluster)
        offsets, counts = (means - centres[cluster])[order], groups.counts[chunk][order]
        occupied, starts = np.unique(cluster[order], return_index=True)
        weighted = offsets * counts[:, None]
        squares = weighted * offsets + groups.squares[chunk][order]
        for name, values in (("counts", counts), ("sums", weighted), ("squares", squares)):
            totals[name][occupied] += np.add.reduceat(values, starts).astype(np.int64)
        if with_scatter:
            totals["scatter"] += (weighted.T @ offsets).astype(np.int64)
    if with_scatter:
        totals["scatter"] += groups.scatter.astype(np.int64)
    return totals


@register_step(lambda **_: {"counts": ArraySpec(np.uint32, (3, len(SCORE_EDGES)))})
def count_scores(site: SiteContext, *, use_holdout: bool, **arrays: np.ndarray) -> Arrays:
    """Return histograms over `SCORE_EDGES` of the local, joint and novelty scores of the hold-out or training rows."""
    rows = site.state[_NoveltyRows]
    rows.score_request_count += 1
    if rows.score_request_count > MAX_SCORE_REQUESTS:
        raise RequestRefusedError(f"it counts its rows' novelty scores at most {MAX_SCORE_REQUESTS} times in a run")
    novelty = NoveltyDetector(_read_space(arrays), arrays["centres"], arrays["radii"], arrays["whitening"])
    distances = novelty.compute_distances(rows.holdout if use_holdout else rows.training)
    bins = np.searchsorted(SCORE_EDGES[:-1], [*distances, distances.max(axis=0)])
    return {"counts": np.array([np.bincount(row, minlength=len(SCORE_EDGES)) for row in bins], np.uint32)}
