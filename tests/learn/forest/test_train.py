import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.forests import (
    compute_accuracy,
    create_recording_conduct,
    create_tampering_conduct,
    make_cluster_table,
    make_table,
    predict_labels,
    predict_table_probabilities,
    train_model,
)
from vedette.federation.simulation import Conduct
from vedette.federation.splits import partition_table
from vedette.learn.forest import frontier, sampling
from vedette.learn.forest.level import ABSENT, MIN_NODE_ROWS
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table


def is_same_forest(one, other):
    first_arrays, second_arrays = one.classifier.export_parameters()[1], other.classifier.export_parameters()[1]
    return all(first_arrays[name].tobytes() == second_arrays[name].tobytes() for name in first_arrays)


@pytest.fixture(scope="module")
def pooled():
    return train_model(make_cluster_table(separation=2))


def test_the_forest_separates_distinct_clusters():
    assert compute_accuracy(train_model(make_cluster_table()), make_cluster_table(seed=1)) > 0.98


@pytest.mark.parametrize("sites", [9, 15])
@pytest.mark.parametrize("split", ["iid", "dirichlet:0.1", "classes:1"])
def test_every_split_gives_the_pooled_predictions_and_confidences(pooled, sites, split):
    model = train_model(make_cluster_table(separation=2), sites, split, masks=split == "classes:1")
    test_table = make_cluster_table(seed=1, separation=2)
    assert np.array_equal(
        predict_table_probabilities(model, test_table), predict_table_probabilities(pooled, test_table)
    )


NUMBERS = st.none() | st.sampled_from([0.0, -0.0, 502.0]) | st.floats(allow_nan=False, allow_infinity=False)
ROWS = st.tuples(st.sampled_from("abc"), NUMBERS, NUMBERS, st.sampled_from(["tcp", "udp", None]), st.integers(1, 30))


@settings(max_examples=25)
@given(st.lists(ROWS, min_size=5, max_size=60), st.integers(2, 15), st.integers(0, 1000), st.booleans())
def test_any_partition_of_any_rows_gives_the_same_forest(rows, sites, seed, masks):
    rows = [("a", 1.0, 1.0, "tcp"), ("b", 2.0, 2.0, "udp")] + [row for *row, copies in rows for _ in range(copies)]
    labels, one, other, text = zip(*rows, strict=True)
    table = make_table(labels, one=one, other=other, text=text)
    site_indices = np.random.default_rng(seed).integers(sites, size=len(table))
    tables = {f"site {site}": table.take(np.flatnonzero(site_indices == site)[::-1]) for site in set(site_indices)}
    assert is_same_forest(train_model(tables, masks=masks, seed=seed, trees=4), train_model(table, seed=seed, trees=4))


def test_subsampling_and_the_size_limit_do_not_depend_on_the_split(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_CLASS_ROWS", 1000)
    monkeypatch.setattr(frontier, "BASE_LEVEL_WORDS", 20_000)
    table, calls = make_cluster_table(12_000, separation=2), []
    model = train_model(table, conduct={"site-1": create_recording_conduct(calls)})
    assert is_same_forest(model, train_model(table, 5, "dirichlet:0.3"))
    assert 19_000 < max(arguments["word_count"] for step, arguments, _ in calls if step == "count_level") <= 20_000
    assert compute_accuracy(model, make_cluster_table(seed=1, separation=2)) > 0.84


def test_another_seed_gives_another_forest(pooled):
    assert not is_same_forest(pooled, train_model(make_cluster_table(separation=2), seed=1))


def test_no_node_with_fewer_than_ten_rows_is_opened():
    calls, sizes = [], []
    train_model(make_cluster_table(separation=1), conduct={"site-1": create_recording_conduct(calls)})
    for _, arguments, reply in (call for call in calls if call[0] == "count_level"):
        starts = arguments["starts"].min(axis=1).astype(int)
        assert (starts != ABSENT).all()
        sizes += list(np.add.reduceat(reply["histogram"], starts) // arguments["columns"].shape[1])
    assert min(sizes) == MIN_NODE_ROWS


@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize("seed", range(6))
def test_a_class_of_one_distinct_row_is_learned(copies, seed):
    values = np.append(np.random.default_rng(seed).random(3000), [1000.0] * copies)
    table = make_table(["normal", "scan"] * 1500 + ["flood"] * copies, rate=values)
    is_flood = predict_labels(train_model(table, 3, seed=seed), table) == "flood"
    assert np.array_equal(is_flood, values == 1000)


def test_a_flood_within_a_subsampled_class_is_learned(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_CLASS_ROWS", 500)
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.random(10_000), 2 + rng.random(10_000), np.repeat([-1.0, -2.0, -3.0], 600)])
    table = make_table(["normal"] * 10_000 + ["dos"] * 11_800, rate=values)
    assert compute_accuracy(train_model(table, holdout=0), table) > 0.999


def test_a_few_wrong_labels_do_not_make_a_common_row_an_attack():
    table = make_table(["normal"] * 20_000 + ["scan"] * 100, port=[502] * 1000 + [80] * 19_000 + [502] * 80 + [23] * 20)
    assert list(predict_labels(train_model(table), make_table("??", port=[502, 23]))) == ["normal", "scan"]


def test_constant_columns_give_the_majority_class():
    table = make_table(["normal"] * 90 + ["dos"] * 10, same=[1.0] * 100, empty=[np.nan] * 100, text=["x"] * 100)
    assert set(predict_labels(train_model(table, 3), table)) == {"normal"}


def test_one_useful_column_among_hundreds_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 200))
    table = make_table(np.where(x[:, 77] > 0, "dos", "normal"), **{f"c{n}": x[:, n] for n in range(200)})
    assert train_model(table).training["holdout"]["accuracy"] > 0.93


def test_many_classes():
    values = np.arange(6000) % 256
    table = make_table(values, code=values)
    assert compute_accuracy(train_model(table, trees=8), table) == 1


@pytest.mark.parametrize("seed", [0, None])
def test_after_a_dropout_the_trees_regrow_with_the_same_bins_and_new_samples(seed):
    calls, tables = [], partition_table(make_cluster_table(), sites=4)
    model = train_model(
        tables, seed=seed, conduct={"site-1": create_recording_conduct(calls), "site-4": Conduct(dies_after=10)}
    )
    steps = [step for step, _, _ in calls]
    assert (steps.count("count_cells"), steps.count("count_roots")) == (3, 2)
    (before, first), (after, second) = ((arguments, reply) for step, arguments, reply in calls if step == "count_roots")
    assert np.array_equal(before["edges"], after["edges"], equal_nan=True)
    assert first["histogram"].sum() != second["histogram"].sum()
    assert list(model.training["left_out"]) == ["site-4"]
    assert compute_accuracy(model, make_cluster_table(seed=1)) > 0.97


@pytest.mark.parametrize("request_count", [5, 6])
def test_after_a_dropout_the_cells_are_not_counted_again(request_count):
    calls, tables = [], partition_table(make_cluster_table(), sites=4)
    model = train_model(
        tables, conduct={"site-1": create_recording_conduct(calls), "site-4": Conduct(dies_after=request_count)}
    )
    assert [step for step, _, _ in calls].count("count_cells") == request_count - 3
    assert compute_accuracy(model, make_cluster_table(seed=1)) > 0.95


def increment_first_count(histogram):
    histogram[0] += 1
    return histogram


@pytest.mark.parametrize(
    ("step", "change", "reason"),
    [
        ("count_roots", increment_first_count, "count different rows"),
        ("count_level", lambda histogram: 2 * histogram, "do not add up"),
        ("count_roots", lambda histogram: 1000 * histogram, "more rows than there are"),
    ],
)
@pytest.mark.parametrize("masks", [False, True])
def test_inconsistent_counts_stop_the_run(step, change, reason, masks):
    with pytest.raises(UserError, match=f"{reason}.*--screen"):
        train_model(make_cluster_table(), 3, masks=masks, conduct={"site-2": create_tampering_conduct(step, change)})


@pytest.mark.parametrize("options", [{"trees": 0}, {"trees": 257}, {"depth": 0}, {"depth": 65}, {"depth": 2.5}])
def test_out_of_range_options_are_refused(options):
    with pytest.raises(UserError, match=f"{next(iter(options))} is"):
        TrainingOptions(**options)


def test_the_smallest_and_the_largest_forest():
    assert len(train_model(make_cluster_table(), trees=1, depth=1).classifier.left) == 3
    probabilities = predict_table_probabilities(
        train_model(make_cluster_table(300), trees=256, depth=64), make_cluster_table(seed=1)
    )
    assert probabilities.max() == 1
    assert np.allclose(probabilities.sum(axis=1), 1)


def test_nsl_kdd_stays_within_the_round_trip_and_byte_limits(data):
    table = read_table(data / "tables/nsl-kdd/KDDTrain+.txt.gz", ReadOptions(dataset="nsl-kdd"))
    report = train_model(table, 9, "dirichlet:0.1", masks=True).training
    assert report["round_trips"] <= 40
    assert report["bytes_up"] <= 25e6
    assert report["holdout"]["macro_f1"] > 0.9
    assert report["holdout"]["false_alarm_rate"] < 0.002
