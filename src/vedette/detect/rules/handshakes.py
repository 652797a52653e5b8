"""A slow stream of TCP handshakes that never complete, inside a known conversation.

A client that retries a server that is down is not reported: it gets no SYN-ACK, and gives up each attempt in time.
"""

import math

import numpy as np

from vedette.detect.core.columns import Columns
from vedette.detect.core.counters import LOOKBACK_TIME_CONSTANTS, AttackCounter, RecordAmounts, is_sent_by_source
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, decay_count, report_hit
from vedette.detect.core.hits import Hit
from vedette.detect.core.rule import DENIAL_OF_SERVICE, KindSpec, RecordInput, Rule
from vedette.detect.core.state import EXTERNAL, Column, EngineState
from vedette.detect.formatting import format_amount
from vedette.detect.incident import Severity
from vedette.kernels.primitives import StructRow, helper_kernel

INCOMPLETE_HANDSHAKES = 31

HANDSHAKE_DECAY_S = 900.0
MIN_SYN_COUNT = 30
"""The SYN packets beyond three times the learned peak at which the rule reports."""
MAX_CONNECT_S = 150.0
"""A TCP stack gives up an unanswered handshake sooner. Linux, with its default of 6 retries, takes 127 s."""
MAX_RETRY_SYN_COUNT = 2
"""Exponential backoff leaves at most this many SYN packets in a record of a handshake older than `MAX_CONNECT_S`."""


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow, features = state.site, state.site.flow, record.features
    if site.is_learning and flow.is_decoded:
        conversation.has_syn_peak = True
    # Scanners on the Internet leave handshakes incomplete at any public address.
    if not (features.failed > 0 and features.src_syn > 0) or flow.is_reversed or flow.client.device_key == EXTERNAL:
        return
    is_half_open = features.dst_syn > 0
    is_persistent = flow.age_s > MAX_CONNECT_S and features.src_syn > MAX_RETRY_SYN_COUNT
    if not (is_half_open or is_persistent):
        return
    level = decay_count(conversation.syn_level, flow.now - conversation.syn_updated_at, HANDSHAKE_DECAY_S)
    conversation.syn_level, conversation.syn_updated_at = level + features.src_syn, flow.now
    limit = MIN_SYN_COUNT + 3 * conversation.peak_syn_level
    if site.is_learning:
        conversation.peak_syn_level = max(conversation.peak_syn_level, conversation.syn_level)
    elif conversation.has_syn_peak and conversation.syn_level > limit:
        hit = create_hit(state, INCOMPLETE_HANDSHAKES, flow.client, flow.server)
        hit.observed, hit.usual = conversation.syn_level, conversation.peak_syn_level
        hit.level = conversation.syn_level / limit
        report_hit(state, hit)


def _extrapolate_peaks(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    """Scale `peak_syn_level` to the steady state, which a short training does not reach."""
    conversations["peak_syn_level"] /= -math.expm1(-max(learned_s, 1.0) / HANDSHAKE_DECAY_S)


def _describe_handshakes(text: HitText) -> Description:
    sentence = (
        f"{text.source} keeps starting connections to {text.target} on {text.service} that never complete: "
        f"{text.format_count('SYN packets')} within {text.format_period()}"
    )
    usual = f"a learned peak level of {format_amount(text.hit.usual)}" if text.hit.usual else None
    return Description(sentence, text.build_count_evidence("SYN packets of incomplete handshakes", usual))


def _build_counter(hit: Hit) -> AttackCounter:
    def measure_syn_packets(columns: Columns) -> RecordAmounts:
        is_counted = is_sent_by_source(columns, hit) & (columns["failed"] > 0)
        syn_counts = np.nan_to_num(columns["src_syn"]).astype(np.float64) * is_counted
        return RecordAmounts(syn_counts, syn_counts)

    return AttackCounter(
        measure_syn_packets,
        lookback_s=LOOKBACK_TIME_CONSTANTS * HANDSHAKE_DECAY_S,
        onset_rate=(MIN_SYN_COUNT / 2 + hit.usual) / HANDSHAKE_DECAY_S,
        end_rate=0.0,
        min_burst_size=MIN_SYN_COUNT / 2,
    )


RULE = Rule(
    kinds=(
        KindSpec(
            INCOMPLETE_HANDSHAKES,
            "incomplete-handshakes",
            "Handshakes that never complete",
            Severity.MEDIUM,
            DENIAL_OF_SERVICE,
            describe=_describe_handshakes,
            build_counter=_build_counter,
            is_generic=True,
            is_symptom=True,
        ),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(
        Column("peak_syn_level", "f4", stored_name="peak_syn_level"),
        Column("has_syn_peak", "?", stored_name="has_syn_peak"),  # Unset if it was learned from a log or by 0.1.0.
        Column("syn_level", "f4"),
        Column("syn_updated_at", "f8"),
    ),
    finalize=_extrapolate_peaks,
)
