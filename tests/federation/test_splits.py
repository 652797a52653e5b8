from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import create_sample_table
from vedette.federation.splits import MIXED_ENTROPY_RANGE, compute_normalised_entropy, partition_table
from vedette.support.errors import UserError

ROWS = replace(
    create_sample_table(300), metadata=pl.DataFrame({"row": range(300), "Plant": ["north", " North", "south"] * 100})
)
SPLITS = [
    "iid",
    "dirichlet:0.001",
    "Dirichlet:5",
    "classes:1",
    "classes:2",
    "classes:9",
    "entropy:basic",
    "entropy:balanced",
]


@given(st.integers(3, 40), st.sampled_from(SPLITS), st.integers(0, 9))
def test_every_row_goes_to_one_site_and_no_site_is_empty(sites, split, seed):
    tables = partition_table(ROWS, sites=sites, split=split, seed=seed).values()
    assert len(tables) == sites
    assert all(len(part) for part in tables)
    assert sorted(row for part in tables for row in part.metadata["row"]) == list(range(300))


@pytest.mark.parametrize("k", [1, 2])
def test_each_site_holds_k_classes(k):
    assert {part.labels.n_unique() for part in partition_table(ROWS, sites=5, split=f"classes:{k}").values()} == {k}


def test_a_smaller_alpha_skews_more():
    def compute_mean_entropy(alpha):
        tables = partition_table(ROWS, sites=6, split=f"dirichlet:{alpha}").values()
        return np.mean(
            [
                compute_normalised_entropy(np.array([(p.labels == c).sum() for c in ("normal", "dos", "scan")]))
                for p in tables
            ]
        )

    assert compute_mean_entropy(0.05) < 0.5 < 0.9 < compute_mean_entropy(100)


def test_the_mixed_scenario_keeps_diverse_sites_and_undersamples_them():
    labels = pl.Series(["normal"] * 1000 + ["normal"] * 900 + ["dos"] * 100)
    rows = replace(
        create_sample_table(2000), labels=labels, metadata=pl.DataFrame({"device": ["a"] * 1000 + ["b"] * 1000})
    )
    tables = partition_table(rows, column="device", split="entropy:mixed")
    assert list(tables) == ["b"]
    assert (
        MIXED_ENTROPY_RANGE[0]
        <= compute_normalised_entropy(tables["b"].labels.value_counts()["count"].to_numpy())
        <= MIXED_ENTROPY_RANGE[1] + 0.01
    )


def test_a_column_names_the_sites_whatever_its_case():
    assert {name: len(part) for name, part in partition_table(ROWS, column="plant").items()} == {
        "North": 200,
        "south": 100,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": 0}, "from 1 to"),
        ({"sites": 301}, "from 1 to"),
        ({"sites": 3, "split": "zipf"}, "no split 'zipf'"),
        ({"sites": 3, "split": "dirichlet"}, "positive number"),
        ({"sites": 3, "split": "dirichlet:nan"}, "positive number"),
        ({"sites": 3, "split": "classes:1.5"}, "positive number"),
        ({"column": "floor"}, "not a column"),
        ({"column": "plant", "sites": 2}, "Leave out --sites"),
    ],
)
def test_a_bad_split_is_explained(options, message):
    with pytest.raises(UserError, match=message):
        partition_table(ROWS, **options)


def test_too_few_sites_for_k_classes_each_still_hold_every_row(caplog):
    tables = partition_table(ROWS, sites=2, split="classes:1").values()
    assert sum(map(len, tables)) == 300
    assert "cannot hold all 3 classes" in caplog.text
