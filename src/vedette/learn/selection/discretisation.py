"""Entropy of count tables, and Fayyad and Irani's (1993) rule for merging a column's bins into a few intervals."""

import heapq
import math

import numpy as np

MAX_INTERVALS = 256


def compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy of `counts` in bits, along the last axis."""
    fractions = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return -(fractions * np.log2(np.where(fractions > 0, fractions, 1))).sum(axis=-1)


def compute_symmetrical_uncertainty(table: np.ndarray) -> float:
    """Return 2 I(X; Y) / (H(X) + H(Y)) for a contingency `table`: 0 if X and Y are independent, 1 if equivalent."""
    marginal_entropy = compute_entropy(table.sum(axis=0)) + compute_entropy(table.sum(axis=1))
    return (
        float(2 * (marginal_entropy - compute_entropy(table.ravel())) / marginal_entropy) if marginal_entropy else 0.0
    )


def _find_best_cut(counts: np.ndarray) -> tuple[float, int] | None:
    """Return the bits that the best cut saves and its bin index, or None if describing the cut costs more."""
    class_counts = counts.sum(axis=0)
    row_count = int(class_counts.sum())
    if len(counts) < 2 or row_count < 2:
        return None
    below = counts.cumsum(axis=0)[:-1]
    sides = np.stack([below, class_counts - below])
    remaining_bits = (sides.sum(axis=2) * compute_entropy(sides)).sum(axis=0)
    cut = int(remaining_bits.argmin())
    class_count = int(np.count_nonzero(class_counts))
    side_terms = np.count_nonzero(sides[:, cut], axis=1) @ compute_entropy(sides[:, cut])
    cost = (
        math.log2(row_count - 1)
        + math.log2(3**class_count - 2)
        - class_count * compute_entropy(class_counts)
        + side_terms
    )
    saved_bits = float(row_count * compute_entropy(class_counts) - remaining_bits[cut])
    return (saved_bits, cut + 1) if saved_bits > cost else None


def discretise_bins(counts: np.ndarray) -> np.ndarray:
    """Return each bin's interval, given `counts` of shape (bins, classes). The cuts that save most are made first."""
    starts = np.zeros(len(counts), np.uint8)
    queue: list[tuple[float, int, int, int]] = []

    def queue_best_cut(low: int, high: int) -> None:
        if best_cut := _find_best_cut(counts[low:high]):
            heapq.heappush(queue, (-best_cut[0], low, low + best_cut[1], high))

    queue_best_cut(0, len(counts))
    while queue and starts.sum() < MAX_INTERVALS - 1:
        _, low, cut, high = heapq.heappop(queue)
        starts[cut] = 1
        queue_best_cut(low, cut)
        queue_best_cut(cut, high)
    return starts.cumsum(dtype=np.uint8)
