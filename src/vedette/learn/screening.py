"""`--screen` for the forest and novelty: the hub receives each site's reply to every sum, caps it and validates it.

Sites are checked on the same counts from which the forest grows, so a site cannot pass a separate test and then poison
the model.
"""

from typing import Any

import numpy as np

from vedette.federation.hub import SiteDropoutError
from vedette.federation.steps import ArraySpec, SiteContext, Step, register_step
from vedette.learn.forest.disputes import NEIGHBOURHOOD_ROWS, LabelVotes
from vedette.learn.forest.grow import ForestStatistics, grow_forest
from vedette.learn.forest.histogram import count_level, count_roots
from vedette.learn.forest.level import NodeCounts, TreeLevel
from vedette.learn.forest.validation import HistogramValidator, ValidatorFactory, validate_counts
from vedette.learn.holdout import evaluate_holdout
from vedette.learn.novelty.steps import assign_clusters, group_rows
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays

MAX_DISHONEST_FRACTION = 0.25
"""The cap on a site's weight holds if up to this fraction of the sites, or one site, overstates its size."""
TRIAL_TREES, TRIAL_DEPTH = 8, 16
_NON_NEGATIVE_ARRAYS = ("rows", "counts", "squares")


def compute_cap_factors(sizes: np.ndarray) -> np.ndarray:
    """Return the factors that cap `sizes` at the largest size below the top `MAX_DISHONEST_FRACTION` of them."""
    descending = np.sort(sizes[sizes > 0])[::-1]
    if len(descending) < 2:
        return np.ones(len(sizes))
    cap = descending[max(1, int(MAX_DISHONEST_FRACTION * len(descending)))]
    return cap / np.maximum(sizes, cap)


def _scale_array(array: np.ndarray, factor: float) -> np.ndarray:
    """Return `array * factor`. Integers round away from zero, so that a single row of a rare attack remains."""
    if factor == 1:
        return array
    scaled = array * factor
    return np.asarray(scaled if array.dtype.kind == "f" else np.copysign(np.ceil(np.abs(scaled)), scaled), array.dtype)


class ScreeningInspector(ValidatorFactory):
    """The federation's `Inspector` under `--screen`. It rejects invalid replies and scales down oversized ones."""

    def __init__(self, run: TrainingRun) -> None:
        self.run = run
        self.histograms: dict[str, np.ndarray] = {}
        """Each site's unscaled histogram of the forest's latest level."""
        self._tree_factors = np.ones(0)
        self._grouped_row_counts: dict[str, int] = {}

    def __call__(self, step: Step, arguments: dict[str, Any], replies: dict[str, Arrays]) -> dict[str, Arrays]:
        if step is evaluate_holdout:  # Results do not affect the model, so they are not scaled.
            return replies
        errors = {site: self._validate_reply(step, site, reply) for site, reply in replies.items()}
        if reasons := {site: reason for site, reason in errors.items() if reason}:
            raise SiteDropoutError(reasons)
        if step is count_roots or step is count_level:
            self.histograms = {site: reply["histogram"] for site, reply in replies.items()}
        factors = self._tree_factors if step is count_level else self._compute_factors(step, arguments, replies)
        if step is count_roots:  # Each later level must add up to the roots, so it reuses their factors.
            self._tree_factors = factors
        return {
            site: {name: _scale_array(array, factor) for name, array in reply.items()}
            for (site, reply), factor in zip(replies.items(), factors, strict=True)
        }

    def _compute_factors(self, step: Step, arguments: dict[str, Any], replies: dict[str, Arrays]) -> np.ndarray:
        """Return one factor per site for all its arrays, which preserves the site's means."""
        factors = np.ones(len(replies))
        for name in step.get_reply_spec(**arguments):
            sizes = np.array([np.abs(reply[name], dtype=float).sum() for reply in replies.values()])
            factors = np.minimum(factors, compute_cap_factors(sizes))
        return factors

    def _validate_reply(self, step: Step, site: str, reply: Arrays) -> str | None:
        """Return why the `reply` of `site` is impossible, or None."""
        if any((reply[name] < 0).any() for name in _NON_NEGATIVE_ARRAYS if name in reply):
            return "it sent a negative count"
        if step is group_rows:
            self._grouped_row_counts[site] = int(reply["rows"])
        if step is assign_clusters and reply["counts"].sum() != self._grouped_row_counts[site]:
            return "its clusters do not add up to its rows"
        return None

    def create_validator(self) -> HistogramValidator:
        return _PerSiteValidator(self)


class _PerSiteValidator(HistogramValidator):
    """Validates each site's histograms separately, and compares the sites' labels when the forest is complete."""

    def __init__(self, inspector: ScreeningInspector) -> None:
        self._inspector = inspector
        self._site_counts: dict[str, np.ndarray] = {}
        self._votes = LabelVotes(inspector.run.federation.sites, inspector.run.schema)
        self._child_sizes = np.zeros(0)

    def validate_level(
        self, level: TreeLevel, total: NodeCounts, probes: np.ndarray, buckets: np.ndarray
    ) -> np.ndarray:
        reasons = {}
        for site, histogram in self._inspector.histograms.items():
            counts = NodeCounts(level, histogram)
            if reason := validate_counts(counts, self._site_counts.get(site)):
                reasons[site] = f"its counts cannot be true: {reason}"
            self._site_counts[site] = counts.count_children(probes, buckets)
        if reasons:
            raise SiteDropoutError(reasons)
        self._child_sizes = total.count_children(probes, buckets).sum(axis=1)
        self._votes.tree_count = self._votes.tree_count or len(probes)
        return np.sum([rows.sum(axis=1) for rows in self._site_counts.values()], axis=0)

    def advance_level(self, opened_nodes: np.ndarray) -> None:
        # A neighbourhood is the first node on a row's path with under NEIGHBOURHOOD_ROWS rows, or else its leaf.
        is_neighbourhood = np.ones(len(self._child_sizes), bool)
        is_neighbourhood[opened_nodes] = self._child_sizes[opened_nodes] < NEIGHBOURHOOD_ROWS
        is_neighbourhood &= self._child_sizes.reshape(-1, 2).sum(axis=1).repeat(2) >= NEIGHBOURHOOD_ROWS
        self._votes.add_neighbourhoods(np.stack([rows[is_neighbourhood] for rows in self._site_counts.values()]))
        self._site_counts = {site: rows[opened_nodes] for site, rows in self._site_counts.items()}
        if not len(opened_nodes) and (reasons := self._votes.find_outvoted_sites()):
            raise SiteDropoutError(reasons)


@register_step(lambda class_count: {"counts": ArraySpec(np.int64, (class_count + 1,))})
def count_classes(site: SiteContext, *, class_count: int) -> Arrays:
    """Count the training rows of each class, with the unlabelled rows last."""
    return {"counts": np.bincount(get_training_rows(site).y % (class_count + 1), minlength=class_count + 1)}


def enable_screening(run: TrainingRun) -> None:
    """Cap and validate all later sums of `run`, and replace its class counts with the capped ones."""
    federation, options, class_count = run.federation, run.options, len(run.schema.classes)
    inspector = federation.inspector = ScreeningInspector(run)
    if class_count > 1 and len(federation.sites) > 1:
        # Grow a trial forest, to exclude a bad site before it affects novelty, feature selection or the bins.
        statistics = ForestStatistics.from_run(run)
        federation.retry_on_dropout(
            lambda: grow_forest(
                federation,
                statistics,
                inspector.create_validator(),
                tree_count=TRIAL_TREES,
                depth=TRIAL_DEPTH,
                seed=options.hub_seed,
                attempt=1,
            )
        )
    counts = federation.retry_on_dropout(lambda: federation.sum(count_classes, class_count=class_count))["counts"]
    run.class_counts, run.unlabelled_count = counts[:-1], int(counts[-1])
