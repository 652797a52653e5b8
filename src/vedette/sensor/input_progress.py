"""Tracks how far a site has processed its input files, so that it learns and stores no record twice."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vedette.meter.records import Records
from vedette.tables.tail import MAX_TRACKED_FILES, LogPositions

_FINGERPRINT_BYTES = 4096


def _compute_fingerprint(path: Path) -> str:
    """Return a hash of the first bytes of `path`, which identifies the file after it is renamed."""
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_FINGERPRINT_BYTES)).hexdigest()[:32]


class InputProgress:
    """The read positions in followed logs, and the processed time range of each of `replayed_files`.

    `stored_json` is the result of `to_json` in an earlier run, if any. A followed log resumes after its last processed
    line. A replayed file is evaluated again from its start, and `find_repeats` identifies the records seen before.
    """

    def __init__(self, stored_json: str | None, replayed_files: Sequence[Path]) -> None:
        stored = json.loads(stored_json or "{}")
        self.log_positions = LogPositions(stored.get("log_lines", {}))
        self.clock: float = stored.get("clock", 0.0)
        """The time of the last processed record."""
        self._time_ranges: dict[str, list[float]] = stored.get("time_ranges", {})
        self._fingerprints = [_compute_fingerprint(path) for path in replayed_files]
        ranges = [self._time_ranges[key] for key in self._fingerprints if key in self._time_ranges]
        self._start = min((start for start, _ in ranges), default=math.inf)
        self._end = max((end for _, end in ranges), default=-math.inf)
        self._previous_range = (self._start, self._end)

    def find_repeats(self, records: Records) -> np.ndarray:
        """Return a mask of the `records` that an earlier run has processed."""
        start, end = self._previous_range
        return (records["end"] >= start) & (records["end"] <= end)

    def mark_processed(self, records: Records) -> None:
        if len(records):
            self.clock = float(records["time"][-1])
            self._start = min(self._start, float(records["end"].min()))
            self._end = max(self._end, float(records["end"].max()))

    def to_json(self) -> str:
        ranges = {key: value for key, value in self._time_ranges.items() if key not in self._fingerprints}
        if self._start <= self._end:
            ranges |= {key: [self._start, self._end] for key in self._fingerprints}
        ranges = dict(list(ranges.items())[-MAX_TRACKED_FILES:])
        return json.dumps({"log_lines": self.log_positions.line_counts, "clock": self.clock, "time_ranges": ranges})
