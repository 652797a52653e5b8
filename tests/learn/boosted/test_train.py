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
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.boosted import train
from vedette.learn.boosted.gradients import BoostingState, sum_root_gradients
from vedette.learn.boosted.predict import SCORE_SCALE, BoostedTrees
from vedette.learn.fit import fit_model
from vedette.learn.forest.level import ABSENT, MIN_NODE_ROWS
from vedette.learn.forest.sampling import SAMPLE_PROBABILITY
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError

SMALL_OPTIONS = {"method": "boosted", "boost_rounds": 4, "boost_depth": 3}
NUMBERS = st.none() | st.sampled_from([0.0, -0.0, 502.0]) | st.floats(allow_nan=False, allow_infinity=False)
ROWS = st.tuples(st.sampled_from(["normal", "a", "b"]), NUMBERS, st.sampled_from(["tcp", None]), st.integers(1, 30))


def export_bytes(model):
    return {name: array.tobytes() for name, array in model.classifier.export_parameters()[1].items()}


@pytest.fixture(scope="module")
def model():
    return train_model(make_cluster_table(separation=2), method="boosted")


@settings(max_examples=20)
@given(st.lists(ROWS, min_size=5, max_size=60), st.integers(2, 9), st.integers(0, 1000), st.booleans())
def test_any_partition_of_any_rows_gives_the_same_trees(rows, site_count, seed, masks):
    rows = [("a", 1.0, "tcp"), ("b", 2.0, "udp")] + [row for *row, copies in rows for _ in range(copies)]
    labels, number, text = zip(*rows, strict=True)
    table = make_table(labels, number=number, text=text)
    site_indices = np.random.default_rng(seed).integers(site_count, size=len(table))
    tables = {f"site {site}": table.take(np.flatnonzero(site_indices == site)[::-1]) for site in set(site_indices)}
    federated = train_model(tables, masks=masks, seed=seed, **SMALL_OPTIONS)
    assert export_bytes(federated) == export_bytes(train_model(table, seed=seed, **SMALL_OPTIONS))


def test_sites_with_one_class_each_give_the_pooled_trees(model):
    federated = train_model(make_cluster_table(separation=2), 3, "classes:1", masks=True, method="boosted")
    assert export_bytes(federated) == export_bytes(model)
    assert federated.training["round_trips"] <= 170
    assert compute_accuracy(federated, make_cluster_table(seed=1, separation=2)) > 0.83


def test_later_rounds_correct_earlier_ones():
    x = np.random.default_rng(0).normal(size=(4, 3000))
    table = make_table(np.where(x.sum(axis=0) > 0, "dos", "normal"), **dict(zip("abcd", x, strict=True)))
    first, last = (train_model(table, method="boosted", boost_rounds=count, boost_depth=1) for count in (1, 30))
    assert compute_accuracy(first, table) < 0.85 < 0.92 < compute_accuracy(last, table)


def test_a_class_of_few_rows_is_learned():
    table = make_table(["normal"] * 2000 + ["worm"] * 4, size=[*range(2000), 5000, 5001, 5002, 5003])
    model = train_model(table, method="boosted", holdout=0)
    assert np.array_equal(predict_labels(model, table), table.labels.to_numpy())


def test_site_scores_and_gradient_sums_match_the_model():
    table, calls = make_cluster_table(6000, separation=1), []
    federation = simulate_federation(
        {"site": table}, seed=0, masks=False, conduct={"site": create_recording_conduct(calls)}
    )
    fit_model(federation, TrainingOptions(**SMALL_OPTIONS, seed=0, holdout=0))
    previous = train_model(table, **SMALL_OPTIONS | {"boost_rounds": 3}, holdout=0)
    probabilities = predict_table_probabilities(previous, table)
    site = federation.transport.workers["site"].site
    odds = np.exp(site.state[BoostingState].scores / SCORE_SCALE).T
    assert np.allclose(odds / odds.sum(axis=1, keepdims=True), probabilities, atol=1e-5)

    _, arguments, reply = [call for call in calls if call[0] == "sum_root_gradients"][-1]
    sums = (
        np.add.reduceat(reply["histogram"], arguments["starts"].ravel()).reshape(9, -1) / arguments["columns"].shape[1]
    )
    actual = (sums[:, :2] * arguments["units"][:, None] / SAMPLE_PROBABILITY).reshape(3, 3, 2).mean(axis=1)
    is_member = table.labels.to_numpy()[:, None] == np.array(previous.schema.classes)
    gradients = np.abs(is_member - probabilities) * (is_member @ arguments["class_weights"])[:, None]
    assert np.allclose(actual.T, [(gradients * ~is_member).sum(axis=0), (gradients * is_member).sum(axis=0)], rtol=0.05)

    for change in ({"left": arguments["left"] + 10**6}, {"column": arguments["column"] + 5}, {"units": np.ones(4)}):
        with pytest.raises(ValueError, match=r"malformed|do not fit"):
            sum_root_gradients.run(site, **arguments | change)


def test_an_opened_node_has_no_benign_rows_or_at_least_ten():
    calls, benign_counts = [], []
    options = SMALL_OPTIONS | {"boost_depth": 8}
    train_model(make_cluster_table(separation=1), conduct={"site-1": create_recording_conduct(calls)}, **options)
    for _, arguments, reply in (call for call in calls if call[0] == "count_level"):
        is_present = arguments["starts"] != ABSENT
        totals = np.zeros(is_present.shape, int)
        totals[is_present] = np.add.reduceat(reply["histogram"], arguments["starts"][is_present])
        totals //= arguments["columns"].shape[1]
        assert totals[:, 2:].sum(axis=1).min() >= MIN_NODE_ROWS
        benign_counts += list(totals[:, 3])
    assert min(filter(None, benign_counts)) == MIN_NODE_ROWS


def test_levels_stay_within_the_size_limit(monkeypatch):
    monkeypatch.setattr(train, "MAX_LEVEL_WORDS", 2000)
    calls = []
    train_model(make_cluster_table(separation=1), conduct={"site-1": create_recording_conduct(calls)}, **SMALL_OPTIONS)
    assert 1000 < max(arguments.get("word_count", 0) for _, arguments, _ in calls) <= 2000


def test_after_a_dropout_boosting_restarts_with_new_samples():
    calls, tables = [], partition_table(make_cluster_table(), sites=4)
    conduct = {"site-1": create_recording_conduct(calls), "site-4": Conduct(dies_after=13)}
    model = train_model(tables, masks=True, conduct=conduct, **SMALL_OPTIONS)
    first, second = (reply["histogram"] for _, arguments, reply in calls if arguments.get("round_index") == 0)
    assert first.sum() != second.sum()
    assert list(model.training["left_out"]) == ["site-4"]
    assert compute_accuracy(model, make_cluster_table(seed=1)) > 0.97


def test_inconsistent_sums_stop_the_run():
    conduct = {"site-2": create_tampering_conduct("count_level", lambda histogram: 2 * histogram)}
    with pytest.raises(UserError, match="do not add up"):
        train_model(make_cluster_table(), 3, masks=True, conduct=conduct, **SMALL_OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"screen": True}, "--screen cannot"),
        ({"boost_rounds": 0}, "--boost-rounds"),
        ({"boost_depth": 65}, "--boost-depth"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        TrainingOptions(method="boosted", **options)


def test_a_stored_model_predicts_the_same(model):
    table, restored = make_cluster_table(seed=1), Model.from_bytes(model.to_bytes())
    assert np.array_equal(predict_table_probabilities(restored, table), predict_table_probabilities(model, table))


def test_malformed_parameters_are_rejected(model):
    stored_settings, arrays = model.classifier.export_parameters()
    for change in ({"trees": stored_settings["trees"] + 1}, {"trees": 3 * 10**6}, {"classes": 2}):
        with pytest.raises(ValueError, match="trees"):
            BoostedTrees.from_parameters(stored_settings | change, arrays, model.schema)
    for change in ({"left": arrays["left"] + 10**6}, {"scores": arrays["scores"][1:]}):
        with pytest.raises(ValueError, match=r"points outside|does not fit"):
            BoostedTrees.from_parameters(stored_settings, arrays | change, model.schema)


def test_contributions_name_the_deciding_column():
    noise, signal = np.random.default_rng(0).normal(size=(2, 1000))
    table = make_table(np.where(signal > 0, "dos", "normal"), noise=noise, signal=signal)
    model = train_model(table, **SMALL_OPTIONS)
    x = model.schema.encode_features(table.features)[np.abs(signal) > 0.5]
    contributions = model.compute_contributions(x, model.predict_probabilities(x).argmax(axis=1))
    assert (contributions.argmax(axis=1) == model.schema.columns.index("signal")).all()
