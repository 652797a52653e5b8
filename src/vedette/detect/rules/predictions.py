"""Turns the model's predictions for single records into findings.

About one prediction in a hundred may be wrong. So one counts only if another rule flags its record, or if most recent
records of its conversation, scan or flood have the same prediction.
"""

from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, decay_count, report_hit
from vedette.detect.core.hits import Hit
from vedette.detect.core.rule import KindSpec, RecordInput, Rule, Stage
from vedette.detect.core.selector import PacketSelector, select_all_services, select_conversation
from vedette.detect.core.state import (
    CONNECTIONS,
    EXTERNAL,
    IDLE_TIMEOUT_S,
    IN_SITE_FLOOD,
    IN_SWEEP,
    IN_TARGET_FLOOD,
    MANY_DEVICES,
    UNGROUPED,
    Column,
    EngineState,
)
from vedette.detect.incident import Evidence, Severity
from vedette.kernels.hash_table import find_entry, get_or_insert, hash_key
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import BACKGROUND

NOVELTY, CLASSIFIED = 24, 25

PREDICTION_WINDOW_RECORDS = 8
MIN_CONFIDENCE = 0.8
MIN_NOVELTY, MIN_KNOWN_CONVERSATION_NOVELTY = 3.0, 30.0
"""The novelty score, as a multiple of the site's threshold, above which a record is novel."""
HOST_CONTEXT_DECAY_S, MIN_ATTACK_FLOWS = 300.0, 25.0
"""A host's context features are distorted while its count of attack flows, at their slowest decay, exceeds this."""

_PREDICTION_ENTRY, _ATTACK_TARGET_ENTRY = 112, 115


@helper_kernel
def _count_attack_flow(state: EngineState, target: StructRow) -> None:
    counter, now = (
        get_or_insert(state.counters, hash_key(_ATTACK_TARGET_ENTRY, target.address_key, 0, 0)),
        state.site.now,
    )
    counter.level = decay_count(counter.level, now - counter.updated_at, HOST_CONTEXT_DECAY_S) + 1
    counter.updated_at = now


@helper_kernel
def _has_distorted_context(state: EngineState, endpoint: StructRow) -> bool:
    """Return whether the host-context features of `endpoint` still contain a flood or a scan that targeted it."""
    counter = find_entry(state.counters, hash_key(_ATTACK_TARGET_ENTRY, endpoint.address_key, 0, 0))
    return decay_count(counter.level, state.site.now - counter.updated_at, HOST_CONTEXT_DECAY_S) > MIN_ATTACK_FLOWS


@helper_kernel
def _update_fractions(conversation: StructRow, prediction: StructRow, is_novel: bool) -> None:
    is_novel = is_novel and (not conversation.is_known or prediction.novelty > MIN_KNOWN_CONVERSATION_NOVELTY)
    conversation.prediction_count = min(conversation.prediction_count + 1, PREDICTION_WINDOW_RECORDS)
    count = conversation.prediction_count
    conversation.novel_fraction += (is_novel - conversation.novel_fraction) / count
    conversation.attack_fraction += ((prediction.label != 0) - conversation.attack_fraction) / count


@helper_kernel
def _update_group_fraction(state: EngineState, prediction: StructRow) -> float:
    """Update and return the fraction of the recent records of a scan or flood that are classified as an attack."""
    flow = state.site.flow
    source_key = MANY_DEVICES if flow.attack_group in (IN_TARGET_FLOOD, IN_SITE_FLOOD) else flow.client.address_key
    counter = get_or_insert(state.counters, hash_key(_PREDICTION_ENTRY, source_key, 0, 0))
    is_ongoing = flow.now - counter.updated_at <= IDLE_TIMEOUT_S
    counter.total = min(counter.total + 1, PREDICTION_WINDOW_RECORDS) if is_ongoing else 1
    counter.level += ((prediction.label != 0) - counter.level) / counter.total
    counter.updated_at = flow.now
    return counter.level


@helper_kernel
def _create_prediction_hit(state: EngineState, kind: int) -> StructRow:
    """Return a hit for the record's conversation, or for the whole scan or flood that the record is part of."""
    flow = state.site.flow
    is_flood = flow.attack_group in (IN_TARGET_FLOOD, IN_SITE_FLOOD)
    is_reflected = is_flood and not flow.client.has_sent
    source, target = (flow.server, flow.client) if is_reflected else (flow.client, flow.server)
    hit = create_hit(state, kind, source, target)
    if flow.attack_group != UNGROUPED:
        hit.detail = hit.conversation_key = 0
        if is_flood:
            hit.source_key = MANY_DEVICES
        elif source.device_key == EXTERNAL:
            hit.source_key = source.address_key
        if flow.attack_group in (IN_SWEEP, IN_SITE_FLOOD):
            hit.target_key = MANY_DEVICES
    hit.decay_s = IDLE_TIMEOUT_S
    return hit


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow, prediction = state.site.flow, record.prediction
    is_grouped = flow.attack_group != UNGROUPED
    is_corroborated = flow.is_flagged or is_grouped
    is_novel = prediction.novelty > MIN_NOVELTY
    if is_corroborated:
        if flow.amounts[CONNECTIONS] > 0:
            _count_attack_flow(state, flow.server)
    elif is_novel and conversation.is_known and _has_distorted_context(state, flow.server):
        is_novel = False
    if is_grouped:
        is_credible = _update_group_fraction(state, prediction) > 0.5
    else:
        _update_fractions(conversation, prediction, is_novel)
        is_credible = flow.is_flagged or (
            conversation.attack_fraction > 0.5 and prediction.confidence >= MIN_CONFIDENCE
        )
    if prediction.label != 0 and is_credible:
        hit = _create_prediction_hit(state, CLASSIFIED)
        hit.detail, hit.keeps_detail = prediction.label, True
        hit.observed, hit.min_interval_s = prediction.confidence, 0.0
        if flow.role == BACKGROUND:
            hit.weight = 0.1
        elif not flow.is_flagged or prediction.confidence < MIN_CONFIDENCE:
            hit.weight = 0.25
        report_hit(state, hit)
    # The host-context features still rise in the first minutes of traffic, so a model trained only on those is wrong.
    is_reliable = flow.role != BACKGROUND and not (conversation.is_known and state.site.learned_s < IDLE_TIMEOUT_S)
    if is_novel and (is_corroborated or (is_reliable and conversation.novel_fraction > 0.5)):
        hit = _create_prediction_hit(state, NOVELTY)
        hit.observed = prediction.novelty
        if is_grouped:
            hit.min_interval_s = 0.0
        # A known conversation that no rule objects to is probably benign.
        hit.weight = 0.25 if is_corroborated or not conversation.is_known else 0.05
        report_hit(state, hit)


def _describe_prediction(text: HitText) -> Description:
    hit = text.hit
    source = "many sources" if hit.source_key == MANY_DEVICES else text.source
    target = "many hosts" if hit.target_key == MANY_DEVICES else text.target
    traffic = f"Traffic from {source} to {target}" + (f" on {text.service}" if hit.conversation_key else "")
    if hit.kind == CLASSIFIED:
        confidence = Evidence("confidence", round(100 * hit.observed), None, "%")
        return Description(f"{traffic} looks like '{text.class_name}'", [confidence])
    novelty = Evidence("novelty", round(hit.observed, 1), "under 1")
    return Description(f"{traffic} is unlike any that the model has learned from", [novelty])


def _select_packets(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    return (select_conversation if hit.conversation_key else select_all_services)(hit, any_source, any_target)


RULE = Rule(
    kinds=(
        KindSpec(
            NOVELTY,
            "novelty",
            "Unfamiliar behaviour",
            Severity.LOW,
            describe=_describe_prediction,
            select_packets=_select_packets,
            detector="novelty",
            is_generic=True,
            is_symptom=True,
            has_fixed_sentence=True,
            is_always_allowlisted=True,
        ),
        KindSpec(
            CLASSIFIED,
            name="",  # A finding takes its name and title from the predicted class.
            title="",
            severity=Severity.HIGH,
            describe=_describe_prediction,
            select_packets=_select_packets,
            detector="classifier",
            has_fixed_sentence=True,
        ),
    ),
    evaluate=_evaluate_record,
    stage=Stage.FINAL,
    conversation_columns=(
        # Moving averages over the last `prediction_count` records.
        Column("prediction_count", "f4"),
        Column("novel_fraction", "f4"),
        Column("attack_fraction", "f4"),
    ),
)
