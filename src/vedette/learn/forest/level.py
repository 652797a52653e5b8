"""One level of all trees: the histogram that the hub requests from the sites, and how to read its counts."""

from typing import Any, NamedTuple

import numpy as np

MIN_NODE_ROWS = 10
"""The minimum number of rows in an opened node.

If its parent's cut divides a benign class, the node and its sibling must each also have this many rows of it.
"""
MAX_OPEN_NODES = 2**13
CLOSED = -1
"""In `NodeRoutes.next_nodes`: the child is a leaf, so its rows are no longer counted."""
ABSENT = 2**31
"""In `starts`: the node has no rows of the class. The offset is far outside any histogram."""


class NodeRoutes(NamedTuple):
    """How the rows of the previous level move to the new one. Each array has one row per node of the previous level."""

    split_columns: np.ndarray
    split_bins: np.ndarray
    """A row goes right if its bin in the split column is at least this."""
    next_nodes: np.ndarray
    """Shape (nodes, 2): the index of the left and right child in the new level, or `CLOSED`."""


class HistogramLayout(NamedTuple):
    """A level as sites receive it. In each probe, a row counts at `starts[node, class] + ((bin + bias) >> shift)`."""

    columns: np.ndarray
    biases: np.ndarray
    shifts: np.ndarray
    starts: np.ndarray


class TreeLevel(NamedTuple):
    """Each open node *probes* a few columns. A probe counts each class's rows in *buckets* of adjacent bins.

    The histogram is one flat array, ordered by node, class, probe and bucket.
    """

    columns: np.ndarray
    """Shape (nodes, probes), like `origins` and `shifts`."""
    origins: np.ndarray
    """The first bin of the first bucket."""
    shifts: np.ndarray
    """A bucket holds 2 ** shift bins."""
    offsets: np.ndarray
    """Shape (nodes, probes + 1): where each probe's buckets start within one class's counts, and where the last ends.
    """
    starts: np.ndarray
    """Shape (nodes, classes): where the class's counts start in the histogram, or `ABSENT`."""

    def to_arguments(self) -> dict[str, Any]:
        """Return the fields of a `HistogramLayout`, and the histogram's length as `word_count`."""
        biases = (self.offsets[:, :-1] << self.shifts) - self.origins
        layout = HistogramLayout(self.columns.astype("u2"), biases.astype("i4"), self.shifts.astype("u1"), self.starts)
        return {"word_count": int((self.starts != ABSENT).sum(axis=1) @ self.offsets[:, -1]), **layout._asdict()}


class NodeCounts:
    """The row counts per node and class in a level's histogram, from one site or summed."""

    def __init__(self, level: TreeLevel, histogram: np.ndarray) -> None:
        self._shape, self._present = level.starts.shape, np.nonzero(level.starts != ABSENT)
        self._probe_starts = level.starts[self._present][:, None] + level.offsets[self._present[0]]
        # In 64 bits, a negative count that has wrapped around cannot cancel out.
        self._cumulative = np.zeros(len(histogram) + 1, np.int64)
        np.cumsum(histogram, dtype=np.int64, out=self._cumulative[1:])
        by_probe = np.diff(self._cumulative[self._probe_starts])
        self.class_counts = self._to_dense(by_probe[:, 0])
        """Shape (nodes, classes)."""
        self.is_consistent = bool((by_probe == by_probe[:, :1]).all())
        """Whether all probes of each node count the same number of rows."""

    def _to_dense(self, counts: np.ndarray) -> np.ndarray:
        dense = np.zeros(self._shape, np.int64)
        dense[self._present] = counts
        return dense

    def count_children(self, probes: np.ndarray, buckets: np.ndarray) -> np.ndarray:
        """Return the children's class counts, shape (2 * nodes, classes), if each node is cut before `buckets` of
        `probes`.
        """
        nodes, pairs = self._present[0], np.arange(len(self._probe_starts))
        start, end = self._probe_starts[pairs, probes[nodes]], self._probe_starts[pairs, probes[nodes] + 1]
        left, right = np.diff(self._cumulative[np.stack([start, start + buckets[nodes], end])], axis=0)
        return np.stack([self._to_dense(left), self._to_dense(right)], axis=1).reshape(-1, self._shape[1])
