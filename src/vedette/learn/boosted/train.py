"""The entry point of `--method boosted`, and the hub's part in boosting."""

from typing import Any

import numpy as np

from vedette.learn.boosted.gradients import GRADIENT_CHANNEL_COUNT, sum_root_gradients
from vedette.learn.boosted.predict import SCORE_SCALE, BoostedTrees
from vedette.learn.forest.bins import FeatureBins
from vedette.learn.forest.frontier import Frontier, LevelLimits, LevelPlanner
from vedette.learn.forest.grow import ForestStatistics, GrownTrees, grow_trees
from vedette.learn.forest.level import MIN_NODE_ROWS
from vedette.learn.forest.sampling import SAMPLE_PROBABILITY
from vedette.learn.forest.validation import HistogramValidator
from vedette.learn.run import TrainingRun
from vedette.support.messages import create_progress_reporter

LEARNING_RATE = 0.25
SMOOTHING = 0.3
"""Added to both gradient sums of a node, in rows of mean weight. It shrinks the scores of small nodes."""
MAX_LOG_RATIO = 4.0
MIN_ROUND_TREES = 8
"""With fewer classes than this, a round grows several trees for each class, and averages them."""
PROBE_FRACTION, MIN_PROBES, MAX_PROBES = 0.75, 4, 32
MAX_BUCKETS = 128
MAX_LEVEL_WORDS = 140_000
"""The 156 levels of the default options upload at most 88 MB."""
TARGET_TREE_UNITS = 2**16
"""A tree's fixed-point unit is chosen so that its gradients sum to about this, which also bounds its sampled rows."""
MIN_UNIT = 1 / 256
MAX_UNIT_DECREASE = 4
_MAX_GRADIENT_SUM = 2**31  # A larger sum is a negative number that has wrapped around.


def train_boosted_trees(run: TrainingRun) -> BoostedTrees:
    """Train boosted trees. After a dropout, boosting starts again with the same bins and new row samples."""
    statistics = ForestStatistics.from_run(run)
    return run.federation.retry_on_dropout(lambda: _run_rounds(run, statistics))


def _run_rounds(run: TrainingRun, statistics: ForestStatistics) -> BoostedTrees:
    federation, options, bins, counts = run.federation, run.options, statistics.bins, statistics.class_counts
    class_count, row_count = len(run.schema.classes), max(counts.estimated_rows.sum(), 1)
    trees_per_class = -(-MIN_ROUND_TREES // class_count)
    tree_count = trees_per_class * class_count
    class_weights = counts.class_weights * row_count / max((counts.class_weights * counts.estimated_rows).sum(), 1)

    # The attack classes share one count channel, and each benign class has its own.
    is_benign = np.asarray(run.schema.is_benign)
    count_channels = (GRADIENT_CHANNEL_COUNT + is_benign * is_benign.cumsum()).astype(np.uint32)
    channels = np.arange(count_channels.max() + 1)
    is_gradient = channels < GRADIENT_CHANNEL_COUNT
    max_totals = np.where(is_gradient, _MAX_GRADIENT_SUM, np.bincount(count_channels, counts.max_rows))

    probe_count = min(len(bins.edges), MAX_PROBES, max(MIN_PROBES, round(PROBE_FRACTION * len(bins.edges))))
    planner = LevelPlanner(
        LevelLimits(probe_count, MAX_BUCKETS, MAX_LEVEL_WORDS),
        is_gradient.astype(float),
        np.isnan(bins.fill_values),
        np.random.default_rng([options.hub_seed, len(federation.excluded_sites)]),
    )
    units = np.full(tree_count, max(MIN_UNIT, 2 * row_count / class_count / TARGET_TREE_UNITS))
    arguments: dict[str, Any] = bins.to_arguments()
    rounds = []
    report_progress = create_progress_reporter("Boosting rounds", options.boost_rounds)
    for round_index in range(options.boost_rounds):
        arguments |= {
            "round_index": round_index,
            "class_weights": class_weights,
            "count_channels": count_channels,
            "units": units,
        }
        trees = grow_trees(
            federation,
            sum_root_gradients,
            arguments,
            Frontier.create_roots(tree_count, np.full(len(channels), int(row_count)), list(map(len, bins.edges))),
            planner,
            HistogramValidator(max_totals),
            min_rows=np.where(channels > GRADIENT_CHANNEL_COUNT, MIN_NODE_ROWS, 1),
            depth=options.boost_depth,
            count_rows=_count_splittable_rows,
        )
        node_units = units[_find_roots(trees, tree_count), None] / SAMPLE_PROBABILITY
        gradient_sums = trees.class_counts[:, :GRADIENT_CHANNEL_COUNT] * node_units
        scores = _compute_scores(gradient_sums, trees_per_class)
        rounds.append((trees, scores))
        arguments = {"column": trees.column, "cut": trees.cut, "left": trees.left, "scores": scores}
        units = np.maximum(gradient_sums[:tree_count].sum(axis=1) / TARGET_TREE_UNITS, units / MAX_UNIT_DECREASE)
        units = np.maximum(units, MIN_UNIT)
        report_progress(round_index + 1)
    return _merge_rounds(rounds, bins, class_count, tree_count)


def _count_splittable_rows(totals: np.ndarray) -> np.ndarray:
    """Return each node's row count from its channel `totals`, or 0 if all its gradients have the same sign."""
    return totals[:, GRADIENT_CHANNEL_COUNT:].sum(axis=1) * totals[:, :GRADIENT_CHANNEL_COUNT].all(axis=1)


def _find_roots(trees: GrownTrees, tree_count: int) -> np.ndarray:
    """Return the index of each node's root."""
    ancestors, parents = np.arange(len(trees.left)), np.flatnonzero(trees.left)
    ancestors[trees.left[parents]] = ancestors[trees.left[parents] + 1] = parents
    while ancestors.max() >= tree_count:
        ancestors = ancestors[ancestors]
    return ancestors


def _compute_scores(gradient_sums: np.ndarray, trees_per_class: int) -> np.ndarray:
    """Return each node's score: a fraction of the log ratio of the gradients that raise and lower its class's logit."""
    lowering, raising = (gradient_sums + SMOOTHING).T
    log_ratios = np.log(raising / lowering).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return np.rint(SCORE_SCALE * LEARNING_RATE / trees_per_class * log_ratios).astype(np.int16)


def _merge_rounds(
    rounds: list[tuple[GrownTrees, np.ndarray]], bins: FeatureBins, class_count: int, round_tree_count: int
) -> BoostedTrees:
    """Concatenate the trees and scores of `rounds`, and move all roots to the front, ordered by class."""
    trees = GrownTrees(*map(np.concatenate, zip(*(trees for trees, _ in rounds), strict=True)))
    sizes = np.array([len(scores) for _, scores in rounds])
    offsets = (sizes.cumsum() - sizes).repeat(sizes)
    order = np.minimum(np.arange(len(offsets)) - offsets, round_tree_count).argsort(kind="stable")
    left = np.where(trees.left > 0, order.argsort()[trees.left + offsets], 0).astype(np.uint32)
    return BoostedTrees(
        class_count,
        round_tree_count * len(rounds),
        trees.column[order],
        trees.compute_thresholds(bins)[order],
        left[order],
        np.concatenate([scores for _, scores in rounds])[order],
        bins.fill_values,
        bins.categorical,
        bins.ranks,
    )
