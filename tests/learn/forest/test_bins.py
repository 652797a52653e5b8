import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forests import compute_accuracy, make_table, predict_labels, train_model
from vedette.federation.simulation import simulate_federation
from vedette.learn.fit import start_run
from vedette.learn.forest.bins import bin_distinct_rows
from vedette.learn.forest.grow import ForestStatistics
from vedette.learn.forest.sampling import get_distinct_rows
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import get_training_rows


def quantise_column(values):
    """Return the distinct `values`, the bin of each, and the bins' edges."""
    federation = simulate_federation({"site": make_table(["normal"] * len(values), value=values)})
    bins = ForestStatistics.from_run(start_run(federation, TrainingOptions(holdout=0))).bins
    site = federation.transport.workers["site"].site
    return (
        get_training_rows(site).x[get_distinct_rows(site).indices, 0],
        bin_distinct_rows(site, **bins.to_arguments())[:, 0],
        bins.edges[0],
    )


@given(st.lists(st.floats(width=32, allow_infinity=False), min_size=1, max_size=200))
def test_a_value_falls_between_the_edges_of_its_bin(values):
    values, bins, edges = quantise_column(np.repeat(values, 20))
    assert (edges[2:] > edges[1:-1]).all()
    assert np.array_equal(bins, np.where(np.isnan(values), 0, np.searchsorted(edges[1:], values, "right")))


def test_small_integers_never_share_a_bin():
    _, bins, _ = quantise_column(np.append(np.arange(1024), np.random.default_rng(0).integers(1024, 2**16, 10_000)))
    assert len(set(bins[:1024])) == 1024
    assert not set(bins[:1024]) & set(bins[1024:])


def test_a_common_large_port_has_a_bin_of_its_own():
    values, bins, _ = quantise_column(np.append(np.arange(32_768, 61_000, 1.0), [44_818] * 3000))
    assert np.count_nonzero(bins == bins[values == 44_818]) <= 2


@pytest.mark.parametrize(("centre", "spread"), [(0, 1e-9), (1e6, 100), (-5, 1), (0, 1e15)])
def test_bins_are_fine_at_any_scale(centre, spread):
    _, bins, edges = quantise_column(np.random.default_rng(0).normal(centre, spread, 10_000))
    assert np.bincount(bins).max() < 100
    assert len(edges) < 2500


def test_one_port_is_distinguished_from_its_neighbours():
    ports = np.arange(20_000) % 1000
    table = make_table(np.where(ports == 502, "modbus", "normal"), port=ports)
    assert compute_accuracy(train_model(table, holdout=0), table) == 1


def test_missing_is_distinguished_from_every_number():
    values = np.append(np.random.default_rng(0).normal(size=3000), [np.nan] * 50)
    table = make_table(np.where(np.isnan(values), "scan", "normal"), duration=values)
    model = train_model(table, depth=1)
    assert list(predict_labels(model, make_table("???", duration=[np.nan, -1e30, 0]))) == ["scan", "normal", "normal"]


def test_a_value_that_is_missing_only_at_prediction_gets_the_median():
    values = np.arange(1000.0)
    model = train_model(make_table(np.where((values < 100) | (values > 900), "dos", "normal"), size=values))
    assert list(predict_labels(model, make_table("?", size=[np.nan]))) == ["normal"]


def test_one_cut_separates_categories_by_their_class():
    topics = np.arange(4000) % 100
    table = make_table(np.where(topics % 3, "normal", "dos"), topic=[f"plant/{n}" for n in topics])
    assert compute_accuracy(train_model(table, depth=1, holdout=0), table) > 0.97
    assert compute_accuracy(train_model(table, holdout=0), table) == 1


def test_an_unseen_category_ranks_with_the_rare_ones_and_a_missing_one_separately():
    names = ["hub"] * 500 + [f"random-{n}" for n in range(200)] + [None] * 100
    model = train_model(make_table(["normal"] * 500 + ["tunnel"] * 200 + ["scan"] * 100, name=names))
    assert list(predict_labels(model, make_table("???", name=["hub", "never seen", None]))) == [
        "normal",
        "tunnel",
        "scan",
    ]
    assert len(np.unique(model.classifier.ranks)) == 3
