"""A live source that shows no traffic: a disconnected cable, a lost mirror port, or a log that has stopped growing.

There is no record to evaluate, so this rule has no kernel. `Detectors` calls `SilenceMonitor` for each batch.
"""

from collections.abc import Iterable

from vedette.detect.core.allowlist import ALLOWLIST_MARGIN
from vedette.detect.core.rule import KindSpec, Rule
from vedette.detect.core.selector import PacketSelector
from vedette.detect.incident import AllowlistEntry, Evidence, Finding, Incident, Severity
from vedette.meter.records import Records
from vedette.support.durations import format_duration

MIN_SILENCE_S, GAP_MARGIN = 120.0, 4
"""A silence is reported when it exceeds both this duration and this multiple of the longest gap in training."""

_KIND = KindSpec(26, "silence", "No traffic", Severity.MEDIUM, describe=None)
RULE = Rule(kinds=(_KIND,))


def _build_incident(finding: Finding, end: float) -> Incident:
    return Incident(
        f"silence-{finding.start:.3f}",
        finding.time,
        finding.start,
        end,
        [finding],
        allowlist_entries=[AllowlistEntry(silence_s=end - finding.start)],
        display_filter=PacketSelector().format_filter(finding.start, end),
    )


class SilenceMonitor:
    """Detects silence at a site whose training traffic had gaps of up to `longest_gap_s`."""

    def __init__(self, longest_gap_s: float) -> None:
        self._longest_gap_s = longest_gap_s
        self._last_record_clock = self._allowlisted_s = self._last_packet_time = 0.0
        self._finding: Finding | None = None

    @property
    def is_silent(self) -> bool:
        """Whether a silence has been reported and has not ended."""
        return self._finding is not None

    def set_allowlist(self, entries: Iterable[AllowlistEntry]) -> None:
        self._allowlisted_s = ALLOWLIST_MARGIN * max((entry.silence_s for entry in entries), default=0.0)

    def check_batch(self, records: Records) -> Incident | None:
        """Return the incident of a silence that exceeds its limit or ends with `records`, else None."""
        if len(records) or not self._last_record_clock:
            ended = _build_incident(self._finding, float(records["start"].min())) if self._finding else None
            self._last_record_clock, self._finding = records.clock, None
            last_packet_time = records["end"].max(initial=self._last_packet_time) or records.clock
            self._last_packet_time = min(float(last_packet_time), records.clock)
            return ended
        limit_s = max(MIN_SILENCE_S, GAP_MARGIN * self._longest_gap_s, self._allowlisted_s)
        if self._finding or records.clock - self._last_record_clock <= limit_s:
            return None
        silence_s = records.clock - self._last_packet_time
        duration = format_duration(silence_s)
        sentence = f"The sensor has seen no traffic for about {duration}; check its cable, mirror port or log"
        evidence = (Evidence("time without traffic", int(silence_s), round(self._longest_gap_s), "s"),)
        self._finding = Finding(
            records.clock, self._last_packet_time, "baseline", _KIND.name, _KIND.severity, sentence, evidence=evidence
        )
        return _build_incident(self._finding, records.clock)
