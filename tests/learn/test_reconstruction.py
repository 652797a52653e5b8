"""What a hub can and cannot reconstruct from the totals of a run. docs/security.md states these results."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from tests.forests import make_table
from tests.reconstruction import (
    count_isolated_records,
    count_matches,
    decode_nodes,
    list_forest_candidates,
    list_novelty_candidates,
    simulate_and_record,
)
from vedette.federation.hub import SiteDropoutError
from vedette.federation.simulation import Conduct
from vedette.federation.splits import partition_table
from vedette.learn.encoding import find_column_extremes
from vedette.learn.fit import fit_model, start_run
from vedette.learn.forest.grow import ForestStatistics
from vedette.learn.forest.level import MIN_NODE_ROWS
from vedette.learn.novelty import steps
from vedette.learn.novelty.space import NUMERIC_AXIS, FeatureSpace
from vedette.learn.options import TrainingOptions

COLUMN_COUNT = 12
BENIGN = 1
"""The index of "normal" in the classes ("dos", "normal")."""


def make_numeric_table(x, labels=None):
    return make_table(["normal"] * len(x) if labels is None else labels, **{f"c{n:02}": c for n, c in enumerate(x.T)})


def make_benign_rows():
    """Return all rows, and those without copies: four devices' varying flows, and outliers. Three polls repeat."""
    rng = np.random.default_rng(0)
    devices, polls = rng.uniform(3, 9, (4, COLUMN_COUNT)), rng.uniform(3, 9, (3, COLUMN_COUNT))
    flows = devices.repeat(150, axis=0) + rng.normal(0, 0.3, (600, COLUMN_COUNT))
    outliers = np.vstack([rng.uniform(1, 12, (15, COLUMN_COUNT)), polls + rng.normal(0, 0.5, polls.shape)])
    unique = np.exp(np.vstack([flows, outliers]))
    return np.vstack([unique, np.exp(polls).repeat(80, axis=0)]), unique


def count_novelty_matches(totals, records):
    return {method: count_matches(rows, records) for method, rows in list_novelty_candidates(totals).items()}


@pytest.mark.parametrize(("seed", "dies_after"), [(0, None), (None, None), (0, 13), (None, 13)])
def test_cluster_totals_and_their_differences_match_no_record(seed, dies_after):
    rows, unique = make_benign_rows()
    conduct = {"site-4": Conduct(dies_after=dies_after)}
    federation, totals = simulate_and_record(
        partition_table(make_numeric_table(rows), sites=4), seed=seed, conduct=conduct
    )
    fit_model(federation, TrainingOptions(seed=seed))
    assert [total.step for total in totals].count("group_rows") == (2 if dies_after else 1)
    assert count_novelty_matches(totals, unique) == {"total": 0, "difference": 0, "outlier": 0}


def test_each_method_matches_records_if_sites_do_not_group_their_rows():
    rows, unique = make_benign_rows()
    federation, totals = simulate_and_record({"pooled": make_numeric_table(rows)})
    fit_model(federation, TrainingOptions(seed=0))
    assert all(count_novelty_matches(totals, unique).values())


class CustomHub:
    """Chooses its own arguments for novelty's steps, in a space of plain logarithms."""

    def __init__(self, rows):
        self.federation, self.totals = simulate_and_record(partition_table(make_numeric_table(rows), sites=3))
        start_run(self.federation, TrainingOptions(holdout=0))
        ones = np.ones(COLUMN_COUNT, np.float32)
        self.space = FeatureSpace(np.arange(COLUMN_COUNT, dtype=np.int32), NUMERIC_AXIS * ones, ones, 0 * ones, ones)

    def request_survey(self, sample_fraction=1.0):
        arguments = {"categorical": np.zeros(COLUMN_COUNT, bool), "is_benign": np.ones(1, bool), "is_retry": False}
        return self.federation.sum(steps.count_column_values, sample_fraction=sample_fraction, **arguments)

    def request_moments(self):
        return self.federation.sum(steps.sum_axis_moments, **asdict(self.space))["moments"]

    def request_clusters(self, centres, *, is_retry=False):
        self.federation.sum(steps.group_rows, is_retry=is_retry, **asdict(self.space))
        centres = np.rint(np.log1p(centres) * steps.POINT_SCALE).astype(np.int32)
        return self.federation.sum(steps.assign_clusters, centres=centres, with_scatter=True)


def test_a_centre_on_every_record_matches_no_record():
    rows, unique = make_benign_rows()
    hub = CustomHub(rows)
    hub.request_survey()
    for is_retry in (False, True):
        counts = hub.request_clusters(np.unique(rows, axis=0), is_retry=is_retry)["counts"]
        assert counts[counts > 0].min() >= 5
    assert count_novelty_matches(hub.totals, unique) == {"total": 0, "difference": 0, "outlier": 0}


def test_moments_of_slightly_different_samples_match_no_record():
    rows, unique = make_benign_rows()
    hub, sums = CustomHub(rows), []
    for sample_fraction in np.linspace(0.9, 0.92, 20):
        hub.request_survey(sample_fraction)
        sums.append(hub.request_moments()[1] / steps.LOG_SCALE)
    assert count_matches(np.diff(sums, axis=0), unique) == 0


def test_one_outlier_among_copies_changes_no_novelty_total():
    """Exponents, moments, cluster sums and the scatter matrix would each show it."""
    copies = np.full((90, COLUMN_COUNT), 100.0)
    hubs = CustomHub(copies), CustomHub(np.vstack([copies[1:], np.geomspace(2, 1e6, COLUMN_COUNT)]))
    for hub in hubs:
        hub.request_survey()
        hub.request_moments()
        hub.request_clusters(copies[:1])
    np.testing.assert_equal(*([total.arrays for total in hub.totals if total.step != "encode_rows"] for hub in hubs))


def test_a_site_groups_its_rows_in_one_space_only():
    rows, _ = make_benign_rows()
    hub = CustomHub(rows)
    hub.request_survey()
    space, hub.space = hub.space, replace(hub.space, column=np.zeros(COLUMN_COUNT, np.int32))
    with pytest.raises(SiteDropoutError, match="more than one axis"):
        hub.request_clusters(rows[:9])
    hub.space = space
    expected = hub.request_clusters(rows[:9])
    hub.space = replace(space, unit=space.unit * 50)
    np.testing.assert_equal(hub.request_clusters(rows[:9]), expected)


def test_a_site_limits_the_requests_for_scores():
    federation, totals = simulate_and_record(partition_table(make_numeric_table(make_benign_rows()[0]), sites=3))
    fit_model(federation, TrainingOptions())
    assert totals[-1].step == "count_scores"
    for _ in range(steps.MAX_SCORE_REQUESTS - 2):
        federation.sum(steps.count_scores, **totals[-1].arguments)
    with pytest.raises(SiteDropoutError, match="at most 8 times"):
        federation.sum(steps.count_scores, **totals[-1].arguments)


def make_labelled_rows():
    """Return a table of overlapping classes in 30 columns of small integers, and its benign rows."""
    rng = np.random.default_rng(0)
    x = rng.integers(6, size=(900, 30)).astype(float)
    is_benign = x[:, :3].sum(axis=1) + rng.normal(0, 1.5, len(x)) < 7.5
    return make_numeric_table(x, np.where(is_benign, "normal", "dos")), x[is_benign]


@pytest.mark.parametrize("dies_after", [None, 12])
def test_node_histograms_and_their_differences_isolate_no_benign_record(dies_after):
    table, benign = make_labelled_rows()
    conduct = {"site-4": Conduct(dies_after=dies_after)}
    federation, totals = simulate_and_record(partition_table(table, sites=4), conduct=conduct)
    fit_model(federation, TrainingOptions(seed=0, trees=8))
    assert [total.step for total in totals].count("count_roots") == (2 if dies_after else 1)
    nodes = decode_nodes(totals, BENIGN)
    isolated = {name: count_isolated_records(boxes, benign) for name, boxes in list_forest_candidates(nodes).items()}
    assert isolated == {"total": 0, "difference": 0}
    sizes = {size for node in nodes for size in (node.row_count, node.parent_row_count - node.row_count)}
    assert min(size for size in sizes if size > 0) == MIN_NODE_ROWS


def test_a_hub_that_chooses_its_own_cuts_isolates_records():
    """A limit: a site sees only its own part of a node, so it cannot check the node's size."""
    table, benign = make_labelled_rows()
    federation, totals = simulate_and_record(partition_table(table, sites=3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vedette.learn.forest.grow.MIN_NODE_ROWS", 1)
        fit_model(federation, TrainingOptions(seed=0, trees=8))
    for boxes in list_forest_candidates(decode_nodes(totals, BENIGN)).values():
        assert count_isolated_records(boxes, benign) > 0


def test_a_histogram_shows_the_buckets_of_an_outlier_among_copies():
    """A limit: the counts are exact, and copies count as rows."""
    x = np.repeat([[1.0] * 6, [9.0] * 6, [500.0] * 6], [60, 60, 1], axis=0)
    federation, totals = simulate_and_record(
        partition_table(make_numeric_table(x, ["dos"] * 60 + ["normal"] * 61), sites=3)
    )
    fit_model(federation, TrainingOptions(seed=0, holdout=0))
    histograms = [item for node in decode_nodes(totals, BENIGN) for item in node.histograms.items()]
    assert {column for column, counts in histograms if 1 in counts.values()} == set(range(6))


def test_bin_edges_give_only_the_octave_of_an_outlier_unless_it_is_a_small_integer():
    def find_edges(outlier):
        x = np.append(np.random.default_rng(0).uniform(1, 100, 300), outlier)[:, None]
        federation, totals = simulate_and_record(partition_table(make_numeric_table(x), sites=3))
        edges = ForestStatistics.from_run(start_run(federation, TrainingOptions(holdout=0))).bins.edges[0]
        cells = [total.arguments["edges"][np.flatnonzero(total.arrays["counts"])[-1]] for total in totals[-3:]]
        return [*cells, edges[-1]]

    assert find_edges(4100.0)[:3] == find_edges(8100.0)[:3] == [4096] * 3
    assert find_edges(502.0)[:3] == [502] * 3


def test_bin_edge_counts_link_the_values_of_a_repeated_row():
    """A limit: a row adds the same weight, its copies or twice that, to one cell of every column."""
    rng = np.random.default_rng(0)
    repeated_row, copies = rng.uniform(2_000, 60_000, COLUMN_COUNT), 137
    x = np.vstack([rng.uniform(2_000, 60_000, (600, COLUMN_COUNT)), np.tile(repeated_row, (copies, 1))])
    federation, totals = simulate_and_record(partition_table(make_numeric_table(x), sites=3))
    ForestStatistics.from_run(start_run(federation, TrainingOptions(holdout=0)))
    step, arguments, arrays = totals[-1]
    assert step == "count_cells"
    is_repeated_cell = arrays["counts"] >= copies
    np.testing.assert_allclose(arguments["edges"][is_repeated_cell], repeated_row, rtol=0.01)


def test_only_networks_request_the_extremes_which_are_exact():
    """A limit of the networks."""
    table, _ = make_labelled_rows()
    federation, totals = simulate_and_record(partition_table(table, sites=3))
    fit_model(federation, TrainingOptions(novelty=True, trees=2, depth=2))
    assert "vote_next_byte" not in {total.step for total in totals}
    np.testing.assert_equal(find_column_extremes(federation, np.arange(2)), [[0, 0], [5, 5]])
