"""Learns a site's baseline: in one call from stored records, or incrementally during a watch."""

import math
from collections.abc import Iterable

import numpy as np

from vedette.detect.baseline import Baseline
from vedette.detect.engine import BaselineLearner
from vedette.detect.evaluation import MAX_TRAINING_GAP_S
from vedette.detect.incident import Incident
from vedette.detect.scoring import FlowScorer
from vedette.learn.model import Model
from vedette.meter.records import Records
from vedette.storage.labels import build_incident_spans, has_rule_finding, is_within_spans
from vedette.support.durations import format_duration
from vedette.support.messages import log

CHECKPOINT_INTERVAL_S = 300.0
LEARNING_DELAY_S = 120.0
"""Records are buffered this long, so that an incident can still exclude those from before its rule's limit."""
MAX_BUFFERED_RECORDS = 1 << 17


def learn_baseline(benign_records: Records, model: Model) -> bytes | None:
    """Return the serialized baseline of `benign_records`, which are in time order, or None if there are none.

    The baseline includes this site's novelty threshold for `model`, so that a watch need not compute it at each start.
    """
    if not len(benign_records):
        log.warning("No baseline was learned: none of the records is benign.")
        return None
    learner = BaselineLearner()
    learner.add_records(benign_records)
    baseline = learner.build_baseline()
    FlowScorer(model, baseline)  # The constructor computes the threshold, and caches it in `baseline`.
    return baseline.to_bytes()


class BaselineTrainer:
    """Learns a baseline from `period_s` seconds of traffic. `checkpoint` is an earlier `create_checkpoint` result."""

    def __init__(self, checkpoint: bytes | None, period_s: float) -> None:
        self._period_s = period_s
        self._learner = BaselineLearner(Baseline.from_bytes(checkpoint) if checkpoint else None)
        self._last_record_time, self._checkpointed_s = math.inf, self._learner.learned_s
        self._buffer: list[Records] = []
        self._last_learned_time, self._buffered_s = math.inf, 0.0
        self.result: bytes | None = None
        """The serialized baseline, once the period is over."""
        log.info("Learning the baseline for another %s.", format_duration(max(period_s - self._learner.learned_s, 0)))

    @property
    def progress(self) -> float:
        """The fraction of the period that has been learned, from 0 to 1."""
        return min((self._learner.learned_s + self._buffered_s) / self._period_s, 1.0)

    def count_records_in_period(self, records: Records) -> int:
        """Return how many leading `records` the period needs, including the one that ends it.

        The result exceeds `len(records)` if they do not complete the period. It is too low if they contain a long gap,
        which does not count as learning time.
        """
        times = np.maximum.accumulate(records["time"])
        remaining_s = self._period_s - self._learner.learned_s - self._buffered_s
        return int(times.searchsorted(min(times[0], self._last_record_time) + remaining_s)) + 1

    def add_records(self, records: Records, excluded_indices: np.ndarray, incidents: Iterable[Incident] = ()) -> None:
        """Learn from `records` except those at `excluded_indices`, and set `result` if that completes the period.

        The buffered records in the spans of those `incidents` that a rule raised are excluded too.
        """
        self._last_record_time = float(records["time"].max())
        self._buffer.append(records.take(np.delete(np.arange(len(records)), excluded_indices)))
        if spans := [span for item in incidents if has_rule_finding(item) for span in build_incident_spans(item)]:
            self._buffer = [batch.take(~is_within_spans(spans, batch)) for batch in self._buffer]
        self._learn_buffer(LEARNING_DELAY_S)
        if self.progress >= 1:
            self._learn_buffer(-math.inf)
        if self.progress >= 1:
            self.result = self.create_checkpoint()

    def _learn_buffer(self, delay_s: float) -> None:
        """Learn the leading batches of the buffer that are over `delay_s` old or exceed `MAX_BUFFERED_RECORDS`."""
        self._buffer = buffer = [batch for batch in self._buffer if len(batch)]
        while buffer and (
            abs(self._last_record_time - buffer[0]["time"].max()) > delay_s
            or sum(map(len, buffer)) > MAX_BUFFERED_RECORDS
        ):
            self._last_learned_time = float(buffer[0]["time"].max())
            self._learner.add_records(buffer.pop(0))
        self._buffered_s = 0.0
        if buffer:
            times = np.maximum.accumulate(np.concatenate([batch["time"] for batch in buffer]))
            gaps_s = np.diff(times, prepend=min(self._last_learned_time, times[0]))
            self._buffered_s = float(gaps_s[gaps_s <= MAX_TRAINING_GAP_S].sum())

    def is_checkpoint_due(self) -> bool:
        """Return whether `CHECKPOINT_INTERVAL_S` of traffic time has been added since the last checkpoint."""
        return self._learner.learned_s + self._buffered_s - self._checkpointed_s >= CHECKPOINT_INTERVAL_S

    def create_checkpoint(self) -> bytes:
        """Return the serialized baseline of all records so far. A restart skips them, so the buffer is learned too."""
        self._learn_buffer(-math.inf)
        self._checkpointed_s = self._learner.learned_s
        return self._learner.build_baseline().to_bytes()
