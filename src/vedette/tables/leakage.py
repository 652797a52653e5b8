"""Detection of label leakage: single columns, and spellings within a column, that predict the label."""

import numpy as np
import polars as pl

from vedette.tables.cells import is_numeric_column, normalize_text, parse_numbers

LEAKAGE_THRESHOLD = 0.98
"""The balanced accuracy at which one column, or one spelling, counts as leaking the label."""
MAX_ROWS_PER_CLASS = 5_000
MIN_CLASS_ROWS = 10
"""Classes and spellings with fewer rows are too rare to evaluate."""


def _encode_column(column: pl.Series) -> np.ndarray:
    """Return `column` as floats that preserve equality and, for a numeric column, distance."""
    if is_numeric_column(column):
        return parse_numbers(column).cast(pl.Float64).fill_null(-1e300).to_numpy()
    return normalize_text(column).fill_null("").hash().rank("dense").cast(pl.Float64).to_numpy()


def score_single_column(column: pl.Series, classes: np.ndarray) -> float:
    """Return the balanced accuracy of a nearest-value classifier on `column`, fitted to the even rows.

    It is scored on the odd rows. `classes` are indices from 0 and must be sorted, so that both halves have every class.
    """
    values, class_count = _encode_column(column), classes.max() + 1
    distinct_values, value_indices = np.unique(values[::2], return_inverse=True)
    votes = np.zeros((len(distinct_values), class_count), np.float32)
    np.add.at(votes, (value_indices, classes[::2]), 1)
    predictions = (votes / votes.sum(0)).argmax(1)
    is_correct = (
        predictions[np.searchsorted(distinct_values[:-1] / 2 + distinct_values[1:] / 2, values[1::2])] == classes[1::2]
    )
    return float(np.mean(np.bincount(classes[1::2], is_correct) / np.bincount(classes[1::2])))


def draw_balanced_sample(labels: pl.Series) -> tuple[np.ndarray, np.ndarray] | None:
    """Return random row indices for each class with `MIN_CLASS_ROWS`, and their class indices.

    Return None if fewer than two classes qualify.
    """
    groups = labels.to_frame("label").with_row_index().drop_nulls().group_by("label").agg("index").sort("label")
    rng = np.random.default_rng(0)
    class_samples = [
        rng.permutation(rows.to_numpy())[:MAX_ROWS_PER_CLASS] for rows in groups["index"] if len(rows) >= MIN_CLASS_ROWS
    ]
    if len(class_samples) < 2:
        return None
    return np.concatenate(class_samples), np.repeat(
        np.arange(len(class_samples)), [len(sample) for sample in class_samples]
    )


def find_leaking_spelling(raw_column: pl.Series, labels: pl.Series) -> dict[str, str] | None:
    """Find two spellings of one value, such as `0` and `0.0`, that almost never occur in the same class.

    Return the most common class for each spelling, or None if `raw_column` has no such pair.
    """
    cells = pl.DataFrame(
        {"raw": raw_column.fill_null(""), "value": normalize_text(raw_column).fill_null(""), "label": labels}
    )
    cells = cells.drop_nulls("label").filter(pl.len().over("raw") >= MIN_CLASS_ROWS)
    cells = cells.filter(pl.col("raw").n_unique().over("value") > 1)
    if cells.is_empty():
        return None
    modal_value = cells["value"].mode().sort()[0]
    counts = cells.filter(pl.col("value") == modal_value).group_by("raw", "label").len()
    first, second = counts.group_by("raw").agg(pl.sum("len")).sort("len", "raw", descending=True)["raw"][:2]
    by_class = [
        dict(counts.filter(pl.col("raw") == cell).sort("label").select("label", "len").rows())
        for cell in (first, second)
    ]
    first_distribution, second_distribution = (
        {name: count / sum(rows.values()) for name, count in rows.items()} for rows in by_class
    )
    overlap = sum(min(fraction, second_distribution.get(name, 0)) for name, fraction in first_distribution.items())
    if 1 - overlap / 2 < LEAKAGE_THRESHOLD:
        return None
    return {
        first: max(first_distribution, key=first_distribution.__getitem__),
        second: max(second_distribution, key=second_distribution.__getitem__),
    }
