"""Exact nearest-neighbour search over any subset of the columns, for SMOTE and the swarms' k-NN.

Rows are sorted once into small blocks of similar rows. A block's bounding box gives a lower bound on its distance for
every subset, so most blocks are never scanned. Numbers range from 0 to 1, and each column adds at most 1 to a squared
distance. Two different categories therefore add exactly 1, since their buckets differ by at least 1.
"""

from dataclasses import dataclass

import numpy as np

from vedette.kernels.jit import kernel

BLOCK_ROWS = 64
_MAX_DISTANCE = np.float32(1e30)


def scale_to_unit_range(x: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Min-max scale the numeric columns of `x`. A missing value becomes -1, at distance 1 from every other value."""
    low, high = (extreme.reduce(x, axis=0, initial=np.nan).astype(np.float64) for extreme in (np.fmin, np.fmax))
    scaled = np.where(categorical, x, (x - low) / np.where(high > low, high - low, 1))
    return np.nan_to_num(scaled, nan=-1).astype(np.float32)


def _compute_kd_order(x: np.ndarray) -> np.ndarray:
    """Return the rows' order in a k-d tree that halves each range along its column of greatest spread."""
    order, ranges = np.arange(len(x)), [(0, len(x))]
    for low, high in ranges:
        if high - low > BLOCK_ROWS:
            rows = x[order[low:high]]
            spreads = np.minimum(np.abs(rows - rows[::-1]), 1).sum(axis=0) + np.minimum(rows.std(axis=0), 0.5)
            order[low:high] = order[low:high][rows[:, spreads.argmax()].argsort(kind="stable")]
            middle = low + -((low - high) // (2 * BLOCK_ROWS)) * BLOCK_ROWS
            ranges += [(low, middle), (middle, high)]
    return order


@dataclass(frozen=True)
class NeighbourIndex:
    order: np.ndarray
    """The original index of each row in `blocks`."""
    blocks: np.ndarray
    """Shape (blocks, columns, BLOCK_ROWS)."""
    low: np.ndarray
    high: np.ndarray
    """With `low`: the corners of the bounding boxes, of shape (columns, blocks)."""

    @classmethod
    def from_rows(cls, x: np.ndarray) -> NeighbourIndex:
        """Index `x`, a non-empty result of `scale_to_unit_range`."""
        order = _compute_kd_order(x)
        padded = np.pad(order, (0, -len(x) % BLOCK_ROWS), "edge")
        blocks = np.ascontiguousarray(x[padded].reshape(-1, BLOCK_ROWS, x.shape[1]).transpose(0, 2, 1))
        return cls(order, blocks, blocks.min(axis=2).T.copy(), blocks.max(axis=2).T.copy())

    def find_nearest(self, queries: np.ndarray, columns: np.ndarray, k: int) -> np.ndarray:
        """Return the indices of each query's nearest rows over `columns`: at most `k`, nearest first."""
        neighbours = np.zeros((len(queries), min(k, len(self.order))), np.int64)
        _search_neighbours(
            queries, columns.astype(np.uint64), self.blocks, self.low, self.high, len(self.order), neighbours
        )
        return self.order[neighbours]


@kernel(fastmath=True, inline="always")
def _scan_block(
    query: np.ndarray,
    columns: np.ndarray,
    blocks: np.ndarray,
    block: int,
    row_count: int,
    distances: np.ndarray,
    best_distances: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Insert the rows of `block` into `neighbours`, whose ascending squared distances are `best_distances`."""
    for row in range(BLOCK_ROWS):
        distances[row] = 0
    for column in columns:
        value = query[column]
        for row in range(BLOCK_ROWS):
            difference = blocks[block, column, row] - value
            distances[row] += min(difference * difference, np.float32(1))
    last, nearer_count = len(best_distances) - 1, 0
    limit = best_distances[last]
    for row in range(BLOCK_ROWS):
        nearer_count += distances[row] < limit
    if nearer_count:
        for row in range(min(BLOCK_ROWS, row_count - block * BLOCK_ROWS)):
            if distances[row] < limit:
                index = last
                while index and best_distances[index - 1] > distances[row]:
                    best_distances[index], neighbours[index] = best_distances[index - 1], neighbours[index - 1]
                    index -= 1
                best_distances[index], neighbours[index] = distances[row], block * BLOCK_ROWS + row
                limit = best_distances[last]


@kernel(fastmath=True)
def _search_neighbours(
    queries: np.ndarray,
    columns: np.ndarray,
    blocks: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    row_count: int,
    neighbours: np.ndarray,
) -> None:
    lower_bounds = np.empty(len(blocks), np.float32)
    distances, best_distances = np.empty(BLOCK_ROWS, np.float32), np.empty(neighbours.shape[1], np.float32)
    for query_index in range(len(queries)):
        query, query_neighbours = queries[query_index], neighbours[query_index]
        lower_bounds[:], best_distances[:] = 0, _MAX_DISTANCE
        for column in columns:
            value = query[column]
            for block in range(len(blocks)):
                gap = max(max(low[column, block] - value, value - high[column, block]), np.float32(0))
                lower_bounds[block] += min(gap * gap, np.float32(1))
        # Similar blocks are adjacent, so scanning outwards from the nearest one tightens the limit early.
        start = 0
        for block in range(len(blocks)):
            if lower_bounds[block] < lower_bounds[start]:
                start = block
        for attempt in range(2 * max(start + 1, len(blocks) - start)):
            block = start + (attempt // 2 if attempt % 2 == 0 else -1 - attempt // 2)
            if 0 <= block < len(blocks) and lower_bounds[block] < best_distances[-1]:
                _scan_block(query, columns, blocks, block, row_count, distances, best_distances, query_neighbours)
