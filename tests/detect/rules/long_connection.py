"""A connection that stays open far longer than any of its conversation did in training."""

from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.rule import KindSpec, RecordInput, Rule
from vedette.detect.core.state import Column, EngineState
from vedette.detect.incident import Evidence, Severity
from vedette.kernels.primitives import StructRow, helper_kernel

LONG_CONNECTION = 99


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow = state.site.flow
    if state.site.is_learning:
        conversation.max_age_s = max(conversation.max_age_s, flow.age_s)
    elif conversation.max_age_s > 0 and flow.age_s > 2 * conversation.max_age_s + 60:  # It is 0 in an older baseline.
        hit = create_hit(state, LONG_CONNECTION, flow.client, flow.server)
        hit.observed, hit.usual, hit.level = flow.age_s, conversation.max_age_s, flow.age_s
        report_hit(state, hit)


def _describe_connection(text: HitText) -> Description:
    sentence = f"{text.source} kept a connection to {text.target} on {text.service} open far longer than usual"
    return Description(sentence, [Evidence("duration", text.hit.observed, text.hit.usual, "s")])


RULE = Rule(
    kinds=(
        KindSpec(LONG_CONNECTION, "long-connection", "Long connection", Severity.LOW, describe=_describe_connection),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(Column("max_age_s", "f4", stored_name="max_age_s"),),
)
