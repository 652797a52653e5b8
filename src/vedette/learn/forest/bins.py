"""Feature quantisation, with bin edges that are found from sums alone.

The sites count their values in a fixed logarithmic grid of *cells*, and then twice more in cells that the hub has
subdivided where they were occupied. Every non-empty cell becomes a bin. Categories are ranked by the classes of their
rows, so that one threshold can separate those that behave differently.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette.federation.hub import Federation, SiteDropoutError
from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.kernels.jit import kernel
from vedette.learn.forest.edges import (
    compute_category_ranks,
    compute_numeric_bins,
    create_category_grid,
    create_numeric_grid,
    isolate_categories,
    refine_cells,
    select_frequent_categories,
)
from vedette.learn.forest.predict import get_category_ranks
from vedette.learn.forest.sampling import ClassCounts, get_distinct_rows
from vedette.learn.rows import get_training_rows
from vedette.learn.schema import CATEGORY_BUCKET_COUNT, Schema
from vedette.support.bundle import Arrays
from vedette.support.threads import run_in_chunks

COUNTING_PASSES = 3
_MAX_SAMPLE_CLASS_ROWS = 2**14  # Enough to find edges. Subsampling only large classes also favours rare ones.
_BLOCK_ROWS = 256
_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class FeatureBins:
    edges: list[np.ndarray]
    """For each column, the lower bound of each bin. A category's value is its rank."""
    fill_values: np.ndarray
    categorical: np.ndarray
    ranks: np.ndarray
    """`fill_values`, `categorical` and `ranks` are as in `Forest`."""

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `bin_distinct_rows`."""
        return _flatten_edges(self.edges) | {"categorical": self.categorical, "ranks": self.ranks}


def _flatten_edges(edges: list[np.ndarray]) -> dict[str, Any]:
    """Return all columns' edges as one array, and the offset at which each column starts, followed by the total."""
    return {"edges": np.concatenate(edges, dtype=np.float32), "edge_offsets": np.cumsum([0, *map(len, edges)])}


def _find_row_bins(
    site: SiteContext, row_indices: np.ndarray, edges: np.ndarray, edge_offsets: np.ndarray
) -> np.ndarray:
    """Return the bins of the training rows at `row_indices`. Raise ValueError if the hub's edges are malformed."""
    x = get_training_rows(site).x
    if (
        edge_offsets.shape != (x.shape[1] + 1,)
        or edge_offsets[0]
        or edge_offsets[-1] != len(edges)
        or (np.diff(edge_offsets) < 1).any()
    ):
        raise ValueError("The bins do not fit the columns.")
    bins = np.empty((len(row_indices), x.shape[1]), np.uint16)
    edges, edge_offsets = edges.astype(np.float32), edge_offsets.astype(np.int64)
    chunk_size = max(_BLOCK_ROWS, _CHUNK_VALUES // x.shape[1])
    run_in_chunks(
        lambda chunk: _search_bins(x, row_indices[chunk], edges, edge_offsets, bins[chunk]),
        len(row_indices),
        chunk_size,
        site.thread_count,
    )
    return bins


def bin_distinct_rows(
    site: SiteContext, edges: np.ndarray, edge_offsets: np.ndarray, categorical: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Return the bins of the site's distinct rows as uint16, with shape (rows, columns)."""
    row_indices = get_distinct_rows(site).indices
    bins = _find_row_bins(site, row_indices, edges, edge_offsets)
    for column, column_ranks in zip(np.flatnonzero(categorical), ranks, strict=True):
        bins[:, column] = get_category_ranks(get_training_rows(site).x[:, column].take(row_indices), column_ranks)
    return bins


@kernel
def _search_bins(
    x: np.ndarray, row_indices: np.ndarray, edges: np.ndarray, edge_offsets: np.ndarray, bins: np.ndarray
) -> None:
    """Write the index of the last edge at or below each value to `bins`.

    The binary searches of a block of rows advance together, which hides memory latency.
    """
    values, positions = np.empty(_BLOCK_ROWS, np.float32), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(row_indices), _BLOCK_ROWS):
        block_size = min(_BLOCK_ROWS, len(row_indices) - start)
        for column in range(x.shape[1]):
            column_edges = edges[edge_offsets[column] : edge_offsets[column + 1]]
            for row in range(block_size):
                values[row], positions[row] = x[np.uint64(row_indices[np.uint64(start + row)]), column], 0
            remaining = len(column_edges)
            while remaining > 1:
                half = np.uint32(remaining // 2)
                for row in range(block_size):
                    positions[row] += half * np.uint32(column_edges[positions[row] + half] <= values[row])
                remaining -= remaining // 2
            for row in range(block_size):
                bins[np.uint64(start + row), column] = positions[row]


@register_step(
    lambda edge_offsets, layer_counts, **_: {
        "counts": ArraySpec(np.uint32, (int(np.diff(edge_offsets) @ layer_counts),))
    }
)
def count_cells(
    site: SiteContext,
    *,
    edges: np.ndarray,
    edge_offsets: np.ndarray,
    layer_counts: np.ndarray,
    probabilities: np.ndarray,
) -> Arrays:
    """Count a sample's values in each column's cells, weighted by the rows' noisy copy counts.

    `probabilities` are as for `DistinctRows.draw_samples`. A column whose entry in `layer_counts` is above 1 is counted
    per class.
    """
    rows = get_distinct_rows(site)
    samples, sizes = rows.draw_samples(site, probabilities, sample_count=1, stream=1)
    sample, weights = samples[0, : sizes[0]], rows.compute_noisy_copies(site)
    bins = _find_row_bins(site, rows.indices[sample], edges, edge_offsets)
    ends = np.cumsum(np.diff(edge_offsets) * layer_counts)
    counts = np.zeros(ends[-1], np.uint32)
    offsets, per_class_columns = np.append(0, ends[:-1]), np.flatnonzero(layer_counts > 1)

    def count_chunk(chunk: slice) -> None:
        cells = bins[chunk] + offsets
        cells[:, per_class_columns] += rows.y[sample[chunk], None] * np.diff(edge_offsets)[per_class_columns]
        np.add.at(counts, cells.ravel(), weights[sample[chunk]].repeat(len(layer_counts)))

    run_in_chunks(count_chunk, len(sample), max(1, _CHUNK_VALUES // 8 // len(layer_counts)), thread_count=1)
    return {"counts": counts}


def _sum_cell_counts(
    federation: Federation, cells: list[np.ndarray], layer_counts: np.ndarray, probabilities: np.ndarray
) -> list[np.ndarray]:
    """Return the total counts of each column, with shape (layers, cells)."""
    total = federation.sum(
        count_cells, **_flatten_edges(cells), layer_counts=layer_counts, probabilities=probabilities
    )["counts"]
    column_counts = np.split(total.astype(np.int64), np.cumsum(layer_counts * list(map(len, cells)))[:-1])
    return [counts.reshape(layer_count, -1) for counts, layer_count in zip(column_counts, layer_counts, strict=True)]


def find_bins(federation: Federation, schema: Schema, class_counts: ClassCounts) -> FeatureBins:
    """Find every column's bins in `COUNTING_PASSES` sums, or in fewer if a site drops out."""
    categorical = np.array(schema.categorical)
    probabilities = class_counts.compute_subsample_probabilities(_MAX_SAMPLE_CLASS_ROWS)
    grids = create_numeric_grid(), create_category_grid()
    cells = [grids[is_text] for is_text in schema.categorical]
    counts = federation.retry_on_dropout(
        lambda: _sum_cell_counts(federation, cells, np.ones(len(cells), np.int64), probabilities)
    )
    frequent = {int(column): select_frequent_categories(counts[column][0]) for column in np.flatnonzero(categorical)}
    layer_counts = np.where(categorical, len(schema.classes), 1)
    try:
        for _ in range(COUNTING_PASSES - 1):
            refined = [
                isolate_categories(frequent[column])
                if column in frequent
                else refine_cells(column_cells, counts[column][0])
                for column, column_cells in enumerate(cells)
            ]
            cells, counts = refined, _sum_cell_counts(federation, refined, layer_counts, probabilities)
    except SiteDropoutError as dropout:
        # No retry: finer counts add up to coarser ones, so the difference would be the dropped site's counts.
        for site, reason in dropout.reasons.items():
            federation.exclude_site(site, reason)
        federation.check_policies()

    weights = class_counts.compute_sample_weights(probabilities) * class_counts.class_weights
    ranks = [
        compute_category_ranks(cells[column], counts[column], categories, weights)
        for column, categories in frequent.items()
    ]
    fill_values = np.zeros(len(cells), np.float32)
    for column, column_cells in enumerate(cells):
        if column in frequent:  # Two more bins hold the missing value and all infrequent values.
            cells[column] = np.arange(len(frequent[column]) + 2, dtype=np.float32)
        else:
            cells[column], fill_values[column] = compute_numeric_bins(column_cells, counts[column][0])
    return FeatureBins(
        cells, fill_values, categorical, np.array(ranks, np.uint8).reshape(-1, CATEGORY_BUCKET_COUNT + 1)
    )
