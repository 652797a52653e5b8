"""The selectors' algorithms, each against a reference implementation."""

from itertools import combinations, islice

import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier

from vedette.learn.metrics import compute_confusion_matrix
from vedette.learn.neighbours import NeighbourIndex, scale_to_unit_range
from vedette.learn.selection.cfs import search_best_first
from vedette.learn.selection.discretisation import compute_symmetrical_uncertainty, discretise_bins
from vedette.learn.selection.fitness import SubsetEvaluator
from vedette.learn.selection.swarm import run_bat_swarm, run_particle_swarm


@pytest.mark.parametrize("rows", [1, 3, 64, 65, 700])
def test_neighbours_are_those_of_a_full_search(rows):
    rng = np.random.default_rng(rows)
    raw = np.column_stack([rng.lognormal(size=(rows + 40, 5)).round(1), rng.integers(4, size=rows + 40) * 977])
    raw[rng.random(raw.shape) < 0.05] = np.nan
    queries, x = np.split(scale_to_unit_range(raw.astype(np.float32), np.arange(6) == 5), [40])
    index = NeighbourIndex.from_rows(x)
    for columns in ([0], [5], [1, 2, 5], range(6)):
        distances = np.minimum((queries[:, None] - x)[..., columns] ** 2, 1).sum(axis=2)
        neighbours = index.find_nearest(queries, np.array(columns), 4)
        assert np.allclose(np.take_along_axis(distances, neighbours, axis=1), np.sort(distances)[:, :4], atol=1e-6)
        assert all(len(set(row_neighbours)) == min(4, rows) for row_neighbours in neighbours)


def test_errors_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.random((600, 4), np.float32)
    y = (x[:, 0] + rng.normal(0, 0.2, 600) > 0.5).astype(np.int32)
    subset = np.array([True, False, True, False])
    # A small extra weight for the nearest row breaks ties as the evaluator does.
    reference = KNeighborsClassifier(4, weights=lambda near: np.ones_like(near) + [0.01, 0, 0, 0])  # noqa: RUF005
    is_wrong = reference.fit(x[100:, subset], y[100:]).predict(x[:100, subset]) != y[:100]
    assert (
        SubsetEvaluator(NeighbourIndex.from_rows(x[100:]), y[100:], x[:100], y[:100]).count_errors(subset)
        == is_wrong.sum()
        > 0
    )


def test_symmetrical_uncertainty_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    first = rng.integers(5, size=500)
    second = (first + rng.integers(2, size=500)) // 2
    expected = normalized_mutual_info_score(first, second)
    assert compute_symmetrical_uncertainty(compute_confusion_matrix(first, second, 5)) == pytest.approx(expected)


def test_intervals_follow_the_classes_and_not_the_noise():
    fractions = np.repeat([[0.9, 0.1], [0.1, 0.9], [0.6, 0.4]], 10, axis=0)
    assert (
        discretise_bins(np.random.default_rng(0).multinomial(60, fractions)).tolist() == [0] * 10 + [1] * 10 + [2] * 10
    )


def test_best_first_finds_the_merit_of_an_exhaustive_search():
    rng = np.random.default_rng(1)
    relevance, pairs = rng.random(7) * 0.6, np.triu(rng.random((7, 7)) * 0.5, 1)
    pairs += pairs.T + np.eye(7)
    subsets = [list(subset) for size in range(1, 8) for subset in combinations(range(7), size)]
    merits = [relevance[subset].sum() / np.sqrt(pairs[np.ix_(subset, subset)].sum()) for subset in subsets]
    kept, merit = search_best_first(relevance, pairs.__getitem__)
    assert (list(kept), merit) == (subsets[np.argmax(merits)], pytest.approx(max(merits)))


@pytest.mark.parametrize("swarm", [run_particle_swarm, run_bat_swarm])
def test_a_swarm_finds_one_subset_in_a_million(swarm):
    target = np.arange(20) % 3 == 0
    search = swarm(lambda subsets: (subsets != target).sum(axis=1) / 1, (10, 20), np.random.default_rng(0))
    positions, costs = zip(*islice(search, 100), strict=True)
    assert np.array_equal(positions[-1], target)
    assert list(costs) == sorted(costs, reverse=True)
