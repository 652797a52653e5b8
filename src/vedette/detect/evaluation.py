"""The kernels that Python calls. Their argument `states` is an array with one record of `tables.ENGINE_STATE`."""

from functools import reduce

import numpy as np

from vedette.detect.core.conversations import find_conversation, update_conversation
from vedette.detect.core.flow_context import load_flow_context
from vedette.detect.core.rule import RecordInput, RuleKernel, Stage
from vedette.detect.core.state import IDLE_TIMEOUT_S, UNGROUPED, EngineState
from vedette.detect.rules.absolute_limits import check_absolute_limits
from vedette.detect.rules.registry import RULES
from vedette.kernels.hash_table import FIRST_ENTRY, find_entry, hash_key, link_entry
from vedette.kernels.jit import kernel
from vedette.kernels.primitives import StructRow, helper_kernel

MAX_TRAINING_GAP_S = 3600.0
"""A longer gap between records separates two captures, and does not count as training time."""
MAX_DISORDER_S = 10.0
"""A record that is emitted up to this long before its predecessor counts as simultaneous with it."""
_MAX_HITS_PER_RECORD = 16 + 2 * len(RULES)  # An upper bound, which includes the rows that rules use as scratch.


def _chain_kernels(first: RuleKernel, second: RuleKernel) -> RuleKernel:
    @kernel(inline="always")  # Numba inlines it before compiling, so the chain costs neither compile nor run time.
    def call_both(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
        first(state, conversation, record)
        second(state, conversation, record)

    return call_both


def _build_stage(stage: Stage) -> RuleKernel:
    """Return a kernel that calls those of the rules in `stage`, in the order of `RULES`."""
    return reduce(_chain_kernels, [rule.evaluate for rule in RULES if rule.evaluate and rule.stage is stage])


_run_ingress_stage, _run_device_stage, _run_attempt_stage, _run_conversation_stage, _run_final_stage = map(
    _build_stage, Stage
)


@helper_kernel
def _advance_clock(site: StructRow, time: float, next_time: float) -> None:
    """Advance the monotonic clock `site.now` to a record's emission `time`. `next_time` is the following record's.

    A backward step takes no time, so counts neither freeze nor reset. A forward step that undoes it takes none either.
    """
    is_first = site.now == 0
    if is_first:  # Start far from 0, so that the zeroed timestamps in the tables lie in the distant past.
        site.clock_offset_s = max(2 * MAX_TRAINING_GAP_S - time, 0.0) + (1e6 if time < 1e6 else 0.0)
    gap_s = time + site.clock_offset_s - site.now
    if not is_first and gap_s > IDLE_TIMEOUT_S and time - next_time > gap_s / 2:
        time, gap_s = site.now - site.clock_offset_s, 0.0  # A single record with a timestamp in the future.
    if is_first or abs(gap_s) > IDLE_TIMEOUT_S:
        site.resumed_at = site.now + max(gap_s, 0.0)
    if gap_s < -MAX_DISORDER_S or gap_s > max(site.backward_step_s / 2, MAX_DISORDER_S):
        step_s = min(gap_s, site.backward_step_s)
        site.clock_offset_s -= step_s
        site.backward_step_s -= step_s
        gap_s -= step_s
    if site.is_learning and 0 < gap_s <= MAX_TRAINING_GAP_S:
        site.learned_s += gap_s
        site.longest_gap_s = max(site.longest_gap_s, gap_s)
    site.now = max(site.now, time + site.clock_offset_s)
    site.flow.now, site.flow.time = site.now, max(site.now - site.clock_offset_s, time)


@kernel(_nrt=False, no_cfunc_wrapper=True)
def evaluate_records(
    states: np.ndarray,
    identity: np.ndarray,
    features: np.ndarray,
    predictions: np.ndarray,
    conversation_keys: np.ndarray,
    first_index: int,
) -> int:
    """Run every rule on the records from `first_index` on, until they end or the output is full.

    Return the index of the first record that is left. `conversation_keys` receives each record's key.
    """
    state, site, flow = states[0], states[0].site, states[0].site.flow
    site.call_number, site.run_count, site.member_count = site.call_number + 1, 0, 0
    for index in range(first_index, len(identity)):
        if min(len(state.runs) - site.run_count, len(state.members) - site.member_count) < _MAX_HITS_PER_RECORD:
            return index
        record, flow.record_index = RecordInput(identity[index], features[index], predictions[index]), index
        _advance_clock(site, record.identity.time, identity[min(index + 1, len(identity) - 1)].time)
        load_flow_context(state, record.identity, record.features)
        conversation = find_entry(state.conversations, 0)  # The blank row.
        _run_ingress_stage(state, conversation, record)
        if flow.attack_group == UNGROUPED:
            _run_device_stage(state, conversation, record)
        if flow.attack_group == UNGROUPED:
            _run_attempt_stage(state, find_conversation(state), record)
        if flow.attack_group == UNGROUPED:
            conversation = update_conversation(state)
            if site.is_learning or site.is_detecting:
                _run_conversation_stage(state, conversation, record)
            else:
                check_absolute_limits(state)
        _run_final_stage(state, conversation, record)
        conversation_keys[index] = flow.conversation_key
    return len(identity)


@helper_kernel
def _link_rows(table: np.ndarray) -> None:
    index = FIRST_ENTRY
    while table[index].key != 0:
        link_entry(table, index)
        index += 1


@kernel(_nrt=False, no_cfunc_wrapper=True)
def link_baseline(states: np.ndarray) -> None:
    """Add the rows that `init_table` copied into the hosts and conversations tables to their buckets."""
    _link_rows(states[0].hosts)
    _link_rows(states[0].conversations)


@kernel(_nrt=False, no_cfunc_wrapper=True)
def link_allowlist(states: np.ndarray, row_count: int) -> None:
    """Compute the keys of the first `row_count` allowlist rows, and add them to their buckets."""
    for index in range(FIRST_ENTRY, FIRST_ENTRY + row_count):
        row = states[0].allowlist[index]
        row.key = hash_key(row.kind, row.source_key, row.target_key, row.detail)
        link_entry(states[0].allowlist, index)
