"""Balancing changes the sites' training rows, and nothing else."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from tests.samples import SMALL_FOREST, create_sample_table, create_serializing_federation
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.balancing import balance_classes, cap_class_sizes, compute_class_deficits, generate_smote_rows
from vedette.learn.fit import fit_model, start_run
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import get_holdout_rows, get_training_rows

SKEWED = ("normal",) * 8 + ("dos", "scan")


def list_sites(federation):
    return [worker.site for worker in federation.transport.workers.values()]


@pytest.mark.parametrize("name", ["undersample", "smote", "generator"])
def test_balancing_changes_the_training_rows_and_not_the_holdout(name):
    federation = create_serializing_federation(partition_table(create_sample_table(900, SKEWED), sites=3))
    run = start_run(federation, TrainingOptions(balance=name, rounds=1, seed=0))
    before, holdouts = run.class_counts, [get_holdout_rows(site).x.copy() for site in list_sites(federation)]
    balance_classes(run)
    assert (
        run.class_counts.tolist()
        == sum(np.bincount(get_training_rows(site).y) for site in list_sites(federation)).tolist()
    )
    assert all(
        map(np.array_equal, holdouts, (get_holdout_rows(site).x for site in list_sites(federation)), strict=True)
    )
    assert run.class_counts.max() < 2.3 * run.class_counts.min()
    if name == "undersample":
        assert run.class_counts.tolist() == [before[0], pytest.approx(before[0] + before[2], abs=2), before[2]]
    else:
        assert before.sum() < run.class_counts.sum() <= 2 * before.sum() + 9


def test_smote_rows_lie_between_a_row_and_one_of_its_five_nearest():
    rng = np.random.default_rng(0)
    x = np.vstack([[0, 0], [1, 1], rng.random((40, 2))]).astype(np.float32)
    new_rows = generate_smote_rows(x, 100, np.zeros(2, bool), rng)
    neighbours = x[NearestNeighbors(n_neighbors=5).fit(x).kneighbors()[1]]
    norm = np.linalg.norm
    excess_lengths = [
        norm(row - x, axis=1)[:, None] + norm(row - neighbours, axis=2) - norm(neighbours - x[:, None], axis=2)
        for row in new_rows
    ]
    assert max(excess.min() for excess in excess_lengths) < 1e-6
    assert len(np.unique(new_rows, axis=0)) == 100


def test_smote_never_mixes_categories():
    x = np.array([[1, 100], [2, 9000], [np.nan, 100]], np.float32)
    new_rows = generate_smote_rows(x, 200, np.array([False, True]), np.random.default_rng(0))
    assert set(new_rows[:, 1]) == {100, 9000}
    assert 0 < np.isnan(new_rows[:, 0]).sum() < 200


def test_smote_copies_a_class_of_one_row_and_warns(caplog):
    rows = create_sample_table(100, ("normal",) * 70 + ("dos",) * 29 + ("scan",))
    model = fit_model(simulate_federation({"all": rows}), TrainingOptions(balance="smote", **SMALL_FOREST))
    assert model.training["balancing"]["copied"] == ["scan"]
    assert model.training["balancing"]["rows"]["scan"][1] > 20
    assert "copied it: scan" in caplog.text


def test_a_dropout_does_not_make_other_sites_balance_twice():
    sites = partition_table(create_sample_table(900, SKEWED), sites=4)
    run = start_run(
        simulate_federation(sites, conduct={"site-1": Conduct(failure=1, failing="undersample")}),
        TrainingOptions(balance="undersample"),
    )
    balance_classes(run)
    assert run.class_counts[1] == pytest.approx(run.class_counts[0] + run.class_counts[2], rel=0.2)


def test_class_caps_and_deficits():
    assert cap_class_sizes(np.array([1000, 30, 0, 500]), 230).tolist() == [100, 30, 0, 100]
    assert compute_class_deficits(np.array([10, 8, 0])).tolist() == [0, 2, 0]
    assert compute_class_deficits(np.array([97, 1, 1, 1, 0])).tolist() == [0, 33, 33, 33, 0]
    assert compute_class_deficits(np.zeros(2, int)).tolist() == [0, 0]
