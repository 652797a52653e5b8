"""An application-layer operation that a device has never sent to its peer: a command, a write or another request."""

from functools import partial

from vedette.detect.core.conversations import MIN_ESTABLISHED_RECORDS
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.findings import create_hit, report_hit
from vedette.detect.core.rule import AttackFamily, KindSpec, RecordInput, Rule
from vedette.detect.core.state import Column, EngineState
from vedette.detect.incident import Evidence, Severity, Technique
from vedette.kernels.hash_table import find_entry
from vedette.kernels.primitives import StructRow, helper_kernel
from vedette.protocols import services
from vedette.protocols.registry import NEEDS_DIRECTION
from vedette.protocols.services import CONTROL_MASKS, MASTER_REQUEST_MASKS, READ_OR_OTHER_MASKS, WRITE_MASKS

NEW_OPERATION, FIRST_WRITE, CONTROL_COMMAND = 7, 8, 9


@helper_kernel
def _check_operations(
    state: EngineState, conversation: StructRow, sender: StructRow, receiver: StructRow, learned: int, checked: int
) -> None:
    """Report those of the sender's operations that are in the mask `checked` and not in the mask `learned`."""
    flow = state.site.flow
    writes, controls = WRITE_MASKS[flow.application], CONTROL_MASKS[flow.application]
    new = sender.operations & ~learned & checked
    is_process_control = flow.application not in (services.MQTT, services.COAP)
    if new == 0 or not (conversation.is_known or (is_process_control and new & (writes | controls) != 0)):
        return
    if new & controls:
        hit = create_hit(state, CONTROL_COMMAND, sender, receiver)
        hit.operations = new & controls
    elif new & writes and learned & (writes | controls) == 0 and is_process_control:
        hit = create_hit(state, FIRST_WRITE, sender, receiver)
        hit.operations, hit.usual = new & writes, find_entry(state.hosts, sender.device_key).has_written
    elif new & writes or conversation.has_learned_syn or not flow.has_syn:
        hit = create_hit(state, NEW_OPERATION, sender, receiver)
        hit.operations = new
        hit.weight = 1.0 if new & writes or conversation.record_count >= MIN_ESTABLISHED_RECORDS else 0.34
    else:
        return  # Training never saw a connection open, so it has not seen the requests that set up a session.
    hit.usual_operations = learned
    report_hit(state, hit)


@helper_kernel
def _evaluate_record(state: EngineState, conversation: StructRow, record: RecordInput) -> None:
    flow = state.site.flow
    if state.site.is_learning:
        conversation.has_learned_syn |= flow.has_syn
        return
    client, server, application, is_known = flow.client, flow.server, flow.application, conversation.is_known
    if application in (0, services.WIFI, services.DNS) or (is_known and not state.site.has_operations):
        return
    changes = WRITE_MASKS[application] | CONTROL_MASKS[application]
    checked = changes if flow.role == services.BACKGROUND else changes | READ_OR_OTHER_MASKS[application]
    _check_operations(state, conversation, client, server, conversation.client_operations * is_known, checked)
    # The server may send requests too: over UDP either peer may send first, and an outstation may open the connection.
    learned = conversation.server_operations
    if services.IS_INDUSTRIAL[application]:
        checked &= MASTER_REQUEST_MASKS[application]
        if flow.protocol == services.TCP and not conversation.is_identified_by_content and NEEDS_DIRECTION[application]:
            learned |= conversation.client_operations  # Version 0.1.0 decoded such an outstation's echoes as requests.
    else:
        checked = changes if flow.protocol == services.UDP else 0
    _check_operations(state, conversation, server, client, learned * is_known, checked)


def _format_operations(text: HitText, mask: int) -> str:
    return ", ".join(name.replace("_", " ") for name in text.protocol.get_operation_names(mask)) or "none"


def _describe_operation(text: HitText) -> Description:
    hit, protocol = text.hit, text.protocol.title
    operations = _format_operations(text, hit.operations)
    if hit.kind == FIRST_WRITE:
        message, reason = f"a {protocol} write", f"it had never written to {'that' if hit.usual else 'any'} device"
    else:
        noun = "command" if hit.kind == CONTROL_COMMAND else "request"
        message, reason = f"the {protocol} {noun} '{operations}'", "it had never sent that to this device"
    message = message.replace("a S7", "an S7").replace("a I", "an I").replace("a E", "an E")
    evidence = [Evidence("operations", operations, _format_operations(text, hit.usual_operations))]
    return Description(f"{text.source} sent {message} to {text.target}; {reason}", evidence)


_declare_write_kind = partial(
    KindSpec,
    severity=Severity.HIGH,
    technique=Technique("T1692.001", "Unauthorized Message: Command Message"),
    describe=_describe_operation,
    family=AttackFamily.WRITE,
)

RULE = Rule(
    kinds=(
        KindSpec(
            NEW_OPERATION,
            "new-operation",
            "New operation",
            Severity.MEDIUM,
            describe=_describe_operation,
            is_generic=True,
        ),
        _declare_write_kind(FIRST_WRITE, "first-write", "First write"),
        _declare_write_kind(CONTROL_COMMAND, "control-command", "New control command"),
    ),
    evaluate=_evaluate_record,
    conversation_columns=(Column("has_learned_syn", "?", stored_name="greeted"),),
)
