"""Change-point estimates of when an attack began and ended, from the times and amounts of its flow records.

Every function takes `times` in ascending order, and positive `amounts` or `keys` of the same length.
"""

import numpy as np

SMOOTHING_S = 1.0
"""Added to each candidate's duration, so that jitter within a burst does not make its last instant the best one."""
MIN_BURST_GAP_S, BURST_GAP_FACTOR = 10.0, 10.0
"""A burst ends at a gap of this many seconds, or of this many times the median gap if that is longer."""


def find_onset(times: np.ndarray, amounts: np.ndarray, normal_rate: float, end: float) -> int:
    """Return the index from which the rate until `end` most likely exceeds `normal_rate` per second (Poisson model)."""
    totals = np.cumsum(amounts[::-1])[::-1]
    expected = normal_rate * (end - times + SMOOTHING_S)
    ratios = np.maximum(totals / expected, 1.0)
    return int(np.argmax(expected * (ratios * np.log(ratios) - ratios + 1)))


def find_last_burst_end(
    times: np.ndarray, amounts: np.ndarray, keys: np.ndarray | None, min_size: float, latest_start: float
) -> int:
    """Return the index that ends the last burst of at least `min_size`, or of half the largest burst if that is less.

    A burst's size is the sum of its `amounts` or, given `keys`, the number of distinct ones. Bursts that begin after
    `latest_start`, which is no earlier than `times[0]`, are ignored.
    """
    gaps = np.diff(times)
    max_gap_s = max(MIN_BURST_GAP_S, BURST_GAP_FACTOR * float(np.median(gaps)) if len(gaps) else 0.0)
    bursts = np.concatenate([[0], np.cumsum(gaps > max_gap_s)])
    if keys is None:
        sizes = np.bincount(bursts, amounts)
    else:
        order = np.lexsort((keys, bursts))
        is_first = np.concatenate([[True], (np.diff(keys[order]) != 0) | (np.diff(bursts[order]) != 0)])
        sizes = np.bincount(bursts[order], is_first)
    sizes = sizes[: bursts[times.searchsorted(latest_start, "right") - 1] + 1]
    last_burst = np.flatnonzero(sizes >= min(min_size, sizes.max() / 2))[-1]
    return int(bursts.searchsorted(last_burst, "right")) - 1


def find_return_to_normal(times: np.ndarray, amounts: np.ndarray, normal_rate: float) -> int:
    """Return the index at which the cumulative excess over `normal_rate` per second is greatest."""
    return int(np.argmax(np.cumsum(amounts) - normal_rate * (times - times[0])))
