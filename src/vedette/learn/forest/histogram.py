"""A site's part in growing the forest: it routes its rows down one level, and counts them in histograms."""

from typing import NamedTuple, Self

import numpy as np

from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, register_step
from vedette.kernels.jit import kernel
from vedette.learn.forest.bins import bin_distinct_rows
from vedette.learn.forest.level import CLOSED, MAX_OPEN_NODES, HistogramLayout, NodeRoutes
from vedette.learn.forest.sampling import get_distinct_rows
from vedette.learn.options.forest import MAX_TREES
from vedette.support.bundle import Arrays
from vedette.support.threads import run_in_chunks

_CHUNK_ROWS_PER_TREE = 2048  # All trees process about this many rows of one chunk while it is cached.


class ActiveRows(NamedTuple):
    """Per tree: the indices of the rows that are still in an open node, ascending; their nodes; and their number."""

    rows: np.ndarray
    nodes: np.ndarray
    sizes: np.ndarray


class RowSamples(NamedTuple):
    """The rows that the trees count. A row adds its entry in `weights` to the histogram of its entry in `labels`."""

    labels: np.ndarray
    weights: np.ndarray
    """Like `labels`: uint32, with shape (trees, rows), or (1, rows) if it is the same for all trees."""
    active_rows: ActiveRows

    @classmethod
    def create_at_roots(cls, labels: np.ndarray, weights: np.ndarray, samples: np.ndarray, sizes: np.ndarray) -> Self:
        """`samples` and `sizes` are as from `DistinctRows.draw_samples`. Growth modifies them in place."""
        roots = np.arange(len(samples), dtype=np.uint16).repeat(samples.shape[1]).reshape(samples.shape)
        return cls(np.atleast_2d(labels), np.atleast_2d(weights), ActiveRows(samples, roots, sizes))


class GrowthState:
    """Site state from one level to the next."""

    def __init__(self, bins: np.ndarray, class_count: int, *samples: RowSamples) -> None:
        """All `samples` are for the same trees, and their labels are below `class_count`."""
        self._bins, self._class_count, self._samples = bins, class_count, samples
        self._tree_count = self._open_node_count = len(samples[0].active_rows.sizes)

    def _validate_level(self, routes: NodeRoutes, layout: HistogramLayout) -> None:
        """Raise ValueError unless the hub's indices are in range, because the kernel does not check bounds."""
        (node_count, probe_count) = layout.columns.shape
        parent_count = self._open_node_count
        class_count = layout.starts.shape[-1]
        expected = [("u2", (parent_count,)), ("i4", (parent_count,)), ("i2", (parent_count, 2))]
        expected += [(dtype, (node_count, probe_count)) for dtype in ("u2", "i4", "u1")]
        expected += [("u4", (node_count, class_count))]
        if (
            [(array.dtype, array.shape) for array in (*routes, *layout)] != expected
            or max(routes.split_columns.max(), layout.columns.max()) >= self._bins.shape[1]
            or not CLOSED <= routes.next_nodes.min() <= routes.next_nodes.max() < node_count <= MAX_OPEN_NODES
            or class_count < self._class_count
        ):
            raise ValueError("The level does not fit the trees so far.")

    def count_rows(self, routes: NodeRoutes, layout: HistogramLayout, word_count: int, thread_count: int) -> Arrays:
        """Move the rows along `routes`, and return their histogram of `word_count` counters in `layout`."""
        self._validate_level(routes, layout)
        self._open_node_count = len(layout.columns)
        histogram = np.zeros(max(word_count, 0) + 1, np.uint32)  # The last word absorbs out-of-range counts.

        def count_trees(trees: slice) -> None:
            # Each node belongs to one tree, so threads never write the same counter.
            for labels, weights, all_rows in self._samples:
                chunk_rows = _CHUNK_ROWS_PER_TREE * (len(self._bins) // max(int(all_rows.sizes.max()), 1) + 1)
                active_rows = ActiveRows(*(array[trees] for array in all_rows))
                y, copies = (array if len(array) == 1 else array[trees] for array in (labels, weights))
                _route_and_count(self._bins, y, copies, active_rows, routes, layout, chunk_rows, histogram)

        run_in_chunks(count_trees, self._tree_count, -(-self._tree_count // thread_count), thread_count)
        return {"histogram": histogram[:-1]}

    def count_root_rows(self, layout: HistogramLayout, word_count: int, thread_count: int) -> Arrays:
        """Return the histogram of the first level, in which each tree has one node."""
        roots = np.arange(self._tree_count, dtype="i2")
        routes = NodeRoutes(np.zeros(len(roots), "u2"), np.zeros(len(roots), "i4"), roots.repeat(2).reshape(-1, 2))
        return self.count_rows(routes, layout, word_count, thread_count)


def get_histogram_spec(word_count: int, **_: object) -> ReplySpec:
    return {"histogram": ArraySpec(np.uint32, (word_count,))}


@register_step(get_histogram_spec)
def count_roots(
    site: SiteContext, *, word_count: int, probabilities: np.ndarray, attempt: int, **arrays: np.ndarray
) -> Arrays:
    """Draw each tree's rows, and count them in its root.

    `arrays` are a `HistogramLayout` and `FeatureBins.to_arguments`.
    """
    layout = HistogramLayout(*(arrays.pop(name) for name in HistogramLayout._fields))
    if (tree_count := len(layout.starts)) > MAX_TREES:
        raise ValueError(f"A forest has at most {MAX_TREES} trees.")
    rows = get_distinct_rows(site)
    samples = RowSamples.create_at_roots(
        rows.y, rows.copies, *rows.draw_samples(site, probabilities, tree_count, stream=2 + attempt)
    )
    growth = GrowthState(bin_distinct_rows(site, **arrays), int(rows.y.max(initial=0)) + 1, samples)
    site.state[GrowthState] = growth
    return growth.count_root_rows(layout, word_count, site.thread_count)


@register_step(get_histogram_spec)
def count_level(site: SiteContext, *, word_count: int, **arrays: np.ndarray) -> Arrays:
    """Count the rows of the next level. `arrays` are the fields of `NodeRoutes` and `HistogramLayout`."""
    routes = NodeRoutes(*(arrays.pop(name) for name in NodeRoutes._fields))
    return site.state[GrowthState].count_rows(routes, HistogramLayout(**arrays), word_count, site.thread_count)


@kernel
def _route_and_count(
    bins: np.ndarray,
    y: np.ndarray,
    copies: np.ndarray,
    active_rows: ActiveRows,
    routes: NodeRoutes,
    layout: HistogramLayout,
    chunk_rows: int,
    histogram: np.ndarray,
) -> None:
    """Update `active_rows` in place, and add to `histogram`. Unsigned indices avoid Numba's negative-index check."""
    split_columns, split_bins, next_nodes = routes
    columns, biases, shifts, starts = layout
    tree_count, one, overflow_index = len(active_rows.sizes), np.uint64(1), np.uint64(len(histogram) - 1)
    cursors = np.zeros((tree_count, 2), np.uint64)
    for end in range(chunk_rows, len(bins) + chunk_rows, chunk_rows):
        for tree in range(tree_count):
            rows, nodes, size = active_rows.rows[tree], active_rows.nodes[tree], np.uint64(active_rows.sizes[tree])
            labels, weights = y[min(tree, len(y) - 1)], copies[min(tree, len(copies) - 1)]
            read_index, first_kept = cursors[tree, 0], cursors[tree, 1]
            write_index = first_kept
            while read_index < size and rows[read_index] < end:
                row, parent = rows[read_index], nodes[read_index]
                child = next_nodes[parent, np.uint64(bins[row, split_columns[parent]] >= split_bins[parent])]
                rows[write_index], nodes[write_index] = row, child
                read_index, write_index = read_index + one, write_index + np.uint64(child != CLOSED)
            cursors[tree, 0], cursors[tree, 1] = read_index, write_index
            for index in range(first_kept, write_index):
                row, node = rows[index], nodes[index]
                start, weight = np.uint64(starts[node, labels[row]]), weights[row]
                values, probed, bias, shift = bins[row], columns[node], biases[node], shifts[node]
                for probe in range(len(probed)):
                    bucket = np.uint64(values[probed[probe]] + bias[probe]) >> np.uint64(shift[probe] & 63)
                    histogram[min(start + bucket, overflow_index)] += weight
    for tree in range(tree_count):
        active_rows.sizes[tree] = cursors[tree, 1]
