"""Cumulative packet counts. Each count keeps its interval of traffic time, so replayed traffic is counted once."""

from typing import NamedTuple

MAX_INTERVALS = 32


class IntervalCount(NamedTuple):
    start: float
    end: float
    packets: int


def _is_same_traffic(first: IntervalCount, second: IntervalCount) -> bool:
    """Return whether at least half of the shorter interval overlaps the other. Consecutive logs overlap slightly."""
    overlap = min(first.end, second.end) - max(first.start, second.start)
    return overlap >= min(first.end - first.start, second.end - second.start) / 2


def _join_counts(counts: list[IntervalCount], packets: int) -> IntervalCount:
    """Return a count of `packets` over the interval that spans all `counts`."""
    return IntervalCount(min(count.start for count in counts), max(count.end for count in counts), packets)


def merge_count(counts: list[IntervalCount], new_count: IntervalCount) -> list[IntervalCount]:
    """Return `counts` with `new_count`, in time order. Of two counts of the same traffic, the larger is kept."""
    if not new_count.packets:
        return counts
    repeated = [count for count in counts if _is_same_traffic(count, new_count)]
    packets = max(new_count.packets, sum(count.packets for count in repeated))
    merged = sorted(
        [*(count for count in counts if count not in repeated), _join_counts([*repeated, new_count], packets)]
    )
    if len(merged) > MAX_INTERVALS:
        index = min(range(len(merged) - 1), key=lambda index: merged[index + 1].start - merged[index].end)
        closest = merged[index : index + 2]
        merged[index : index + 2] = [_join_counts(closest, sum(count.packets for count in closest))]
    return merged
