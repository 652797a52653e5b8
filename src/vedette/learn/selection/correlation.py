"""Pearson's correlation of each column with each class, and with being an attack, from one sum of moments."""

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.learn.encoding import Encoding, fit_encoding
from vedette.learn.report import SelectorDetails
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays

_BLOCK_ROWS = 1 << 13


@register_step(lambda class_count, typical, **_: {"moments": ArraySpec(np.float64, (3, class_count, len(typical)))})
def sum_class_moments(site: SiteContext, *, class_count: int, **arrays: np.ndarray) -> Arrays:
    """Return the count, sum and sum of squares of each input per class. `arrays` are from `Encoding.to_arrays`."""
    rows = get_training_rows(site)
    encoding = Encoding.from_arrays(arrays, rows.x.shape[1])
    moments = np.zeros((3, class_count, encoding.width))
    for start in range(0, len(rows), _BLOCK_ROWS):
        inputs = encoding.transform(rows.x[start : start + _BLOCK_ROWS]).astype(np.float64)
        membership = (rows.y[start : start + _BLOCK_ROWS] == np.arange(class_count)[:, None]).astype(np.float64)
        moments += [membership @ inputs**power for power in range(3)]
    return {"moments": moments}


def compute_correlations(run: TrainingRun, groups: np.ndarray) -> np.ndarray:
    """Return each column's correlation with membership of each group. `groups` is a (groups, classes) mask.

    A categorical column has the correlation of its most strongly correlated value, and a constant column has zero.
    """
    encoding = fit_encoding(run.federation, run.schema)
    counts, sums, squares = run.federation.sum(sum_class_moments, class_count=groups.shape[1], **encoding.to_arrays())[
        "moments"
    ]
    row_counts = np.maximum(counts.sum(axis=0), 1)
    mean, group_fractions = sums.sum(axis=0) / row_counts, groups @ counts / row_counts
    variances = np.maximum(squares.sum(axis=0) / row_counts - mean**2, 0) * group_fractions * (1 - group_fractions)
    input_correlations = (groups @ sums / row_counts - group_fractions * mean) / np.sqrt(
        np.where(variances > 1e-18, variances, np.inf)
    )
    column_correlations = np.zeros((len(groups), len(run.schema.columns)))
    for column, correlations in zip(encoding.source_columns, input_correlations.T, strict=True):
        column_correlations[:, column] = np.where(
            np.abs(correlations) > np.abs(column_correlations[:, column]) + 1e-9,
            correlations,
            column_correlations[:, column],
        )
    return column_correlations.round(9)  # Rounding in the sums must not decide between equal columns.


def select_by_correlation(run: TrainingRun) -> tuple[list[int], SelectorDetails]:
    """Return the indices of the columns with the strongest correlation with any one class, and all correlations."""
    columns, classes = run.schema.columns, run.schema.classes
    table = compute_correlations(run, np.vstack([np.eye(len(classes)), ~run.schema.is_benign]))
    ranked = np.argsort(-np.abs(table[:-1]).max(axis=0), kind="stable").tolist()
    details: SelectorDetails = {
        "correlation": {
            columns[index]: dict(zip(classes, table[:-1, index].tolist(), strict=True)) for index in ranked
        },
        "with_attack": {columns[index]: float(table[-1, index]) for index in ranked},
    }
    return ranked[: run.options.get_kept_column_count(len(columns))], details
