import numpy as np
import polars as pl
import pytest

import vedette
from tests.samples import create_sample_table
from vedette.federation.simulation import simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError
from vedette.tables.table import Table

BENIGN_TABLE = create_sample_table(4000, ("normal",))


def fit_sites(sites, **options):
    return fit_model(simulate_federation(sites), TrainingOptions(seed=0, **options))


def compute_flagged_fraction(model, features):
    return (model.novelty.compute_scores(model.schema.encode_features(features)) > model.novelty.threshold).mean()


@pytest.fixture(scope="module")
def model():
    return fit_sites({"a": BENIGN_TABLE})


def test_attacks_and_few_unseen_benign_rows_are_flagged(model):
    assert compute_flagged_fraction(model, create_sample_table(300, ("dos", "scan"), seed=1).features) == 1
    assert compute_flagged_fraction(model, create_sample_table(3000, ("normal",), seed=1).features) < 0.03


@pytest.mark.parametrize(("column", "value"), [("size", 5000.0), ("topic", "never-seen"), ("rate", 3e38)])
def test_the_explanation_gives_the_anomalous_column_and_its_typical_value(model, column, value):
    x = model.schema.encode_features(BENIGN_TABLE.features[:20].with_columns(pl.lit(value).alias(column)))
    assert (model.novelty.compute_scores(x) > model.novelty.threshold).all()
    assert {model.schema.columns[index] for index in model.novelty.compute_contributions(x).argmax(axis=1)} == {column}
    assert np.allclose(model.novelty.get_typical_values(x)[:, model.schema.columns.index("size")], 500, rtol=0.35)


def test_a_missing_value_is_not_anomalous(model):
    assert (
        compute_flagged_fraction(model, BENIGN_TABLE.features[:500].with_columns(size=pl.lit(None, pl.Float64))) < 0.03
    )


def test_a_tables_tiny_numbers_count_as_much_as_large_ones():
    def scale_down(rows):
        return rows.features.select(pl.col("size", "rate") * 1e-9)

    assert (
        compute_flagged_fraction(
            fit_sites({"a": Table(scale_down(BENIGN_TABLE))}), scale_down(create_sample_table(100, ("dos",)))
        )
        == 1
    )


@pytest.mark.parametrize("site_count", [2, 9, 40])
def test_any_split_detects_as_the_pooled_rows_do(site_count):
    split = fit_sites(partition_table(BENIGN_TABLE, sites=site_count))
    assert compute_flagged_fraction(split, create_sample_table(300, ("dos", "scan"), seed=1).features) == 1
    assert compute_flagged_fraction(split, create_sample_table(3000, ("normal",), seed=1).features) < 0.03


def test_sites_that_are_all_smaller_than_a_group_are_refused():
    with pytest.raises(UserError, match="groups of at least 5"):
        fit_sites(partition_table(BENIGN_TABLE.take(np.arange(12)), sites=3))


def test_another_sites_device_is_not_novel():
    cameras = Table(create_sample_table(500, ("scan",)).features)
    test_features = create_sample_table(500, ("scan",), seed=1).features
    assert compute_flagged_fraction(fit_sites({"a": BENIGN_TABLE}), test_features) == 1
    assert compute_flagged_fraction(fit_sites({"a": BENIGN_TABLE, "b": cameras}), test_features) < 0.15


def test_only_benign_rows_are_fitted():
    assert (
        compute_flagged_fraction(
            fit_sites({"a": create_sample_table(1500)}, novelty=True),
            create_sample_table(100, ("dos", "scan")).features,
        )
        == 1
    )


@pytest.mark.parametrize("rows", [1, 2, 15])
def test_few_rows_give_finite_thresholds(rows):
    model = fit_sites({"a": BENIGN_TABLE.take(np.arange(rows))})
    x = model.schema.encode_features(BENIGN_TABLE.features[:rows])
    assert (
        0
        < model.novelty.threshold
        == model.novelty.compute_threshold(x[:0])
        <= model.novelty.compute_threshold(x)
        < np.inf
    )
    assert compute_flagged_fraction(model, create_sample_table(10, ("dos",)).features) == 1


def test_a_sites_threshold_follows_its_own_rows(model):
    x = model.schema.encode_features(
        create_sample_table(1000, ("normal",), seed=2).features.with_columns(pl.col("size") * 3)
    )
    assert (model.novelty.compute_scores(x) > model.novelty.compute_threshold(x)).mean() == pytest.approx(
        0.01, abs=0.002
    )


def test_a_table_without_benign_rows_is_refused():
    with pytest.raises(UserError, match="--benign"):
        fit_sites({"a": create_sample_table(50, ("dos",))})


def test_most_n_baiot_attacks_are_detected(data):
    sample = data / "tables/n-baiot/sample"
    trained = vedette.train(sorted(sample.glob("*/normal.csv.gz")), dataset="n-baiot")
    assert not [name for name in trained.model.schema.columns if name.startswith("HH_jit")]
    results = vedette.evaluate([*sample.glob("*/test_normal.csv.gz"), *sample.glob("*/abnormal.csv.gz")], trained)
    assert results["detection_rate"] > 0.75
    assert results["false_alarm_rate"] < 0.015
