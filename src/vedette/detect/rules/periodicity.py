"""A periodic conversation that repeatedly sends too early.

A *burst* is a sequence of requests without a pause of `BURST_GAP_S`. Training fits a log-normal distribution to the
intervals between the starts of bursts.
"""

import math

import numpy as np

from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.rule import KindSpec, RecordInput, Rule
from vedette.detect.core.state import BURST_GAP_S, Column, EngineState
from vedette.detect.incident import Evidence, Severity
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import BACKGROUND
from vedette.support.durations import format_duration

BROKEN_RHYTHM = 23

MIN_INTERVAL_COUNT, MAX_LOG_INTERVAL_DEVIATION = 12, 0.4
"""A conversation is periodic if it has this many intervals, and their logarithms have a smaller standard deviation."""


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow = state.site, state.site.flow
    if not flow.has_request or flow.role == BACKGROUND:
        return
    start, end = flow.start + site.clock_offset_s, flow.end + site.clock_offset_s  # On the monotonic clock.
    interval_s, is_new_burst = start - conversation.burst_start, start - conversation.burst_end > BURST_GAP_S
    conversation.burst_end = end if interval_s < -BURST_GAP_S else max(conversation.burst_end, end)
    if not is_new_burst:
        return
    is_first_burst, conversation.burst_start = conversation.burst_start == 0, start
    if is_first_burst or interval_s <= 0:
        return
    if site.is_learning:
        conversation.interval_count += 1
        conversation.log_interval_sum += math.log(interval_s)
        conversation.log_interval_square_sum += math.log(interval_s) ** 2
    elif interval_s < conversation.min_interval_s:
        hit = create_hit(state, BROKEN_RHYTHM, flow.client, flow.server)
        hit.observed, hit.usual, hit.level = interval_s, conversation.period_s, conversation.period_s / interval_s
        hit.weight, hit.decay_s = 0.25, 4 * conversation.period_s
        report_hit(state, hit)


def _derive_periods(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    interval_count = np.maximum(conversations["interval_count"], 1)
    mean = conversations["log_interval_sum"] / interval_count
    deviation = np.sqrt(np.maximum(conversations["log_interval_square_sum"] / interval_count - mean**2, 0))
    is_periodic = (interval_count >= MIN_INTERVAL_COUNT) & (deviation < MAX_LOG_INTERVAL_DEVIATION)
    conversations["period_s"] = np.exp(mean)
    conversations["min_interval_s"] = np.exp(mean - np.maximum(3 * deviation, 0.45)) * is_periodic


def _describe_interval(text: HitText) -> Description:
    interval_s, period_s = text.hit.observed, text.hit.usual
    sentence = (
        f"{text.source} keeps sending to {text.target} on {text.service} out of turn: after about "
        f"{format_duration(interval_s)}, where it usually waits about {format_duration(period_s)}"
    )
    return Description(sentence, [Evidence("time between messages", round(interval_s, 1), round(period_s, 1), "s")])


RULE = Rule(
    kinds=(
        KindSpec(
            BROKEN_RHYTHM,
            "broken-rhythm",
            "Messages out of turn",
            Severity.LOW,
            describe=_describe_interval,
            is_generic=True,
            is_symptom=True,
            has_fixed_sentence=True,
        ),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(
        Column("interval_count", "f8", stored_name="gaps"),
        Column("log_interval_sum", "f8", stored_name="gap_sum"),
        Column("log_interval_square_sum", "f8", stored_name="gap_squares"),
        Column("burst_start", "f8"),
        Column("burst_end", "f8"),
        Column("period_s", "f4"),
        Column("min_interval_s", "f4"),  # 0 if the conversation is not periodic.
    ),
    finalize=_derive_periods,
)
