"""Preprocessing and splitting of a study's tables. No function modifies its arguments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from vedette.tables.cells import normalize_column_name
from vedette.tables.sources import SOURCE_FILE_COLUMN
from vedette.tables.table import Table

MIN_CLASS_ROWS = 50
"""Sampling keeps at least this many rows of a class, if it has that many."""
MAX_DUPLICATE_FRACTION = 0.02
"""The maximum fraction of an audited test set that may be copies of one row."""


@dataclass(frozen=True)
class DatasetSplit:
    train: Table
    test: Table
    other_tests: dict[str, Table] = field(default_factory=dict)
    """Additional test sets, by name."""
    balanced: Table | None = None
    """The training rows after the paper's resampling. The reference methods use `train` instead."""
    forced_columns: tuple[str, ...] = ()
    """Columns that bypass feature selection and are always kept."""
    site_column: str | None = None
    """The metadata column that assigns rows to sites, if the data set has one."""


def get_labels(table: Table) -> pl.Series:
    assert table.labels is not None
    return table.labels


def filter_rows(table: Table, mask: pl.Series) -> Table:
    return table.take(mask.arg_true().to_numpy())


def concat_tables(first: Table, second: Table) -> Table:
    features, labels = pl.concat([first.features, second.features]), pl.concat([get_labels(first), get_labels(second)])
    return Table(features, labels, first.benign)


def keep_columns(table: Table, names: Iterable[str]) -> Table:
    """Return `table` with only the features in `names`. Names are normalised, and unknown ones are ignored."""
    keys = set(map(normalize_column_name, names))
    return replace(
        table,
        features=pl.DataFrame([column for column in table.features if normalize_column_name(column.name) in keys]),
    )


def drop_columns(table: Table, names: Iterable[str]) -> Table:
    keys = set(map(normalize_column_name, names))
    return keep_columns(table, (name for name in table.features.columns if normalize_column_name(name) not in keys))


def drop_duplicates(table: Table) -> Table:
    rows = table.features.with_columns(get_labels(table).alias("\0label"))
    return filter_rows(table, rows.select(pl.struct(pl.all()).is_first_distinct()).to_series())


def drop_incomplete_rows(table: Table) -> Table:
    """Return `table` without the rows that have a missing or infinite number."""
    return filter_rows(table, table.features.select(pl.all_horizontal(pl.selectors.float().is_not_null())).to_series())


def encode_ordinal(table: Table) -> Table:
    """Return `table` with each category replaced by its rank from 1, and each missing value by 0."""
    ranks = pl.col(pl.String).rank("dense").cast(pl.Float64)
    return replace(table, features=table.features.with_columns(ranks).fill_null(0))


def binarize_labels(table: Table) -> Table:
    labels = get_labels(table).is_in(table.benign).replace_strict({True: "benign", False: "attack"})
    return replace(table, labels=labels, benign=("benign",))


def _encode_classes(table: Table) -> np.ndarray:
    return get_labels(table).rank("dense").to_numpy().astype(np.int64) - 1


def _subsample_classes(
    table: Table, get_target_sizes: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> Table:
    """Return a random sample of each class. `get_target_sizes` maps the class sizes to the sample sizes."""
    y = _encode_classes(table)
    indices = [
        rng.permutation(np.flatnonzero(y == class_index))[:size]
        for class_index, size in enumerate(get_target_sizes(np.bincount(y)))
    ]
    return table.take(np.sort(np.concatenate(indices)))


def sample_stratified(table: Table, max_rows: int | None, rng: np.random.Generator) -> Table:
    """Return a stratified sample of about `max_rows` rows, or all rows if it is None. Rare classes keep more."""
    if max_rows is None or len(table) <= max_rows:
        return table
    return _subsample_classes(
        table, lambda counts: np.maximum(counts * max_rows // len(table), min(MIN_CLASS_ROWS, max_rows // 50)), rng
    )


def cap_class_sizes(table: Table, fraction: float, rng: np.random.Generator) -> Table:
    """Sample without replacement, so that no class exceeds an equal part of `fraction` of the rows."""
    return _subsample_classes(
        table, lambda counts: np.full(len(counts), max(MIN_CLASS_ROWS, int(fraction * len(table) / len(counts)))), rng
    )


def undersample_majority(table: Table, rng: np.random.Generator) -> Table:
    """Return `table` with its largest class reduced to the total size of the other classes."""
    return _subsample_classes(table, lambda counts: np.minimum(counts, max(1, counts.sum() - counts.max())), rng)


def split_by_file(table: Table, test_file_pattern: str) -> tuple[Table, Table | None]:
    """Return the rows of the published training files and of the test files, or (`table`, None) if one is absent.

    `test_file_pattern` is a case-insensitive regular expression that is searched for in each row's file name.
    """
    is_test = table.metadata[SOURCE_FILE_COLUMN].cast(pl.String).str.contains(f"(?i)({test_file_pattern})[^/]*$")
    if is_test.all() or not is_test.any():
        return table, None
    return filter_rows(table, ~is_test), filter_rows(table, is_test)


def _find_first_duplicates(features: pl.DataFrame) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it in float32."""
    rows = features.cast({pl.Float64: pl.Float32}).with_row_index("\0row")
    return rows.select(pl.nth(0).min().over(pl.struct(pl.exclude("\0row")))).to_series().to_numpy().astype(np.int64)


def drop_training_duplicates(test: Table, train: Table) -> Table:
    """Return `test` without the rows whose features also occur in `train`."""
    first_indices = _find_first_duplicates(pl.concat([train.features, test.features]))[len(train) :]
    return test.take(np.flatnonzero(first_indices >= len(train)))


def split_randomly(table: Table, fraction: float, rng: np.random.Generator, *, audited: bool) -> DatasetSplit:
    """Split off `fraction` of the rows as the test set. If `audited`, stratify, and keep duplicates on one side.

    So that no single row dominates an audited result, a row stays in the training set if its copies would exceed half
    of its class's test rows, or `MAX_DUPLICATE_FRACTION` of all test rows.
    """
    is_test = np.zeros(len(table), bool)
    if audited:
        y, first_indices = _encode_classes(table), _find_first_duplicates(table.features)
        duplicate_counts = np.bincount(first_indices, minlength=len(table))
        for class_index, test_count in enumerate(np.rint(fraction * np.bincount(y))):
            max_duplicates = max(1, min(test_count / 2, MAX_DUPLICATE_FRACTION * fraction * len(table)))
            groups = rng.permutation(
                np.flatnonzero((y == class_index) & (duplicate_counts > 0) & (duplicate_counts <= max_duplicates))
            )
            is_test[groups[duplicate_counts[groups].cumsum() - duplicate_counts[groups] / 2 < test_count]] = True
        is_test = is_test[first_indices]
    else:
        is_test[rng.permutation(len(table))[: round(fraction * len(table))]] = True
    return DatasetSplit(table.take(np.flatnonzero(~is_test)), table.take(np.flatnonzero(is_test)))


def split_with_published_test(
    table: Table, max_rows: int | None, fraction: float, rng: np.random.Generator, *, audited: bool
) -> DatasetSplit:
    """Sample and split the training file. NSL-KDD's published test file, if present, is an additional test set."""
    training, published = split_by_file(table, r"kddtest\+")
    split = split_randomly(sample_stratified(training, max_rows, rng), fraction, rng, audited=audited)
    if published is None:
        return split
    return replace(
        split, other_tests={"KDDTest+": drop_training_duplicates(published, split.train) if audited else published}
    )
