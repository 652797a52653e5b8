"""Estimates of trial durations. They start from per-method constants, and are corrected as trials finish."""

from collections import Counter
from collections.abc import Sequence

from vedette.studies.plan import Trial
from vedette.studies.prepare import DatasetSplit

_MICROSECONDS_PER_VALUE = {
    "cnn": 0.7,
    "lstm": 0.7,
    "dnn": 0.1,
    "dbn": 0.15,
    "gan": 0.5,
    "cascade": 30,
    "mlp": 3,
    "knn": 1,
}
"""The approximate time per value of the training table and per epoch, on one core."""
_DEFAULT_MICROSECONDS_PER_VALUE = 0.5
_STARTUP_S = 0.3


def estimate_duration_s(trial: Trial, split: DatasetSplit) -> float:
    options = trial.options
    epoch_count = options.get("rounds", 1) * options.get("local_epochs", 1) * options.get("site_share", 1)
    column_count = split.train.features.width / (2 if trial.selection else 1)
    value_count = len(split.balanced or split.train) * column_count * (2 if options.get("balance") else 1)
    microseconds_per_value = _MICROSECONDS_PER_VALUE.get(trial.method, _DEFAULT_MICROSECONDS_PER_VALUE)
    return _STARTUP_S + value_count * epoch_count * microseconds_per_value / 1e6


def format_estimate(duration_s: float) -> str:
    for unit, unit_s in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if duration_s >= 2 * unit_s:
            return f"{duration_s / unit_s:.0f} {unit}"
    return f"{max(duration_s, 2):.0f} seconds"


class DurationForecast:
    def __init__(self, estimates: Sequence[tuple[str, float]]) -> None:
        """`estimates` holds the method and the estimated seconds of each pending trial."""
        self._remaining_s: Counter[str] = Counter()
        self._estimated_s: Counter[str] = Counter()
        self._elapsed_s: Counter[str] = Counter()
        for method, estimate_s in estimates:
            self._remaining_s.update({method: estimate_s})

    def record_trial(self, method: str, estimate_s: float, elapsed_s: float) -> None:
        self._remaining_s.update({method: -estimate_s})
        self._estimated_s.update({method: estimate_s})
        self._elapsed_s.update({method: elapsed_s})

    @property
    def remaining_s(self) -> float:
        # Adding 10 s to both terms keeps one short trial, which is mostly compilation, from dominating the ratio.
        return sum(
            pending_s * (self._elapsed_s[method] + 10) / (self._estimated_s[method] + 10)
            for method, pending_s in self._remaining_s.items()
        )
