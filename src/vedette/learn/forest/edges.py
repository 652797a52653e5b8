"""Refine one column's cells from their counts, and derive its bins. `edges` always holds each cell's lower bound."""

import numpy as np

from vedette.learn.forest.level import MIN_NODE_ROWS
from vedette.learn.schema import CATEGORY_BUCKET_COUNT

MAX_EXACT_INTEGER = 1024
"""Each integer below this, such as a well-known port, has its own cell. A larger one gets a cell if it is frequent."""
TARGET_CELL_COUNT = 512
"""A column's occupied cells are subdivided into about this many."""
MAX_CATEGORIES = 253
"""This many of a column's most frequent values are distinguished. All others share one bin."""
MISSING_BIN = 0
"""The bin of a missing number. The first edge is a NaN that represents it, and the second is minus infinity."""


def _to_ordinals(values: np.ndarray) -> np.ndarray:
    """Map floats to integers in the same order. Equal integer steps are roughly logarithmic in the value."""
    return np.sign(values).astype(np.int64) * np.abs(values).astype(np.float32).view(np.int32)


def _from_ordinals(ordinals: np.ndarray) -> np.ndarray:
    return np.abs(ordinals).astype(np.int32).view(np.float32) * np.sign(ordinals).astype(np.float32)


def _create_edges(ordinals: np.ndarray) -> np.ndarray:
    return np.concatenate([[np.nan, -np.inf], _from_ordinals(ordinals)], dtype=np.float32)


def create_numeric_grid() -> np.ndarray:
    """Return the initial edges: a cell for each power of two, for each small integer, and for zero alone."""
    octaves = _to_ordinals(2.0 ** np.arange(-40, 65))
    integers = _to_ordinals(np.arange(MAX_EXACT_INTEGER + 1))
    return _create_edges(np.unique(np.concatenate([-octaves, octaves, integers, [1]])))


def _get_occupied_cells(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start ordinals, end ordinals and counts of the non-empty cells, without the missing value's."""
    bounds = _to_ordinals(np.append(edges[1:], np.inf))
    occupied = np.flatnonzero(counts[1:])
    return bounds[occupied], bounds[occupied + 1], counts[1:][occupied]


def refine_cells(edges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return edges that subdivide each cell in proportion to its count, with about `MIN_NODE_ROWS` or more per part."""
    low, high, counts = _get_occupied_cells(edges, counts)
    # A value that dominates a column, as zero often does, must not take the cells of all other values.
    capped = np.minimum(counts, 8 * np.median(counts)) if len(counts) else counts
    target_counts = np.minimum(
        TARGET_CELL_COUNT * np.maximum(capped / capped.sum(), counts / counts.sum()), counts / MIN_NODE_ROWS
    )
    subcell_counts = 2 ** np.round(np.log2(np.maximum(target_counts, 1))).astype(np.int64)
    subcell_indices = np.arange(subcell_counts.sum()) - np.repeat(
        np.cumsum(subcell_counts) - subcell_counts, subcell_counts
    )
    cuts = np.repeat(low, subcell_counts) + subcell_indices * np.repeat((high - low) // subcell_counts, subcell_counts)
    cuts = np.union1d(cuts, high)
    return _create_edges(cuts[np.isfinite(_from_ordinals(cuts))])


def compute_numeric_bins(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """Return edges midway between the occupied cells, and the fill value: the median, or NaN if values were missing."""
    low, high, occupied_counts = _get_occupied_cells(edges, counts)
    midpoints = (_from_ordinals(high[:-1]).astype(float) + _from_ordinals(low[1:])) / 2
    median = (
        np.nan
        if counts[MISSING_BIN] or not len(occupied_counts)
        else _from_ordinals(low)[np.searchsorted(occupied_counts.cumsum(), occupied_counts.sum() / 2)]
    )
    return _create_edges(_to_ordinals(midpoints)), median


def create_category_grid() -> np.ndarray:
    """Return the initial edges of a categorical column: a cell for each hash bucket."""
    return np.append(np.nan, np.arange(CATEGORY_BUCKET_COUNT))


def select_frequent_categories(counts: np.ndarray) -> np.ndarray:
    """Return the hash buckets that get their own rank, given the `counts` in the cells of `create_category_grid`."""
    order = np.argsort(-counts[1:], kind="stable")[:MAX_CATEGORIES]
    return order[counts[1:][order] >= MIN_NODE_ROWS]


def isolate_categories(buckets: np.ndarray) -> np.ndarray:
    """Return edges that give each of `buckets` its own cell."""
    return np.append(np.nan, np.union1d([0], np.append(buckets, buckets + 1)))


def compute_category_ranks(
    edges: np.ndarray, counts: np.ndarray, frequent: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """Return a rank for each hash bucket, and last for the missing value: by most likely class, then by its
    probability.
    """
    cells = np.append(np.searchsorted(edges[1:], np.arange(CATEGORY_BUCKET_COUNT), "right"), MISSING_BIN)
    weighted = counts.T * class_weights[: len(counts)]
    dedicated_cells = np.append(MISSING_BIN, cells[frequent])
    groups = np.vstack([weighted[dedicated_cells], np.delete(weighted, dedicated_cells, axis=0).sum(axis=0)])
    # A group without rows, such as values first seen at prediction time, gets the overall class distribution.
    groups[groups.sum(axis=1) == 0] = weighted.sum(axis=0)
    order = np.lexsort((groups.max(axis=1) / np.maximum(groups.sum(axis=1), 1e-30), groups.argmax(axis=1)))
    group_ranks = order.argsort()
    ranks = np.full(CATEGORY_BUCKET_COUNT + 1, group_ranks[-1], np.uint8)
    ranks[np.append(CATEGORY_BUCKET_COUNT, frequent)] = group_ranks[:-1]
    return ranks
