"""The hub's search for the best cut of every probe in a level's summed histogram."""

from typing import NamedTuple

import numpy as np

from vedette.kernels.jit import kernel
from vedette.learn.forest.level import ABSENT, TreeLevel

FINAL_GAIN_RATIO = 0.25
"""A node takes a final cut if its best allowed cut has less than this fraction of that cut's gain."""


class BestCuts(NamedTuple):
    """Each array has shape (nodes, probes). All except `gain` hold indices of non-empty buckets."""

    gain: np.ndarray
    """The decrease in the node's weighted entropy. It is 0 if the probe has no useful cut."""
    first: np.ndarray
    before: np.ndarray
    """The last bucket to the left of the cut."""
    after: np.ndarray
    """The first bucket to the right of the cut, or 0 if there is no cut."""
    last: np.ndarray


def find_best_cuts(
    level: TreeLevel, histogram: np.ndarray, class_weights: np.ndarray, min_rows: np.ndarray
) -> BestCuts:
    """Return each probe's best cut. A cut that divides a class must leave its `min_rows` or more on each side."""
    cuts = BestCuts(np.zeros(level.columns.shape), *np.zeros((4, *level.columns.shape), np.int64))
    _search_cuts(
        histogram, level.starts, level.offsets, class_weights, min_rows, np.empty((3, len(class_weights))), cuts
    )
    return cuts


def choose_cuts(
    level: TreeLevel, histogram: np.ndarray, class_weights: np.ndarray, min_rows: np.ndarray
) -> tuple[BestCuts, np.ndarray]:
    """Return each node's cuts, and whether they are final: they ignore `min_rows`, so no child may be opened.

    A child's histogram, or its difference from the parent's, would describe the few rows that such a cut separates.
    """
    allowed = find_best_cuts(level, histogram, class_weights, min_rows)
    unrestricted = find_best_cuts(level, histogram, class_weights, np.ones_like(min_rows))
    is_final = allowed.gain.max(axis=1) < FINAL_GAIN_RATIO * unrestricted.gain.max(axis=1)
    return BestCuts(*(np.where(is_final[:, None], *pair) for pair in zip(unrestricted, allowed, strict=True))), is_final


@kernel
def _x_log_x(x: float) -> float:
    return x * np.log(max(x, 1e-300))


@kernel
def _search_cuts(
    histogram: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    class_weights: np.ndarray,
    min_rows: np.ndarray,
    scratch: np.ndarray,
    cuts: BestCuts,
) -> None:
    """Fill `cuts`. Buckets move to the left side one at a time, and only their classes' entropy terms are updated."""
    class_totals, left, terms = scratch[0], scratch[1], scratch[2]
    present = np.empty(len(class_weights), np.int64)
    left_rows, right_rows = np.empty_like(present), np.empty_like(present)
    for node in range(len(starts)):
        present_count = 0
        for label in range(len(class_weights)):
            present[present_count] = label
            present_count += starts[node, label] != ABSENT
        for probe in range(offsets.shape[1] - 1):
            offset = np.int64(offsets[node, probe])
            bucket_count = np.int64(offsets[node, probe + 1] - offsets[node, probe])
            if bucket_count == 1:
                continue
            total, term_sum = 0.0, 0.0
            for index in range(present_count):
                start, row_count = starts[node, present[index]] + offset, 0
                for bucket in range(bucket_count):
                    row_count += histogram[start + bucket]
                class_totals[index], left[index] = row_count * class_weights[present[index]], 0.0
                left_rows[index], right_rows[index] = 0, row_count
                terms[index] = _x_log_x(class_totals[index])
                total, term_sum = total + class_totals[index], term_sum + terms[index]
            entropy = _x_log_x(total) - term_sum
            left_total, best_gain, previous = 0.0, 1e-9 * total, -1
            for bucket in range(bucket_count):
                row_count, is_allowed = 0, True
                for index in range(present_count):
                    is_allowed &= not 0 < min(left_rows[index], right_rows[index]) < min_rows[present[index]]
                    row_count += histogram[starts[node, present[index]] + offset + bucket]
                if not row_count:
                    continue
                gain = entropy - (_x_log_x(left_total) + _x_log_x(total - left_total) - term_sum)
                if previous < 0:
                    cuts.first[node, probe] = bucket
                elif gain > best_gain and is_allowed:
                    best_gain, cuts.gain[node, probe] = gain, gain
                    cuts.before[node, probe], cuts.after[node, probe] = previous, bucket
                previous = cuts.last[node, probe] = bucket
                for index in range(present_count):
                    count = np.int64(histogram[starts[node, present[index]] + offset + bucket])
                    if count:
                        weight = count * class_weights[present[index]]
                        left_rows[index] += count
                        right_rows[index] -= count
                        left[index] += weight
                        term = _x_log_x(left[index]) + _x_log_x(max(class_totals[index] - left[index], 0.0))
                        left_total, term_sum, terms[index] = left_total + weight, term_sum + term - terms[index], term
