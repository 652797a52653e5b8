"""Grow all trees together, one level per sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import Step
from vedette.learn.forest.bins import FeatureBins, find_bins
from vedette.learn.forest.frontier import Frontier, LevelLimits, LevelPlanner
from vedette.learn.forest.histogram import count_level, count_roots
from vedette.learn.forest.level import CLOSED, MIN_NODE_ROWS, NodeCounts, NodeRoutes
from vedette.learn.forest.predict import PROBABILITY_SCALE, Forest
from vedette.learn.forest.sampling import ClassCounts, collect_class_counts
from vedette.learn.forest.split import choose_cuts
from vedette.learn.forest.validation import HistogramValidator
from vedette.learn.run import TrainingRun
from vedette.support.messages import create_progress_reporter

MAX_FULLY_WEIGHTED_ROWS = 40
"""In a larger node the rare classes' extra weight decays, since among many similar rows the majority label is right."""


class GrownTrees(NamedTuple):
    """The nodes of all trees, roots first. `column` and `left` are as in `Forest`."""

    class_counts: np.ndarray
    """Shape (nodes, classes): the totals of the node's histograms."""
    column: np.ndarray
    cut: np.ndarray
    """The lowest bin that goes right."""
    left: np.ndarray

    def compute_thresholds(self, bins: FeatureBins) -> np.ndarray:
        """Return the lower edge of each node's `cut`, or 0 in a leaf."""
        flat_bins = bins.to_arguments()
        return np.where(self.left > 0, flat_bins["edges"][flat_bins["edge_offsets"][self.column] + self.cut], 0)


class _TreeBuilder:
    """Accumulates the nodes of all trees."""

    def __init__(self) -> None:
        self._class_counts: list[np.ndarray] = []
        self._splits: list[tuple[np.ndarray, ...]] = []

    def add_leaves(self, class_counts: np.ndarray) -> np.ndarray:
        """Add one leaf per row of `class_counts`, and return their node indices."""
        first_index = sum(map(len, self._class_counts))
        self._class_counts.append(class_counts)
        return np.arange(first_index, first_index + len(class_counts))

    def split_leaves(
        self, ids: np.ndarray, columns: np.ndarray, cuts: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        """Give each leaf in `ids` two children, one per row of `class_counts`, and return their node indices."""
        children = self.add_leaves(class_counts)
        self._splits.append((ids, columns, cuts, children[::2]))
        return children

    def build_trees(self) -> GrownTrees:
        class_counts = np.concatenate(self._class_counts)
        ids, *splits = map(np.concatenate, zip(*self._splits, strict=True))
        fields = np.zeros((3, len(class_counts)), np.uint32)
        fields[:, ids] = splits
        return GrownTrees(class_counts, *fields)


def _compute_probabilities(
    class_counts: np.ndarray, sample_weights: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """Return `Forest.class_probabilities` for nodes with `class_counts`."""
    row_counts = class_counts.sum(axis=1, keepdims=True)
    exponents = np.sqrt(MAX_FULLY_WEIGHTED_ROWS / np.maximum(row_counts, MAX_FULLY_WEIGHTED_ROWS))
    weighted = np.where(row_counts > 0, class_counts * sample_weights * class_weights**exponents, 1)
    probabilities = np.rint(PROBABILITY_SCALE * weighted / weighted.sum(axis=1, keepdims=True)).astype(np.uint8)
    # With very many classes, every probability could round to zero.
    probabilities[np.arange(len(class_counts)), weighted.argmax(axis=1)] |= ~probabilities.any(axis=1)
    return probabilities


@dataclass(frozen=True)
class ForestStatistics:
    """What the hub computes from the sites' rows before the first tree. It is reused after a dropout."""

    class_counts: ClassCounts
    bins: FeatureBins
    min_rows: np.ndarray
    """Per class: the minimum number of rows that a cut may separate from the node's other rows of that class."""

    @classmethod
    def from_run(cls, run: TrainingRun) -> ForestStatistics:
        class_counts = collect_class_counts(run.federation, len(run.schema.classes))
        min_rows = np.where(run.schema.is_benign, MIN_NODE_ROWS, 1)
        return cls(class_counts, find_bins(run.federation, run.schema, class_counts), min_rows)


def grow_forest(
    federation: Federation,
    statistics: ForestStatistics,
    validator: HistogramValidator,
    *,
    tree_count: int,
    depth: int,
    seed: int,
    attempt: int = 0,
) -> Forest:
    """Grow a forest of `tree_count` trees from new row samples. A different `attempt` gives different samples.

    A dropout raises `SiteDropoutError`, since no tree can continue without a site that contributed to it.
    """
    class_counts, bins = statistics.class_counts, statistics.bins
    probabilities = class_counts.compute_tree_probabilities()
    sample_weights = class_counts.compute_sample_weights(probabilities)
    weights = sample_weights * class_counts.class_weights
    rng = np.random.default_rng([seed, len(federation.excluded_sites), attempt])
    limits = LevelLimits.create_for_forest(tree_count, len(weights), len(bins.edges))
    # The roots count every class, even one that a site's earlier counts omitted.
    nodes = Frontier.create_roots(
        tree_count, class_counts.estimated_rows.astype(np.int64) + 1, list(map(len, bins.edges))
    )
    trees = grow_trees(
        federation,
        count_roots,
        {"probabilities": probabilities, "attempt": attempt, **bins.to_arguments()},
        nodes,
        LevelPlanner(limits, weights, np.isnan(bins.fill_values), rng),
        validator,
        min_rows=statistics.min_rows,
        depth=depth,
        report_progress=create_progress_reporter("Levels of the forest", depth),
    )
    return Forest(
        tree_count,
        trees.column,
        trees.compute_thresholds(bins),
        trees.left,
        _compute_probabilities(trees.class_counts, sample_weights, class_counts.class_weights),
        bins.fill_values,
        bins.categorical,
        bins.ranks,
    )


def grow_trees(
    federation: Federation,
    step: Step,
    arguments: dict[str, Any],
    nodes: Frontier,
    planner: LevelPlanner,
    validator: HistogramValidator,
    *,
    min_rows: np.ndarray,
    depth: int,
    report_progress: Callable[[int], None] = lambda _: None,
    count_rows: Callable[[np.ndarray], np.ndarray] | None = None,
) -> GrownTrees:
    """Grow one tree from each of `nodes`. `step(**arguments)` sets up each site's `GrowthState` and counts the roots.

    If the histograms are not plain row counts, `count_rows` maps the nodes' totals to the row counts for `planner`.
    """
    builder, level = _TreeBuilder(), planner.plan_roots(nodes)
    for level_number in range(1, depth + 1):
        histogram = federation.sum(step, **arguments, **level.to_arguments())["histogram"]
        total = NodeCounts(level, histogram)
        cuts, is_final = choose_cuts(level, histogram, planner.class_weights, min_rows)
        best = np.arange(len(nodes.ids)), cuts.gain.argmax(axis=1)
        # A node without a useful cut sends all its rows right, and probes other columns at the next level.
        is_split = cuts.gain[best] > 0
        child_sizes = validator.validate_level(level, total, best[1], cuts.after[best])
        if level_number == 1:
            builder.add_leaves(total.class_counts)

        column, origin, shift = level.columns[best], level.origins[best], level.shifts[best]
        left_end, right_start = origin + ((cuts.before[best] + 1) << shift), origin + (cuts.after[best] << shift)
        cut = np.where(is_split, (left_end + right_start) // 2, 0)
        nodes.update_from_cuts(level, cuts)
        children = nodes.take(best[0].repeat(2))._replace(class_counts=total.count_children(best[1], cuts.after[best]))
        left_indices, is_new = 2 * np.flatnonzero(is_split), is_split.repeat(2)
        children.high[left_indices, column[is_split]] = left_end[is_split] - 1
        children.low[left_indices + 1, column[is_split]] = right_start[is_split]
        children.ids[is_new] = builder.split_leaves(
            nodes.ids[is_split], column[is_split], cut[is_split], children.class_counts[is_new]
        )
        report_progress(level_number)

        if count_rows:
            child_sizes = count_rows(children.class_counts)
        opened_nodes, level = planner.plan_level(children, child_sizes * (level_number < depth) * ~is_final.repeat(2))
        validator.advance_level(opened_nodes)
        if not len(opened_nodes):
            break
        next_nodes = np.full(len(children.ids), CLOSED, np.int16)
        next_nodes[opened_nodes] = np.arange(len(opened_nodes))
        routes = NodeRoutes(column.astype(np.uint16), cut.astype(np.int32), next_nodes.reshape(-1, 2))
        step, arguments, nodes = count_level, routes._asdict(), children.take(opened_nodes)
    return builder.build_trees()
