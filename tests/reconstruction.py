"""A hub that records every total of a simulated run, and tries to reconstruct benign records from them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import KDTree

from vedette.federation.simulation import simulate_federation
from vedette.learn.forest.level import ABSENT
from vedette.learn.novelty.steps import POINT_SCALE

LOG_TOLERANCE = 0.02
"""A novelty candidate matches a record if the logarithms of all its values are this close."""


class RecordedSum(NamedTuple):
    step: str
    arguments: dict
    arrays: dict


def simulate_and_record(tables, **options):
    """Return a masked federation, and the list to which it appends each total."""
    federation, totals = simulate_federation(tables, **options), []
    compute_sum = federation.sum

    def record_sum(step, **arguments):
        arrays = compute_sum(step, **arguments)
        totals.append(RecordedSum(step.name.partition(":")[2], arguments, arrays))
        return arrays

    federation.sum = record_sum
    return federation, totals


def get_cluster_sums(totals):
    """Return the row count, and the sum of the rows' logarithms, of each cluster in each iteration and attempt."""
    counts, sums = [], []
    for step, arguments, arrays in totals:
        if step == "group_rows":
            space = arguments
        elif step == "assign_clusters":
            count = arrays["counts"][:, None]
            points = (arrays["sums"] + count * arguments["centres"]) / POINT_SCALE
            counts += list(count[count[:, 0] > 0])
            sums += list((points * space["spread"] + count * space["mean"])[count[:, 0] > 0])
    return np.array(counts), np.array(sums)


def list_novelty_candidates(totals):
    """By method: the rows that the cluster totals suggest, as logarithms."""
    counts, sums = get_cluster_sums(totals)
    means = sums / counts
    larger, smaller = np.nonzero(counts > counts.T)
    return {
        "total": means,
        "difference": (sums[larger] - sums[smaller]) / (counts[larger] - counts[smaller]),
        # A cluster may be one outlier among copies of a row, and that row may be another cluster's mean.
        "outlier": (sums[:, None] - (counts - 1)[:, None] * means).reshape(-1, sums.shape[1]),
    }


def count_matches(candidates, records):
    """Count the `records` that are within `LOG_TOLERANCE` of a candidate."""
    tree = KDTree(np.log1p(records), metric="chebyshev")
    return len(set(np.concatenate(tree.query_radius(candidates, LOG_TOLERANCE))))


class DecodedNode(NamedTuple):
    """One class's rows in one opened node of the forest."""

    row_count: int
    parent_row_count: int
    histograms: dict
    """By probed column: the row count of each non-empty bucket, keyed by the bounds of its values."""


def _decode_node(arguments, histogram, node, class_index, edges):
    starts = arguments["starts"].astype(np.int64)
    start, histograms = starts[node, class_index], {}
    if start == ABSENT:
        return histograms
    counts = histogram[start : starts[starts > start].min(initial=ABSENT)].astype(np.int64)
    # Each probe counts every row once, so the running count tells where one probe ends and the next begins.
    row_count, buckets = counts.sum() // arguments["columns"].shape[1], np.flatnonzero(counts)
    for bucket, running_count in zip(buckets, counts[buckets].cumsum(), strict=True):
        probe = node, (running_count - 1) // row_count
        column, shift, bias = (int(arguments[name][probe]) for name in ("columns", "shifts", "biases"))
        bounds = np.clip(((bucket + np.arange(2)) << shift) - bias, 1, len(edges[column]) - 1)
        histograms.setdefault(column, {})[tuple(edges[column][bounds].tolist())] = int(counts[bucket])
    return histograms


def decode_nodes(totals, class_index):
    """Return the counts of every opened node, in all trees, levels and attempts."""
    nodes, level = [], []
    for step, arguments, arrays in totals:
        if step == "count_roots":
            edges = [np.append(part, np.inf) for part in np.split(arguments["edges"], arguments["edge_offsets"][1:-1])]
            parent_counts = defaultdict(int)
        elif step == "count_level":
            parent_counts = {
                child: parent.row_count
                for parent, children in zip(level, arguments["next_nodes"], strict=True)
                for child in children
            }
        else:
            continue
        level = []
        for node in range(len(arguments["starts"])):
            histograms = _decode_node(arguments, arrays["histogram"], node, class_index, edges)
            row_count = sum(next(iter(histograms.values()), {}).values())
            level.append(DecodedNode(row_count, parent_counts[node], histograms))
        nodes += level
    return nodes


def _subtract_nodes(larger, smaller):
    """Return the bounds by column of the one row by which two nodes differ; nothing if they differ otherwise."""
    box = {}
    for column in larger.histograms.keys() & smaller.histograms.keys():
        first, second = larger.histograms[column], smaller.histograms[column]
        changed = [bounds for bounds in first.keys() | second.keys() if first.get(bounds) != second.get(bounds)]
        if len(changed) != 1:
            return {}
        box[column] = changed[0]
    return box


def list_forest_candidates(nodes):
    """By method: boxes, which give the bounds by column of one row."""
    by_count = defaultdict(list)
    for node in nodes:
        by_count[node.row_count].append(node)
    return {
        "total": [{column: next(iter(counts)) for column, counts in node.histograms.items()} for node in by_count[1]],
        "difference": [
            _subtract_nodes(larger, smaller)
            for larger in nodes
            for smaller in by_count[larger.row_count - 1]
            if smaller.row_count
        ],
    }


def count_isolated_records(boxes, records):
    """Count the `records` that are the only one in some box."""
    isolated = set()
    for box in filter(None, boxes):
        low, high = np.array(list(box.values())).T
        values = records[:, list(box)]
        (indices,) = np.nonzero(((low <= values) & (values < high)).all(axis=1))
        if len(indices) == 1:
            isolated.add(indices[0])
    return len(isolated)
