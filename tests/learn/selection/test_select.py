"""Every selector, on a synthetic table whose informative columns are known."""

import numpy as np
import polars as pl
import pytest

from tests.samples import SMALL_FOREST, create_sample_table, create_serializing_federation
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model, start_run
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.learn.options.selection import SELECTORS
from vedette.learn.selection.select import select_features
from vedette.support.errors import UserError
from vedette.tables.table import Table

INFORMATIVE_COLUMNS = ["rate", "service", "size"]


def make_selection_table(rows=2400):
    """Return a table in which each attack shows in one column. The others are noise, partly missing or constant."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=rows)
    columns = {f"noise_{n}": rng.normal(size=rows) for n in range(9)}
    columns["noise_0"][::7] = np.nan
    features = pl.DataFrame(columns, nan_to_null=True).with_columns(
        rate=rng.normal(5.0 * (y == 1)),
        size=rng.normal(5.0 * (y == 2)) * 1e9,
        service=np.where(y == 3, "telnet", rng.choice(["mqtt", "dns"], rows)),
        colour=rng.choice(["red", "green", "blue"], rows),
        constant=1.0,
    )
    return Table(features, pl.Series(np.array(["normal", "dos", "leak", "login"])[y]), ("normal",))


def run_selection(federation, name, **options):
    count_option = {"select_count": 3} if name in ("rfe", "correlation") else {}
    run = start_run(federation, TrainingOptions(select=name, seed=0, **count_option | options))
    assert [run.schema.columns[index] for index in select_features(run)] == run.notes["selection"]["kept"]
    return run.notes["selection"]


@pytest.mark.parametrize("name", SELECTORS)
def test_informative_columns_are_found_with_serialized_messages(name):
    kept = run_selection(
        create_serializing_federation(partition_table(make_selection_table(), sites=3)), name, swarm_steps=60
    )["kept"]
    assert set(INFORMATIVE_COLUMNS) <= set(kept)
    assert len(kept) <= (5 if name in ("pso", "bat") else 3)


@pytest.mark.parametrize("name", ["cfs", "rfe", "correlation"])
def test_federated_equals_pooled(name):
    skewed = simulate_federation(partition_table(make_selection_table(), sites=5, split="dirichlet:0.2"))
    assert run_selection(skewed, name) == run_selection(simulate_federation({"all": make_selection_table()}), name)


def test_cfs_keeps_one_of_two_redundant_columns():
    rows = make_selection_table()
    rows = Table(rows.features.with_columns(rate_again=pl.col("rate") * 2), rows.labels, rows.benign)
    assert run_selection(simulate_federation({"all": rows}), "cfs")["kept"] == INFORMATIVE_COLUMNS


def test_correlations_agree_with_numpy():
    rows = make_selection_table()
    report = run_selection(simulate_federation(partition_table(rows, sites=3)), "correlation", holdout=0)
    for name in ("rate", "size", "noise_3"):
        values = rows.features[name]
        assert report["with_attack"][name] == pytest.approx(
            np.corrcoef(values, rows.labels != "normal")[0, 1], abs=1e-6
        )
        assert report["correlation"][name]["dos"] == pytest.approx(
            np.corrcoef(values, rows.labels == "dos")[0, 1], abs=1e-6
        )
    assert report["correlation"]["service"]["login"] == pytest.approx(1)
    assert report["with_attack"]["constant"] == 0


@pytest.mark.parametrize("name", SELECTORS)
def test_selection_continues_after_a_dropout(name):
    federation = simulate_federation(
        partition_table(make_selection_table(), sites=4), conduct={"site-2": Conduct(dies_after=5)}
    )
    assert set(INFORMATIVE_COLUMNS) <= set(run_selection(federation, name)["kept"])
    assert list(federation.excluded_sites) == ["site-2"]


@pytest.mark.parametrize("name", SELECTORS)
def test_a_column_is_kept_even_if_none_is_informative(name):
    rows = make_selection_table(200)
    rows = Table(rows.features.select("constant", "noise_1", "noise_2"), rows.labels, rows.benign)
    assert run_selection(simulate_federation({"all": rows}), name)["kept"]


def test_the_stored_model_accepts_all_input_columns():
    rows = make_selection_table()
    model = Model.from_bytes(
        fit_model(
            simulate_federation(partition_table(rows, sites=3)), TrainingOptions(select="rfe", **SMALL_FOREST)
        ).to_bytes()
    )
    assert len(model.selected_columns) == 7
    assert model.training["holdout"]["accuracy"] > 0.95
    assert model.predict_probabilities(model.schema.encode_features(rows.features)).shape == (len(rows), 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "pca"}, "'pca'. Choose one of rfe"),
        ({"balance": "adasyn"}, "'adasyn'. Choose one of undersample"),
        ({"select": "cfs", "select_count": 2}, "goes with --select rfe"),
        ({"select": "rfe", "select_count": 0}, "--select-count is 0"),
        ({"select": "rfe", "select_count": 5}, "the input has 4 columns"),
        ({"select": "pso", "swarm_size": 10**6}, "from 2 to 1,000"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        fit_model(simulate_federation({"all": create_sample_table(60)}), TrainingOptions(**options))
