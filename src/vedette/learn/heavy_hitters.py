"""Find the heavy hitters: feature rows that a class repeats far more often than its other rows.

Sites count their rows in hash buckets, and then count the rows of the overfull buckets by a longer fingerprint. Both
are sums, so the result is the same under any split. The hub receives 16 bits of a heavy hitter's hash, and no value.
"""

import numpy as np

BUCKET_COUNT = 1_000
SUB_BUCKET_COUNT = 64
MAX_REFINED_BUCKETS = 256
MIN_COPIES = 10
"""With this many copies of a row, holding some out would hardly change the model's prediction for it."""
OUTLIER_FACTOR = 5
"""A heavy hitter has more than this many times the rows of a typical bucket of its class."""


def get_buckets(hashes: np.ndarray) -> np.ndarray:
    """Return the bucket of each row hash."""
    return (hashes % np.uint64(BUCKET_COUNT)).astype(np.int64)


def get_fingerprints(hashes: np.ndarray) -> np.ndarray:
    """Return `sub_bucket * BUCKET_COUNT + bucket` for each row hash. Model files store these values."""
    return (hashes % np.uint64(BUCKET_COUNT * SUB_BUCKET_COUNT)).astype(np.int64)


def compute_thresholds(bucket_counts: np.ndarray) -> np.ndarray:
    """Return the minimum copies of a heavy hitter per class, from row counts of shape (classes, BUCKET_COUNT).

    The typical bucket is the lower quartile of the non-empty ones, so uniform duplication makes no heavy hitter.
    """
    typical = [np.quantile(row[row > 0], 0.25, method="lower") if row.any() else 0 for row in bucket_counts]
    return np.maximum(OUTLIER_FACTOR * np.array(typical, np.int64) + 1, MIN_COPIES)


def select_overfull_buckets(bucket_counts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the sorted buckets that reach a class's threshold, preferring the largest fractions of a class."""
    fractions = bucket_counts / np.maximum(bucket_counts.sum(axis=1, keepdims=True), 1)
    scores = np.where(bucket_counts >= thresholds[:, None], fractions, 0).max(axis=0, initial=0)
    largest = np.argsort(-scores, kind="stable")[:MAX_REFINED_BUCKETS]
    return np.sort(largest[scores[largest] > 0])


def expand_buckets(buckets: np.ndarray) -> np.ndarray:
    """Return all fingerprints in the sorted `buckets`, in ascending order."""
    return (np.arange(SUB_BUCKET_COUNT)[:, None] * BUCKET_COUNT + buckets).ravel()
