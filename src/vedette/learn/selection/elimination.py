"""Recursive feature elimination (Guyon et al. 2002): grow a small forest, drop its least important columns, repeat."""

from dataclasses import replace

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, compute_once, register_step
from vedette.learn.forest.train import train_forest
from vedette.learn.holdout import load_model_array
from vedette.learn.model import Model
from vedette.learn.report import SelectorDetails
from vedette.learn.rows import get_training_rows, keep_columns
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays
from vedette.support.messages import create_progress_reporter

TREE_COUNT, TREE_DEPTH = 8, 12
DROPPED_FRACTION = 0.2
"""The fraction of the remaining columns that each pass drops."""
SAMPLE_ROWS_PER_CLASS = 2_000
"""Importances are measured on about this many rows of each class."""
_FIXED_POINT_SCALE = 2**20  # Integers have the same total however the rows are partitioned.


@register_step(
    lambda probabilities, column_count, **_: {
        "attributions": ArraySpec(np.int64, (len(probabilities), column_count + 1))
    }
)
def sum_attributions(
    site: SiteContext, *, model_bytes: np.ndarray, probabilities: np.ndarray, column_count: int
) -> Arrays:
    """Sum each column's contribution to the true class's probability, per class, and append the sampled row count.

    Each row is sampled with its class's entry in `probabilities`. The sums are scaled by `_FIXED_POINT_SCALE`.
    """
    rows = get_training_rows(site).select_labelled()
    rows = rows.take((rows.hashes >> np.uint64(40)) < probabilities[rows.y] * 2**24)
    attributions = np.zeros((len(probabilities), column_count + 1), np.int64)
    if len(rows):
        contributions = compute_once(load_model_array, model_bytes).compute_contributions(rows.x, rows.y)
        np.add.at(
            attributions,
            rows.y,
            np.rint(np.column_stack([contributions, np.ones(len(rows))]) * _FIXED_POINT_SCALE).astype(np.int64),
        )
    return {"attributions": attributions}


def _compute_importances(run: TrainingRun, indices: np.ndarray) -> np.ndarray:
    """Return the importance of the columns at `indices` to a forest grown on them alone, averaged over the classes."""
    run.federation.sum(keep_columns, columns=indices)
    options = replace(run.options, trees=TREE_COUNT, depth=TREE_DEPTH)
    reduced_run = replace(
        run, options=options, schema=run.schema.select_columns(indices.tolist()), notes={}, history=[]
    )
    model_bytes = np.frombuffer(Model(reduced_run.schema, train_forest(reduced_run)).to_bytes(), np.uint8)
    probabilities = SAMPLE_ROWS_PER_CLASS / np.maximum(run.class_counts, 1)
    attributions = run.federation.sum(
        sum_attributions, model_bytes=model_bytes, probabilities=probabilities, column_count=len(indices)
    )["attributions"]
    return (attributions[:, :-1] / np.maximum(attributions[:, -1:], 1)).mean(axis=0)


def select_by_elimination(run: TrainingRun) -> tuple[list[int], SelectorDetails]:
    """Return the indices of the remaining columns, and the order in which the others were eliminated."""
    columns = run.schema.columns
    indices, kept_count = np.arange(len(columns)), run.options.get_kept_column_count(len(columns))
    eliminated: list[str] = []
    report_progress = create_progress_reporter("Columns eliminated", len(columns) - kept_count)
    while len(indices) > kept_count:
        ascending = indices[np.argsort(_compute_importances(run, indices), kind="stable")]
        dropped = ascending[: min(len(indices) - kept_count, max(1, int(DROPPED_FRACTION * len(indices))))]
        eliminated += [columns[index] for index in dropped]
        indices = np.setdiff1d(indices, dropped)
        report_progress(len(eliminated))
    return indices.tolist(), {"eliminated": eliminated}
