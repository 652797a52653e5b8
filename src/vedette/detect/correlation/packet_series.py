"""The packet counts of a conversation over time, for an incident's plot."""

import numpy as np

from vedette.detect.core.state import TIME_SCALES_S
from vedette.detect.incident import PacketSeries

PLOT_LEAD_S = 1200.0
"""How much of a known conversation's traffic a plot shows before the incident."""
MAX_BINS = 240
MAX_RECENT_RECORDS = 1 << 18


class RecentRecords:
    """A ring buffer with the conversation key, start time and packet count of the latest records."""

    def __init__(self) -> None:
        self._conversation_keys, self._times = np.zeros(MAX_RECENT_RECORDS, np.int64), np.zeros(MAX_RECENT_RECORDS)
        self._packet_counts, self._added_count = np.zeros(MAX_RECENT_RECORDS, np.float32), 0

    def add_records(self, conversation_keys: np.ndarray, times: np.ndarray, packet_counts: np.ndarray) -> None:
        """Append the records that have a conversation key. A flood's records have none, so they overwrite nothing."""
        indices = np.flatnonzero(conversation_keys)[-MAX_RECENT_RECORDS:]
        ring_indices = (self._added_count + np.arange(len(indices))) % MAX_RECENT_RECORDS
        self._conversation_keys[ring_indices] = conversation_keys[indices]
        self._times[ring_indices] = times[indices]
        self._packet_counts[ring_indices] = packet_counts[indices]
        self._added_count += len(indices)

    def get_conversation(self, conversation_key: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start times and the packet counts of the records with `conversation_key`."""
        indices = np.flatnonzero(self._conversation_keys[: self._added_count] == conversation_key)
        return self._times[indices], self._packet_counts[indices]


class PacketHistogram:
    """Packet counts in `MAX_BINS` bins from the time `start`. The bin width doubles as needed, so memory is constant.

    `usual_packets` is the learned count per bin at the initial width, or None if the conversation is unknown.
    """

    def __init__(self, start: float, usual_packets: float | None) -> None:
        self._width_s, self._usual_packets = TIME_SCALES_S[0], usual_packets
        self._start = start - start % self._width_s
        self._packet_counts = np.zeros(MAX_BINS)

    def add_packets(self, times: np.ndarray, packet_counts: np.ndarray, until: float) -> None:
        """Add the `packet_counts` whose `times` are between the histogram's start and `until`."""
        is_selected = (times >= self._start) & (times <= until)
        offsets_s = times[is_selected] - self._start
        while offsets_s.max(initial=0) >= MAX_BINS * self._width_s:
            self._packet_counts = np.pad(self._packet_counts.reshape(-1, 2).sum(axis=1), (0, MAX_BINS // 2))
            self._width_s *= 2
            self._usual_packets = self._usual_packets and 2 * self._usual_packets
        self._packet_counts += np.bincount(
            (offsets_s // self._width_s).astype(np.intp), packet_counts[is_selected], MAX_BINS
        )

    def build_series(self) -> PacketSeries:
        """Return the bins from the first to the last one that is not empty."""
        nonzero_bins = np.flatnonzero(self._packet_counts)
        first, last = (nonzero_bins[0], nonzero_bins[-1]) if len(nonzero_bins) else (0, -1)
        packet_counts = self._packet_counts[first : last + 1].astype(np.int64).tolist()
        return PacketSeries(
            float(self._start + first * self._width_s), self._width_s, packet_counts, self._usual_packets
        )
