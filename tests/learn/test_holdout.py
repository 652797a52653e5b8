"""Hold-out results on tables with repeated rows, their confidence intervals, and the hub's own rows."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import vedette
from tests.networks import SMALL_OPTIONS
from tests.samples import SMALL_FOREST, create_sample_table
from vedette.cli.results import print_training_report
from vedette.federation.simulation import Conduct, get_local_sites, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model, start_run
from vedette.learn.intervals import GROUP_COUNT, compute_intervals
from vedette.learn.metrics import compute_confusion_matrix, count_outcomes
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import get_holdout_rows, get_training_rows, is_held_out
from vedette.tables.table import Table


def make_repeated_table():
    """Return 3,000 separable rows, and 6 rows with 500 copies of which 40% have the other label: 80% at best."""
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(1, 2, 1500), rng.uniform(3, 4, 1500), np.repeat(np.arange(10.0, 16), 500)])
    is_attack = np.concatenate([np.arange(3000) >= 1500, np.arange(3000) % 500 < 300])
    return Table(pl.DataFrame({"size": values}), pl.Series(np.where(is_attack, "dos", "normal")), ("normal",))


def train_forest(tables, seed=0, **simulation):
    return fit_model(simulate_federation(tables, seed=seed, **simulation), TrainingOptions(seed=seed, **SMALL_FOREST))


@pytest.mark.parametrize("seed", range(8))
def test_repeated_rows_do_not_decide_the_estimate(seed):
    results = train_forest({"a": make_repeated_table()}, seed).training["holdout"]
    low, high = results["intervals"]["accuracy"]
    assert results["accuracy"] == pytest.approx(0.8, abs=0.025)
    assert 0.7 < low < 0.8 < high < 0.9
    assert results["repeated_rows"] == pytest.approx(300, abs=2)
    assert results["rows"] == results["repeated_rows"] + results["unseen"]["rows"]
    assert results["unseen"]["accuracy"] > 0.99


@pytest.mark.parametrize("split", ["iid", "dirichlet:0.3"])
def test_results_are_the_same_under_any_split(split):
    rows = make_repeated_table()
    pooled, federated = train_forest({"a": rows}), train_forest(partition_table(rows, sites=5, split=split))
    assert federated.training["holdout"] == pooled.training["holdout"]


def test_unseen_rows_are_no_copies_and_the_model_identifies_them():
    rows = make_repeated_table()
    federation = simulate_federation(partition_table(rows, sites=3), seed=3)
    model = fit_model(federation, TrainingOptions(seed=3, holdout=0.5, **SMALL_FOREST))
    trained, holdout = (
        np.concatenate([get_rows(site).x for site in get_local_sites(federation)])
        for get_rows in (get_training_rows, get_holdout_rows)
    )
    x = model.schema.encode_features(rows.features)
    assert not np.isin(holdout, trained).any()
    assert model.training["holdout"]["unseen"]["rows"] == len(holdout)
    assert np.array_equal(Model.from_bytes(model.to_bytes()).is_held_out(x), np.isin(x[:, 0], holdout))

    del model.training["repeated_fingerprints"]  # As in a model file of version 0.1.0.
    assert np.array_equal(model.is_held_out(x), is_held_out(x, 0.5, 3))
    assert model.is_held_out(x).sum() > len(holdout)


def test_uniform_duplication_does_not_inflate_results_on_random_labels():
    rng = np.random.default_rng(0)
    rows = Table(pl.DataFrame(rng.random((1000, 3))), pl.Series(rng.choice(["dos", "normal"], 1000)), ("normal",))
    results = train_forest({"a": rows.take(np.arange(30_000) % 1000)}).training["holdout"]
    low, high = results["intervals"]["accuracy"]
    assert results["repeated_rows"] == 0
    assert low < 0.5 < high
    assert high - low > 0.15  # About 100 distinct rows, not 3,000 independent ones.


def test_intervals_cover_the_true_rate_of_clustered_rows():
    rng, is_benign, covered = np.random.default_rng(0), np.array([True, False]), 0
    for _ in range(200):
        truth, copies = rng.integers(2, size=300), rng.geometric(0.2, 300)
        predicted, group_indices = truth ^ (rng.random(300) < 0.1), rng.integers(GROUP_COUNT, size=300)
        confusions = [
            compute_confusion_matrix(truth, predicted, 2, copies * (group_indices == n)) for n in range(GROUP_COUNT)
        ]
        groups = np.stack([count_outcomes(confusion, is_benign) for confusion in confusions])
        low, high = compute_intervals(groups, np.zeros((4, 2)), is_benign)["accuracy"]
        covered += low <= 0.9 <= high
    assert 186 <= covered < 200


def test_a_perfect_result_on_few_rows_has_a_wide_interval():
    results = train_forest({"a": create_sample_table(200)}).training["holdout"]
    assert results["accuracy"] == 1
    assert results["intervals"]["accuracy"][0] < 0.9
    assert results["intervals"]["false_alarm_rate"][1] > 0.2


def test_the_terminal_names_the_copies_and_the_intervals(capsys):
    print_training_report(train_forest({"a": make_repeated_table()}).training)
    output = capsys.readouterr().out
    assert "300 copies of repeated training rows" in output
    assert "95% confidence intervals: accuracy 7" in output
    assert "On the held-out rows alone: accuracy 100.00%" in output


def test_a_dropout_while_counting_repeated_rows_does_not_end_the_run():
    conduct = {"site-2": Conduct(dies_after=2)}
    model = train_forest(partition_table(make_repeated_table(), sites=4), conduct=conduct)
    assert "site-2" in model.training["left_out"]
    assert model.training["holdout"]["repeated_rows"] == 0


def test_history_and_sites_alone_use_the_same_test_rows_as_the_report():
    rows = make_repeated_table()
    trained = vedette.train(rows.features.with_columns(label=rows.labels), sites=2, **SMALL_OPTIONS)
    assert trained.history[-1]["accuracy"] == trained.holdout["accuracy"]
    assert all(0.6 < site["accuracy"] < 0.83 for site in trained.report["alone"].values())


@pytest.mark.parametrize("target", [None, 0.9])
def test_server_data_excludes_holdout_and_validation_rows(target):
    rows, options = create_sample_table(900), TrainingOptions(method="dnn", seed=1, target=target)
    federation = simulate_federation(partition_table(rows, sites=3))
    run = start_run(federation, options, replace(rows, features=rows.features[:, ::-1]))
    server = {row.tobytes() for row in run.schema.encode_features(run.server_table.features)}
    training = [get_training_rows(site) for site in get_local_sites(federation)]
    limit = 0.1 * 2**24 if target else 0
    assert server == {
        row.tobytes() for site_rows in training for row in site_rows.x[(site_rows.hashes >> np.uint64(40)) >= limit]
    }
    assert len(server) < 850
