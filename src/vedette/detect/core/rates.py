"""Decaying counts in the counters table, for rules that count events across conversations."""

from vedette.detect.core.findings import decay_count
from vedette.detect.core.state import IDLE_TIMEOUT_S, EngineState
from vedette.kernels.hash_table import get_or_insert
from vedette.kernels.primitives import StructRow, helper_kernel


@helper_kernel
def add_to_counter(counter: StructRow, amount: float, now: float, time_constant_s: float) -> None:
    """Decay `counter.level` and add `amount`. `counter.total` counts the additions. An idle period resets both."""
    if now - counter.updated_at > IDLE_TIMEOUT_S:
        counter.level = counter.total = 0.0
    counter.level = decay_count(counter.level, now - counter.updated_at, time_constant_s) + amount
    counter.total += amount > 0
    counter.updated_at = now


@helper_kernel
def reaches_limit(state: EngineState, counter: StructRow, limit: float) -> bool:
    """Return whether a watch's `counter` is at `limit`, and cap it so that it decays soon after a large attack."""
    if state.site.is_learning:
        return False
    counter.level = min(counter.level, 1.5 * limit)
    return counter.level > limit - 0.5


@helper_kernel
def register_occurrence(state: EngineState, key: int, window_s: float) -> bool:
    """Record that `key` occurred now, and return whether it had not occurred in the last `window_s` seconds."""
    counter = get_or_insert(state.counters, key)
    is_new = state.site.now - counter.updated_at > window_s
    counter.updated_at = state.site.now
    return is_new
