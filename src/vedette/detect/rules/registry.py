"""Every rule. Within a stage, kernels run in the order of `RULES`, which is the order of a record's findings."""

from vedette.detect.rules import (
    devices,
    discovery,
    distributed_flood,
    enumeration,
    external_host,
    handshakes,
    new_conversation,
    new_operation,
    periodicity,
    predictions,
    scan,
    silence,
    volume,
)

RULES = (
    distributed_flood.RULE,
    devices.RULE,
    discovery.RULE,
    scan.RULE,
    new_conversation.RULE,
    external_host.RULE,
    new_operation.RULE,
    periodicity.RULE,
    handshakes.RULE,
    volume.RULE,
    enumeration.RULE,
    predictions.RULE,
    silence.RULE,
)
