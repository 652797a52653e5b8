"""The kernels of one level, against simple reference implementations."""

import numpy as np
import pytest

from tests.forests import make_cluster_table
from vedette.federation.simulation import simulate_federation
from vedette.learn.fit import start_run
from vedette.learn.forest.bins import bin_distinct_rows
from vedette.learn.forest.frontier import Frontier, LevelLimits, LevelPlanner
from vedette.learn.forest.grow import ForestStatistics
from vedette.learn.forest.histogram import count_level, count_roots
from vedette.learn.forest.level import NodeCounts
from vedette.learn.forest.sampling import SAMPLING_SLOT_COUNT, get_distinct_rows
from vedette.learn.forest.split import find_best_cuts
from vedette.learn.forest.validation import validate_counts
from vedette.learn.options import TrainingOptions

WEIGHTS = np.array([1.0, 0.3, 2.5])
TREES = 4


class RootLevel:
    """A site whose trees all use every row, some of them duplicated, and the level of their roots."""

    def __init__(self, thread_count=1):
        federation = simulate_federation({"site": make_cluster_table(6000, separation=1).take(np.arange(7000) % 6000)})
        bins = ForestStatistics.from_run(start_run(federation, TrainingOptions())).bins
        self.site = federation.transport.workers["site"].site
        self.site.thread_count = thread_count
        self.rows = get_distinct_rows(self.site)
        self.bins = bin_distinct_rows(self.site, **bins.to_arguments()).astype(int)
        nodes = Frontier.create_roots(TREES, np.full(3, 1000), list(map(len, bins.edges)))
        limits = LevelLimits.create_for_forest(TREES, len(WEIGHTS), len(bins.edges))
        planner = LevelPlanner(limits, WEIGHTS, np.isnan(bins.fill_values), np.random.default_rng(0))
        self.level = planner.plan_roots(nodes)
        arguments = {
            "probabilities": np.ones((3, SAMPLING_SLOT_COUNT), np.float32),
            "attempt": 0,
            **bins.to_arguments(),
        }
        self.histogram = count_roots.run(self.site, **arguments, **self.level.to_arguments())["histogram"]

    def count_buckets(self, node, probe, selection=slice(None)):
        """Return the counts of one probe, with shape (classes, buckets)."""
        level, index = self.level, (node, probe)
        counts = np.zeros((3, level.offsets[node, probe + 1] - level.offsets[index]), int)
        buckets = (self.bins[:, level.columns[index]] - level.origins[index]) >> level.shifts[index]
        np.add.at(counts, (self.rows.y[selection], buckets[selection]), self.rows.copies[selection])
        return counts

    def compute_expected_histogram(self, selection=slice(None)):
        probes = range(self.level.columns.shape[1])
        return np.concatenate(
            [np.hstack([self.count_buckets(n, p, selection) for p in probes]).ravel() for n in range(TREES)]
        )

    def count_next_level(self, **changes):
        """Route on the rows with bin 40 or above in the first column, and repeat the probes with `changes` applied."""
        next_nodes = np.column_stack([np.full(TREES, -1), np.arange(TREES)]).astype("i2")
        routes = {
            "split_columns": np.zeros(TREES, "u2"),
            "split_bins": np.full(TREES, 40, "i4"),
            "next_nodes": next_nodes,
        }
        arguments = routes | self.level.to_arguments()
        arguments |= {name: change(arguments[name]) for name, change in changes.items()}
        return count_level.run(self.site, **arguments)["histogram"]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_histograms_count_the_rows_that_reach_each_node(thread_count):
    roots = RootLevel(thread_count)
    assert np.array_equal(roots.histogram, roots.compute_expected_histogram())
    assert np.array_equal(roots.count_next_level(), roots.compute_expected_histogram(roots.bins[:, 0] >= 40))


def compute_weighted_entropy(rows):
    weighted = (rows * WEIGHTS)[rows > 0]
    return -(weighted * np.log(weighted / weighted.sum())).sum()


def test_each_probes_best_cut_is_found():
    roots = RootLevel()
    cuts = find_best_cuts(roots.level, roots.histogram, WEIGHTS, np.ones(3, np.int64))
    for index in np.ndindex(cuts.gain.shape):
        counts = roots.count_buckets(*index)
        class_counts = counts.sum(axis=1)
        gains = [
            compute_weighted_entropy(class_counts)
            - compute_weighted_entropy(left)
            - compute_weighted_entropy(class_counts - left)
            for left in counts.cumsum(axis=1).T
        ]
        assert cuts.gain[index] == pytest.approx(max(gains))
        assert cuts.before[index] == np.argmax(gains)
        assert [cuts.first[index], cuts.last[index]] == list(np.flatnonzero(counts.any(axis=0))[[0, -1]])


def test_a_cut_leaves_no_rows_or_min_rows_of_a_class_on_each_side():
    roots = RootLevel()
    cuts = find_best_cuts(roots.level, roots.histogram, WEIGHTS, np.array([1, 900, 1]))
    for index in np.ndindex(cuts.gain.shape):
        counts = roots.count_buckets(*index)
        class_counts = counts.sum(axis=1)
        allowed = [left for left in counts.cumsum(axis=1).T if not 0 < min(left[1], class_counts[1] - left[1]) < 900]
        gains = [
            compute_weighted_entropy(class_counts)
            - compute_weighted_entropy(left)
            - compute_weighted_entropy(class_counts - left)
            for left in allowed
        ]
        assert cuts.gain[index] == pytest.approx(max(gains))


def test_a_negative_count_does_not_cancel_out():
    roots = RootLevel()
    rows = NodeCounts(roots.level, roots.histogram).class_counts
    assert validate_counts(NodeCounts(roots.level, roots.histogram), rows) is None
    roots.histogram[:2] += np.array([-100_000, 100_000]).astype(np.uint32)
    assert validate_counts(NodeCounts(roots.level, roots.histogram), rows)


@pytest.mark.parametrize(
    "changes",
    [
        {"split_columns": lambda column: column + 5},
        {"columns": lambda columns: columns + 5},
        {"columns": lambda columns: columns.astype(np.int64) - 1},
        {"next_nodes": lambda next_nodes: next_nodes + 1},
        {"next_nodes": lambda next_nodes: next_nodes - 1},
        {"split_bins": lambda cut: cut[:-1]},
        {"shifts": lambda shifts: shifts[:, :-1]},
        {"starts": lambda starts: starts[:, :-1]},
    ],
)
def test_a_site_refuses_a_level_that_does_not_fit(changes):
    with pytest.raises(ValueError, match="does not fit"):
        RootLevel().count_next_level(**changes)


@pytest.mark.parametrize("changes", [{"starts": lambda starts: starts + 10**9}, {"biases": lambda bias: bias - 10**9}])
def test_counts_outside_the_histogram_are_dropped(changes):
    assert not RootLevel().count_next_level(shifts=np.zeros_like, **changes).any()
