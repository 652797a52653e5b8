"""Computes the period and the count of one finding from the flow records that its selector matches.

The rules trigger on exponentially decaying levels, which are not packet counts. The numbers in an alert are therefore
measured here, with the same selector that produces the alert's Wireshark filter.
"""

import numpy as np

from vedette.detect.core.columns import Columns, hash_address, take_rows
from vedette.detect.core.counters import AttackCounter
from vedette.detect.core.hits import Hit
from vedette.detect.core.selector import TrafficExtent
from vedette.detect.core.state import CORRELATION_WINDOW_S, EXTERNAL, IDLE_TIMEOUT_S, MANY_DEVICES, TIME_SCALES_S
from vedette.detect.correlation.change_points import find_last_burst_end, find_onset, find_return_to_normal
from vedette.detect.correlation.history import RecordHistory
from vedette.detect.kinds import MODEL_KINDS, build_counter, build_selector

EMISSION_DELAY_S = 10.5
"""The maximum time between a packet and the meter's emission of the record that contains it."""
MAX_ROWS = 1 << 16
"""Beyond this many rows, a measurement compacts the older ones into totals."""
MAX_KEYS = 1 << 18
"""Beyond this many distinct values, a count is a lower bound."""

_ROW = np.dtype([("serial", "i8"), ("start", "f8"), ("end", "f8"), ("counted", "f8"), ("suspect", "f8"), ("key", "u8")])
"""One matching record. `counted`, `suspect` and `key` are its values in `RecordAmounts`."""


def _merge_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distinct values of both arrays. `np.union1d` hashes them, which is far slower than this sort."""
    keys = np.sort(np.concatenate([first, second]))
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def estimate_extent(hit: Hit, end: float) -> TrafficExtent:
    """Return a finding's extent without a measurement, from its first `hit` and the time `end` of its last packet."""
    any_source, any_target = hit.source_key == MANY_DEVICES, hit.target_key == MANY_DEVICES
    return TrafficExtent(build_selector(hit, any_source=any_source, any_target=any_target), hit.start, end)


def _find_wildcard_endpoints(hit: Hit, serial: int, history: RecordHistory) -> tuple[bool, bool]:
    """Return whether the selector for `hit` must match any source, and whether it must match any target.

    That is so if the endpoint in `hit`, on the record with index `serial`, is only one of many.
    """
    if hit.kind in MODEL_KINDS:
        return hit.source_key == MANY_DEVICES, hit.target_key == MANY_DEVICES
    counter = build_counter(hit)
    if not counter or counter.counts_distinct or EXTERNAL not in (hit.source.device_key, hit.target.device_key):
        return False, False
    # All external hosts share one conversation, so its excess can be spread over many of them.
    peer = hit.source if hit.source.device_key == EXTERNAL else hit.target
    peer_key, peer_total, total = hash_address(peer.ip_hi, peer.ip_lo), 0.0, 0.0
    for chunk in history.chunks:
        is_recent = (chunk["time"] > hit.time - TIME_SCALES_S[hit.scale_index]) & (chunk["serial"] <= serial)
        columns = take_rows(chunk, np.flatnonzero(is_recent & (chunk["conversation_key"] == hit.conversation_key)))
        amounts = counter.measure_records(columns).counted
        peer_total += amounts[(columns["src"] == peer_key) | (columns["dst"] == peer_key)].sum()
        total += amounts.sum()
    is_spread = bool(peer_total < total / 2)
    return is_spread and peer is hit.source, is_spread and peer is hit.target


class TrafficMeasurement:
    """Collects the records of the finding that `hit` opened on the record with index `serial`, starting with `history`.

    `previous_end` is the time of the last packet of the previous finding with the same key, whose traffic is excluded.
    """

    def __init__(self, hit: Hit, serial: int, history: RecordHistory, previous_end: float) -> None:
        self._hit, self._counter = hit, build_counter(hit)
        self._is_sum = self._counter is not None and not self._counter.counts_distinct
        self._wildcards = any_source, any_target = _find_wildcard_endpoints(hit, serial, history)
        self._selector = build_selector(hit, any_source=any_source, any_target=any_target)
        self._min_end = hit.start - (self._counter.lookback_s if self._counter else 0.0)
        if previous_end + CORRELATION_WINDOW_S < hit.start:
            self._min_end = max(self._min_end, previous_end + CORRELATION_WINDOW_S)
        self._row_chunks, self._row_count, self._is_exact = [np.zeros(0, _ROW)], 0, True
        # Records before the time `_dropped_until`, and from the time `_dropped_from` on, may be missing.
        self._dropped_until, self._dropped_from = history.dropped_until, np.inf
        # The period, the sum and the distinct keys of the rows that have been compacted.
        self._compacted_period: tuple[float, float] | None = None
        self._compacted_total, self._compacted_keys = 0.0, np.zeros(0, np.uint64)
        for chunk in history.chunks:
            if chunk["time"].max() >= self._min_end:  # After a backward clock step, the last is not the latest.
                self._append_records(chunk)
        self._next_serial = history.record_count
        rows = self._get_rows()
        self.first_extent = self._measure_extent(rows[rows["serial"] <= serial], hit.end, -np.inf)
        """The extent as of the first hit, without later records of the same batch."""

    def add_batch(self, history: RecordHistory, last_hit_end: float) -> None:
        """Add the latest batch of `history`, once. `last_hit_end` is the time of the last packet of any hit."""
        if self._next_serial < history.record_count:
            self._next_serial = history.record_count
            self._append_records(history.batch)
            if self._row_count > MAX_ROWS:
                self._compact_rows(last_hit_end)

    def get_extent(self, last_hit_end: float, complete_until: float) -> TrafficExtent:
        """Return the current extent. The records of all packets up to the time `complete_until` have been added."""
        return self._measure_extent(self._get_rows(), last_hit_end, complete_until)

    def _append_records(self, columns: Columns) -> None:
        indices = np.flatnonzero(self._selector.match_records(columns) & (columns["end"] >= self._min_end))
        if not len(indices):
            return
        rows = np.zeros(len(indices), _ROW)
        for name in ("serial", "start", "end"):
            rows[name] = columns[name][indices]
        if self._counter:
            amounts = self._counter.measure_records(take_rows(columns, indices))
            rows["counted"], rows["suspect"] = amounts.counted, amounts.suspect
            rows["key"] = 0 if amounts.keys is None else amounts.keys
            self._is_exact &= amounts.is_exact
        self._row_chunks.append(rows)
        self._row_count += len(rows)

    def _get_rows(self) -> np.ndarray:
        """Return the rows in ascending order of `start`."""
        if len(self._row_chunks) > 1:
            rows = np.concatenate(self._row_chunks)
            self._row_chunks = [rows.take(rows["start"].argsort(kind="stable"))]
        return self._row_chunks[0]

    def _find_start(self, events: np.ndarray, counter: AttackCounter) -> float:
        """Return the start of the attack among `events`, the rows with a suspect amount."""
        events = events[events["start"] <= self._hit.end]
        if not len(events):
            return float(self._hit.start)
        gap_indices = np.flatnonzero(np.diff(events["start"]) > IDLE_TIMEOUT_S)
        events = events[gap_indices[-1] + 1 :] if len(gap_indices) else events
        times, end = events["start"], events["start"][-1]
        if self._is_sum and not counter.counts_flows:  # The amount is spread over the record.
            times, end = np.maximum.accumulate((times + events["end"]) / 2), events["end"].max()
        return float(events["start"][find_onset(times, events["suspect"], counter.onset_rate, end)])

    def _find_end(self, rows: np.ndarray, events: np.ndarray, counter: AttackCounter, last_hit_end: float) -> float:
        """Return the end of the attack, given its `events` among all `rows`."""
        keys = None if self._is_sum else events["key"]
        last_index = find_last_burst_end(events["start"], events["suspect"], keys, counter.min_burst_size, last_hit_end)
        if counter.end_rate:
            tail_start = min(events["start"][last_index], last_hit_end) - CORRELATION_WINDOW_S
            first_index = int(events["start"].searchsorted(tail_start))
            tail = events[first_index : last_index + 1]
            last_index = first_index + find_return_to_normal(tail["start"], tail["suspect"], counter.end_rate)
        end = float(events["end"][: last_index + 1].max())
        if self._is_sum and counter.counts_flows and np.isnan(self._hit.usual):
            # The last connections end in later records. An unknown conversation has no usual traffic among those.
            is_later = (rows["start"] > events["start"][last_index]) & (rows["start"] <= end + EMISSION_DELAY_S)
            end = float(rows["end"][is_later & (rows["counted"] == 0) & (rows["end"] <= last_hit_end)].max(initial=end))
        return end

    def _find_period(self, rows: np.ndarray, last_hit_end: float) -> tuple[float, float]:
        """Return the times of the first and last packet of the attack, from `rows` and the compacted rows."""
        hit, counter, compacted = self._hit, self._counter, self._compacted_period
        if counter is None:
            rows = rows[(rows["end"] >= hit.start) & (rows["start"] <= last_hit_end)]
            has_first_record = len(rows) and self._dropped_until < hit.start
            start = max(float(rows["start"][0]), hit.start) if has_first_record else hit.start
            end = min(float(rows["end"].max(initial=compacted[1] if compacted else hit.end)), last_hit_end)
            return compacted[0] if compacted else start, end
        # A level is reduced when it exceeds its limit, so the last few connections of an attack may cause no hit.
        max_start = last_hit_end + (IDLE_TIMEOUT_S if self._is_sum and counter.counts_flows else 0.0)
        events = rows[(rows["suspect"] > 0) & (rows["start"] <= max_start)]
        start = compacted[0] if compacted else self._find_start(events, counter)
        events = events[events["start"] >= start]
        if not len(events) or events["start"][0] > last_hit_end:
            return compacted or (start, max(start, last_hit_end))
        end = self._find_end(rows, events, counter, last_hit_end)
        return start, max(end, compacted[1]) if compacted else end

    def _is_inside(self, rows: np.ndarray, start: float, end: float) -> np.ndarray:
        """Return a mask of the `rows` within the period. A count of flows considers only where each one starts."""
        counts_starts = self._counter is not None and self._counter.counts_flows
        return (rows["start"] >= start) & (rows["start" if counts_starts else "end"] <= end)

    def _count_rows(self, rows: np.ndarray) -> int:
        if self._is_sum:
            return round(self._compacted_total + rows["counted"].sum())
        return len(_merge_keys(self._compacted_keys, rows["key"][rows["counted"] > 0]))

    def _measure_extent(self, rows: np.ndarray, last_hit_end: float, complete_until: float) -> TrafficExtent:
        start, end = self._find_period(rows, last_hit_end)
        if self._counter is None:
            return TrafficExtent(self._selector, start, end, None, False, *self._wildcards)
        is_inside = self._is_inside(rows, start, end)
        count = self._count_rows(rows[is_inside])
        is_exact = self._is_exact and self._dropped_until < start and end < min(complete_until, self._dropped_from)
        # How much of a record that crosses an edge of the period lies inside it is unknown.
        overlaps = (rows["end"] >= start) & (rows["start"] <= end)
        if is_exact and not self._counter.counts_flows and (overlaps & ~is_inside).any():
            is_exact = self._count_rows(rows[overlaps]) == count
        return TrafficExtent(self._selector, start, end, count, is_exact, *self._wildcards)

    def _compact_rows(self, last_hit_end: float) -> None:
        """Replace the rows inside the current period by their totals, and keep only the newest of the other rows."""
        rows = self._get_rows()
        start, end = self._compacted_period = self._find_period(rows, last_hit_end)
        is_inside = self._is_inside(rows, start, end)
        if self._is_sum:
            self._compacted_total += rows["counted"][is_inside].sum()
        elif self._counter and len(self._compacted_keys) < MAX_KEYS:
            self._compacted_keys = _merge_keys(self._compacted_keys, rows["key"][is_inside & (rows["counted"] > 0)])
        else:
            self._is_exact = False
        remaining_rows = rows[~is_inside & (rows["end"] >= start)]
        if len(remaining_rows) > MAX_ROWS // 2:
            self._dropped_from = min(self._dropped_from, float(remaining_rows["start"][0]))
        self._row_chunks = [remaining_rows[-MAX_ROWS // 2 :]]
        self._row_count = len(self._row_chunks[0])
