"""A known master that addresses far more units or points than in training.

A master polls a fixed list. To discover what else a device has, it must request many more.
"""

from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.flow_context import zero_if_missing
from vedette.detect.core.rule import KindSpec, RecordInput, Rule
from vedette.detect.core.state import CORRELATION_WINDOW_S, Column, EngineState
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols.services import DNS_SERVICES, INDUSTRIAL

ENUMERATION = 29

CARDINALITY_NAMES = ("units", "points")
MIN_EXCESS_CARDINALITIES = (8, 16)
"""One record may address this many units, or points, beyond twice the learned maximum."""
_HIT_WEIGHTS = (1.0, 0.55)  # Opening an operator screen or a session reads many points once.


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    site, flow = state.site, state.site.flow
    cardinalities = (zero_if_missing(record.features.app_units), zero_if_missing(record.features.app_targets))
    if site.is_learning:
        for index, cardinality in enumerate(cardinalities):
            conversation.max_cardinalities[index] = max(conversation.max_cardinalities[index], cardinality)
    elif flow.role == INDUSTRIAL and conversation.is_known and site.has_operations and flow.service not in DNS_SERVICES:
        for index, cardinality in enumerate(cardinalities):
            limit = 2 * conversation.max_cardinalities[index] + MIN_EXCESS_CARDINALITIES[index]
            if cardinality > limit:
                hit = create_hit(state, ENUMERATION, flow.client, flow.server)
                hit.measure, hit.observed, hit.usual = index, cardinality, conversation.max_cardinalities[index]
                hit.weight, hit.decay_s, hit.level = _HIT_WEIGHTS[index], CORRELATION_WINDOW_S, hit.observed / limit
                report_hit(state, hit)
                return


def _describe_enumeration(text: HitText) -> Description:
    """Both numbers are lower bounds, because the meter counts distinct values in hash buckets."""
    noun, observed, usual = CARDINALITY_NAMES[text.hit.measure], text.hit.observed, round(text.hit.usual)
    sentence = (
        f"{text.source} asked {text.target} for {observed:.0f} or more different {text.protocol.title} {noun} "
        f"within 10 seconds; its learned peak is about {usual}"
    )
    return Description(sentence, [Evidence(f"different {noun}, at least", observed, usual)])


RULE = Rule(
    kinds=(
        KindSpec(
            ENUMERATION,
            "enumeration",
            "Sweep of units or points",
            Severity.MEDIUM,
            Technique("T0861", "Point & Tag Identification"),
            describe=_describe_enumeration,
        ),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(Column("max_cardinalities", "f4", (len(CARDINALITY_NAMES),), "widest"),),
)
