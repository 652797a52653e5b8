"""The open nodes, and the hub's choice of which histograms to request within a size limit."""

from typing import NamedTuple, Self

import numpy as np

from vedette.learn.forest.level import ABSENT, MAX_OPEN_NODES, MIN_NODE_ROWS, TreeLevel
from vedette.learn.forest.split import BestCuts

BASE_LEVEL_WORDS = 2**18
"""The maximum histogram length for one level of 32 trees with up to 5 classes. The limit grows with both."""
MAX_LEVEL_WORDS = 2**24
PROBE_FRACTION = 0.3
MIN_PROBES, MAX_PROBES = 3, 24
MIN_BUCKETS, MAX_BUCKETS = 8, 32
_INITIAL_MERIT = 0.5
_MIN_MERIT = 0.05  # A column that had no gain in an ancestor is still drawn occasionally.


class Frontier(NamedTuple):
    """The candidate nodes of the next level. Each array has one row per node."""

    ids: np.ndarray
    """The node's index in the forest."""
    class_counts: np.ndarray
    """The node's row count per class."""
    low: np.ndarray
    high: np.ndarray
    """With `low`, per column: the inclusive range of bins that contains all the node's rows."""
    merit: np.ndarray
    """Per column, from 0 to 1: its gain in the last ancestor that probed it, relative to the best gain there."""

    @classmethod
    def create_roots(cls, tree_count: int, class_counts: np.ndarray, bin_counts: list[int]) -> Self:
        high = np.tile(np.array(bin_counts, np.int16) - 1, (tree_count, 1))
        merit = np.full(high.shape, _INITIAL_MERIT, np.float32)
        return cls(np.arange(tree_count), np.tile(class_counts, (tree_count, 1)), np.zeros_like(high), high, merit)

    def take(self, indices: np.ndarray) -> Frontier:
        return Frontier(*(array[indices] for array in self))

    def update_from_cuts(self, level: TreeLevel, cuts: BestCuts) -> None:
        """Narrow each probed column's range to its non-empty buckets, and update its merit."""
        probed = np.arange(len(self.ids))[:, None], level.columns
        self.low[probed] = np.maximum(self.low[probed], level.origins + (cuts.first << level.shifts))
        self.high[probed] = np.minimum(self.high[probed], level.origins + ((cuts.last + 1) << level.shifts) - 1)
        self.merit[probed] = cuts.gain / np.maximum(cuts.gain.max(axis=1, keepdims=True), 1e-300)


class LevelLimits(NamedTuple):
    probe_count: int
    """The number of columns that a node probes."""
    max_buckets: int
    """The number of buckets of a probe, if the level fits in `max_words`. It is `MIN_BUCKETS` times a power of two."""
    max_words: int

    @classmethod
    def create_for_forest(cls, tree_count: int, class_count: int, column_count: int) -> Self:
        probe_count = min(column_count, MAX_PROBES, max(MIN_PROBES, round(PROBE_FRACTION * column_count)))
        max_words = min(MAX_LEVEL_WORDS, int(BASE_LEVEL_WORDS * tree_count / 32 * max(1, class_count / 5)))
        return cls(probe_count, MAX_BUCKETS, max_words)


class LevelPlanner:
    def __init__(
        self, limits: LevelLimits, class_weights: np.ndarray, has_missing: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`has_missing` flags the columns whose lowest bin holds missing values."""
        self.class_weights, self._has_missing, self._rng = class_weights, has_missing, rng
        self._probe_count, self._max_buckets, self._max_words = limits

    def plan_roots(self, nodes: Frontier) -> TreeLevel:
        """Return the first level. Every root is opened, because its class counts are not known yet."""
        return self._build_level(nodes, np.arange(len(nodes.ids)), nodes.class_counts.sum(axis=1), open_all=True)[1]

    def plan_level(self, nodes: Frontier, row_counts: np.ndarray) -> tuple[np.ndarray, TreeLevel]:
        """Return the indices of the `nodes` to open, given their `row_counts`, and the level that counts their rows."""
        is_impure = np.count_nonzero(nodes.class_counts, axis=1) > 1
        indices = np.flatnonzero(is_impure & (row_counts >= MIN_NODE_ROWS) & (nodes.high > nodes.low).any(axis=1))
        weighted = nodes.class_counts[indices] * self.class_weights
        fractions = weighted / weighted.sum(axis=1, keepdims=True)
        entropy = -(weighted * np.log(np.where(fractions > 0, fractions, 1))).sum(axis=1)
        return self._build_level(nodes, indices[np.argsort(-entropy, kind="stable")[:MAX_OPEN_NODES]], row_counts)

    def _choose_columns(self, nodes: Frontier) -> np.ndarray:
        """Draw each node's columns without replacement, in proportion to merit. Constant columns are drawn last."""
        draws = self._rng.standard_exponential(nodes.merit.shape, np.float32) / (nodes.merit + _MIN_MERIT)
        draws[nodes.high <= nodes.low] = np.inf
        # The keys are unique, so that every CPU's partition algorithm gives the same columns in the same order.
        keys = draws.view(np.int32).astype(np.int64) << 16 | np.arange(draws.shape[1])
        return np.sort(np.partition(keys, self._probe_count - 1)[:, : self._probe_count]) & 0xFFFF

    def _build_level(
        self, nodes: Frontier, indices: np.ndarray, row_counts: np.ndarray, *, open_all: bool = False
    ) -> tuple[np.ndarray, TreeLevel]:
        """Lay out the nodes at `indices`, which are in descending priority, and return the opened ones and their level.

        Over the size limit, buckets become coarser first. Then the last nodes stay closed, unless `open_all` is set.
        """
        nodes = nodes.take(indices)
        columns, has_class = self._choose_columns(nodes), nodes.class_counts > 0
        low, high = (np.take_along_axis(bounds, columns, axis=1).astype(int) for bounds in (nodes.low, nodes.high))
        # A random phase varies the cuts, which smooths the decision boundary. Missing values get their own bucket.
        phase = np.where(self._has_missing[columns] & (low == 0), 1 - 1e-9, self._rng.random(columns.shape))
        max_buckets = self._max_buckets
        while True:
            shifts = np.frexp((high - low) // np.clip(row_counts[indices, None] // 2, MIN_BUCKETS, max_buckets))[
                1
            ].astype(int)
            origins = low - (phase * (1 << shifts)).astype(int)
            bucket_counts = ((high - origins) >> shifts) + 1
            is_within_limit = np.cumsum(bucket_counts.sum(axis=1) * has_class.sum(axis=1)) <= self._max_words
            if max_buckets == MIN_BUCKETS or is_within_limit.all():
                break
            max_buckets //= 2
        kept = np.flatnonzero(is_within_limit | open_all)
        kept = kept[indices[kept].argsort()]
        offsets = np.pad(bucket_counts[kept].cumsum(axis=1), ((0, 0), (1, 0)))
        lengths = has_class[kept] * offsets[:, -1:]
        starts = np.where(has_class[kept], lengths.cumsum().reshape(lengths.shape) - lengths, ABSENT)
        return indices[kept], TreeLevel(columns[kept], origins[kept], shifts[kept], offsets, starts.astype(np.uint32))
