"""Contract tests for every network method, followed by method-specific tests."""

import logging
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.networks import SMALL_OPTIONS, compute_accuracy, drop_labels, make_site_tables, train_model
from tests.samples import create_sample_table, create_serializing_federation
from vedette.federation.messages import SitePolicy
from vedette.federation.simulation import Conduct, get_local_sites, simulate_federation
from vedette.learn.fit import fit_model, start_run
from vedette.learn.methods import NETWORK_METHODS
from vedette.learn.model import Model
from vedette.learn.networks import minibatch
from vedette.learn.networks.generator import generate_rows, train_generator
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError
from vedette.tables.table import Table

METHOD_OPTIONS = {
    "lstm": {"lstm_inputs": 3},
    "gan": {"local_epochs": 10},
    "cascade": {"hidden": (3, 3), "code_units": 6, "pretrain_rounds": 10, "rounds": 8},
}
for_each_method = pytest.mark.parametrize("method", NETWORK_METHODS)


@cache
def get_trained_model(method):
    """Return a model trained under the default site policy, with every message serialized."""
    federation = create_serializing_federation(
        make_site_tables(3, lone=create_sample_table(200, ("normal",), seed=7)), SitePolicy()
    )
    return fit_model(federation, TrainingOptions(**SMALL_OPTIONS | {"method": method} | METHOD_OPTIONS.get(method, {})))


@for_each_method
def test_masked_training_learns_and_records_no_per_site_metrics(method):
    model = get_trained_model(method)
    assert compute_accuracy(model) > 0.95
    assert model.training["masked"]
    assert model.training["history"][-1]["accuracy"] > 0.95
    assert not any("sites" in entry for entry in model.training["history"])


@for_each_method
def test_a_saved_model_gives_the_same_probabilities_for_any_rows(method):
    model = get_trained_model(method)
    x = model.schema.encode_features(create_sample_table(700, seed=5).features)
    x[0], x[1], x[2] = np.nan, 3e38, -3e38
    restored = Model.from_bytes(model.to_bytes())
    np.testing.assert_array_equal(restored.predict_probabilities(x), model.predict_probabilities(x))
    np.testing.assert_allclose(restored.predict_probabilities(x).sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(
        restored.predict_probabilities(x[600:601]), model.predict_probabilities(x)[600:601], atol=1e-6
    )
    assert restored.predict_probabilities(x[:0]).shape == (0, 3)


@for_each_method
def test_attributions_are_highest_for_informative_features(method):
    model = get_trained_model(method)
    x = model.schema.encode_features(create_sample_table(40, ("dos",), seed=5).features)
    attributions = model.compute_contributions(x, np.full(len(x), model.schema.classes.index("dos")))
    attributions = dict(zip(model.schema.columns, attributions.mean(axis=0), strict=True))
    assert attributions["rate"] > 3 * abs(attributions["jitter"])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda settings, arrays: arrays.update(weights=arrays["weights"][:-1]),
        lambda settings, arrays: arrays.update(weights=arrays["weights"] * np.nan),
        lambda settings, arrays: settings["architecture"].update(hidden=[4096] * 8),
        lambda settings, arrays: settings["architecture"].update(classes=2),
    ],
)
def test_a_corrupt_stored_network_is_refused(corrupt):
    model = get_trained_model("dnn")
    settings, arrays = model.classifier.export_parameters()
    corrupt(settings, arrays)
    with pytest.raises(ValueError, match=r"network|weights"):
        model.classifier.from_parameters(settings, arrays, model.schema)


def test_a_newer_network_format_is_refused():
    model = get_trained_model("dnn")
    settings, arrays = model.classifier.export_parameters()
    with pytest.raises(UserError, match="network has format 2"):
        model.classifier.from_parameters(settings | {"format": 2}, arrays, model.schema)


def test_sites_of_any_size_share_one_compilation():
    train_model(make_site_tables())
    compilation_count = minibatch._train_chunk._cache_size()
    train_model(
        {f"site-{rows}": create_sample_table(rows) for rows in (3, 31, 500, 40_000)}, rounds=1, learning_rate=0.001
    )
    assert minibatch._train_chunk._cache_size() == compilation_count


def test_the_seed_determines_the_model():
    first, repeated, other = (train_model(make_site_tables(), seed=seed) for seed in (0, 0, 1))
    assert first.to_bytes() == repeated.to_bytes() != other.to_bytes()


def test_sites_with_disjoint_attack_classes_learn_to_detect_all_attacks():
    tables = {name: create_sample_table(300, ("normal", name)) for name in ("dos", "scan")}
    tables |= {"quiet": create_sample_table(900, ("normal",)), "unlabelled": drop_labels(create_sample_table())}
    model, test_rows = train_model(tables), create_sample_table(300, seed=99)
    predicted = model.predict_probabilities(model.schema.encode_features(test_rows.features)).argmax(axis=1)
    assert np.mean(model.schema.is_benign[predicted] == (test_rows.labels == "normal").to_numpy()) > 0.98


def test_the_history_scores_each_round_and_each_site():
    model = train_model(make_site_tables(), evaluate_on=create_sample_table(300, seed=99), evaluate_sites=True)
    last = model.training["history"][-1]
    assert [entry["round"] for entry in model.training["history"]] == [1, 2, 3, 4]
    assert last["accuracy"] == model.training["holdout"]["accuracy"]
    assert last["test"]["accuracy"] == compute_accuracy(model)
    assert set(last["sites"]["site-2"]) == {"rows", "loss", "accuracy", "macro_f1", "test"}


def test_history_scores_use_the_selected_features():
    model = train_model(make_site_tables(), select="correlation", select_count=2)
    assert model.training["history"][-1]["accuracy"] == model.training["holdout"]["accuracy"] > 0.9


def test_evaluate_on_does_not_affect_the_weights():
    weights = [
        train_model(make_site_tables(), evaluate_on=rows).classifier.weights
        for rows in (None, create_sample_table(50, ("dos",)))
    ]
    np.testing.assert_array_equal(*weights)


def test_pretraining_at_the_hub_lowers_the_first_round_loss():
    cold, warm = (
        train_model(make_site_tables(), server=rows, rounds=1).training["history"][0]
        for rows in (None, create_sample_table(900, seed=8))
    )
    assert warm["loss"] < cold["loss"] / 5


def test_a_belief_network_needs_labels_only_at_the_hub():
    tables = {name: drop_labels(rows) for name, rows in make_site_tables().items()}
    model = train_model(tables, method="dbn", server=create_sample_table(300, seed=8))
    assert compute_accuracy(model) > 0.95
    assert model.training["history"][-1]["loss"] < model.training["history"][0]["loss"]


def test_dbn_without_hub_rows_is_fine_tuned_at_the_sites_and_logs_it(caplog):
    with caplog.at_level(logging.INFO, "vedette"):
        model = train_model(make_site_tables(), method="dbn")
    assert [entry["stage"] for entry in model.training["history"]] == ["pretrain"] * 2 + ["train"] * 4
    assert "the sites fine-tune" in caplog.text


def test_the_cascade_is_the_same_pooled_and_federated():
    all_rows, options = create_sample_table(600), METHOD_OPTIONS["cascade"] | {"method": "cascade"}
    parts = {name: all_rows.take(np.flatnonzero(all_rows.labels == name)) for name in ("normal", "dos", "scan")}
    pooled, federated = (train_model(tables, **options).classifier.weights for tables in ({"all": all_rows}, parts))
    np.testing.assert_allclose(federated, pooled, atol=1e-5)


def test_the_cascade_restarts_after_a_dropout():
    conduct = {"site-2": Conduct(failure=1, failing="normal_equations")}
    model = train_model(make_site_tables(), method="cascade", conduct=conduct, **METHOD_OPTIONS["cascade"])
    assert list(model.training["left_out"]) == ["site-2"]
    assert [entry["round"] for entry in model.training["history"] if entry["stage"] == "pretrain"] == [*range(1, 11)]
    assert compute_accuracy(model) > 0.95


def test_a_site_generates_a_class_that_only_others_have():
    federation = simulate_federation(make_site_tables(2, quiet=create_sample_table(200, ("normal",))))
    run = start_run(federation, TrainingOptions(seed=0))
    train_generator(run, rounds=6)
    site = next(site for site in get_local_sites(federation) if site.name == "quiet")
    labels = np.arange(1500) % 3
    x = generate_rows(site, labels, np.random.default_rng(0))
    assert np.mean(get_trained_model("dnn").predict_probabilities(x).argmax(axis=1) == labels) > 0.9
    assert len(np.unique(x, axis=0)) > 1000


def test_constant_and_empty_columns_give_a_model():
    rows = Table(
        pl.DataFrame({"same": [1.0] * 9, "none": [None] * 9}).cast(pl.Float64), pl.Series(["normal"] * 7 + ["dos"] * 2)
    )
    assert compute_accuracy(train_model({"site": rows}), rows) == 7 / 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": 0}, "--rounds is 0"),
        ({"rounds": 2.5}, "Expected an integer"),
        ({"learning_rate": float("nan")}, "--learning-rate is nan"),
        ({"target": 99}, "--target is 99"),
        ({"aggregate": "mean"}, "no rule 'mean'"),
        ({"scaling": "robust"}, "z-score, min-max"),
        ({"asynchronous": True, "screen": True}, "cannot be asynchronous"),
        ({"method": "cascade", "site_share": 0.5}, "--site-share does not apply"),
        ({"hidden": (4096,) * 3}, "limit is 10,000,000"),
        ({"hidden": (0,)}, "integers from 1"),
        ({"method": "cascade", "hidden": (100, 100)}, "limit is 8,000"),
        ({"optimiser": "sgd", "learning_rate": 10, "l2": 10}, "lower --learning-rate"),
    ],
)
def test_an_invalid_option_raises_user_error(options, message):
    with pytest.raises(UserError, match=message):
        train_model(make_site_tables(), **options)
