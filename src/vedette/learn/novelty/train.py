"""The hub's side of fitting the novelty detector: define the space, grow k-means clusters, and calibrate scores."""

import itertools
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import MIN_GROUP_ROWS
from vedette.learn.novelty import steps
from vedette.learn.novelty.score import TARGET_FALSE_ALARM_RATE, NoveltyDetector
from vedette.learn.novelty.space import NUMERIC_AXIS, FeatureSpace
from vedette.learn.novelty.steps import LOG_SCALE, POINT_SCALE, SCORE_EDGES
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError

MAX_ROWS = 300_000
"""Above about this many benign rows, the sites sample them by hash."""
MAX_AXES = 512
MAX_CATEGORY_AXES = 32
MAX_CLUSTERS = 192
MIN_CLUSTER_ROWS = 10
"""No centre is the mean of fewer rows, unless no cluster has that many."""
SPLITTING_PASSES = 7
REFINEMENT_PASSES = 2
MIN_SPREAD = 0.05
"""The minimum standard deviation of a logarithm. A constant column may change by about 5% per standard deviation."""
MIN_VARIANCE = 0.01
"""The minimum variance within a cluster, as a fraction of each axis's total variance."""
_TOO_FEW_ROWS = (
    f"The sites have too few benign rows for novelty: a site shares only groups of at least {MIN_GROUP_ROWS}. "
    "Give more rows, or use fewer sites."
)


def train_novelty(run: TrainingRun, row_count: int) -> NoveltyDetector:
    """Fit a detector to the sites' benign training rows, of which there are about `row_count`."""
    federation, space_attempts, cluster_attempts = run.federation, itertools.count(), itertools.count()
    # A site groups its rows in only one space, so the space is reused after a dropout.
    space = federation.retry_on_dropout(lambda: _fit_space(run, row_count, is_retry=next(space_attempts) > 0))
    return federation.retry_on_dropout(lambda: _fit_clusters(run, space, is_retry=next(cluster_attempts) > 0))


def _fit_space(run: TrainingRun, row_count: int, *, is_retry: bool) -> FeatureSpace:
    federation, categorical = run.federation, np.array(run.schema.categorical)
    value_counts = federation.sum(
        steps.count_column_values,
        categorical=categorical,
        is_benign=run.schema.is_benign,
        sample_fraction=MAX_ROWS / max(row_count, 1),
        is_retry=is_retry,
    )
    if value_counts["rows"] <= 0 < row_count:
        raise UserError(_TOO_FEW_ROWS)
    if value_counts["rows"] <= 0:
        raise UserError("There is no benign row from which to learn what is normal. Give some, or check --benign.")
    keep_units = any(metadata.feature_version for metadata in federation.site_metadata.values())
    return _standardise_space(federation, _create_axes(value_counts, categorical, keep_units=keep_units))


def _fit_clusters(run: TrainingRun, space: FeatureSpace, *, is_retry: bool) -> NoveltyDetector:
    row_count = int(run.federation.sum(steps.group_rows, is_retry=is_retry, **asdict(space))["rows"])
    if row_count <= 0:
        raise UserError(_TOO_FEW_ROWS)
    novelty = _run_kmeans(run.federation, space, row_count, np.random.default_rng(run.options.hub_seed))
    return _calibrate_scores(run.federation, novelty)


def _find_upper_quantile(counts: np.ndarray, tail_fraction: float) -> int:
    """Return the first bin that leaves at most `tail_fraction` of `counts` above it."""
    return int(np.searchsorted(np.cumsum(counts), counts.sum() * (1 - tail_fraction)))


def _create_axes(value_counts: Arrays, categorical: np.ndarray, *, keep_units: bool) -> FeatureSpace:
    """Return an unstandardised space with an axis for each numeric column and for each frequent category."""
    axes = []
    for column, counts in zip(np.flatnonzero(~categorical), value_counts["exponents"], strict=True):
        # A table's column of tiny values is scaled up. Flow features keep their units, so jitter stays negligible.
        exponent = 1 + _find_upper_quantile(counts[1:-1], 0.01) - 127 if counts[1:-1].any() and not keep_units else 0
        axes.append((column, NUMERIC_AXIS, 2.0 ** min(exponent, 0)))
    for column, counts in zip(np.flatnonzero(categorical), value_counts["buckets"], strict=True):
        frequent_buckets = np.argsort(-counts.astype(np.int64), kind="stable")[:MAX_CATEGORY_AXES]
        axes += [(column, bucket, 1.0) for bucket in frequent_buckets[: max(1, np.count_nonzero(counts))]]
    column, bucket, unit = np.array(axes, np.float32).T
    return FeatureSpace(column.astype(np.int32), bucket, unit, np.zeros_like(unit), np.ones_like(unit))


def _standardise_space(federation: Federation, space: FeatureSpace) -> FeatureSpace:
    """Return `space` with each axis's mean and spread, reduced to the `MAX_AXES` axes of greatest spread."""
    counts, sums, squares = federation.sum(steps.sum_axis_moments, **asdict(space))["moments"]
    _check_totals((counts >= 0).all() and (squares >= 0).all())
    mean = sums / np.maximum(counts, 1) / LOG_SCALE
    spread = np.sqrt(np.maximum(squares / np.maximum(counts, 1) / LOG_SCALE**2 - mean**2, MIN_SPREAD**2))
    # Drop the axes that were always missing, as some features are in logs.
    ranked = np.argsort(-spread * (counts > 0), kind="stable")[: np.clip(np.count_nonzero(counts), 1, MAX_AXES)]
    space = replace(space, mean=mean.astype(np.float32), spread=spread.astype(np.float32))
    return FeatureSpace(**{name: array[np.sort(ranked)] for name, array in asdict(space).items()})


def _run_kmeans(
    federation: Federation, space: FeatureSpace, row_count: int, rng: np.random.Generator
) -> NoveltyDetector:
    """Run Lloyd's algorithm. After each splitting pass, add perturbed copies of the widest clusters' centres."""
    axis_count = len(space.column)
    centres = np.zeros((1, axis_count))
    for iteration in range(SPLITTING_PASSES + REFINEMENT_PASSES):
        is_last = iteration == SPLITTING_PASSES + REFINEMENT_PASSES - 1
        centres = np.rint(centres)
        totals = federation.sum(steps.assign_clusters, centres=centres.astype(np.int32), with_scatter=is_last)
        _check_totals((totals["counts"] >= 0).all() and (totals["squares"] >= 0).all() and totals["counts"].any())
        is_kept = totals["counts"] >= min(MIN_CLUSTER_ROWS, totals["counts"].max())
        counts = totals["counts"][is_kept]
        shifts = totals["sums"][is_kept] / counts[:, None]
        variances = np.maximum(totals["squares"][is_kept] / counts[:, None] - shifts**2, 0)
        centres = centres[is_kept] + shifts
        split_weights = np.sqrt(variances.sum(axis=1) * counts) * (counts >= 2 * MIN_CLUSTER_ROWS)
        if iteration < SPLITTING_PASSES and split_weights.any():
            new_count = min(
                MAX_CLUSTERS, 4 * len(centres), max(len(centres), row_count // (2 * MIN_CLUSTER_ROWS))
            ) - len(centres)
            parents = rng.choice(len(centres), new_count, p=split_weights / split_weights.sum())
            centres = np.vstack(
                [centres, centres[parents] + rng.normal(size=(new_count, axis_count)) * variances[parents] ** 0.5 / 8]
            )

    covariance = (totals["scatter"] - (shifts.T * counts) @ shifts) / totals["counts"].sum() / POINT_SCALE**2
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    whitening = eigenvectors / np.sqrt((np.maximum(eigenvalues, 0) + MIN_VARIANCE) * axis_count)
    radii = variances.sum(axis=1) / POINT_SCALE**2 + MIN_VARIANCE * axis_count
    to_float32 = partial(np.ascontiguousarray, dtype=np.float32)
    return NoveltyDetector(space, to_float32(centres / POINT_SCALE), to_float32(radii), to_float32(whitening))


def _sum_score_counts(federation: Federation, novelty: NoveltyDetector, *, use_holdout: bool) -> np.ndarray:
    arrays: dict[str, Any] = novelty.export_parameters()[1]
    return federation.sum(steps.count_scores, use_holdout=use_holdout, **arrays)["counts"]


def _calibrate_scores(federation: Federation, novelty: NoveltyDetector) -> NoveltyDetector:
    """Scale both scores on the training rows, and then set the threshold on the hold-out."""
    local, joint, _ = _sum_score_counts(federation, novelty, use_holdout=False)
    # A score of 1 is a cluster's mean squared distance. Identical rows must not give a smaller scale.
    scales = [
        max(1.0, float(SCORE_EDGES[_find_upper_quantile(counts, TARGET_FALSE_ALARM_RATE / 2)]))
        for counts in (local, joint)
    ]
    novelty = replace(novelty, radii=novelty.radii * scales[0], whitening=novelty.whitening / scales[1] ** 0.5)
    _, _, combined = _sum_score_counts(federation, novelty, use_holdout=True)
    threshold = float(SCORE_EDGES[_find_upper_quantile(combined, TARGET_FALSE_ALARM_RATE)])
    return replace(novelty, threshold=max(threshold, 1.0 if combined.sum() * TARGET_FALSE_ALARM_RATE < 1 else 0.5))


def _check_totals(is_valid: object) -> None:
    if not is_valid:
        raise UserError("The sites' sums for novelty cannot be true. Train with --screen to find the site at fault.")
