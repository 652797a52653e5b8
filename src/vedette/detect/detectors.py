"""Runs the rules, the novelty model and the classifier on batches of records, and returns incident updates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vedette.detect.baseline import Baseline
from vedette.detect.correlation.correlator import Correlator, IncidentUpdate
from vedette.detect.engine import RuleEngine
from vedette.detect.incident import AllowlistEntry, Finding
from vedette.detect.naming import IncidentNamer
from vedette.detect.rules.silence import SilenceMonitor
from vedette.detect.scoring import FlowScorer
from vedette.learn.model import Model
from vedette.meter.records import Records
from vedette.protocols.registry import PROTOCOLS
from vedette.support.messages import format_list, log


class ScoredBatch(NamedTuple):
    """The `predictions` of `scorer` for `records`. Both are None without a model."""

    records: Records
    scorer: FlowScorer | None
    predictions: np.ndarray | None


class Detectors:
    """The detection state of one watch. `baseline` or `model` may be None. `is_muted` suppresses findings."""

    def __init__(
        self,
        baseline: Baseline | None = None,
        model: Model | None = None,
        *,
        is_muted: Callable[[Finding], bool] = lambda finding: False,
    ) -> None:
        self.baseline, self.engine = baseline, RuleEngine(baseline)
        self.correlator = Correlator(is_muted)
        self.flagged_indices = np.zeros(0, np.int32)
        """The indices of the records in the latest batch that have a hit."""
        self.is_silent = False
        """Whether the traffic has stopped for longer than the baseline allows, even if that finding is muted."""
        self._is_muted, self._clock = is_muted, 0.0
        self._silence = SilenceMonitor(baseline.longest_gap_s) if baseline else None
        self._namer = IncidentNamer()
        self.set_model(model)
        if baseline and (added := [protocol.title for protocol in PROTOCOLS[baseline.protocol_count :]]):
            log.warning(
                "The baseline predates the decoding of %s. Train again to check operations.", format_list(added)
            )

    def _hide_added_protocols(self, records: Records) -> Records:
        return self.baseline.hide_added_protocols(records) if self.baseline else records

    def set_model(self, model: Model | None) -> None:
        """Use `model` from the next batch on."""
        self._scorer = FlowScorer(model, self.baseline) if model else None
        self._namer.prototypes = model.prototypes if model else None

    def set_allowlist(self, entries: list[AllowlistEntry]) -> None:
        """Replace the allowlist with `entries`, and drop the open incidents from which they were created."""
        self.engine.set_allowlist(entries)
        self.correlator.discard_incidents({entry.incident_key for entry in entries})
        if self._silence:
            self._silence.set_allowlist(entries)

    def score_batch(self, records: Records) -> ScoredBatch:
        """Return the model's predictions for `process_batch`. This changes no state, so another thread can call it."""
        scorer = self._scorer
        predictions = scorer.predict_records(self._hide_added_protocols(records).features) if scorer else None
        return ScoredBatch(records, scorer, predictions)

    def process_batch(
        self, records: Records, *, is_live: bool = False, scored: ScoredBatch | None = None
    ) -> list[IncidentUpdate]:
        """Evaluate `records`, and return the incident updates that they cause.

        `scored` is used if it is the result of `score_batch` for these records and the current model. Silence is
        reported only if `is_live` is set, since a gap in a file may be only a gap in the recording.
        """
        if scored is None or scored.records is not records or scored.scorer is not self._scorer:
            scored = self.score_batch(records)
        records = self._hide_added_protocols(records)
        evaluation = self.engine.evaluate_records(records, scored.predictions)
        self.flagged_indices, self._clock = evaluation.members["record"], records.clock
        now = self.engine.to_monotonic_time(records.clock)
        updates = self.correlator.add_batch(records, evaluation, self._scorer, now)
        if self._silence and is_live and (silence := self._silence.check_batch(records)):
            self.is_silent = self._silence.is_silent
            if not self._is_muted(silence.headline):
                updates.append(IncidentUpdate(silence, None, self.is_silent))
        return list(map(self._namer.name_incident, updates))

    def close_incidents(self) -> list[IncidentUpdate]:
        """Close every incident at the end of the traffic, and return the final updates."""
        updates = self.correlator.close_all(self.engine.to_monotonic_time(self._clock))
        return list(map(self._namer.name_incident, updates))
