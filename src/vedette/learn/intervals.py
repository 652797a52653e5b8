"""95% confidence intervals for hold-out metrics, from summed counts.

Copies of a row are not independent observations. So held-out rows are grouped by hash, and a delete-a-group jackknife
gives each metric's variance. That sets the effective sample size of a Wilson interval, as in Korn and Graubard's
method for clustered samples, which stays valid when the model makes no error.
"""

from typing import cast

import numpy as np

from vedette.learn.metrics import compute_rates

GROUP_COUNT = 32
_T_QUANTILE = 2.04  # Student's t at 97.5%, with GROUP_COUNT - 1 degrees of freedom.


def _compute_wilson_interval(rate: float, sample_size: float) -> list[float]:
    ratio = _T_QUANTILE**2 / sample_size
    centre, radius = rate + ratio / 2, np.sqrt(ratio * rate * (1 - rate) + ratio**2 / 4)
    low, high = (centre - radius) / (1 + ratio), (centre + radius) / (1 + ratio)
    return [float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1))]


def _estimate_sample_size(group_sizes: np.ndarray, repeated_rows: float) -> float:
    """Return Kish's effective size. The variance of `group_sizes` estimates the sum of the squared copy counts."""
    squared_weights = max(GROUP_COUNT * group_sizes.var(ddof=1), group_sizes.sum()) + repeated_rows
    return float((group_sizes.sum() + repeated_rows) ** 2 / max(squared_weights, 1))


def compute_intervals(groups: np.ndarray, repeated: np.ndarray, is_benign: np.ndarray) -> dict[str, list[float] | None]:
    """Return `[low, high]` for each metric of `compute_rates`, or None where the metric is undefined.

    `groups` holds `count_outcomes` of the unseen rows in each hash group, and `repeated` that of the heavy hitters.
    """
    unseen = groups.sum(axis=0)
    scale = GROUP_COUNT / (GROUP_COUNT - 1)

    def compute_named_rates(outcomes: np.ndarray) -> dict[str, float | None]:
        return cast("dict[str, float | None]", compute_rates(outcomes + repeated, is_benign))

    replicates = [compute_named_rates((unseen - group) * scale) for group in groups]

    def estimate_size(classes: np.ndarray) -> float:
        return _estimate_sample_size(groups[:, 1, classes].sum(axis=1), repeated[1, classes].sum())

    class_sizes = np.array([estimate_size(index) for index in np.argwhere(unseen[1] + repeated[1])])
    sample_sizes = {
        "accuracy": estimate_size(np.ones_like(is_benign)),
        "macro_f1": len(class_sizes) ** 2 / (1 / class_sizes).sum() if len(class_sizes) else 0.0,
        "detection_rate": estimate_size(~is_benign),
        "false_alarm_rate": estimate_size(is_benign),
    }
    intervals: dict[str, list[float] | None] = dict.fromkeys(sample_sizes)
    for name, rate in compute_named_rates(unseen).items():
        if rate is None:
            continue
        values = [value for replicate in replicates if (value := replicate[name]) is not None]
        variance, size = (GROUP_COUNT - 1) * float(np.var(values)), sample_sizes[name]
        if variance > 0 and 0 < rate < 1:
            size = min(size, rate * (1 - rate) / variance)
        intervals[name] = _compute_wilson_interval(rate, size)
    return intervals
