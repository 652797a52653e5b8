"""Preprocessing and splitting, in particular the guarantees of the audited split."""

from dataclasses import replace

import numpy as np
import polars as pl

from tests.samples import create_sample_table
from vedette.studies import prepare
from vedette.tables.sources import SOURCE_FILE_COLUMN
from vedette.tables.table import Table

SKEWED_CLASSES = ("normal",) * 17 + ("dos", "dos", "scan")


def make_rng():
    return np.random.default_rng(0)


def count_class_rows(rows):
    return dict(rows.labels.value_counts().rows())


def find_shared_rows(split):
    return set(split.train.features.rows()) & set(split.test.features.rows())


def test_only_the_audited_split_keeps_copies_on_one_side():
    rows = create_sample_table(500).take(np.arange(1500) % 500)
    rows = replace(rows, features=rows.features.with_columns(jitter=pl.when(pl.col("jitter") > 0.2).then("jitter")))
    audited = prepare.split_randomly(rows, 0.2, make_rng(), audited=True)
    assert not find_shared_rows(audited)
    assert all(95 <= size <= 105 for size in count_class_rows(audited.test).values())
    assert len(audited.train) + len(audited.test) == 1500
    assert find_shared_rows(prepare.split_randomly(rows, 0.2, make_rng(), audited=False))


def test_a_heavily_duplicated_row_stays_in_the_training_set():
    rows = prepare.concat_tables(
        create_sample_table(500, ("normal", "scan")), create_sample_table(1, ("dos",)).take(np.zeros(200, int))
    )
    split = prepare.split_randomly(rows, 0.2, make_rng(), audited=True)
    assert (count_class_rows(split.train)["dos"], set(count_class_rows(split.test))) == (200, {"normal", "scan"})


def test_samples_keep_their_rare_classes():
    rows = create_sample_table(20_000, ("normal",) * 999 + ("scan",))
    assert count_class_rows(prepare.sample_stratified(rows, 2_000, make_rng())) == {"normal": 1998, "scan": 20}
    rows = create_sample_table(2000, SKEWED_CLASSES)
    assert count_class_rows(prepare.undersample_majority(rows, make_rng())) == {"normal": 300, "dos": 200, "scan": 100}
    assert count_class_rows(prepare.cap_class_sizes(rows, 0.2, make_rng())) == {"normal": 133, "dos": 133, "scan": 100}


def test_row_and_column_transformations():
    features = pl.DataFrame({"size": [1.0, 1.0, 1.0, None], "topic": ["b", "b", None, "a"]})
    rows = Table(features, pl.Series(["ok", "ok", "dos", "dos"]), ("ok",))
    assert len(prepare.drop_duplicates(rows)) == len(prepare.drop_incomplete_rows(rows)) == 3
    assert prepare.encode_ordinal(rows).features.rows() == [(1, 2), (1, 2), (1, 0), (0, 1)]
    assert prepare.binarize_labels(rows).labels.to_list() == ["benign", "benign", "attack", "attack"]
    assert prepare.drop_columns(rows, ["TOPIC", "absent"]).features.columns == ["size"]


def test_the_authors_test_file_is_never_trained_on():
    rows = create_sample_table(300).take(np.append(np.arange(300), np.arange(50)))
    files = ["/data/KDDTest+/KDDTrain+.txt"] * 250 + ["/data/KDDTest+.txt.gz"] * 100
    rows = replace(rows, metadata=pl.DataFrame({SOURCE_FILE_COLUMN: files}))
    as_published, audited = (
        prepare.split_with_published_test(rows, None, 0.2, make_rng(), audited=is_audited)
        for is_audited in (False, True)
    )
    tables = as_published.train, as_published.test, as_published.other_tests["KDDTest+"]
    assert list(map(len, tables)) == [200, 50, 100]
    assert not find_shared_rows(prepare.DatasetSplit(audited.train, audited.other_tests["KDDTest+"]))
