import numpy as np
import pytest
from scipy.stats import trim_mean

from vedette.learn.rounds import aggregation
from vedette.learn.rounds.aggregation import Updates


def make_updates(changes, rows=None):
    changes = np.array(changes, np.float32)
    site_count, zeros = len(changes), np.zeros_like(changes[0])
    rows = np.ones(site_count) if rows is None else np.array(rows, float)
    return Updates(tuple("abcdefghij"[:site_count]), changes, rows, np.zeros(site_count), zeros, zeros, 1)


def test_fedavg_is_weighted_by_row_count():
    assert aggregation.aggregate_fedavg(make_updates([[4, 0], [0, 8]], [3, 1])).tolist() == [3, 2]


def test_attention_favours_the_sites_that_agree():
    weights = aggregation.compute_attention_weights(make_updates([[1, 0], [1, 0], [-1, 0]]))
    np.testing.assert_allclose(weights, np.exp([1, 1, -1]) / np.exp([1, 1, -1]).sum(), rtol=1e-6)


def test_the_trimmed_mean_agrees_with_scipy():
    changes = np.random.default_rng(0).normal(size=(10, 50))
    np.testing.assert_allclose(
        aggregation.aggregate_trimmed_mean(make_updates(changes), 0.2), trim_mean(changes, 0.2), atol=1e-6
    )


def test_multi_krum_selects_updates_with_near_neighbours():
    updates = make_updates([[50], [0], [1], [2], [51], [4], [3]])
    assert aggregation.select_krum_sites(updates, 0.25).tolist() == [1, 2, 3, 5, 6]


ROBUST_RULES = [
    aggregation.aggregate_clipped,
    aggregation.aggregate_median,
    lambda updates: aggregation.aggregate_trimmed_mean(updates, 0.2),
    lambda updates: aggregation.aggregate_krum(updates, 0.2),
]


@pytest.mark.parametrize("rule", ROBUST_RULES)
def test_robust_rules_resist_a_huge_update_with_an_inflated_row_count(rule):
    changes = np.random.default_rng(0).normal(1, 0.1, (10, 20))
    changes[3] = -1e30
    assert (rule(make_updates(changes, [100] * 3 + [1e9] + [100] * 6)) > 0.3).all()


@pytest.mark.parametrize("rule", [*ROBUST_RULES, aggregation.aggregate_fedavg, aggregation.aggregate_attention])
@pytest.mark.parametrize("changes", [[[1, 2]], [[1, 2]] * 2, [[0, 0]] * 3])
def test_equal_updates_aggregate_to_the_same_update(rule, changes):
    np.testing.assert_allclose(rule(make_updates(changes)), changes[0], rtol=1e-6)
