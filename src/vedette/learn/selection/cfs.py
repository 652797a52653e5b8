"""Correlation-based feature selection (Hall 1999): keep columns that correlate with the class, not with each other.

    merit = sum of the class correlations / sqrt(k + 2 * sum of the correlations between pairs)

Correlation is symmetrical uncertainty, over the forest's bins merged into intervals. Its tables are sums of integers,
so the result does not depend on how the rows are partitioned. A column's pair tables are requested on demand.
"""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.learn.forest.bins import bin_distinct_rows, find_bins
from vedette.learn.forest.sampling import collect_class_counts, get_distinct_rows
from vedette.learn.report import SelectorDetails
from vedette.learn.run import TrainingRun
from vedette.learn.selection.discretisation import compute_symmetrical_uncertainty, discretise_bins
from vedette.support.bundle import Arrays

MAX_STALE_EXPANSIONS = 5
"""The search ends after this many consecutive expansions without an improvement."""
_MIN_IMPROVEMENT = 1e-5


@dataclass
class _DiscreteColumns:
    """Site state: the distinct rows' values by column, as bins until `merge_bins` and as intervals after it."""

    columns: list[np.ndarray]


def _cross_tabulate(
    site: SiteContext, columns: Iterable[np.ndarray], sizes: np.ndarray, other_column: np.ndarray, other_size: int
) -> np.ndarray:
    """Return the contingency tables of each of `columns` against `other_column`, stacked vertically."""
    copies = get_distinct_rows(site).copies
    tables = [
        np.bincount(column.astype(np.intp) * other_size + other_column, copies, size * other_size)
        for column, size in zip(columns, sizes, strict=True)
    ]
    return np.concatenate(tables).reshape(-1, other_size).astype(np.uint32)


@register_step(lambda edges, class_count, **_: {"counts": ArraySpec(np.uint32, (len(edges), class_count))})
def count_bin_classes(site: SiteContext, *, class_count: int, **bins: np.ndarray) -> Arrays:
    """Count the rows by bin and class, with the columns stacked. `bins` are from `FeatureBins.to_arguments`."""
    columns = list(np.ascontiguousarray(bin_distinct_rows(site, **bins).T))
    site.state[_DiscreteColumns] = _DiscreteColumns(columns)
    return {
        "counts": _cross_tabulate(site, columns, np.diff(bins["edge_offsets"]), get_distinct_rows(site).y, class_count)
    }


@register_step()
def merge_bins(site: SiteContext, *, bin_intervals: np.ndarray, edge_offsets: np.ndarray) -> None:
    """Replace each bin by its entry in `bin_intervals`, in which the columns start at `edge_offsets`."""
    state = site.state[_DiscreteColumns]
    state.columns = [
        bin_intervals[offset:][bins] for offset, bins in zip(edge_offsets[:-1], state.columns, strict=True)
    ]


@register_step(lambda column, sizes: {"counts": ArraySpec(np.uint32, (sizes.sum(), sizes[column]))})
def count_pairs(site: SiteContext, *, column: int, sizes: np.ndarray) -> Arrays:
    """Return every column's contingency table against `column`. `sizes` has each column's number of intervals."""
    columns = site.state[_DiscreteColumns].columns
    return {"counts": _cross_tabulate(site, columns, sizes, columns[column], sizes[column])}


def search_best_first(
    relevance: np.ndarray, get_redundancy: Callable[[int], np.ndarray]
) -> tuple[tuple[int, ...], float]:
    """Return the subset with the highest merit that forward search with backtracking finds, and that merit.

    `relevance` has each column's correlation with the class. `get_redundancy(column)` returns its correlation with
    every column.
    """
    best: tuple[int, ...] = (int(relevance.argmax()),)
    best_merit, stale_count = -1.0, 0
    queue: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    seen = set()
    while queue and stale_count < MAX_STALE_EXPANSIONS:
        _, subset = heapq.heappop(queue)
        members = list(subset)
        subset_redundancy = sum(map(get_redundancy, subset), np.zeros(len(relevance)))
        internal_redundancy = (
            subset_redundancy[members].sum() if members else 0.0
        )  # Each pair twice, and each column once with itself.
        merits = (relevance[members].sum() + relevance) / np.sqrt(internal_redundancy + 2 * subset_redundancy + 1)
        stale_count += 1
        for column in np.setdiff1d(np.flatnonzero(relevance > 0), members).tolist():
            if (candidate := tuple(sorted([*subset, column]))) not in seen:
                seen.add(candidate)
                heapq.heappush(queue, (-merits[column], candidate))
                if merits[column] > best_merit + _MIN_IMPROVEMENT:
                    best, best_merit, stale_count = candidate, float(merits[column]), 0
    return best, max(best_merit, 0.0)


def select_by_cfs(run: TrainingRun) -> tuple[tuple[int, ...], SelectorDetails]:
    """Return the indices of the subset with the highest merit, and its details."""
    federation, columns, class_count = run.federation, run.schema.columns, len(run.schema.classes)
    bins = find_bins(federation, run.schema, collect_class_counts(federation, class_count)).to_arguments()
    counts = federation.sum(count_bin_classes, class_count=class_count, **bins)["counts"].astype(np.int64)
    tables = np.split(counts, bins["edge_offsets"][1:-1])
    bin_intervals = [discretise_bins(table) for table in tables]
    federation.sum(merge_bins, bin_intervals=np.concatenate(bin_intervals), edge_offsets=bins["edge_offsets"])
    sizes = np.array([int(intervals[-1]) + 1 for intervals in bin_intervals])
    relevance = np.array(
        [
            compute_symmetrical_uncertainty(np.add.reduceat(table, np.unique(intervals, return_index=True)[1]))
            for table, intervals in zip(tables, bin_intervals, strict=True)
        ]
    )

    @cache
    def get_redundancy(column: int) -> np.ndarray:
        pairs = federation.sum(count_pairs, column=column, sizes=sizes)["counts"].astype(np.int64)
        return np.array([compute_symmetrical_uncertainty(table) for table in np.split(pairs, sizes.cumsum()[:-1])])

    kept, merit = search_best_first(relevance, get_redundancy)
    return kept, {"merit": merit, "relevance": {columns[index]: float(relevance[index]) for index in kept}}
