import numpy as np
import polars as pl
import pytest

from vedette.federation.simulation import simulate_federation
from vedette.learn.encoding import MAX_CATEGORY_INPUTS, MAX_INPUT_MAGNITUDE, MAX_ONE_HOT_INPUTS, Encoding, fit_encoding
from vedette.learn.rows import partition_rows
from vedette.learn.schema import merge_schemas
from vedette.tables.table import Table


def fit_frame(frame, scaling="z-score", *, sites=3, log=False):
    """Return the encoding from masked sums over `sites` contiguous parts of `frame`, and the encoded rows."""
    row_groups = np.array_split(np.arange(len(frame)), sites)
    federation = simulate_federation({f"site-{n}": Table(frame[indices]) for n, indices in enumerate(row_groups)})
    schema = merge_schemas(federation.site_metadata)
    partition_rows(federation, schema, 0, 0)
    return fit_encoding(federation, schema, scaling, log=log), schema.encode_features(frame)


def make_numeric_frame():
    values = np.random.default_rng(0).normal(size=(600, 6))
    return pl.DataFrame(values * [1, 1e37, 1e-30, 300, -1e9, 1] + [0, 0, 0, 1.6e9, -1e10, 5])


def test_z_scores_equal_the_pooled_ones_for_huge_and_tiny_columns():
    encoding, x = fit_frame(make_numeric_frame())
    exact = x.astype(np.float64)
    np.testing.assert_allclose(encoding.transform(x), (exact - exact.mean(axis=0)) / exact.std(axis=0), atol=1e-5)


def test_min_max_finds_the_exact_extremes():
    encoding, x = fit_frame(make_numeric_frame(), "min-max")
    exact = x.astype(np.float64)
    np.testing.assert_array_equal(encoding.centre, exact.min(axis=0))
    np.testing.assert_allclose(encoding.transform(x), (exact - exact.min(axis=0)) / np.ptp(exact, axis=0), atol=1e-6)


def test_missing_constant_and_empty_columns():
    all_null = pl.Series([None] * 6, dtype=pl.Float64)
    encoding, x = fit_frame(pl.DataFrame({"a": [None, None, 1.0, 3.0, 1.0, 3.0], "b": [7.0] * 6, "c": all_null}))
    assert encoding.source_columns.tolist() == [0, 1, 2, 0]
    assert encoding.transform(x)[1:4].tolist() == [[0, 0, 0, 1], [-1, 0, 0, 0], [1, 0, 0, 0]]
    assert encoding.transform(np.full((1, 3), 3e38, np.float32)).tolist() == [[MAX_INPUT_MAGNITUDE, 0, 0, 0]]


def test_sites_with_different_categories_share_one_encoding():
    encoding, x = fit_frame(pl.DataFrame({"service": ["http", "http", "dns", "dns", "mqtt", None]}))
    inputs = encoding.transform(x)
    assert inputs.sum(axis=1).tolist() == [1, 1, 1, 1, 1, 0]
    assert sorted(inputs.sum(axis=0)) == [1, 2, 2]
    assert not encoding.transform(x[:1] + 1).any()


def test_width_is_bounded_and_common_values_are_kept():
    values = ["common"] * 50 + [f"topic-{n}" for n in range(1000)]
    assert fit_frame(pl.DataFrame({"topic": values}))[0].width == MAX_CATEGORY_INPUTS
    encoding, x = fit_frame(pl.DataFrame({f"topic-{n}": values for n in range(20)}))
    assert encoding.width == MAX_ONE_HOT_INPUTS
    assert encoding.transform(x[:1]).sum() == 20


@pytest.mark.parametrize("log", [False, True])
def test_inverse_transform_inverts_transform(log):
    frame = pl.DataFrame({"a": [-50.0, None, 2.0, 4e6], "b": ["x", "y", "z", "x"]})
    encoding, x = fit_frame(frame, "min-max", sites=2, log=log)
    np.testing.assert_allclose(encoding.inverse_transform(encoding.transform(x), 2), x, rtol=0.2 if not log else 1e-4)


def test_arrays_that_do_not_fit_are_refused():
    arrays = fit_frame(make_numeric_frame())[0].to_arrays()
    assert Encoding.from_arrays(arrays, 6).width == 6
    for invalid_arrays, columns in ((arrays, 5), (arrays | {"spread": np.full(6, np.nan)}, 6)):
        with pytest.raises(ValueError, match="scaling"):
            Encoding.from_arrays(invalid_arrays, columns)
