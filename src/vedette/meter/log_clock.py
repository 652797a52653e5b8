"""The clock of a Zeek or Suricata log, estimated from lines whose timestamps are out of order.

A sensor writes a flow after its idle timeout, which differs between flows by up to hours. A line can also hold a wrong
timestamp, and the sensor's clock can step back. Only the last of these three may move the log's clock back.
"""

import math
from collections.abc import Iterable

import numpy as np

from vedette.capture.packet import create_struct_dtype
from vedette.kernels.primitives import StructRow, entry_kernel, inline_kernel
from vedette.meter.records import Records

MAX_DISORDER_S = 10.0
"""A flow is late if it ended this long before the start of a flow that precedes it in the log."""
MAX_JUMP_S = 600.0
"""A flow that ends this far ahead of the clock moves the clock only if an adjacent line does so too."""
MIN_STEP_LINES, MIN_STEP_S = 16, 20.0
"""The clock has stepped back if consecutive late lines advance this many times, and by this many seconds."""

LOG_CLOCK = create_struct_dtype(
    max_start="f8",
    max_end="f8",
    # The current run of consecutive late lines.
    late_first_end="f8",
    late_max_start="f8",
    late_max_end="f8",
    late_advance_count="i8",
    was_outlier="?",
)


@inline_kernel
def _detect_step(clock: StructRow, start: float, end: float) -> bool:
    """Add a late line to the current run, and return whether the run shows a backward step of the clock."""
    if clock.late_advance_count == 0:
        clock.late_first_end, clock.late_max_start, clock.late_max_end = end, start, -1.0
    clock.late_advance_count += end > clock.late_max_end
    clock.late_max_start, clock.late_max_end = max(clock.late_max_start, start), max(clock.late_max_end, end)
    return clock.late_advance_count >= MIN_STEP_LINES and clock.late_max_end - clock.late_first_end >= MIN_STEP_S


@entry_kernel
def _assign_times(
    starts: np.ndarray, ends: np.ndarray, clocks: np.ndarray, max_gap_s: float, times: np.ndarray, epochs: np.ndarray
) -> None:
    """Fill `times` with each line's emission time, and `epochs` with the number of backward steps before it."""
    clock, epoch, run_index = clocks[0], 0, 0
    emitted_until = clock.max_start  # Earlier blocks reached this time, so no line can be sorted before it.
    for index in range(len(ends)):
        start, end, limit = starts[index], ends[index], clock.max_end + MAX_JUMP_S
        is_jump = clock.max_end > 0 and end > limit
        is_confirmed = ends[index + 1] > limit if index + 1 < len(ends) else end <= limit + max_gap_s
        is_outlier = is_jump and not (is_confirmed or clock.was_outlier)
        clock.was_outlier = is_outlier
        epochs[index] = epoch
        times[index] = clock.max_end if is_outlier else clock.max_start if end < emitted_until else end
        if is_outlier:
            continue
        if end >= clock.max_start - MAX_DISORDER_S:
            clock.max_start, clock.max_end = max(clock.max_start, start), max(clock.max_end, end)
            clock.late_advance_count, run_index = 0, index + 1
        elif _detect_step(clock, start, end):
            clock.max_start, clock.max_end, clock.late_advance_count = clock.late_max_start, clock.late_max_end, 0
            epoch, emitted_until = epoch + 1, 0.0
            for late_index in range(run_index, index + 1):
                times[late_index], epochs[late_index] = min(ends[late_index], clock.max_end), epoch
            run_index = index + 1


class LogClock:
    """Assigns emission times to the flows of one log, block by block."""

    def __init__(self) -> None:
        self._clock = np.zeros(1, LOG_CLOCK)

    def order_flows(self, starts: np.ndarray, ends: np.ndarray, max_gap_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of a block's flows in emission order, and their emission times in that order.

        No later line can confirm the block's last one, which is accepted after a gap of up to `max_gap_s`.
        """
        times, epochs = np.empty(len(ends)), np.empty(len(ends), np.int64)
        _assign_times(starts.copy(), ends.copy(), self._clock, max_gap_s, times, epochs)
        order = np.lexsort((times, epochs))
        return order, times[order]


def merge_in_time_order(sources: Iterable[Records]) -> Records:
    """Merge the records of several sources by time. Within a source, a backward step of the clock is preserved.

    A plain sort would interleave the traffic before and after the step, and double every rate.
    """
    batches = [source.take(LogClock().order_flows(source["start"], source["time"], math.inf)[0]) for source in sources]
    if len(batches) == 1:
        return batches[0]
    sort_keys = np.concatenate([np.maximum.accumulate(records["time"]) for records in batches])
    return Records.concat(batches).take(sort_keys.argsort(kind="stable"))
